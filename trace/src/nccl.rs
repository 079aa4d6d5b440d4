//! What sets NCCL apart in a trace.

use serde::{Deserialize, Serialize};

use crate::CommunicatorId;
use crate::communicating_kernel::{CommunicatingKernel, Family};

/// A process's rank in an NCCL communicator, in a rank database. The peers of its operations there
/// are NCCL's ranks, since only the merge can tell who those are.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommunicatorRank {
    pub communicator: CommunicatorId,
    pub rank: u32,
    pub size: u32,
}

/// `AllReduce` for `ncclDevKernel_AllReduce_Sum_f32_RING_LL`. `None` for a kernel that is not NCCL's.
/// Other libraries' kernels communicate too.
pub fn operation_of_kernel(name: &str) -> Option<&'static str> {
    let series = CommunicatingKernel::of(name)?.series;
    (series.family == Family::Nccl).then(|| series.exchange.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operation_is_read_from_each_spelling() {
        for (name, operation) in [
            ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", Some("AllReduce")),
            ("void ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*)", Some("SendRecv")),
            ("ncclReduceScatterRingLLKernel_sum_f32(ncclColl)", Some("ReduceScatter")),
            ("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", Some("Generic")),
            ("ncclSymkDevKernel_AllGather_LL", Some("AllGather")),
            ("vllm::cross_device_reduce_1stage<__half, 4>", None),
            ("reduce_kernel", None),
        ] {
            assert_eq!(operation_of_kernel(name), operation);
        }
    }
}
