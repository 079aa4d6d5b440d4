//! Runs the graph again with other lengths. Each node comes as soon as all that it needs allows.

use crate::graph::{Graph, Node, Recent};

/// Several replays at once, beside one that changes nothing.
pub struct Replay {
    recent: Recent<i64>,
    lengths: Vec<i64>,
    times: Vec<i64>,
    ends: Vec<i64>,
}

impl Replay {
    pub fn new(graph: &Graph, count: usize) -> Replay {
        let zeros = || vec![0; count + 1];
        Replay { recent: Recent::new(graph, count + 1), lengths: zeros(), times: zeros(), ends: zeros() }
    }

    /// `change` gets the node's own length once for each replay.
    #[inline]
    pub fn add(&mut self, node: &Node, change: impl FnOnce(&mut [i64])) {
        self.lengths.fill(node.own_ns);
        change(&mut self.lengths[1..]);
        // A rank whose data begins within the window begins there in every replay.
        self.times.fill(if node.from.is_none() && node.needs.is_empty() { node.at_ns } else { 0 });
        let from = node.from.and_then(|from| self.recent.nearest(from));
        // What was posted so long ago that it is forgotten holds nobody up, unless it was seen to.
        let needs = node.needs.iter().filter_map(|&need| {
            if Some(need) == node.cause() { self.recent.nearest(need) } else { self.recent.get(need) }
        });
        for earlier in from.into_iter().chain(needs) {
            self.times.iter_mut().zip(earlier).for_each(|(time, &earlier)| *time = earlier.max(*time));
        }
        for (index, (time, end)) in self.times.iter_mut().zip(&mut self.ends).enumerate() {
            *time = (*time + self.lengths[index]).max(from.map_or(0, |from| from[index]));
            *end = (*end).max(*time);
        }
        self.recent.add(node.id, &self.times);
    }

    /// By how much each is shorter than the run. One that is longer saves nothing.
    pub fn savings(&self) -> Vec<i64> {
        self.ends[1..].iter().map(|end| (self.ends[0] - end).max(0)).collect()
    }
}
