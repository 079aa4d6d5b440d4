//! The part of a run in which GPU work is recorded.

use serde::{Deserialize, Serialize};

/// A capture window. Each process follows it by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    /// What opens it.
    pub trigger: Trigger,
    /// The longest that it stays open.
    pub duration_ns: Option<u64>,
}

/// What opens a [`Capture`], and may close it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// So many nanoseconds after the process began.
    Delay(u64),
    /// The iterations of an NVTX range.
    Range {
        /// The range's name, in any domain.
        name: String,
        /// How many go by before the window opens.
        skip: u64,
        /// How many it holds; all the rest if `None`.
        iterations: Option<u64>,
    },
    /// From each `cudaProfilerStart` to the next `cudaProfilerStop`.
    CudaProfiler,
}
