//! What a pass over the graph remembers about each lane's latest nodes.

use super::{Graph, NodeId};

/// A fixed number of values for each of the latest nodes of every lane.
pub struct Recent<T> {
    lanes: Vec<Ring<T>>,
    width: usize,
}

struct Ring<T> {
    values: Vec<T>,
    /// How many nodes have come.
    count: u32,
    /// How many are kept. A power of two.
    depth: u32,
}

impl<T: Copy> Recent<T> {
    pub fn new(graph: &Graph, width: usize) -> Recent<T> {
        let depth = ((1 << 20) / graph.places.max(1)).clamp(1 << 7, 1 << 14);
        // The last lane has the meetings of all groups of ranks.
        let depths = std::iter::repeat_n(depth, graph.lanes() - 1).chain([(1 << 14).max(16 * graph.places)]);
        let ring =
            |depth: usize| Ring { values: Vec::new(), count: 0, depth: depth.next_power_of_two() as u32 };
        Recent { lanes: depths.map(ring).collect(), width }
    }

    /// Every node of a lane must be added, in order.
    #[inline]
    pub fn add(&mut self, id: NodeId, values: &[T]) {
        let ring = &mut self.lanes[id.lane as usize];
        let first = (id.index & (ring.depth - 1)) as usize * self.width;
        match ring.values.get_mut(first..first + self.width) {
            Some(slot) => slot.copy_from_slice(values),
            None => ring.values.extend_from_slice(values),
        }
        ring.count = id.index + 1;
    }

    /// `None` if the node has been forgotten.
    #[inline]
    pub fn get(&self, id: NodeId) -> Option<&[T]> {
        let ring = &self.lanes[id.lane as usize];
        let first = (id.index & (ring.depth - 1)) as usize * self.width;
        (ring.count.checked_sub(id.index + 1)? < ring.depth).then(|| &ring.values[first..first + self.width])
    }

    /// That node, or else the oldest of its lane that is remembered.
    #[inline]
    pub fn nearest(&self, id: NodeId) -> Option<&[T]> {
        let ring = &self.lanes[id.lane as usize];
        self.get(NodeId { index: id.index.max(ring.count.saturating_sub(ring.depth)), ..id })
    }
}
