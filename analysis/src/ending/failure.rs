//! A job that did not end well, as the report gives it.

use serde::{Deserialize, Serialize};

use crate::Location;

/// The first rank to fail. What is not known is `None`, and the circumstances say why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    /// Which; `None` if it cannot be told among the `candidates`.
    pub rank: Option<u32>,
    /// The signal that ended it, such as `SIGSEGV`.
    pub signal: Option<String>,
    /// Or what it exited with.
    pub exit_code: Option<u8>,
    /// Whether the kernel killed it for memory.
    pub out_of_memory: Option<bool>,
    /// Its step.
    pub step: u32,
    /// The ranks that may have been first, in order.
    pub candidates: Vec<u32>,
    /// Its node.
    pub node: Option<String>,
    /// When it failed.
    pub time_ns: i64,
    /// How long it was at least until another rank ended badly.
    pub lead_ns: Option<i64>,
    /// The MPI or NCCL call that it was in, or else its last.
    pub call: Option<String>,
    /// Whether it was in that call.
    pub in_call: Option<bool>,
    /// Where the call was made from.
    pub site: Option<Location>,
    /// Its last sampled stack, from the innermost frame outward.
    pub stack: Vec<String>,
    /// The other steps in which a rank failed.
    pub other_steps: Vec<u32>,
    /// What else is known, or why it is not.
    pub circumstances: Circumstances,
}

/// Ranks that were stopped from outside, with none failing before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    /// Their step.
    pub step: u32,
    /// The signal that ended the first, if that is known.
    pub signal: Option<String>,
    /// When.
    pub time_ns: i64,
    /// Whether some ranks left no data, so that one of those may have failed first.
    pub has_unseen_ranks: bool,
}

/// What else is known about a failure.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Circumstances {
    /// How the candidates ended.
    pub ways: Vec<EndedAlike>,
    /// Whether its time is known only roughly, so that its lead may be longer.
    pub is_lead_a_bound: bool,
    /// Whether several candidates may all have been stopped from outside.
    pub may_be_stop: bool,
    /// What is in doubt, or ruled out.
    pub caveat: Option<Caveat>,
}

/// Ranks that ended in the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedAlike {
    /// How.
    pub way: Way,
    /// Which, in order.
    pub ranks: Vec<u32>,
}

/// How a rank ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Way {
    /// It called `MPI_Abort`.
    Abort,
    /// It exited without calling `MPI_Finalize`.
    Desertion,
    /// The kernel killed it for memory.
    OutOfMemory,
    /// By a signal that a process brings on itself.
    Crash(String),
    /// By another signal.
    Signal(String),
    /// It exited with this code.
    Code(u8),
    /// Its data stops with no end.
    DataStops,
    /// It recorded nothing, and its end was not seen.
    Unseen,
    /// It ended in a way that is not known.
    Abrupt,
}

/// What is in doubt about a failure, or ruled out.
#[derive(Clone, Debug, Copy, PartialEq, Serialize, Deserialize)]
pub enum Caveat {
    /// It was killed, and not for memory.
    NotForMemory,
    /// It was killed, and its cgroup could not be read.
    MemoryUnknown,
    /// No agent saw its end.
    NoAgent,
    /// It was gone before an agent could read how.
    Unread,
    /// An error on another rank may have made it exit.
    MayAnswerAnother,
}

impl Failure {
    /// Whether a rank is known to have failed. Otherwise it may only have left without a word.
    pub fn is_certain(&self) -> bool {
        self.signal.is_some()
            || self.exit_code.is_some()
            || self.call.as_deref() == Some(rankscope_trace::mpi_call::ABORT)
    }
}
