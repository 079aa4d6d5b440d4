//! The transfers of a batch, and which of its kernels each is in.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_spool::nccl::COPY_ENGINES;
use rankscope_trace::{CommunicatorId, Peer};

use super::shares::{self, Kernel, Shares};
use super::tasks::Tasks;
use super::transfer::{Carrier, Transfer};

#[derive(Clone, Default)]
pub struct Group {
    pub members: Vec<Member>,
    /// Those that NCCL announced. Some releases keep quiet about broadcasts and symmetric kernels.
    pub launches: Vec<Launch>,
    /// How many launches CUPTI saw within the batch.
    pub cuda_launches: usize,
}

#[derive(Clone)]
pub struct Member {
    /// The start of its call.
    pub call: u64,
    pub transfer: Transfer,
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub thread: u32,
    pub time_ns: u64,
    pub communicator: Option<CommunicatorId>,
}

impl Group {
    /// How much memory it takes, in records.
    pub fn weight(&self) -> usize {
        self.members.len().max(self.launches.len()).max(1)
    }

    /// Those of its members, with what their tasks add.
    pub fn transfers(&self, tasks: &Tasks) -> Vec<Transfer> {
        let planned = self.members.iter().filter(|member| tasks.of(member.call).is_some());
        let planned: BTreeSet<u32> = planned.map(|member| member.transfer.operation.communicator.0).collect();
        let complete = |&Member { call, mut transfer }: &Member| {
            match tasks.of(call) {
                Some(task) if task.plan == COPY_ENGINES => transfer.carrier = Carrier::CopyEngines,
                Some(task) if transfer.lacks_peer() => {
                    transfer.operation.peer = u32::try_from(task.peer).map_or(Peer::Nobody, Peer::Rank);
                }
                // NCCL drops what a rank sends to itself in place.
                None if transfer.lacks_peer() && planned.contains(&transfer.operation.communicator.0) => {
                    (transfer.operation.peer, transfer.carrier) = (Peer::Nobody, Carrier::Nothing);
                }
                _ => {}
            }
            transfer
        };
        self.members.iter().map(complete).collect()
    }

    /// How many of NCCL's kernels it has put into a graph.
    pub fn kernel_count(&self, tasks: &Tasks) -> usize {
        match shares::memberships(&self.transfers(tasks)).len() {
            0 => 0,
            _ if self.cuda_launches > 0 => self.cuda_launches,
            memberships => memberships.max(self.launches.len()),
        }
    }

    /// `kernels` are in order of launch.
    pub fn share_out(&self, tasks: &Tasks, kernels: &[Kernel]) -> Shares {
        let transfers = self.transfers(tasks);
        match (self.launches.len() == kernels.len()).then(|| self.owners(tasks, &transfers)).flatten() {
            // A kernel that owns nothing goes on with a call that began in an earlier one.
            Some(owners) => Shares::new(&transfers, owners, kernels.len(), Transfer::unknown()),
            None => shares::infer(&transfers, kernels),
        }
    }

    /// For each transfer, the index of its launch. `None` unless NCCL has told all.
    fn owners(&self, tasks: &Tasks, transfers: &[Transfer]) -> Option<Vec<Option<usize>>> {
        let mut owners = vec![None; transfers.len()];
        for membership in shares::memberships(transfers) {
            let communicator = membership?.id;
            let is_own = |index: &usize| self.launches[*index].communicator == Some(communicator);
            let launches: Vec<usize> = (0..self.launches.len()).filter(is_own).collect();
            let own = (0..transfers.len())
                .filter(|&it| transfers[it].is_on(communicator) && transfers[it].needs_kernel());
            if let [only] = launches[..] {
                own.for_each(|index| owners[index] = Some(only));
                continue;
            }
            let plan_of = |index: usize| Some(tasks.of(self.members[index].call)?.plan);
            let launch_of = self.launches_of(own.clone().map(plan_of).collect::<Option<_>>()?, launches)?;
            own.for_each(|index| {
                owners[index] = plan_of(index).and_then(|plan| launch_of.get(&plan).copied())
            });
        }
        Some(owners)
    }

    /// Pairs the plans of one communicator with the indices of its launches. A plan that was reported with
    /// its launch has that launch's time. The others were reported by host callbacks, which keep their order.
    fn launches_of(&self, mut plans: BTreeSet<u64>, launches: Vec<usize>) -> Option<BTreeMap<u64, usize>> {
        let time_of = |index: usize| self.launches[index].time_ns;
        let (direct, others): (Vec<usize>, Vec<usize>) =
            launches.into_iter().partition(|&index| plans.remove(&time_of(index)));
        let direct = direct.into_iter().map(|index| (time_of(index), index));
        (plans.len() <= others.len()).then(|| direct.chain(plans.into_iter().zip(others)).collect())
    }
}
