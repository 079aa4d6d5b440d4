//! A step as a graph of what had to happen before what, across hosts, GPUs and ranks.
//!
//! A node is a moment: the start or end of a call or of GPU work, a launch, or the edge of a range.
//! It names the one earlier node of its rank that held it up, what was done in between, and the other
//! nodes that it needed. The nodes lie on a [`Tape`], each after all that it refers to, so waits,
//! delay costs, the critical path and replays are each one pass in bounded memory.

mod activity;
mod build;
mod gpu;
mod host;
mod lane;
mod links;
mod order;
mod recent;
mod tape;

pub use activity::{Activities, Activity, ActivityId, Landmark};
pub use links::Observer;
use rankscope_trace::RunTime;
pub use recent::Recent;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
pub use tape::Tape;

use crate::WaitKind;

/// A rank's nodes are numbered in three sequences, so that a long call's start stays near its end
/// however many kernels run meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Gpu,
    Nccl,
}

/// Names a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId {
    pub lane: u32,
    pub index: u32,
}

impl NodeId {
    /// Its rank's place among the step's captured ranks. A meeting's is one past the last.
    pub fn place(self) -> usize {
        self.lane as usize / 3
    }

    pub fn side(self) -> Side {
        [Side::Host, Side::Gpu, Side::Nccl][self.lane as usize % 3]
    }
}

/// A moment, and the stretch that leads to it. Lengths count only what lies in the window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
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
    pub needs: SmallVec<[NodeId; 2]>,
    /// The time since the last of `from` and `needs`. It is negative only where clocks disagree.
    pub own_ns: i64,
    /// 1 where the rank enters MPI or NCCL, and −1 where it leaves.
    pub blocks: i8,
    pub wait: Option<Wait>,
}

/// What the end of a call or an NCCL kernel waited for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
}

impl Node {
    pub fn waited_ns(&self) -> i64 {
        self.wait.map_or(0, |wait| wait.known_ns + wait.unknown_ns)
    }

    /// The post that it was waiting for, if it had to.
    pub fn cause(&self) -> Option<NodeId> {
        self.wait.filter(|wait| wait.known_ns > 0)?.cause
    }
}

pub struct Graph {
    pub nodes: Tape<Node>,
    pub activities: Activities,
    /// How many ranks were captured.
    pub places: usize,
    /// The node at which the window ends.
    pub last: Option<NodeId>,
    /// By place, the waiting of NCCL kernels that no compute hid.
    pub exposed_nccl_wait_ns: Vec<i64>,
}

impl Graph {
    /// The lanes of all ranks, and that of the meetings.
    pub fn lanes(&self) -> usize {
        3 * self.places + 1
    }
}
