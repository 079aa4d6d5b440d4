//! What is wrong with a job: a file for each kind with its evidence, and `thresholds` for what counts as wrong.
//! The kinds that are about late ranks are found by `cause::patterns`, which needs the graph.

pub(crate) mod data_loading;
pub(crate) mod delay;
pub(crate) mod file_io;
pub(crate) mod gpu;
pub(crate) mod growing_imbalance;
pub(crate) mod hang;
pub(crate) mod long_task;
pub(crate) mod memory_growth;
pub(crate) mod no_core;
pub(crate) mod node_signs;
pub(crate) mod pipeline;
pub(crate) mod relief;
pub(crate) mod shared_cores;
pub(crate) mod slow_core;
pub(crate) mod slow_link;
pub(crate) mod straggler;
pub(crate) mod thread_imbalance;
pub(crate) mod thresholds;

use rankscope_trace::State;
use serde::{Deserialize, Serialize};

use crate::{
    AccountKind, BlockingCopies, DataLoading, Delay, ExposedCommunication, FileIo, GrowingImbalance, Hang,
    LaunchBound, LongTask, MemoryGrowth, Name, NoCore, NodeSign, Pipeline, PythonCause, SharedCores,
    SharedGpu, SlowCore, SlowGpu, SlowLink, Straggler, Synchronisation, ThreadImbalance,
};

/// Something that is wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// What.
    pub kind: FindingKind,
    /// In which step.
    pub step: u32,
    /// The ranks that cause it.
    pub ranks: Vec<u32>,
    /// What they are doing, if that is known.
    pub place: Option<Name>,
    /// The function that samples name, after its callers and before any library function under it. Empty if they name none.
    pub path: Vec<String>,
    /// The wall time that a fix would save. Uneven work is fixed by sharing it evenly.
    pub saving_ns: i64,
    /// That as a share of the window.
    pub saving_share: Option<f64>,
    /// The wall time that cutting the ranks down to the others would save.
    pub saving_if_removed_ns: Option<i64>,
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
    /// What the counters of its nodes add.
    pub node_signs: Vec<NodeSign>,
    /// The stretches in which windows had it. Empty if the step was judged at once.
    #[serde(default)]
    pub times: Vec<[i64; 2]>,
    /// The window that its evidence is from, likewise.
    pub evidence_from: Option<[i64; 2]>,
    /// What it rests on.
    pub evidence: Evidence,
}

/// The wait that a finding's ranks caused most of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct WorstInstance {
    /// When the first rank began to wait.
    pub start_ns: i64,
    /// When the late one came.
    pub end_ns: i64,
    /// The late one.
    pub rank: u32,
    /// Some of those that waited.
    pub waiting: Vec<u32>,
}

impl WorstInstance {
    /// How many at most.
    pub const MOST_WAITING: usize = 8;
}

impl Finding {
    pub(crate) fn new(evidence: Evidence, ranks: Vec<u32>, place: Option<Name>, saving_ns: i64) -> Finding {
        Finding {
            kind: evidence.kind(),
            step: 0,
            ranks,
            place,
            path: Vec::new(),
            saving_ns,
            saving_share: None,
            saving_if_removed_ns: None,
            nodes: Vec::new(),
            late_ns: None,
            state: None,
            below_clock_bound: false,
            worst: None,
            node_signs: Vec::new(),
            times: Vec::new(),
            evidence_from: None,
            evidence,
        }
    }

    /// What findings are ordered by. No pipeline is always full and no job does without its output, so only a part of
    /// those savings is within reach. Running out of memory loses the whole run.
    pub fn weight_ns(&self) -> i64 {
        let part = match &self.evidence {
            Evidence::Pipeline(_) => thresholds::PIPELINE_WEIGHT,
            Evidence::FileIo(files) if !files.cause.is_waste() => thresholds::OUTPUT_WEIGHT,
            Evidence::MemoryGrowth(growth) if growth.is_urgent() => return i64::MAX,
            _ => 1.0,
        };
        (part * self.saving_ns as f64) as i64
    }

