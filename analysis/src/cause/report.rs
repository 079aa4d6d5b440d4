//! What `report.json` says about waiting and its causes.

use rankscope_trace::RunTime;
use serde::{Deserialize, Serialize};

use crate::names::{Location, Name};

/// Why a call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum WaitKind {
    /// A receive or probe, for its message to be sent.
    LateSender,
    /// A send, for its receive to be posted.
    LateReceiver,
    /// A collective, for other ranks to enter it.
    Collective,
}

/// Waiting within the window, summed over ranks. All are `None` if no rank's could be seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Waits {
    /// Receivers waiting for senders.
    pub late_sender_ns: Option<i64>,
    /// Senders waiting for receivers.
    pub late_receiver_ns: Option<i64>,
    /// Ranks waiting for others to enter a collective.
    pub collective_ns: Option<i64>,
    /// The part of those three that has no known cause.
    pub unexplained_ns: Option<i64>,
    /// The part of that which lies in calls and kernels whose partners are not known. Some of it may be transfer.
    pub unmeasured_ns: Option<i64>,
    /// Whether any call or kernel has to do with another rank.
    #[serde(skip)]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub has_partners: bool,
    /// A rank whose delay is a large part of the window, whether or not that is a finding.
    #[serde(skip)]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub unproven: Option<u32>,
    /// Where the waiting is, most first.
    pub sites: Vec<WaitSite>,
}

/// One rank's waiting by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RankWaits {
    /// For senders.
    pub late_sender_ns: i64,
    /// For receivers.
    pub late_receiver_ns: i64,
    /// In collectives.
    pub collective_ns: i64,
}

/// One kind of waiting in one call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct WaitSite {
    /// What it waits for.
    pub kind: WaitKind,
    /// The MPI function or NCCL kernel.
    pub call: String,
    /// Where that is called, as file and line if they are known.
    #[cfg_attr(feature = "typescript", ts(as = "Option<String>"))]
    pub site: Option<Location>,
    /// How often it waited.
    pub count: u64,
    /// How long, over all ranks.
    pub waited_ns: i64,
}

/// What sort of thing a rank is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum ActivityKind {
    /// Its own code, in a range.
    Range,
    /// Its own code, between two calls or before a launch.
    Code,
    /// A kernel.
    Kernel,
    /// A copy or a fill on a GPU.
    Copy,
    /// A CUDA call, beyond any waiting for the GPU.
    CudaApi,
    /// An MPI file call.
    File,
    /// An MPI call or an NCCL kernel, beyond any waiting.
    Transfer,
    /// A GPU's pause before it starts on work that is ready.
    LaunchLatency,
    /// Whatever it is stuck in, while others wait for it.
    Hang,
}

/// An activity that made ranks wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Cause {
    /// What sort it is.
    pub kind: ActivityKind,
    /// Its name.
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub name: Name,
    /// The waiting that it caused, directly or through other ranks.
    pub caused_ns: i64,
    /// The fewest ranks that account for nine tenths of that.
    pub ranks: Vec<u32>,
    /// How samples divide their extra time in it, most first.
    pub functions: Vec<FunctionCost>,
}

/// A function's part of a [`Cause`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct FunctionCost {
    /// Its name, or a state in brackets, such as `[asleep]`.
    pub function: String,
    /// Its share of the waiting that was caused.
    pub caused_ns: i64,
}

/// The chain of activities that the run's length depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CriticalPath {
    /// Its length, which is the window's.
    pub length_ns: i64,
    /// What is on it, longest first.
    pub activities: Vec<PathActivity>,
}

/// An activity's part of the [`CriticalPath`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct PathActivity {
    /// What sort it is.
    pub kind: ActivityKind,
    /// Its name.
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub name: Name,
    /// Its time on the path.
    pub time_ns: i64,
    /// That as a share of the path.
    pub share: f64,
    /// By how much that exceeds its mean over ranks.
    pub imbalance_ns: i64,
}

/// Who sent what to whom, within the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Communication {
    /// How many consecutive ranks share a row and a column, of which there are at most 64.
    pub ranks_per_block: u32,
    /// The cells that are not empty, in order.
    pub matrix: Vec<Flow>,
    /// Messages by size, smallest first.
    pub sizes: Vec<SizeClass>,
}

/// The messages from one block of ranks to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Flow {
    /// The first rank of the sending block.
    pub sender: u32,
    /// The first rank of the receiving block.
    pub receiver: u32,
    /// How many.
    pub count: u64,
    /// Their size in all.
    pub bytes: u64,
    /// How long either end waited for the other.
    pub wait_ns: i64,
}

/// The messages whose size rounds up to one power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct SizeClass {
    /// That power, or zero for empty messages.
    pub up_to_bytes: u64,
    /// How many.
    pub count: u64,
    /// Their size in all.
    pub bytes: u64,
}

/// The NCCL collectives of one operation, width and size, within the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct NcclCollective {
    /// Such as `AllReduce`. Several that shared a kernel are joined by `+`.
    pub operation: String,
    /// How many NCCL ranks take part.
    pub ranks: u32,
    /// The size as nccl-tests gives it; `None` if the calls were not seen.
    pub bytes: Option<u64>,
    /// Whether the kernels were matched by name and order alone.
    pub inferred: bool,
    /// How many there were.
    pub count: u64,
    /// The mean time for which a rank's kernel waited for the last to start.
    pub wait_ns: i64,
    /// The mean time from then to its end.
    pub transfer_ns: i64,
    /// Size over transfer time, in 10⁹ bytes a second.
    pub algorithm_gb_per_s: Option<f64>,
    /// That, scaled to what each link carries.
    pub bus_gb_per_s: Option<f64>,
}

/// A stretch of one rank's time that the analysis has something to say about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// What.
    pub kind: SpanKind,
    /// A world rank.
    pub rank: u32,
    /// Whether it is on a GPU and not on the host.
    pub on_gpu: bool,
    /// When it begins.
    pub start: RunTime,
    /// When it ends.
    pub end: RunTime,
    /// For a wait, the rank that was waited for, if that is known.
    pub cause: Option<u32>,
}

/// What a [`Span`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// The first part of a call or an NCCL kernel. The rest of it is transfer.
    Wait(WaitKind),
    /// A part of the critical path.
    CriticalPath,
}
