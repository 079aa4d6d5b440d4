//! Shares out a group's transfers among the kernels that it launched, where the plugin has not told.
//!
//! NCCL launches one kernel for each communicator, and more if the work does not fit in one. A kernel
//! runs on its communicator's GPU and is named after one of its transfers.

use std::collections::BTreeSet;

use rankscope_trace::Role;
use rankscope_trace::nccl::operation_of_kernel;

use super::communicators::CommunicatorRank;
use super::transfer::Transfer;

/// What tells one of NCCL's kernels from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel<'a> {
    pub name: &'a str,
    pub device: u32,
}

impl Kernel<'_> {
    pub fn is_for(&self, transfer: &Transfer) -> bool {
        operation_of_kernel(self.name) == Some(transfer.kernel())
    }

    /// Whether its name allows it to hold the transfer, as that of NCCL's generic kernel always does.
    pub fn may_be_for(&self, transfer: &Transfer) -> bool {
        const NAMED: [&str; 6] =
            ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "SendRecv"];
        self.is_for(transfer) || operation_of_kernel(self.name).is_none_or(|it| !NAMED.contains(&it))
    }
}

/// The memberships that each get a kernel, in order of launch as far as that is known.
pub fn memberships(transfers: &[Transfer]) -> Vec<Option<CommunicatorRank>> {
    let mut memberships = Vec::new();
    for transfer in transfers.iter().filter(|it| it.needs_kernel()) {
        if !memberships.contains(&transfer.membership) {
            memberships.push(transfer.membership);
        }
    }
    let launch_order = |membership: &Option<CommunicatorRank>| membership.as_ref()?.launch_order;
    if memberships.iter().map(launch_order).all(|order| order.is_some()) {
        memberships.sort_by_key(launch_order);
    }
    memberships
}

/// Which kernels some transfers are in.
#[derive(Debug, PartialEq)]
pub struct Shares {
    /// For each transfer, the index of its kernel.
    pub owners: Vec<Option<usize>>,
    /// For each kernel, what to write on it.
    pub by_kernel: Vec<Vec<Transfer>>,
}

impl Shares {
    /// A kernel that owns nothing gets `filler`.
    pub fn new(
        transfers: &[Transfer],
        owners: Vec<Option<usize>>,
        kernels: usize,
        filler: Transfer,
    ) -> Shares {
        let mut by_kernel = vec![Vec::new(); kernels];
        for (transfer, owner) in transfers.iter().zip(&owners) {
            if let Some(owner) = *owner {
                by_kernel[owner].push(*transfer);
            }
        }
        by_kernel.iter_mut().filter(|share| share.is_empty()).for_each(|share| share.push(filler));
        Shares { owners, by_kernel }
    }
}

/// Where NCCL has cut a communicator's work into several kernels, nothing says what is in which.
///
/// If all of it is collectives that nobody leaves before everybody has entered, the first kernel does the
/// waiting, and so gets them all. Otherwise each kernel's waiting is unknown. The transfers must still be
/// on some kernel, since they match by their order: receives on the last and the rest on the first, so
/// that none seems to end before its partner began.
pub fn infer(transfers: &[Transfer], kernels: &[Kernel]) -> Shares {
    let mut owners = assign(transfers, kernels);
    let mut doubtful = Vec::new();
    let spare = (0..kernels.len()).filter(|&kernel| !owners.contains(&Some(kernel)));
    for device in spare.map(|kernel| kernels[kernel].device).collect::<BTreeSet<_>>() {
        let on_device: Vec<usize> = (0..kernels.len()).filter(|&it| kernels[it].device == device).collect();
        let is_here = |index: &usize| owners[*index].is_some_and(|owner| on_device.contains(&owner));
        let here: Vec<usize> = (0..transfers.len()).filter(is_here).collect();
        let meets_at_once = |&index: &usize| {
            transfers[index].operation.role == Role::AllToAll
                && transfers[index].membership == transfers[here[0]].membership
        };
        if !here.iter().all(meets_at_once) {
            for index in here {
                let is_receive = transfers[index].operation.role == Role::Receive;
                owners[index] = if is_receive { on_device.last() } else { on_device.first() }.copied();
            }
            doubtful.extend(on_device);
        }
    }
    let mut shares = Shares::new(transfers, owners, kernels.len(), Transfer::auxiliary());
    for kernel in doubtful {
        let share = &mut shares.by_kernel[kernel];
        share.retain(|transfer| !transfer.is_marker());
        for transfer in share.iter_mut().filter(|transfer| transfer.operation.role.is_collective()) {
            transfer.operation.role = Role::Collective;
        }
        share.push(Transfer::unknown());
    }
    shares
}

