//! What a pass over the graph remembers about each lane's latest nodes.

use std::ops::Range;

use rankscope_trace::prefetch_all;

use super::limits::depth;
use super::{NodeId, lane_count};

/// A value for each of the latest nodes of every lane.
pub struct Recent<T> {
    lanes: Vec<Ring<T>>,
}

struct Ring<T> {
    values: Vec<T>,
    /// How many nodes have come.
    count: u32,
    /// How many are kept. A power of two.
    depth: u32,
}

impl<T: Copy> Recent<T> {
    pub fn new(rank_count: usize) -> Recent<T> {
        // The last lane has the meetings of all groups of ranks.
        let depths = std::iter::repeat_n(depth(rank_count), lane_count(rank_count) - 1)
            .chain([(1 << 14).max(32 * rank_count)]);
        let ring =
            |depth: usize| Ring { values: Vec::new(), count: 0, depth: depth.next_power_of_two() as u32 };
        Recent { lanes: depths.map(ring).collect() }
    }

    /// Begins to fetch the places of some nodes, up to where their ring begins again.
    #[inline(always)]
    pub fn foresee(&self, lane: u32, indexes: Range<u32>) {
        let ring = &self.lanes[lane as usize];
        let first = (indexes.start & (ring.depth - 1)) as usize;
        let rest = ring.values.get(first..).unwrap_or_default();
        prefetch_all(&rest[..indexes.len().min(rest.len())]);
    }

    /// Every node of a lane must be added, in order.
    #[inline(always)]
    pub fn add(&mut self, id: NodeId, value: T) {
        let ring = &mut self.lanes[id.lane as usize];
        match ring.values.get_mut((id.index & (ring.depth - 1)) as usize) {
            Some(slot) => *slot = value,
            None => ring.values.push(value),
        }
        ring.count = id.index + 1;
    }

    /// `None` if the node has been forgotten.
    #[inline(always)]
    pub fn get(&self, id: NodeId) -> Option<&T> {
        let ring = &self.lanes[id.lane as usize];
        let is_kept = ring.count.wrapping_sub(id.index + 1) < ring.depth;
        ring.values.get((id.index & (ring.depth - 1)) as usize).filter(|_| is_kept)
    }

    /// That node, or else the oldest of its lane that is remembered.
    #[inline(always)]
    pub fn nearest(&self, id: NodeId) -> Option<&T> {
        let ring = &self.lanes[id.lane as usize];
        self.get(NodeId { index: id.index.max(ring.count.saturating_sub(ring.depth)), ..id })
    }
}
