//! A step as a graph of what had to happen before what, across hosts, GPUs and ranks.
//!
//! A node is a moment: the start or end of a call or of GPU work, a launch, or the edge of a range.
//! It names the one earlier node of its rank that held it up, what was done in between, and the other
//! nodes that it needed. Most follow from the one before them in their lane and need nothing else, and
//! these take little room or time. The nodes come in [`Batch`]es, each after all that it refers to, so
//! waits, delay costs, the critical path and replays are each one pass in bounded memory.

mod activity;
mod batch;
mod build;
mod by_name;
mod gpu;
mod host;
mod lane;
mod limits;
mod links;
mod order;
mod plan;
mod reader;
mod recent;
mod settle;
mod slow_calls;
mod store;
mod stream_waits;

pub use activity::{Activities, Activity, ActivityId, Landmark, renumbered};
use anyhow::Result;
pub use batch::{Batch, Pass};
pub use build::Built;
pub use by_name::{Obstacle, SMALL_MOVE_NS, ends_apart_ns};
pub use links::Observer;
pub use plan::Plan;
use rankscope_trace::{RunTime, pipeline};
pub use recent::Recent;
use serde::{Deserialize, Serialize};

use self::store::Store;
use crate::WaitKind;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

/// A rank's nodes are numbered in three sequences, so that a long call's start stays near its end
/// however many kernels run meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Gpu,
    /// Kernels that communicate, whoever's they are.
    Nccl,
}

/// Names a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId {
    pub lane: u32,
    pub index: u32,
}

impl NodeId {
    /// Its rank. A meeting's is one past the last.
    #[inline]
    pub fn rank(self) -> RankIndex {
        RankIndex::new(self.lane as usize / 3)
    }

    #[inline]
    pub fn side(self) -> Side {
        [Side::Host, Side::Gpu, Side::Nccl][self.lane as usize % 3]
    }
}

/// A moment, and the stretch that leads to it. Lengths count only what lies in the window.
pub struct Node<'a> {
    pub id: NodeId,
    pub time: RunTime,
    /// How much of the window has passed by then.
    pub at_ns: i64,
    /// The node of the same rank that it follows from.
    pub from: Option<NodeId>,
    /// The time of that node.
    pub began: RunTime,
    /// The length of the stretch since then. Any waiting is at its beginning.
    pub span_ns: i64,
    pub activity: ActivityId,
    /// Whether the stretch goes on with the same instance of the activity as the one before.
    pub continues: bool,
    /// The thread, for a stretch on the host.
    pub thread: u32,
    /// The other nodes that it could not have come before.
    pub needs: &'a [NodeId],
    /// The time since the last of `from` and `needs`. It is negative only where clocks disagree.
    pub own_ns: i64,
    /// The part of that which is more than a transfer could need.
    pub implausible_ns: i64,
    /// Whether the stretch is an MPI call or an NCCL kernel.
    pub is_blocked: bool,
    /// Whether an instant network would take it away.
    pub is_communication: bool,
    pub wait: Option<&'a Wait>,
    /// That of its segment. What lies around a cut has a node on both sides of it.
    pub window: &'a Window,
}

/// What the end of a call or an NCCL kernel waited for.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub kind: WaitKind,
    /// The latest partner's post, if any was seen.
    pub cause: Option<NodeId>,
    /// When that was.
    pub until: RunTime,
    /// How long the wait for it took.
    pub known_ns: i64,
    /// The rest of the call, if a partner has no data.
    pub unknown_ns: i64,
    /// The same two, without what another thread or stream of the rank has counted already.
    pub counted_ns: [i64; 2],
    /// The communicator, if all its members met at `until`.
    pub meeting: Option<u32>,
    /// Whether any call of the other rank would have ended it, so that it does not tie the two in a replay.
    pub is_loose: bool,
}

