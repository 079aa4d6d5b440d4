//! Something that is wrong with a job, as `report.json` gives it.

pub(crate) mod gpu;

use rankscope_trace::State;
use serde::Serialize;

/// Something that is wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What.
    pub kind: FindingKind,
    /// The ranks that cause it.
    pub ranks: Vec<u32>,
    /// What they are doing, if that is known.
    #[serde(rename = "where")]
    pub place: Option<String>,
    /// The wall time that a fix would save. Uneven work is fixed by sharing it evenly.
    pub saving_ns: i64,
    /// That as a share of the window.
    pub saving_share: Option<f64>,
    /// The wall time that cutting the ranks down to the others would save.
    pub saving_if_removed_ns: Option<i64>,
    /// Whether ranks wait for each other in a circle. Any other hang may yet end by itself.
    #[serde(rename = "deadlock")]
    pub is_deadlock: bool,
    /// The same in words, with the evidence.
    pub text: String,
    /// What to try.
    pub next_step: Option<String>,
    /// The nodes of `ranks`, for a finding about waiting.
    pub nodes: Vec<String>,
    /// The median, over iterations, of how long they make each other rank wait.
    pub late_ns: Option<i64>,
    /// Whether their extra time is on the CPU or off it, if samples say.
    pub state: Option<State>,
    /// Whether each delay is smaller than what the clocks may be wrong by.
    pub below_clock_bound: bool,
    /// Where to look first.
    pub worst: Option<WorstInstance>,
}

/// The wait that a finding's ranks caused most of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WorstInstance {
    /// When the first rank began to wait.
    pub start_ns: i64,
    /// When the late one came.
    pub end_ns: i64,
    /// The late one.
    pub rank: u32,
    /// Up to 8 of those that waited.
    pub waiting: Vec<u32>,
}

impl Finding {
    /// A finding with nothing more to it.
    pub fn new(
        kind: FindingKind,
        ranks: Vec<u32>,
        place: Option<String>,
        saving_ns: i64,
        text: String,
    ) -> Finding {
        Finding {
            kind,
            ranks,
            place,
            saving_ns,
            saving_share: None,
            saving_if_removed_ns: None,
            is_deadlock: false,
            text,
            next_step: None,
            nodes: Vec::new(),
            late_ns: None,
            state: None,
            below_clock_bound: false,
            worst: None,
        }
    }

    /// Adds what to try, as one or two sentences.
    pub fn next_step(self, text: impl Into<String>) -> Finding {
        Finding { next_step: Some(text.into()), ..self }
    }
}

/// What sort of thing is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// Ranks are stuck.
    Hang,
    /// A few ranks stand out from the rest, which are alike.
    Straggler,
    /// Work is uneven in general.
    Imbalance,
    /// Lateness moves from rank to rank.
    Jitter,
    /// Work becomes more uneven as the run goes on.
    GrowingImbalance,
    /// One rank works while all the others wait.
    Serial,
    /// All the ranks of a node are slow at everything.
    SlowNode,
    /// Messages between two nodes are slow.
    SlowLink,
    /// The same kernels take longer on one GPU than on the others.
    SlowGpu,
    /// NCCL moves data while the GPUs compute nothing.
    ExposedCommunication,
    /// The GPUs finish kernels faster than the hosts launch them.
    LaunchBound,
    /// The hosts wait for their GPUs, which then wait for the hosts.
    Synchronisation,
    /// Copies use pageable memory, or block the host while the GPU computes nothing.
    BlockingCopies,
    /// Ranks share a GPU while another on their node sits idle.
    SharedGpu,
    /// Ranks or threads are pinned to the same cores.
    SharedCores,
}
