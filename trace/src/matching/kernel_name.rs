//! What the name of an NCCL kernel says about its operation.

use crate::{Event, Role};

/// `AllReduce` for `ncclDevKernel_AllReduce_Sum_f32_RING_LL`, or for `ncclAllReduceRingLLKernel_sum_f32`
/// as releases before 2.8 spell it. `None` for a kernel that is not NCCL's.
pub fn operation_of_kernel(name: &str) -> Option<&str> {
    let name = name.strip_prefix("void ").unwrap_or(name).strip_prefix("nccl")?;
    match name.strip_prefix("Dev").unwrap_or(name).strip_prefix("Kernel") {
        Some(rest) => rest.trim_start_matches('_').split(['_', '(', '<']).next(),
        None => ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "SendRecv"]
            .into_iter()
            .find(|operation| name.starts_with(operation) && name.contains("Kernel")),
    }
}

/// Whether no rank's kernel for this operation ends before every rank's has begun.
pub fn synchronises(operation: &str) -> bool {
    matches!(operation, "AllReduce" | "AllGather" | "ReduceScatter")
}

/// The same for a kernel of this name, whether or not its call was seen.
pub fn is_barrier<Time>(kernel: &Event<Time>, name: &str) -> bool {
    match &kernel.operations[..] {
        [] => operation_of_kernel(name).is_some_and(synchronises),
        operations => operations.iter().any(|operation| operation.role == Role::AllToAll),
    }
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
            ("reduce_kernel", None),
        ] {
            assert_eq!(operation_of_kernel(name), operation);
        }
    }
}
