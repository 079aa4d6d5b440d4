//! An NCCL call outside any group, or a whole group, with the GPU work that it caused.

use anyhow::Result;
use rankscope_spool::nccl::{Function, IN_PROGRESS};
use rankscope_trace::{Kind, NodeTime, RankWriter, nccl};

use super::output::{Call, Output, Work};
use super::shares::{self, Kernel};
use super::transfer::Transfer;

pub struct Batch {
    pub thread: u32,
    /// Never empty. The last is the one within which NCCL does the work.
    pub calls: Vec<Call>,
    /// Whether that can no longer return, since its thread's records were lost.
    pub is_cut: bool,
    /// Those of the CUDA calls that may have been made for it.
    pub correlations: Vec<u64>,
    /// That of the first kernel launch within it. A captured or stuck kernel leaves no other trace.
    pub first_launch: u64,
    pub work: Vec<Work>,
}

pub fn is_nccl_kernel(writer: &RankWriter, work: &Work) -> bool {
    work.track.kind == Kind::Kernel && nccl::is_kernel(writer.string(work.event.name))
}

fn kernel<'a>(writer: &'a RankWriter, work: &Work) -> Kernel<'a> {
    Kernel { name: writer.string(work.event.name), device: work.track.device.unwrap_or(0) }
}

impl Batch {
    pub fn new(thread: u32, calls: Vec<Call>) -> Batch {
        Batch { thread, calls, is_cut: false, correlations: Vec::new(), first_launch: 0, work: Vec::new() }
    }

    pub fn last(&self) -> &Call {
        &self.calls[self.calls.len() - 1]
    }

    pub fn start(&self) -> NodeTime {
        NodeTime::from_ns(self.last().entry.start_ns)
    }

    /// Whether its thread was still within it at a time after its start.
    pub fn lasts_until(&self, time: NodeTime) -> bool {
        !self.is_cut && self.last().outcome.is_none_or(|(end, _)| time <= end)
    }

    /// How much memory it takes, in records.
    pub fn weight(&self) -> usize {
        self.calls.len() + self.correlations.len() + self.work.len()
    }

    pub fn transfers(&self) -> Vec<Transfer> {
        let is_real = self.last().entry.function != Function::GroupSimulateEnd;
        self.calls.iter().filter_map(Call::accepted).filter(|_| is_real).collect()
    }

    /// The graph that has captured it.
    pub fn graph(&self) -> Option<u32> {
        self.calls.iter().map(|call| call.entry.graph).find(|&graph| graph != 0)
    }

    /// Whether it has left its work to one of NCCL's own threads, and this kernel could be part of that.
    pub fn awaits(&self, writer: &RankWriter, work: &Work) -> bool {
        if self.last().outcome.is_some_and(|(_, result)| result != IN_PROGRESS) || self.graph().is_some() {
            return false;
        }
        let (transfers, kernel) = (self.transfers(), kernel(writer, work));
        self.work.iter().filter(|it| is_nccl_kernel(writer, it)).count() < shares::places(&transfers).len()
            && transfers.iter().any(|transfer| kernel.may_be_for(transfer))
    }

    pub fn write(
        self,
        writer: &mut RankWriter,
        output: &mut Output,
        data_end: Option<NodeTime>,
    ) -> Result<()> {
        let transfers = self.transfers();
        let (mut own, other): (Vec<Work>, _) =
            self.work.into_iter().partition(|it| is_nccl_kernel(writer, it));
        own.sort_by_key(|work| work.event.correlation);
        let owners = shares::assign(&transfers, &own.iter().map(|it| kernel(writer, it)).collect::<Vec<_>>());

        let any_work = || other.first().map_or(0, |work: &Work| work.event.correlation);
        let fallback = Some(self.first_launch).filter(|&it| it != 0).unwrap_or_else(any_work);
        let mut correlations =
            owners.iter().map(|owner| owner.map_or(fallback, |it| own[it].event.correlation));
        for call in &self.calls {
            let correlation = call.accepted().and_then(|_| correlations.next()).unwrap_or(0);
            output.call(writer, self.thread, call, correlation, data_end.filter(|_| !self.is_cut))?;
        }

        // What NCCL copies while it makes a communicator is no communication.
        let auxiliary = [Transfer::auxiliary()];
        let auxiliary = if transfers.is_empty() { &[][..] } else { &auxiliary };
        let shares = shares::by_kernel(&transfers, &owners, own.len());
        for (work, share) in own.into_iter().zip(shares) {
            output.work(writer, work, if share.is_empty() { auxiliary } else { &share })?;
        }
        other.into_iter().try_for_each(|work| output.work(writer, work, auxiliary))
    }
}
