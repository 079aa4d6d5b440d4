//! What the report says about one rank. Each stage adds its figures.

use serde::{Deserialize, Serialize};

use crate::{GpuReport, Name, RankWaits, Resources};

/// One rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RankReport {
    /// Its world rank.
    pub rank: u32,
    /// Its node.
    pub node: String,
    /// The same for the ranks that run like code, numbered from zero. In a pipeline it is the stage.
    pub role: u32,
    /// Its place in the report's `parallelism`.
    pub parallel: Option<crate::ParallelPlace>,
    /// Time in the window outside MPI and not blocked in a kernel that communicates.
    pub useful_ns: Option<i64>,
    /// Time in the window inside MPI.
    pub mpi_ns: Option<i64>,
    /// Time in the window that it waited for other ranks.
    pub waited_ns: Option<i64>,
    /// The part of that which lies in calls and kernels whose partners are not known. Some of it may be transfer.
    pub unmeasured_ns: Option<i64>,
    /// Its waiting by kind.
    pub waits: Option<RankWaits>,
    /// The waiting of all ranks that began with it.
    pub caused_ns: Option<i64>,
    /// Its part of the critical path.
    pub critical_path_ns: Option<i64>,
    /// The call that it was inside when its data ends.
    #[cfg_attr(feature = "typescript", ts(as = "Option<String>"))]
    pub last_call: Option<Name>,
    /// How long it had been in that call.
    pub last_call_ns: Option<i64>,
    /// Time in the window that it spent waiting for its GPUs; `None` if its CUDA calls were not seen.
    pub waiting_for_gpu_ns: Option<i64>,
    /// How many threads run its OpenMP regions; `None` if it has no such team.
    pub threads: Option<u32>,
    /// The share of its useful time that is outside those regions.
    pub serial_share: Option<f64>,
    /// Time in the window that its main thread spent on files, MPI's included.
    pub file_io_ns: Option<i64>,
    /// Its memory and its files.
    #[serde(flatten)]
    pub resources: Resources,
    /// Its use of each GPU.
    pub gpus: Vec<GpuReport>,
}
