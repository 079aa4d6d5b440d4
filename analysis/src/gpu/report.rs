//! What `report.json` says about GPUs. `docs/gpu-findings.md` defines each figure.

use serde::Serialize;

/// What the GPUs of a step did within the window.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GpuSummary {}

/// One rank's use of one GPU. Each time is a union over its streams.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GpuReport {
    /// What tells the GPU from every other.
    pub uuid: String,
    /// Its model.
    pub name: String,
    /// From the start of the first work to the end of the last.
    pub span_ns: i64,
    /// The part of that with no work.
    pub idle_ns: i64,
    /// Kernels other than NCCL's.
    pub compute_ns: i64,
    /// NCCL's kernels.
    pub communication_ns: i64,
    /// Copies and memsets.
    pub memory_ns: i64,
    /// The share of communication that compute hides; `None` without communication.
    pub overlap: Option<f64>,
}
