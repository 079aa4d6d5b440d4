//! Where ranks are when their data ends, as the report gives it.

use serde::{Deserialize, Serialize};

/// Ranks that are in the same place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PositionGroup {
    /// Which, in order.
    pub ranks: Vec<u32>,
    /// Where.
    pub whereabouts: Whereabouts,
    /// Whether they still run.
    pub is_live: bool,
    /// For how long all of them have been there.
    pub for_ns: Option<i64>,
}

/// Where a rank is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whereabouts {
    /// It has exited, after this call.
    Exited(Option<String>),
    /// It was killed before the others ended, after this call.
    Killed(Option<String>),
    /// In its own code.
    Outside(Outside),
    /// In an MPI or NCCL call.
    Call(InCall),
    /// Held up by GPU work that does not end.
    Gpu(OnGpu),
    /// As its Flight Recorder dump says: in an operation, or with none open.
    Dumped(Option<rankscope_trace::details::OpenOperation>),
}

impl Whereabouts {
    /// Whether a call or its GPU holds the rank up.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Whereabouts::Call(_) | Whereabouts::Gpu(_) | Whereabouts::Dumped(Some(_)))
    }
}

/// A rank that runs its own code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outside {
    /// Whether it has called MPI.
    pub uses_mpi: bool,
    /// And NCCL.
    pub uses_nccl: bool,
    /// And gloo.
    #[serde(default)]
    pub uses_gloo: bool,
    /// Its last call.
    pub after: Option<String>,
}

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InCall {
    /// Its function.
    pub call: String,
    /// The other function that began the operation which holds it up.
    pub started_by: Option<String>,
    /// Who has not done their part.
    pub awaited: Option<Awaited>,
}

/// Whom a call waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Awaited {
    /// A rank that never received.
    Receiver(u32),
    /// A rank that never sent.
    Sender(u32),
    /// Any rank, and none sent.
    AnySender,
    /// Those that are missing from a collective.
    Ranks(Vec<u32>),
}

/// GPU work that has not ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OnGpu {
    /// Its name, without arguments.
    pub name: String,
    /// Whether it is a kernel.
    pub is_kernel: bool,
    /// What else is known.
    pub holdup: Option<Holdup>,
    /// Whether its communicator was aborted.
    pub is_aborted: bool,
}

/// What is known about GPU work that has not ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holdup {
    /// These ranks started their part only after it had given up.
    StartedTooLate(Vec<u32>),
    /// These never started theirs.
    NeverStarted(Vec<u32>),
    /// Every rank in it has started.
    AllStarted,
    /// Work that light mode does not record may be what is stuck.
    OrUnrecorded,
    /// So may any of so many pieces behind it.
    OrQueued(i64),
    /// So may another GPU's work.
    OrOtherGpu,
}