    /// How much more than the others its ranks have to do, if it is about that.
    pub(crate) fn excess_ns(&self) -> Option<f64> {
        let (Evidence::Straggler(Straggler { delay, .. })
        | Evidence::GrowingImbalance(GrowingImbalance { delay, .. })
        | Evidence::Imbalance(delay)
        | Evidence::Serial(delay)) = &self.evidence
        else {
            return None;
        };
        delay.excess.as_ref().map(|it| it.late_ns - it.usual_ns + it.elsewhere_ns.unwrap_or(0.0))
    }

    /// The evidence, if it is that some ranks are late.
    pub fn delay(&self) -> Option<&Delay> {
        match &self.evidence {
            Evidence::Straggler(Straggler { delay, .. })
            | Evidence::GrowingImbalance(GrowingImbalance { delay, .. })
            | Evidence::Imbalance(delay)
            | Evidence::Jitter(delay)
            | Evidence::Serial(delay)
            | Evidence::SlowNode(delay) => Some(delay),
            _ => None,
        }
    }

    /// What its time is, in the terms of a PyTorch user.
    pub fn python_cause(&self) -> Option<PythonCause> {
        let of_delay = || Some(self.delay()?.python.as_ref()?.cause);
        (self.kind == FindingKind::DataLoading).then_some(PythonCause::DataLoader).or_else(of_delay)
    }

    /// Whether ranks wait for each other in a circle. Any other hang may yet end by itself.
    pub fn is_deadlock(&self) -> bool {
        matches!(&self.evidence, Evidence::Hang(hang) if !hang.cycle.is_empty())
    }
}

/// What a finding rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Evidence {
    /// See [`FindingKind::Hang`].
    Hang(Hang),
    /// See [`FindingKind::Straggler`].
    Straggler(Straggler),
    /// See [`FindingKind::Imbalance`].
    Imbalance(Delay),
    /// See [`FindingKind::Jitter`].
    Jitter(Delay),
    /// See [`FindingKind::GrowingImbalance`].
    GrowingImbalance(GrowingImbalance),
    /// See [`FindingKind::Serial`].
    Serial(Delay),
    /// See [`FindingKind::SlowNode`].
    SlowNode(Delay),
    /// See [`FindingKind::SlowLink`].
    SlowLink(SlowLink),
    /// See [`FindingKind::SlowGpu`].
    SlowGpu(SlowGpu),
    /// See [`FindingKind::ExposedCommunication`].
    ExposedCommunication(ExposedCommunication),
    /// See [`FindingKind::LaunchBound`].
    LaunchBound(LaunchBound),
    /// See [`FindingKind::Synchronisation`].
    Synchronisation(Synchronisation),
    /// See [`FindingKind::BlockingCopies`].
    BlockingCopies(BlockingCopies),
    /// See [`FindingKind::SharedGpu`].
    SharedGpu(SharedGpu),
    /// See [`FindingKind::SharedCores`].
    SharedCores(SharedCores),
    /// See [`FindingKind::NoCore`].
    NoCore(NoCore),
    /// See [`FindingKind::SlowCore`].
    SlowCore(SlowCore),
    /// See [`FindingKind::Pipeline`].
    Pipeline(Pipeline),
    /// See [`FindingKind::Turns`].
    Turns(Delay),
    /// See [`FindingKind::LongTask`].
    LongTask(LongTask),
    /// See [`FindingKind::ThreadImbalance`].
    ThreadImbalance(ThreadImbalance),
    /// See [`FindingKind::FileIo`].
    FileIo(FileIo),
    /// See [`FindingKind::MemoryGrowth`].
    MemoryGrowth(MemoryGrowth),
    /// See [`FindingKind::DataLoading`].
    DataLoading(DataLoading),
}

