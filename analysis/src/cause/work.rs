//! How much time each rank spends on each activity, and how often it meets the others.

use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::graph::{ActivityId, Node, Side, renumbered};
use crate::rank_index::RankIndex;

/// One activity on one rank, within the window and without any waiting.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub struct Work {
    /// All are by rank.
    pub efforts: Vec<FxHashMap<ActivityId, Effort>>,
    /// How often its host has met all the others of each communicator.
    pub meetings: Vec<FxHashMap<u32, u32>>,
    latest_on_host: Vec<ActivityId>,
}

/// Whether a node's stretch counts as work in the window. One of no length still counts as an instance.
#[inline(always)]
pub fn is_inside(node: &Node) -> bool {
    node.span_ns > 0 || node.from.is_some() && node.began == node.time && node.window.contains(node.time)
}

/// The communicator, if all of its hosts meet at a node within the window.
#[inline(always)]
pub fn meeting(node: &Node) -> Option<u32> {
    let wait = node.wait?;
    wait.meeting.filter(|_| node.id.side() == Side::Host && node.window.contains(wait.until))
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
    pub fn add(&mut self, node: &Node) {
        let rank = node.id.rank();
        if let Some(communicator) = meeting(node) {
            *self.meetings[rank].entry(communicator).or_default() += 1;
        }
        if !is_inside(node) {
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

    /// Takes in a later segment's, whose activities have these ids.
    pub fn absorb(&mut self, later: Work, ids: &[ActivityId]) {
        for (own, more) in self.efforts.iter_mut().zip(later.efforts) {
            for (id, more) in renumbered(more, ids) {
                let effort = own.entry(id).or_default();
                effort.count += more.count;
                effort.time_ns += more.time_ns;
                effort.squares += more.squares;
                effort.wait_after_ns += more.wait_after_ns;
                effort.implausible_ns += more.implausible_ns;
                if more.longest_ns > effort.longest_ns {
                    (effort.longest_ns, effort.longest_began) = (more.longest_ns, more.longest_began);
                }
            }
        }
        for (own, more) in self.meetings.iter_mut().zip(later.meetings) {
            more.into_iter().for_each(|(communicator, count)| *own.entry(communicator).or_default() += count);
        }
    }

    pub fn effort(&self, rank: RankIndex, activity: ActivityId) -> Effort {
        self.efforts[rank].get(&activity).copied().unwrap_or_default()
    }
}
