//! The result of the analysis, which `report.json` gives with its words. Times are nanoseconds, ratios run from 0 to 1, and what was not
//! measured is `None`. Scripts rely on these names.

use rankscope_trace::Total;
use rankscope_trace::timeline::{ClockMethod, Outcome};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Communication, CriticalPath, Finding, GpuSummary, Iterations, NcclCollective, RankReport, Trust,
    Waits,
};

/// The verdict, the account and the findings of a job, and all that is known about one of its steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Report {
    /// The version of this layout.
    pub format: u32,
    /// The job as a whole.
    pub job: JobReport,
    /// The answer.
    #[cfg_attr(feature = "typescript", ts(type = "{ kind: string, text: string }"))]
    pub verdict: crate::Verdict,
    /// Where the time goes, in all steps unless one was asked for.
    #[cfg_attr(feature = "typescript", ts(type = "Array<{ kind: AccountKind, share: number }>"))]
    pub account: crate::Account,
    /// The first rank to fail, in any step.
    #[cfg_attr(feature = "typescript", ts(type = "{ text: string } | null"))]
    pub ending: Option<crate::Failure>,
    /// A step that was stopped from outside.
    #[cfg_attr(feature = "typescript", ts(type = "{ text: string } | null"))]
    pub stopped: Option<crate::Stop>,
    /// The step that the rest is about; `None` if no rank was captured.
    pub step: Option<u32>,
    /// All of the job's steps.
    pub steps: Vec<StepReport>,
    /// How complete the data is.
    pub trust: Trust,
    /// The step's nodes.
    pub nodes: Vec<NodeReport>,
    /// The beginning and the end of the stretch that was asked for; `None` for the whole job.
    pub stretch_ns: Option<[i64; 2]>,
    /// The length of the part of the step that efficiencies cover.
    pub window_ns: Option<i64>,
    /// When it begins.
    pub window_start_ns: Option<i64>,
    /// From the first rank's start to the window, or to the warm-up.
    pub startup_ns: Option<i64>,
    /// From then to the window; `None` if no iterations were found.
    pub warmup_ns: Option<i64>,
    /// From the window to the shut-down, if the size budget ended the window early.
    pub not_recorded_ns: Option<i64>,
    /// From then to the last rank's end.
    pub shutdown_ns: Option<i64>,
    /// What the step's figures are the sum of; `None` if it was judged at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub windows: Option<crate::windows::Windows>,
    /// The POP efficiencies.
    pub efficiency: Efficiency,
    /// Each rank that left any data.
    pub ranks: Vec<RankReport>,
    /// Ranks with about the same useful time, most first.
    pub rank_groups: Vec<RankGroup>,
    /// Pairs of rank and GPU with about the same compute time, most first.
    pub gpu_groups: Vec<GpuGroup>,
    /// What the GPUs did; `None` if no rank used one.
    pub gpu: Option<GpuSummary>,
    /// Each OpenACC directive that ran, the longest first.
    pub openacc: Vec<crate::OpenaccRegion>,
    /// The OpenMP regions that take longest.
    pub openmp: Vec<crate::OpenmpRegion>,
    /// Waiting by kind.
    pub waits: Waits,
    /// The activities that caused the most waiting.
    pub causes: Vec<Cause>,
    /// What the length of the window depends on.
    pub critical_path: Option<CriticalPath>,
    /// The step's loop; `None` if nothing repeats.
    pub iterations: Option<Iterations>,
    /// Messages by sender and receiver, and by size; `None` if there were none.
    pub communication: Option<Communication>,
    /// How a training job divides its model and data; `None` if it has only one kind of group.
    pub parallelism: Option<crate::Parallelism>,
    /// NCCL's collectives, those that take the most time first.
    pub nccl: Vec<NcclCollective>,
    /// MPI functions, those that differ most between ranks first.
    pub mpi_calls: Vec<Spread>,
    /// Kernels, likewise.
    pub kernels: Vec<Spread>,
    /// Where CPU time went.
    #[serde(flatten)]
    pub profile: crate::measure::hotspots::CpuProfile,
    /// Where each rank ran.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub placement: Vec<crate::RankPlacement>,
    /// Totals over all ranks of the events that the size budget had no room for, longest first.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub after_size_budget: Vec<Total>,
    /// Where the ranks are, or were at the end, unless the job completed.
    #[cfg_attr(feature = "typescript", ts(as = "Vec<String>"))]
    pub positions: Vec<crate::PositionGroup>,
    /// What is wrong in the steps of the account: any hang, and then the largest saving first.
    #[cfg_attr(feature = "typescript", ts(type = "Array<Finding>"))]
    pub findings: Vec<Finding>,
}

/// The job as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct JobReport {
    /// The run's name.
    pub name: String,
    /// How it ended.
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub outcome: Outcome,
    /// As a shell would give it.
    pub exit_code: Option<i32>,
    /// Whether, of its GPUs' work, only the kernels that communicate were recorded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gpu_light: bool,
    /// When all of that work was recorded nevertheless.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub gpu_captures: Vec<[i64; 2]>,
    /// The wall clock at time zero, in nanoseconds since the Unix epoch.
    pub start_wall_ns: Option<i64>,
    /// Slurm's id for it.
    pub slurm_job: Option<String>,
    /// The night of the sweep that it is part of.
    pub night: Option<u32>,
    /// That night's commit.
    pub commit: Option<String>,
}