impl Evidence {
    fn kind(&self) -> FindingKind {
        match self {
            Evidence::Hang(_) => FindingKind::Hang,
            Evidence::Straggler(_) => FindingKind::Straggler,
            Evidence::Imbalance(_) => FindingKind::Imbalance,
            Evidence::Jitter(_) => FindingKind::Jitter,
            Evidence::GrowingImbalance(_) => FindingKind::GrowingImbalance,
            Evidence::Serial(_) => FindingKind::Serial,
            Evidence::SlowNode(_) => FindingKind::SlowNode,
            Evidence::SlowLink(_) => FindingKind::SlowLink,
            Evidence::SlowGpu(_) => FindingKind::SlowGpu,
            Evidence::ExposedCommunication(_) => FindingKind::ExposedCommunication,
            Evidence::LaunchBound(_) => FindingKind::LaunchBound,
            Evidence::Synchronisation(_) => FindingKind::Synchronisation,
            Evidence::BlockingCopies(_) => FindingKind::BlockingCopies,
            Evidence::SharedGpu(_) => FindingKind::SharedGpu,
            Evidence::SharedCores(_) => FindingKind::SharedCores,
            Evidence::NoCore(_) => FindingKind::NoCore,
            Evidence::SlowCore(_) => FindingKind::SlowCore,
            Evidence::Pipeline(_) => FindingKind::Pipeline,
            Evidence::Turns(_) => FindingKind::Turns,
            Evidence::LongTask(_) => FindingKind::LongTask,
            Evidence::ThreadImbalance(_) => FindingKind::ThreadImbalance,
            Evidence::FileIo(_) => FindingKind::FileIo,
            Evidence::MemoryGrowth(_) => FindingKind::MemoryGrowth,
            Evidence::DataLoading(_) => FindingKind::DataLoading,
        }
    }
}

/// What sort of thing is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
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
    /// Ranks have work and no core.
    NoCore,
    /// Some ranks' cores run the same code more slowly.
    SlowCore,
    /// Ranks wait while a pipeline fills and drains.
    Pipeline,
    /// Ranks work one at a time.
    Turns,
    /// A task farm's longest task is handed out last.
    LongTask,
    /// In an OpenMP region, some threads wait for the others.
    ThreadImbalance,
    /// Much time goes on reading or writing files.
    FileIo,
    /// Memory rises steadily toward a limit.
    MemoryGrowth,
    /// Every rank spends much of its time on getting batches.
    DataLoading,
}

impl FindingKind {
    /// The entries of the account that hold its loss.
    pub fn entries(self) -> &'static [AccountKind] {
        use AccountKind::*;
        match self {
            FindingKind::NoCore | FindingKind::SharedCores => &[NoCore, Waiting],
            FindingKind::Hang => &[Waiting, Unexplained],
            FindingKind::Pipeline => &[ByDesign],
            FindingKind::SlowLink | FindingKind::ExposedCommunication => &[Transfer, Unexplained, Waiting],
            FindingKind::ThreadImbalance => &[IdleThreads],
            FindingKind::FileIo => &[FileIo],
            FindingKind::DataLoading | FindingKind::MemoryGrowth => &[],
            _ => &[Waiting],
        }
    }
}

/// The largest saving first, each with its share of the window.
pub(crate) fn in_order(mut findings: Vec<Finding>, window_ns: i64) -> Vec<Finding> {
    // A slow GPU makes its rank a straggler. That finding has the replay, and this one the reason.
    let late: Vec<Finding> = findings.iter().filter(|finding| finding.worst.is_some()).cloned().collect();
    for finding in &mut findings {
        if let Evidence::SlowGpu(gpu) = &mut finding.evidence
            && let Some(same) = late.iter().find(|other| other.ranks == finding.ranks)
        {
            finding.saving_ns = finding.saving_ns.min(same.saving_ns);
            gpu.explains_lateness = true;
        }
        finding.saving_share = (window_ns > 0).then(|| finding.saving_ns as f64 / window_ns as f64);
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.weight_ns()));
    findings
}
