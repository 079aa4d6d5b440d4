//! Counts and times by name, for the search and for a selected span.

use rankscope_trace::Kind;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::slice::Slice;

/// The search offers this many names, those that take most time.
pub const MAX_NAMES: usize = 5000;

/// The events that share a kind and a name, or the waits of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameTotal {
    /// `None` for waits.
    pub kind: Option<Kind>,
    /// A string, or a kind of wait.
    pub name: u32,
    pub count: u64,
    pub time_ns: i64,
    /// The length, start and rank of the longest.
    pub longest: (i64, i64, u32),
}

#[derive(Clone, Default)]
pub struct Totals(FxHashMap<(Option<Kind>, u32), NameTotal>);

impl Totals {
    /// Counts a slice whole, and `time_ns` of its length.
    #[inline]
    pub fn add(&mut self, kind: Option<Kind>, rank: u32, slice: &Slice, time_ns: i64) {
        let longest = (slice.end - slice.start, slice.start, rank);
        let count = slice.repeats.saturating_add(1);
        self.join(NameTotal { kind, name: slice.name, count, time_ns, longest });
    }

    #[inline]
    pub fn join(&mut self, part: NameTotal) {
        let join = |total: &mut NameTotal| {
            total.count = total.count.saturating_add(part.count);
            total.time_ns = total.time_ns.saturating_add(part.time_ns);
            total.longest = total.longest.max(part.longest);
        };
        self.0.entry((part.kind, part.name)).and_modify(join).or_insert(part);
    }

    pub fn merged(mut self, other: Totals) -> Totals {
        other.0.into_values().for_each(|part| self.join(part));
        self
    }

    /// At most `most` of them, the longest first.
    pub fn longest(self, most: usize) -> Vec<NameTotal> {
        let mut all: Vec<NameTotal> = self.0.into_values().collect();
        all.sort_unstable_by_key(|it| (std::cmp::Reverse(it.time_ns), it.kind, it.name));
        all.truncate(most);
        all
    }
}
