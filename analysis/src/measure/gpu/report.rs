//! What `report.json` says about GPUs. `docs/gpu-findings.md` defines each figure.

use serde::{Deserialize, Serialize};

use crate::OverRanks;

/// What the GPUs of a step did within the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct GpuSummary {
    /// The device efficiencies.
    pub efficiency: DeviceEfficiency,
    /// How the window was spent.
    pub time: DeviceTime,
    /// The mean over ranks of their `waiting_for_gpu_ns`.
    pub waiting_for_gpu_ns: Option<i64>,
    /// Each kernel in each of its shapes, the longest first.
    pub kernels: Vec<KernelRow>,
    /// The ranges that launched GPU work, the one with the most first.
    pub ranges: Vec<RangeRow>,
}

/// Over pairs of rank and GPU, with K compute, C the other work that K does not hide, and T the window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct DeviceEfficiency {
    /// mean(K) / T, the product of the other three.
    pub parallel: f64,
    /// mean(K) / max(K); `None` if nothing was computed.
    pub load_balance: Option<f64>,
    /// max(K) / max(K + C).
    pub communication: f64,
    /// max(K + C) / T.
    pub orchestration: f64,
}

/// The times of one pair of rank and GPU, or the means over all. They add up to the window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct DeviceTime {
    /// In compute.
    pub compute_ns: i64,
    /// In NCCL's kernels and not in compute.
    pub exposed_communication_ns: i64,
    /// In nothing but copies and memsets.
    pub exposed_memory_ns: i64,
    /// With no work.
    pub idle_ns: i64,
    /// Why; `None` if the CUDA calls were not seen.
    pub idle_causes: Option<IdleCauses>,
}

/// Why a GPU had none of a rank's work. These add up to its idle time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct IdleCauses {
    /// The host had not yet asked for the next work.
    pub host_ns: i64,
    /// The work was held back by another stream: one on another GPU, or of a process that shares this one.
    pub stream_ns: i64,
    /// It was being launched.
    pub launch_ns: i64,
    /// Its launch was not seen, or events are missing there.
    pub unknown_ns: i64,
}

/// The launches of one kernel in one shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct KernelRow {
    /// Its name.
    pub name: String,
    /// Whether it is NCCL's, so that its time includes waiting.
    #[serde(rename = "communication")]
    pub is_communication: bool,
    /// Launches, over all ranks.
    pub count: u64,
    /// Their time.
    pub time_ns: i64,
    /// That as a share of all kernels' time.
    pub share: f64,
    /// Its time on each rank that used a GPU.
    #[serde(flatten)]
    pub over_ranks: OverRanks,
    /// Blocks along x, y and z.
    pub grid: Option<[u32; 3]>,
    /// Threads of a block along x, y and z.
    pub block: Option<[u32; 3]>,
    /// Registers for each thread.
    pub registers: Option<u32>,
    /// Static and dynamic shared memory for each block.
    pub shared_bytes: Option<u64>,
    /// On the GPU that ran it for longest; `None` if its shape or that GPU's limits are not known.
    pub occupancy: Option<Occupancy>,
}

/// How much of a GPU a kernel can fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Occupancy {
    /// The share of a multiprocessor's warps that its blocks can take up.
    pub theoretical: f64,
    /// How many of its blocks fit on one.
    pub blocks_per_multiprocessor: u64,
    /// Everything that keeps one more from fitting.
    pub limited_by: Vec<OccupancyLimit>,
    /// How many times its grid fills the GPU. Below one, the grid is too small to reach `theoretical`.
    pub waves: Option<f64>,
}

/// Something that a multiprocessor runs out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum OccupancyLimit {
    /// Places for warps.
    Warps,
    /// Registers.
    Registers,
    /// Shared memory.
    SharedMemory,
    /// Places for blocks, which means that the blocks are small.
    Blocks,
}

/// The GPU work that was launched within a range and no inner one. Times are sums of lengths.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RangeRow {
    /// The range; `None` for work outside any.
    pub name: Option<String>,
    /// Kernels, copies and memsets, over all ranks.
    pub launches: u64,
    /// Kernels other than NCCL's, on the mean rank.
    pub compute_ns: i64,
    /// NCCL's kernels, likewise.
    pub communication_ns: i64,
    /// Copies and memsets, likewise.
    pub memory_ns: i64,
    /// All three on each rank that used a GPU.
    #[serde(flatten)]
    pub over_ranks: OverRanks,
}

/// One rank's use of one GPU. Each time is a union over its streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct GpuReport {
    /// What tells the GPU from every other.
    pub uuid: String,
    /// Its number in the timeline and in SQL.
    pub device: u32,
    /// Its model.
    pub name: String,
    /// From the start of the first work to the end of the last.
    pub span_ns: i64,
    /// The part of that with no work.
    pub idle_ns: i64,
    /// Why; `None` if the CUDA calls were not seen.
    pub idle_causes: Option<IdleCauses>,
    /// Kernels other than NCCL's.
    pub compute_ns: i64,
    /// NCCL's kernels.
    pub communication_ns: i64,
    /// Copies and memsets.
    pub memory_ns: i64,
    /// The share of communication that compute hides; `None` without communication.
    pub overlap: Option<f64>,
    /// How it spent the window; `None` if it had no work then. The other figures are of its span.
    pub in_window: Option<DeviceTime>,
}
