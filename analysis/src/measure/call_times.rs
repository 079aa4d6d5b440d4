//! How long MPI calls of each kind and size need when nobody is late.
//!
//! A rank that comes last waits for nobody. So this is the lower quartile on the rank where that is least.

use rankscope_trace::{Event, Role, StringId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A send of up to this size has no transfer to speak of, however long it usually blocks.
const SMALL_BYTES: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct CallClass {
    name: StringId,
    /// Its size, by powers of four.
    size: u8,
}

impl CallClass {
    #[inline]
    fn of(call: &Event) -> CallClass {
        CallClass {
            name: call.name,
            size: bytes_of(call).checked_ilog2().map_or(0, |bits| 1 + bits / 2) as u8,
        }
    }
}

/// What a call's operations move.
#[inline]
pub fn bytes_of(call: &Event) -> u64 {
    call.operations.iter().filter_map(|operation| operation.bytes).fold(0, u64::saturating_add)
}

/// Counts one rank's calls by the power of two below their length.
#[derive(Default)]
pub struct Histograms(FxHashMap<CallClass, [u32; 40]>);

impl Histograms {
    #[inline]
    pub fn add(&mut self, call: &Event) {
        let counts = self.0.entry(CallClass::of(call)).or_insert([0; _]);
        let each_ns = if call.repeats == 0 { call.end - call.start } else { 0 };
        let count = &mut counts[(each_ns.max(1).ilog2() as usize).min(39)];
        *count = count.saturating_add(1);
    }

    pub fn quartiles(self) -> CallTimes {
        let quartile = |counts: [u32; 40]| {
            let mut left = counts.iter().map(|&count| i64::from(count)).sum::<i64>() / 4;
            let reaches_it = |&count: &u32| {
                left -= i64::from(count);
                left < 0
            };
            1 << counts.iter().position(reaches_it).unwrap_or(0)
        };
        CallTimes(self.0.into_iter().map(|(class, counts)| (class, quartile(counts))).collect())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct CallTimes(FxHashMap<CallClass, i64>);

impl CallTimes {
    pub fn least<'a>(ranks: impl Iterator<Item = &'a CallTimes>) -> CallTimes {
        let mut least = FxHashMap::default();
        for (&class, &ns) in ranks.flat_map(|rank| &rank.0) {
            least.entry(class).and_modify(|known| *known = ns.min(*known)).or_insert(ns);
        }
        CallTimes(least)
    }

    /// Rounded down to a power of two.
    pub fn usual_ns(&self, call: &Event) -> i64 {
        let only_sends =
            !call.operations.is_empty() && call.operations.iter().all(|it| it.role == Role::Send);
        if only_sends && bytes_of(call) <= SMALL_BYTES {
            return 0;
        }
        self.0.get(&CallClass::of(call)).copied().unwrap_or(0)
    }
}
