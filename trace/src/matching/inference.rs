//! Stands in for calls that were not seen. Kernels of one series are taken to be collectives of all ranks,
//! in order. That is wrong for a job that splits its ranks into groups, so the analysis checks their times.

use rustc_hash::FxHashMap;

use super::Participant;
use crate::communicating_kernel::{CommunicatingKernel, Exchange, Series};
use crate::{Communicator, CommunicatorId, Operation, Peer, Role, StringId};

/// Why its name alone shows that a kernel cannot be paired with one of every other rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Unpairable {
    /// It is no collective.
    OneSided,
    /// The step has one GPU, so its partners are elsewhere.
    Alone,
    /// It is for so many ranks, and the step has another number of GPUs.
    OtherSize(u32),
}

pub struct Inference {
    /// Each series gets a communicator of its own, numbered after the real ones.
    real_communicators: usize,
    /// How many members those have.
    gpus: usize,
    series: Vec<Series>,
    pub refused: Vec<Series>,
    by_kernel: FxHashMap<StringId, Option<Operation>>,
}

impl Inference {
    pub fn new(real_communicators: usize, gpus: usize) -> Inference {
        let (series, refused, by_kernel) = Default::default();
        Inference { real_communicators, gpus, series, refused, by_kernel }
    }

    pub fn objection(&self, kernel: CommunicatingKernel) -> Option<Unpairable> {
        match kernel.ranks {
            _ if kernel.series.exchange == Exchange::OneSided => Some(Unpairable::OneSided),
            _ if self.gpus < 2 => Some(Unpairable::Alone),
            Some(ranks) if ranks as usize != self.gpus => Some(Unpairable::OtherSize(ranks)),
            _ => None,
        }
    }

    #[inline]
    pub fn operation<'t>(
        &mut self,
        kernel: StringId,
        text: impl FnOnce(StringId) -> &'t str,
    ) -> Option<Operation> {
        self.by_kernel.get(&kernel).copied().unwrap_or_else(|| {
            let operation = self.learn(text(kernel));
            self.by_kernel.insert(kernel, operation);
            operation
        })
    }

    #[cold]
    pub fn learn(&mut self, name: &str) -> Option<Operation> {
        let kernel = CommunicatingKernel::of(name)?;
        if self.objection(kernel).is_some() || self.refused.contains(&kernel.series) {
            return None;
        }
        let index = self.series.iter().position(|&known| known == kernel.series).unwrap_or_else(|| {
            self.series.push(kernel.series);
            self.series.len() - 1
        });
        // The name does not say who the root is.
        let role = if kernel.series.exchange.synchronises() { Role::AllToAll } else { Role::Collective };
        Some(Operation::new(role, CommunicatorId((self.real_communicators + 1 + index) as u32), Peer::Nobody))
    }
}

/// Each rank once for each of its GPUs, and each that was not captured once.
pub fn everybody(size: u32, participants: &[Participant]) -> Communicator {
    let memberships: FxHashMap<u32, usize> =
        participants.iter().map(|participant| (participant.rank, participant.gpus)).collect();
    let repeated = |rank| std::iter::repeat_n(Some(rank), memberships.get(&rank).copied().unwrap_or(1));
    Communicator { members: (0..size).flat_map(repeated).collect(), ..Communicator::default() }
}
