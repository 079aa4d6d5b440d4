//! Runs the graph again with other lengths. Each node comes as soon as all that it needs allows.

use crate::graph::{Node, Recent};

/// `N` replays at once, of which the first changes nothing.
///
/// Times are doubles, which are exact for a hundred days and of which any processor compares several at once.
pub struct Replay<const N: usize> {
    recent: Recent<[f64; N]>,
    ends: [f64; N],
    /// What is added to another rank's times: nothing, or minus infinity where no rank waits for another.
    from_others: [f64; N],
}

impl<const N: usize> Replay<N> {
    pub fn new(rank_count: usize, is_unchained: [bool; N]) -> Replay<N> {
        let from_others = is_unchained.map(|is| if is { f64::NEG_INFINITY } else { 0.0 });
        Replay { recent: Recent::new(rank_count), ends: [0.0; N], from_others }
    }

    /// `lengths` are the node's own in each replay.
    #[inline(always)]
    pub fn add(&mut self, node: &Node, lengths: [f64; N]) {
        let from = node.from.and_then(|from| self.recent.nearest(from)).copied().unwrap_or([0.0; N]);
        // A rank whose data begins within the window begins there in every replay.
        let mut ready =
            if node.from.is_none() && node.needs.is_empty() { [node.at_ns as f64; N] } else { from };
        let loose = node.wait.filter(|wait| wait.is_loose);
        let lengths = lengths.map(|ns| ns + loose.map_or(0.0, |wait| wait.known_ns as f64));
        for &need in node.needs.iter().filter(|_| loose.is_none()) {
            // What was posted so long ago that it is forgotten holds nobody up, unless it was seen to.
            let is_cause = || node.cause().is_some_and(|cause| cause.lane == need.lane);
            if let Some(&times) =
                self.recent.get(need).or_else(|| self.recent.nearest(need).filter(|_| is_cause()))
            {
                let offsets = if need.rank() == node.id.rank() { [0.0; N] } else { self.from_others };
                ready = later(ready, std::array::from_fn(|replay| times[replay] + offsets[replay]));
            }
        }
        let times = later(std::array::from_fn(|replay| ready[replay] + lengths[replay]), from);
        self.ends = later(self.ends, times);
        self.recent.add(node.id, times);
    }

    /// By how much each but the first is shorter than the run. One that is longer saves nothing.
    pub fn savings(&self) -> Vec<i64> {
        self.ends[1..].iter().map(|end| ((self.ends[0] - end) as i64).max(0)).collect()
    }
}

#[inline(always)]
fn later<const N: usize>(a: [f64; N], b: [f64; N]) -> [f64; N] {
    std::array::from_fn(|replay| if a[replay] > b[replay] { a[replay] } else { b[replay] })
}
