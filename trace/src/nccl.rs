//! What sets NCCL apart in a trace.

use serde::{Deserialize, Serialize};

use crate::CommunicatorId;

/// A process's place in an NCCL communicator, in a rank database. The peers of its operations there
/// are NCCL's ranks, since only the merge can tell who those are.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seat {
    pub communicator: CommunicatorId,
    pub rank: u32,
    pub size: u32,
}

/// The NVTX domain in which NCCL marks its own calls.
pub const DOMAIN: &str = "NCCL";

/// Whether a kernel is one of NCCL's, by its demangled name. They spin while they wait, so counting
/// them as work would make a starved GPU look busy.
pub fn is_kernel(name: &str) -> bool {
    let name = name.strip_prefix("void ").unwrap_or(name);
    ["ncclKernel", "ncclDevKernel", "ncclSymDevKernel", "ncclSymkDevKernel"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        // As releases before 2.8 spell them, and AMD's RCCL.
        || name.starts_with("nccl") && name.contains("Kernel_")
        || name.starts_with("rccl_main_kernel")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_of_every_generation_are_known_and_lookalikes_are_not() {
        for name in [
            "void ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)",
            "ncclDevKernel_SendRecv",
            "ncclAllReduceTreeLLKernel_sum_i32",
            "ncclSymkDevKernel_AllGather_LL",
        ] {
            assert!(is_kernel(name), "{name}");
        }
        assert!(!is_kernel("prepare_ncclKernel_input") && !is_kernel("nccl_pack"));
    }
}
