//! How much time each rank spends on each activity.

use rustc_hash::FxHashMap;

use crate::graph::{ActivityId, Node};
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

/// One activity on one rank, within the window and without any waiting.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub count: u32,
    pub time_ns: i64,
}

pub struct Work {
    /// By rank.
    pub efforts: Vec<FxHashMap<ActivityId, Effort>>,
}

/// Whether a node's stretch counts as work in the window. One of no length still counts as an instance.
#[inline(always)]
pub fn is_inside(node: &Node, window: &Window) -> bool {
    node.span_ns > 0 || node.from.is_some() && node.began == node.time && window.contains(node.time)
}

impl Work {
    pub fn new(rank_count: usize) -> Work {
        Work { efforts: vec![FxHashMap::default(); rank_count] }
    }

    #[inline(always)]
    pub fn add(&mut self, node: &Node, window: &Window) {
        if is_inside(node, window) {
            let efforts = &mut self.efforts[node.id.rank()];
            let effort = match efforts.get_mut(&node.activity) {
                Some(effort) => effort,
                None => efforts.entry(node.activity).or_default(),
            };
            effort.count += u32::from(!node.continues || effort.count == 0);
            effort.time_ns += node.span_ns - node.waited_ns();
        }
    }

    pub fn effort(&self, rank: RankIndex, activity: ActivityId) -> Effort {
        self.efforts[rank].get(&activity).copied().unwrap_or_default()
    }
}
