//! What a pass over the graph remembers about each lane's latest nodes.

use super::{Graph, NodeId};

/// A fixed number of values for each of the latest nodes of every lane.
pub struct Recent<T> {
    /// The values, and how many nodes have come.
    lanes: Vec<(Vec<T>, u32)>,
    /// A power of two.
    depth: usize,
    width: usize,
}

impl<T: Copy> Recent<T> {
    pub fn new(graph: &Graph, width: usize) -> Recent<T> {
        let depth = ((1 << 20) / graph.places.max(1)).clamp(1 << 7, 1 << 14).next_power_of_two();
        Recent { lanes: vec![(Vec::new(), 0); graph.lanes()], depth, width }
    }

    /// Every node of a lane must be added, in order.
    #[inline]
    pub fn add(&mut self, id: NodeId, values: &[T]) {
        let (kept, count) = &mut self.lanes[id.lane as usize];
        let first = (id.index as usize & (self.depth - 1)) * self.width;
        match kept.get_mut(first..first + self.width) {
            Some(slot) => slot.copy_from_slice(values),
            None => kept.extend_from_slice(values),
        }
        *count = id.index + 1;
    }

    /// `None` if the node has been forgotten.
    #[inline]
    pub fn get(&self, id: NodeId) -> Option<&[T]> {
        let (kept, count) = &self.lanes[id.lane as usize];
        let first = (id.index as usize & (self.depth - 1)) * self.width;
        let age = count.checked_sub(id.index + 1)?;
        ((age as usize) < self.depth).then(|| &kept[first..first + self.width])
    }

    /// That node, or else the oldest of its lane that is remembered.
    #[inline]
    pub fn nearest(&self, id: NodeId) -> Option<&[T]> {
        let oldest = self.lanes[id.lane as usize].1.saturating_sub(self.depth as u32);
        self.get(NodeId { index: id.index.max(oldest), ..id })
    }
}
