//! Runs the graph again with other lengths. Each node comes as soon as all that it needs allows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::graph::{Node, Recent};
use crate::measure::window::Window;

/// `N` replays at once, of which the first changes nothing.
///
/// Times are doubles, which are exact for a hundred days and of which any processor compares several at once.
pub struct Replay<const N: usize> {
    recent: Recent<[f64; N]>,
    /// By rank, and then for the meetings.
    ends: Vec<[f64; N]>,
    /// What is added to another rank's times: nothing, or minus infinity where no rank waits for another.
    from_others: [f64; N],
}

impl<const N: usize> Replay<N> {
    pub fn new(rank_count: usize, is_unchained: [bool; N]) -> Replay<N> {
        let from_others = is_unchained.map(|is| if is { f64::NEG_INFINITY } else { 0.0 });
        Replay { recent: Recent::new(rank_count), ends: vec![[0.0; N]; rank_count + 1], from_others }
    }

    /// As in a [`Pass`](crate::graph::Pass).
    #[inline(always)]
    pub fn foresee(&self, lane: u32, indexes: Range<u32>) {
        self.recent.foresee(lane, indexes);
    }

    /// `lengths` are the node's own in each replay.
    #[inline(always)]
    pub fn add(&mut self, node: &Node, lengths: [f64; N]) {
        let from = node.from.and_then(|from| self.recent.nearest(from)).copied().unwrap_or([0.0; N]);
        // A rank whose data begins within the window begins there in every replay.
        let mut ready =
            if node.from.is_none() && node.needs.is_empty() { [node.at_ns as f64; N] } else { from };
        let loose = node.wait.filter(|wait| wait.is_loose);
        let lengths = loose.map_or(lengths, |wait| sum(lengths, [wait.known_ns as f64; N]));
        for &need in node.needs.iter().filter(|_| loose.is_none()) {
            // What was posted so long ago that it is forgotten holds nobody up, unless it was seen to.
            let is_cause = || node.cause().is_some_and(|cause| cause.lane == need.lane);
            if let Some(&times) =
                self.recent.get(need).or_else(|| self.recent.nearest(need).filter(|_| is_cause()))
            {
                let offsets = if need.rank() == node.id.rank() { [0.0; N] } else { self.from_others };
                ready = later(ready, sum(times, offsets));
            }
        }
        let times = later(sum(ready, lengths), from);
        let end = &mut self.ends[node.id.rank()];
        *end = later(*end, times);
        self.recent.add(node.id, times);
    }

    /// `window` is that of the segment whose nodes it has had.
    pub fn finish(self, window: &Window) -> Lengths {
        let start = window.passed(window.start) as f64;
        let of_replay = |replay: usize| {
            let lengths = self.ends.iter().map(|ends| (ends[replay] - start).max(0.0));
            if self.from_others[replay] < 0.0 { lengths.collect() } else { vec![lengths.fold(0.0, f64::max)] }
        };
        Lengths((0..N).map(of_replay).collect())
    }
}

/// How long some segments take in each replay. All ranks meet at a cut, so that is one length, or one for each rank where
/// none waits for another.
#[derive(Default, Serialize, Deserialize)]
pub struct Lengths(Vec<Vec<f64>>);

impl Lengths {
    /// Takes in another segment's.
    pub fn absorb(&mut self, mut other: Lengths) {
        other.0.iter_mut().flatten().zip(self.0.iter().flatten()).for_each(|(sum, own)| *sum += own);
        *self = other;
    }

    /// By how much each but the first is shorter than the run. One that is longer saves nothing.
    pub fn savings(&self) -> Vec<i64> {
        let ends = Vec::from_iter(self.0.iter().map(|lengths| lengths.iter().copied().fold(0.0, f64::max)));
        ends.iter().skip(1).map(|end| ((ends[0] - end) as i64).max(0)).collect()
    }
}

/// Plain loops, since `array::from_fn` is not always inlined.
#[inline(always)]
fn later<const N: usize>(mut a: [f64; N], b: [f64; N]) -> [f64; N] {
    for replay in 0..N {
        a[replay] = if a[replay] > b[replay] { a[replay] } else { b[replay] };
    }
    a
}

#[inline(always)]
fn sum<const N: usize>(mut a: [f64; N], b: [f64; N]) -> [f64; N] {
    for replay in 0..N {
        a[replay] += b[replay];
    }
    a
}
