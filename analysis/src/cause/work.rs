//! How much time each rank spends on each activity.

use rustc_hash::FxHashMap;

use crate::graph::{ActivityId, Node, Side};
use crate::window::Window;

/// One activity on one rank, within the window and without any waiting.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub count: u32,
    pub time_ns: i64,
    /// That time, weighted by how many other ranks were in MPI or NCCL meanwhile. Only for the host.
    pub others_blocked_ns: f64,
}

pub struct Work {
    /// By place.
    pub efforts: Vec<FxHashMap<ActivityId, Effort>>,
    /// By place, the calls and NCCL kernels that are open, and `blocked_ns` at the latest host node.
    open: Vec<(i32, f64)>,
    blocked_ranks: i32,
    /// The sum over ranks of the time in MPI or NCCL, up to `at_ns`.
    blocked_ns: f64,
    at_ns: i64,
}

/// Whether a node's stretch counts as work in the window. One of no length still counts as an instance.
#[inline]
pub fn is_inside(node: &Node, window: &Window) -> bool {
    node.span_ns > 0 || node.from.is_some() && node.began == node.time && window.contains(node.time)
}

impl Work {
    pub fn new(places: usize) -> Work {
        let (efforts, open) = (vec![FxHashMap::default(); places], vec![(0, 0.0); places]);
        Work { efforts, open, blocked_ranks: 0, blocked_ns: 0.0, at_ns: 0 }
    }

    #[inline]
    pub fn add(&mut self, node: &Node, window: &Window) {
        let Some((open, blocked_before_ns)) = self.open.get_mut(node.id.place()) else { return };
        self.blocked_ns += f64::from(self.blocked_ranks) * (node.at_ns - self.at_ns).max(0) as f64;
        self.at_ns = self.at_ns.max(node.at_ns);
        let mut blocked_ns = 0.0;
        if node.id.side() == Side::Host {
            let own_ns = if *open > 0 { node.span_ns as f64 } else { 0.0 };
            blocked_ns = self.blocked_ns - std::mem::replace(blocked_before_ns, self.blocked_ns) - own_ns;
        }
        if is_inside(node, window) {
            let effort = self.efforts[node.id.place()].entry(node.activity).or_default();
            effort.count += u32::from(!node.continues || effort.count == 0);
            effort.time_ns += node.span_ns - node.waited_ns();
            effort.others_blocked_ns += blocked_ns;
        }
        self.blocked_ranks -= i32::from(*open > 0);
        *open += i32::from(node.blocks);
        self.blocked_ranks += i32::from(*open > 0);
    }

    pub fn effort(&self, place: usize, activity: ActivityId) -> Effort {
        self.efforts[place].get(&activity).copied().unwrap_or_default()
    }
}
