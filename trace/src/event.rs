//! What a rank did.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::RunTime;

/// A row of a database's `strings` table. Zero stands for no string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StringId(pub u32);

/// A row of a database's `communicators` table. Zero stands for one that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommunicatorId(pub u32);

/// What sort of thing an event is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// An MPI call.
    Mpi,
    /// An NCCL call.
    Nccl,
    /// A call to the CUDA runtime or driver.
    CudaApi,
    /// A kernel on a GPU.
    Kernel,
    /// A copy to, from or within a GPU.
    Memcpy,
    /// A fill of GPU memory.
    Memset,
    /// A stretch that the program named.
    Range,
    /// An OpenACC region.
    Openacc,
    /// A call to PyTorch's gloo backend.
    Gloo,
}

impl Kind {
    /// As it is spelled in SQL and in exports.
    pub fn name(self) -> &'static str {
        ["mpi", "nccl", "cuda_api", "kernel", "memcpy", "memset", "range", "openacc", "gloo"][self as usize]
    }

    /// Whether a thread communicates in it by itself. What the analysis says of MPI holds for both.
    #[inline]
    pub fn is_message_passing(self) -> bool {
        matches!(self, Kind::Mpi | Kind::Gloo)
    }

    /// Whether it happens on a GPU stream and not on a thread.
    pub fn is_on_gpu(self) -> bool {
        matches!(self, Kind::Kernel | Kind::Memcpy | Kind::Memset)
    }
}

/// The events of one kind on one thread or GPU stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Track {
    /// What they are.
    pub kind: Kind,
    /// The kernel's id of the thread.
    pub thread: Option<u32>,
    /// In a rank database the process's own number for the GPU; in a timeline its row in `gpus`.
    pub device: Option<u32>,
    /// The stream.
    pub stream: Option<u32>,
}

impl Track {
    /// A track on the host.
    pub fn on_thread(kind: Kind, thread: u32) -> Track {
        Track { kind, thread: Some(thread), device: None, stream: None }
    }

    /// A track on a GPU.
    pub fn on_stream(kind: Kind, device: u32, stream: u32) -> Track {
        Track { kind, thread: None, device: Some(device), stream: Some(stream) }
    }
}

/// A call, or a piece of GPU work. It never ends before it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event<Time = RunTime> {
    /// As programmers write it.
    pub name: StringId,
    /// When it began.
    pub start: Time,
    /// When it ended, or when the data does if it is unfinished.
    pub end: Time,
    /// How many more calls than one it stands for, in a folded run of polls.
    pub repeats: u64,
    /// Where it was called from, as `file+0xoffset`.
    pub site: StringId,
    /// What it moved, apart from its operations.
    pub bytes: Option<u64>,
    /// Shared by a CUDA call and the GPU work that it caused, within a rank. Zero for none.
    pub correlation: u64,
    /// A JSON object with whatever else is known, such as a kernel's grid. See [`details`](crate::details).
    pub details: StringId,
    /// Whether it was still going on when the rank's data ends.
    pub unfinished: bool,
    /// The communication that it begins or completes.
    pub operations: SmallVec<[Operation; 1]>,
}

impl<Time> Event<Time> {
    /// The number of calls that it stands for.
    pub fn count(&self) -> u64 {
        self.repeats.saturating_add(1)
    }

    /// The bytes of the transfers that it begins, so that a sum over events counts each once.
    pub fn bytes_begun(&self) -> Option<u64> {
        let begun = self.operations.iter().filter(|it| it.phase != Phase::Complete && it.role != Role::Probe);
        begun.filter_map(|it| it.bytes).chain(self.bytes).reduce(u64::saturating_add)
    }

    /// The operation that says whom it talks to: its first, unless it is a wait for several peers.
    pub fn main_operation(&self) -> Option<&Operation> {
        let first = self.operations.first()?;
        let is_exchange = matches!(&self.operations[..], [a, b] if (a.role, b.role) == (Role::Send, Role::Receive) && a.phase != Phase::Complete);
        (is_exchange || self.operations.iter().all(|it| it.peer == first.peer)).then_some(first)
    }
}

/// A rank's part in a message or a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Which part.
    pub role: Role,
    /// How much of it lies within the event.
    pub phase: Phase,
    /// Where it happens.
    pub communicator: CommunicatorId,
    /// The other end, or a collective's root.
    pub peer: Peer,
    /// `None` for a wildcard and where there are no tags.
    pub tag: Option<u32>,
    /// In the post of a receive, the room offered; otherwise what was moved.
    pub bytes: Option<u64>,
    /// Ties a post to its completion, within a rank. Zero if both lie in one event.
    pub request: u64,
}

impl Operation {
    /// One that lies within its event, and has no tag or size.
    pub fn new(role: Role, communicator: CommunicatorId, peer: Peer) -> Operation {
        Operation { role, phase: Phase::Whole, communicator, peer, tag: None, bytes: None, request: 0 }
    }
}

/// What an [`Operation`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sends a message.
    Send,
    /// Receives one.
    Receive,
    /// Looks at one without taking it.
    Probe,
    /// Reaches into another rank's memory, or opens or closes the way to it.
    Remote,
    /// A collective that nobody leaves before everybody has entered.
    AllToAll,
    /// A collective that nobody leaves before the root has entered.
    OneToAll,
    /// A collective that the root does not leave before everybody has entered.
    AllToOne,
    /// A collective that promises no such order.
    Collective,
}

impl Role {
    pub(crate) const ALL: [Role; 8] = {
        use Role::*;
        [Send, Receive, Probe, Remote, AllToAll, OneToAll, AllToOne, Collective]
    };

    /// Whether all of a communicator takes part.
    pub fn is_collective(self) -> bool {
        matches!(self, Role::AllToAll | Role::OneToAll | Role::AllToOne | Role::Collective)
    }
}

/// How much of an [`Operation`] an event covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// All of it, as a blocking call does.
    Whole,
    /// Its beginning.
    Post,
    /// Its end.
    Complete,
}

/// The other end of an [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Peer {
    /// No rank of this step: `MPI_PROC_NULL`, a cancelled request, or a collective without a root.
    Nobody,
    /// Whoever sends first, or any rank of a window.
    Any,
    /// A world rank.
    Rank(u32),
}

impl Peer {
    /// The world rank, if it is one.
    pub fn rank(self) -> Option<u32> {
        match self {
            Peer::Rank(rank) => Some(rank),
            _ => None,
        }
    }
}