/// For each transfer, the index of its kernel.
fn assign(transfers: &[Transfer], kernels: &[Kernel]) -> Vec<Option<usize>> {
    let (memberships, mut owners) = (memberships(transfers), vec![None; transfers.len()]);
    let mut free: Vec<usize> = (0..kernels.len()).collect();
    let is_on = |membership: Option<CommunicatorRank>, kernel: &Kernel| {
        memberships.len() == 1
            || membership.and_then(|it| it.device).is_none_or(|device| device == kernel.device)
    };
    // Those whose names fit choose first.
    for must_fit in [true, false] {
        for &membership in &memberships {
            let own = |index: &usize| {
                transfers[*index].membership == membership && transfers[*index].needs_kernel()
            };
            let waiting: Vec<usize> =
                (0..transfers.len()).filter(own).filter(|&it| owners[it].is_none()).collect();
            let suits = |kernel: &Kernel| {
                is_on(membership, kernel)
                    && waiting.iter().any(|&it| !must_fit || kernel.is_for(&transfers[it]))
            };
            if let Some(position) = free.iter().position(|&index| suits(&kernels[index])) {
                let kernel = free.remove(position);
                waiting.iter().for_each(|&index| owners[index] = Some(kernel));
            }
        }
    }
    for spare in free {
        for (transfer, owner) in transfers.iter().zip(&mut owners) {
            let is_misplaced = owner.is_some_and(|owner| !kernels[owner].is_for(transfer));
            if is_misplaced && is_on(transfer.membership, &kernels[spare]) && kernels[spare].is_for(transfer)
            {
                *owner = Some(spare);
            }
        }
    }
    owners
}

#[cfg(test)]
pub mod tests {
    use rankscope_spool::nccl::Entry;
    use rankscope_spool::nccl::Function::{self, AllGather, AllReduce, Recv, Send};
    use rankscope_trace::CommunicatorId;

    use super::*;

    pub const REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
    pub const GATHER: &str = "ncclDevKernel_AllGather_RING_LL";
    const PAIR: &str = "ncclDevKernel_SendRecv";

    pub fn transfer(function: Function, communicator: u32, device: u32) -> Transfer {
        let membership = CommunicatorRank {
            id: CommunicatorId(communicator),
            rank: 0,
            size: 2,
            device: Some(device),
            launch_order: None,
        };
        Transfer::of(&Entry { count: 1, ..Entry::of(function, 0) }, Some(membership)).unwrap()
    }

    fn owners(calls: &[(Function, u32, u32)], kernels: &[(&str, u32)]) -> Vec<Option<usize>> {
        let transfers: Vec<_> =
            calls.iter().map(|&(function, id, device)| transfer(function, id, device)).collect();
        assign(&transfers, &kernels.iter().map(|&(name, device)| Kernel { name, device }).collect::<Vec<_>>())
    }

    #[test]
    fn communicators_find_their_kernels_by_gpu_and_by_name_in_any_order() {
        let across_gpus = [(AllReduce, 1, 0), (AllReduce, 2, 1)];
        assert_eq!(owners(&across_gpus, &[(REDUCE, 1), (REDUCE, 0)]), [Some(1), Some(0)]);
        assert_eq!(owners(&across_gpus, &[(REDUCE, 1)]), [None, Some(0)]);
        let on_one = [(AllReduce, 1, 0), (AllGather, 2, 0)];
        assert_eq!(owners(&on_one, &[(GATHER, 0), ("ncclDevKernel_Generic", 0)]), [Some(1), Some(0)]);
    }

    #[test]
    fn a_mixed_group_shares_a_kernel_unless_it_got_two() {
        let mixed = [(Send, 1, 0), (AllReduce, 1, 0), (Recv, 1, 0)];
        assert_eq!(owners(&mixed, &[(REDUCE, 0)]), [Some(0); 3]);
        assert_eq!(owners(&mixed, &[(REDUCE, 0), (PAIR, 0)]), [Some(1), Some(0), Some(1)]);
    }
}
