//! How much time each rank spends on each activity, and how often it meets the others.

use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;

use crate::graph::{ActivityId, Node, Side};
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

/// One activity on one rank, within the window and without any waiting.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub count: u32,
    pub time_ns: i64,
    squares: f64,
    /// Its longest stretch, and when that began.
    pub longest_ns: i64,
    pub longest_began: RunTime,
    /// The waiting in the calls that it leads up to.
    pub wait_after_ns: i64,
    pub implausible_ns: i64,
}

impl Effort {
    /// That of its stretches' lengths.
    pub fn variance(&self) -> f64 {
        let count = f64::from(self.count.max(1));
        (self.squares / count - (self.time_ns as f64 / count).powi(2)).max(0.0)
    }
}

pub struct Work {
    /// All are by rank.
    pub efforts: Vec<FxHashMap<ActivityId, Effort>>,
    /// How often its host has met all the others of each communicator.
    pub meetings: Vec<FxHashMap<u32, u32>>,
    latest_on_host: Vec<ActivityId>,
}

/// Whether a node's stretch counts as work in the window. One of no length still counts as an instance.
#[inline(always)]
pub fn is_inside(node: &Node, window: &Window) -> bool {
    node.span_ns > 0 || node.from.is_some() && node.began == node.time && window.contains(node.time)
}

/// The communicator, if all of its hosts meet at a node within the window.
#[inline(always)]
pub fn meeting(node: &Node, window: &Window) -> Option<u32> {
    let wait = node.wait?;
    wait.meeting.filter(|_| node.id.side() == Side::Host && window.contains(wait.until))
}

impl Work {
    pub fn new(rank_count: usize) -> Work {
        Work {
            efforts: vec![FxHashMap::default(); rank_count],
            meetings: vec![FxHashMap::default(); rank_count],
            latest_on_host: vec![ActivityId(0); rank_count],
        }
    }

    /// A lane's nodes come in order.
    #[inline(always)]
    pub fn add(&mut self, node: &Node, window: &Window) {
        let rank = node.id.rank();
        if let Some(communicator) = meeting(node, window) {
            *self.meetings[rank].entry(communicator).or_default() += 1;
        }
        if !is_inside(node, window) {
            return;
        }
        let (efforts, waited_ns) = (&mut self.efforts[rank], node.waited_ns());
        if node.id.side() == Side::Host {
            let before = std::mem::replace(&mut self.latest_on_host[rank], node.activity);
            if waited_ns > 0 {
                efforts.entry(before).and_modify(|effort| effort.wait_after_ns += waited_ns);
            }
        }
        let effort = match efforts.get_mut(&node.activity) {
            Some(effort) => effort,
            None => efforts.entry(node.activity).or_default(),
        };
        effort.count += u32::from(!node.continues || effort.count == 0);
        effort.time_ns += node.span_ns - waited_ns;
        effort.squares += ((node.span_ns - waited_ns) as f64).powi(2);
        effort.implausible_ns += node.implausible_ns;
        if node.span_ns - waited_ns > effort.longest_ns {
            (effort.longest_ns, effort.longest_began) = (node.span_ns - waited_ns, node.began);
        }
    }

    pub fn effort(&self, rank: RankIndex, activity: ActivityId) -> Effort {
        self.efforts[rank].get(&activity).copied().unwrap_or_default()
    }
}
