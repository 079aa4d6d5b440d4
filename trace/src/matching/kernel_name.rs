//! What the matching reads from the name of a kernel.

use crate::communicating_kernel::CommunicatingKernel;
use crate::{Event, Role};

/// Whether no rank's kernel of this name ends before every rank's has begun, whether or not its call was seen.
pub fn is_barrier<Time>(kernel: &Event<Time>, name: &str) -> bool {
    match &kernel.operations[..] {
        [] => CommunicatingKernel::of(name).is_some_and(|kernel| kernel.series.exchange.synchronises()),
        operations => operations.iter().any(|operation| operation.role == Role::AllToAll),
    }
}
