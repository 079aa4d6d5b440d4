//! Shares out a group's transfers among the kernels that it launched.
//!
//! NCCL launches one kernel for each communicator, in an order of its own, and more if the work does
//! not fit in one. Neither CUPTI nor NCCL says which is which, but a kernel runs on its
//! communicator's GPU and is named after one of its transfers.

use rankscope_trace::matching::operation_of_kernel;

use super::communicators::Place;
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

/// The places that each get a kernel, in order of first use.
pub fn places(transfers: &[Transfer]) -> Vec<Option<Place>> {
    let mut places = Vec::new();
    for transfer in transfers.iter().filter(|it| it.needs_kernel()) {
        if !places.contains(&transfer.place) {
            places.push(transfer.place);
        }
    }
    places
}

/// For each transfer, the index of its kernel.
pub fn assign(transfers: &[Transfer], kernels: &[Kernel]) -> Vec<Option<usize>> {
    let (places, mut owners) = (places(transfers), vec![None; transfers.len()]);
    let mut free: Vec<usize> = (0..kernels.len()).collect();
    let is_on = |place: Option<Place>, kernel: &Kernel| {
        places.len() == 1 || place.and_then(|it| it.device).is_none_or(|device| device == kernel.device)
    };
    // Those whose names fit choose first.
    for must_fit in [true, false] {
        for &place in &places {
            let own = |index: &usize| transfers[*index].place == place && transfers[*index].needs_kernel();
            let waiting: Vec<usize> =
                (0..transfers.len()).filter(own).filter(|&it| owners[it].is_none()).collect();
            let suits = |kernel: &Kernel| {
                is_on(place, kernel) && waiting.iter().any(|&it| !must_fit || kernel.is_for(&transfers[it]))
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
            if is_misplaced && is_on(transfer.place, &kernels[spare]) && kernels[spare].is_for(transfer) {
                *owner = Some(spare);
            }
        }
    }
    owners
}

/// For each of `kernels`, what [`assign`] gave it.
pub fn by_kernel(transfers: &[Transfer], owners: &[Option<usize>], kernels: usize) -> Vec<Vec<Transfer>> {
    let mut shares = vec![Vec::new(); kernels];
    for (transfer, owner) in transfers.iter().zip(owners) {
        if let Some(owner) = *owner {
            shares[owner].push(*transfer);
        }
    }
    shares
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
        let place = Place { id: CommunicatorId(communicator), rank: 0, size: 2, device: Some(device) };
        Transfer::of(&Entry::of(function, 0), Some(place)).unwrap()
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