impl Node<'_> {
    #[inline]
    pub fn waited_ns(&self) -> i64 {
        self.wait.map_or(0, |wait| wait.known_ns + wait.unknown_ns)
    }

    /// The post that it was waiting for, if it had to.
    #[inline]
    pub fn cause(&self) -> Option<NodeId> {
        self.wait.filter(|wait| wait.known_ns > 0)?.cause
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Graph {
    pub segments: Vec<Segment>,
    /// Those of all segments. Helpers need only their ids.
    #[serde(skip)]
    pub activities: Activities,
    /// How many ranks were captured.
    pub rank_count: usize,
}

/// The nodes from one cut to the next. None refers to another segment's.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    pub window: Window,
    nodes: Store,
}

impl Graph {
    /// Appends a segment that has these activities. Returns, by its own id for each, the id that it has from now on.
    pub fn add(&mut self, mut segment: Segment, activities: &[Activity]) -> Vec<ActivityId> {
        let ids = Vec::from_iter(activities.iter().map(|&activity| self.activities.intern(activity)));
        segment.nodes.activities.clone_from(&ids);
        self.segments.push(segment);
        ids
    }

    /// As [`Segment::by_lane`], for each in turn.
    #[inline]
    pub fn by_lane(&self, ranks: &[RankIndex], mut visit: impl FnMut(&Node)) -> Result<()> {
        self.segments.iter().try_for_each(|segment| segment.by_lane(ranks, &mut visit))
    }
}

impl Segment {
    /// Gives a pass each node after all that it needs.
    pub fn in_order(&self, pass: &mut impl Pass) -> Result<()> {
        let read = |outlet: pipeline::Outlet<Batch>| {
            let mut batch = Batch::default();
            self.nodes.batches().try_for_each(|number| {
                self.nodes.read(number, &mut batch)?;
                outlet(&mut batch)
            })
        };
        pipeline::run(read, |batch| {
            batch.in_order(&self.window, pass);
            Ok(())
        })
    }

    /// Visits the nodes of some ranks, which are in order. Those of a lane come in order too.
    #[inline]
    pub fn by_lane(&self, ranks: &[RankIndex], mut visit: impl FnMut(&Node)) -> Result<()> {
        let mut batch = Batch::default();
        for (group, lanes) in self.nodes.batches().flat_map(|number| self.nodes.groups(number)) {
            let [first, last] = [lanes.start(), lanes.end()].map(|&lane| NodeId { lane, index: 0 }.rank());
            if ranks.get(ranks.partition_point(|&rank| rank < first)).is_some_and(|&rank| rank <= last) {
                batch.clear();
                self.nodes.add_group(group, &mut batch)?;
                batch.by_lane(
                    &self.window,
                    |lane| ranks.binary_search(&lane.rank()).is_ok(),
                    #[inline(always)]
                    |node| visit(node),
                );
            }
        }
        Ok(())
    }

    /// Goes back from a node. `step` gives the next, which that node must follow from or need.
    pub fn back_from(
        &self,
        mut next: Option<NodeId>,
        mut step: impl FnMut(&Node) -> Option<NodeId>,
    ) -> Result<()> {
        for number in self.nodes.batches().rev() {
            let mut groups: Vec<_> = self.nodes.groups(number).map(|it| (it, None)).collect();
            while let Some(id) = next {
                let place = groups.partition_point(|((_, lanes), _)| *lanes.end() < id.lane);
                let Some(((group, _), batch)) = groups.get_mut(place) else { break };
                if batch.is_none() {
                    self.nodes.add_group(*group, batch.insert(Batch::default()))?;
                }
                let Some(earlier) = batch.as_ref().and_then(|it| it.with(id, &self.window, &mut step)) else {
                    break;
                };
                next = earlier;
            }
        }
        Ok(())
    }
}

/// The lanes of so many ranks, and that of the meetings.
fn lane_count(rank_count: usize) -> usize {
    3 * rank_count + 1
}