/// The most rows in each of a report's tables. Those with the most time are kept.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[expect(missing_docs, reason = "each has its table's name")]
pub struct RowLimits {
    pub causes: usize,
    pub wait_sites: usize,
    pub critical_path: usize,
    pub mpi_calls: usize,
    pub nccl: usize,
    pub gpu: usize,
    pub openacc: usize,
    pub openmp: usize,
    pub hotspots: usize,
}

/// Whoever shows a table that is full says so.
pub const MOST_ROWS: RowLimits = RowLimits {
    causes: 20,
    wait_sites: 50,
    critical_path: 50,
    mpi_calls: 100,
    nccl: 50,
    gpu: 100,
    openacc: 1000,
    openmp: 20,
    hotspots: 20,
};

/// One launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct StepReport {
    /// Its number.
    pub step: u32,
    /// Its program.
    pub command: String,
    /// How many ranks it had.
    pub ranks: u32,
    /// When its first rank began.
    pub start_ns: i64,
    /// From then to the end of its last.
    pub duration_ns: i64,
    /// The length of its window; `None` if it was not judged.
    pub window_ns: Option<i64>,
    /// For how long all its ranks were stopped; `None` likewise.
    pub paused_ns: Option<i64>,
}

/// A node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct NodeReport {
    /// Its host name.
    pub name: String,
    /// How its clock was aligned.
    pub clock: Clock,
    /// What else went on there in the window.
    #[serde(flatten)]
    pub usage: crate::NodeUsage,
}

/// How a node's clock was aligned.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Clock {
    /// What that rests on.
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub method: ClockMethod,
    /// Its clock minus the reference's, in the middle of the run.
    pub offset_ns: i64,
    /// The most that it is wrong by at any moment.
    pub bound_ns: Option<i64>,
    /// How much faster it runs than the reference's.
    pub drift_ppm: Option<f64>,
}

/// The POP efficiencies, with u a rank's useful time and T the window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Efficiency {
    /// mean(u) / T.
    pub parallel: Option<f64>,
    /// mean(u) / max(u).
    pub load_balance: Option<f64>,
    /// max(u) / T.
    pub communication: Option<f64>,
    /// 1 − parallel.
    pub waiting: Option<f64>,
    /// max(u) / T*, with T* the window in a replay over an instant network.
    pub serialisation: Option<f64>,
    /// T* / T.
    pub transfer: Option<f64>,
    /// parallel × threads. This and the rest are `None` without OpenMP threads.
    pub hybrid: Option<f64>,
    /// The share of the ranks' useful time in which the average thread works.
    pub threads: Option<f64>,
    /// What that would be if every region were in balance.
    pub thread_serial: Option<f64>,
    /// threads / thread_serial.
    pub thread_balance: Option<f64>,
}

/// Ranks with about the same useful time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RankGroup {
    /// Which, in order.
    pub ranks: Vec<u32>,
    /// Their nodes.
    pub nodes: Vec<String>,
    /// Their mean useful time.
    pub useful_ns: i64,
    /// That as a share of the window.
    pub useful_share: f64,
    /// Their mean time in MPI.
    pub mpi_ns: Option<i64>,
    /// Their mean time waiting for other ranks.
    pub waited_ns: Option<i64>,
    /// The waiting that they caused between them.
    pub caused_ns: Option<i64>,
}

/// Pairs of rank and GPU with about the same compute time. Shares are of their spans.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct GpuGroup {
    /// The ranks, in order.
    pub ranks: Vec<u32>,
    /// The GPUs, each once.
    pub uuids: Vec<String>,
    /// The mean span.
    pub span_ns: i64,
    /// In compute.
    pub compute: f64,
    /// In communication.
    pub communication: f64,
    /// In copies and memsets.
    pub memory: f64,
    /// With no work.
    pub idle: f64,
}

/// How the time in one function or kernel, within the window, differs between ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Spread {
    /// Its name.
    pub name: String,
    /// Calls, over all ranks.
    pub count: u64,
    /// The least time on any rank.
    pub min_ns: i64,
    /// That rank.
    pub min_rank: u32,
    /// The mean.
    pub mean_ns: i64,
    /// The most.
    pub max_ns: i64,
    /// That rank.
    pub max_rank: u32,
}

impl Report {
    /// When the window begins and ends.
    pub fn window(&self) -> Option<(i64, i64)> {
        let step = self.steps.iter().find(|step| Some(step.step) == self.step)?;
        let after_ns = self.shutdown_ns.unwrap_or(0) + self.not_recorded_ns.unwrap_or(0);
        let step_end_ns = step.start_ns + step.duration_ns;
        let end_ns = self.stretch_ns.map_or(step_end_ns, |[_, end_ns]| end_ns.min(step_end_ns));
        Some((self.window_start_ns?, end_ns - after_ns))
    }

    /// The functions on its findings' paths.
    pub fn named_functions(&self) -> Vec<&str> {
        self.findings.iter().flat_map(|finding| &finding.path).map(String::as_str).collect()
    }

    /// What the figures about MPI are about: `gloo` if there were only calls to that.
    pub fn library(&self) -> &'static str {
        let is_gloos = |call: &Spread| call.name.starts_with(rankscope_trace::mpi_call::GLOO);
        if !self.mpi_calls.is_empty() && self.mpi_calls.iter().all(is_gloos) { "gloo" } else { "MPI" }
    }
}
