//! Ranks that were ready to work while something else had their core.

use rankscope_trace::cpu::CpuSet;
use serde::{Deserialize, Serialize};

/// The evidence of a lack of cores. What it says of a node is about the first rank's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoCore {
    /// How long each had work and no core.
    pub lost_ns: i64,
    /// Of the time in which they wanted a core, the share in which they had none.
    pub lack: f64,
    /// The same for the other ranks. `None` if all are alike.
    pub usual_lack: Option<f64>,
    /// Whether the others took over their tasks, and so did not wait.
    pub is_made_up: bool,
    /// The CPUs that the rank is confined to, unless it may use all.
    pub pinned_to: Option<CpuSet>,
    /// How many CPUs the node has.
    pub node_cpus: Option<usize>,
    /// And how many busy threads of this step.
    pub node_threads: usize,
}
