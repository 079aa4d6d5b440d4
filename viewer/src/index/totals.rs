//! Counts and times by name, for the search and for a selected span.

use rankscope_trace::{Kind, Track};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::slice::Slice;

/// The search offers this many names, those that take most time.
pub const MAX_NAMES: usize = 5000;

/// What a name is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    Wait,
    /// On the main thread.
    Function,
    /// On another.
    ThreadFunction,
    #[serde(untagged)]
    Event(Kind),
}

/// The slices that share a sort and a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameTotal {
    pub kind: Sort,
    /// A string, or a kind of wait.
    pub name: u32,
    /// For a function it means nothing, since samples do not see calls.
    pub count: u64,
    pub time_ns: i64,
    /// The length, start and rank of the longest.
    pub longest: (i64, i64, u32),
}

#[derive(Clone, Default)]
pub struct Totals(FxHashMap<(Sort, u32), NameTotal>);

impl Totals {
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

/// Adds up one rank's slices, which come in order of start, with each cut to a time.
pub struct RankTotals<'a> {
    pub totals: Totals,
    rank: u32,
    tracks: &'a [Track],
    span: (i64, i64),
    /// By thread and function, how far it has been counted. One that calls itself is on several lanes at once.
    counted: FxHashMap<(usize, u32), i64>,
}

impl<'a> RankTotals<'a> {
    pub fn new(rank: u32, tracks: &'a [Track], span: (i64, i64)) -> RankTotals<'a> {
        RankTotals { totals: Totals::default(), rank, tracks, span, counted: FxHashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, slice: &Slice) {
        let (start, end) = (slice.start.max(self.span.0), slice.end.min(self.span.1));
        let (kind, time_ns) = match (slice.lane.track(), slice.lane.stack()) {
            (Some(place), _) => (Sort::Event(self.tracks[place].kind), end - start),
            (_, Some((thread, Some(_)))) => {
                let counted = self.counted.entry((thread, slice.name)).or_insert(start);
                let from = start.max(std::mem::replace(counted, end.max(*counted)));
                (if thread == 0 { Sort::Function } else { Sort::ThreadFunction }, (end - from).max(0))
            }
            _ if slice.lane.is_wait() => (Sort::Wait, end - start),
            _ => return,
        };
        let (count, longest) = (slice.repeats.saturating_add(1), (end - start, start, self.rank));
        self.totals.join(NameTotal { kind, name: slice.name, count, time_ns, longest });
    }
}
