//! Stands in for NCCL calls that were not seen. Kernels of one operation are taken to be collectives
//! of all ranks, in order, which is wrong for a job that splits its ranks into groups.

use rustc_hash::FxHashMap;

use super::Party;
use super::kernel_name::{operation_of_kernel, synchronises};
use crate::{Communicator, CommunicatorId, Operation, Peer, Phase, Role, StringId};

pub struct Inference {
    /// Each operation gets a communicator of its own, numbered after the real ones.
    real_communicators: usize,
    operations: Vec<String>,
    by_kernel: FxHashMap<StringId, Option<Operation>>,
}

impl Inference {
    pub fn new(real_communicators: usize) -> Inference {
        Inference { real_communicators, operations: Vec::new(), by_kernel: FxHashMap::default() }
    }

    #[inline]
    pub fn operation<'t>(
        &mut self,
        kernel: StringId,
        text: impl FnOnce(StringId) -> &'t str,
    ) -> Option<Operation> {
        *self.by_kernel.entry(kernel).or_insert_with(|| {
            let name = operation_of_kernel(text(kernel))?;
            let place = self.operations.iter().position(|known| known == name).unwrap_or_else(|| {
                self.operations.push(name.into());
                self.operations.len() - 1
            });
            Some(Operation {
                // The name does not say who the root is.
                role: if synchronises(name) { Role::AllToAll } else { Role::Collective },
                phase: Phase::Whole,
                communicator: CommunicatorId((self.real_communicators + 1 + place) as u32),
                peer: Peer::Nobody,
                tag: None,
                bytes: None,
                request: 0,
            })
        })
    }
}

/// Each rank once for each of its GPUs, and each that was not captured once.
pub fn everybody(size: u32, parties: &[Party]) -> Communicator {
    let seats: FxHashMap<u32, usize> = parties.iter().map(|party| (party.rank, party.gpus)).collect();
    let mut runs: Vec<(i32, i32, u32)> = Vec::new();
    for rank in
        (0..size).flat_map(|rank| std::iter::repeat_n(rank as i32, seats.get(&rank).map_or(1, |&it| it)))
    {
        match runs.last_mut() {
            Some((first, _, count)) if *first + *count as i32 == rank => *count += 1,
            _ => runs.push((rank, 1, 1)),
        }
    }
    Communicator { members: runs.into(), ..Communicator::default() }
}
