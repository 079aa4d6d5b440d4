//! An NCCL call outside any group, or a whole group, with the GPU work that it caused.

use anyhow::Result;
use rankscope_spool::nccl::{Function, IN_PROGRESS, SUCCESS, UNKNOWN_GRAPH};
use rankscope_trace::{CommunicatorId, Kind, NodeTime, RankWriter, nccl};

use super::group::{Group, Launch, Member};
use super::output::{Call, Output, Work};
use super::shares::{self, Kernel};
use super::tasks::Tasks;
use super::transfer::{Carrier, Transfer};

#[derive(Clone)]
pub struct Batch {
    pub thread: u32,
    /// In order of start, and never empty. The last is the one within which NCCL does the work.
    pub calls: Vec<Call>,
    /// Whether that can no longer return, since its thread's records were lost.
    pub is_cut: bool,
    /// Those of the CUDA calls that may have been made for it.
    pub correlations: Vec<u64>,
    /// Those of the kernel launches within it. A captured or stuck kernel leaves no other trace.
    pub cuda_launches: Vec<u64>,
    /// The launches that the plugin was told of.
    pub launches: Vec<Launch>,
    /// The thread of NCCL's own that has launched a kernel for it.
    pub worker: Option<u32>,
    pub work: Vec<Work>,
    /// The graph that has captured it.
    pub graph: Option<u32>,
}

pub fn is_nccl_kernel(writer: &RankWriter, work: &Work) -> bool {
    work.track.kind == Kind::Kernel && nccl::operation_of_kernel(writer.string(work.event.name)).is_some()
}

fn kernel<'a>(writer: &'a RankWriter, work: &Work) -> Kernel<'a> {
    Kernel { name: writer.string(work.event.name), device: work.track.device.unwrap_or(0) }
}

impl Batch {
    pub fn new(thread: u32, calls: Vec<Call>) -> Batch {
        let graph = calls.iter().map(|call| call.entry.graph).find(|&graph| graph != 0);
        let (is_cut, correlations, cuda_launches, launches, worker, work) = Default::default();
        Batch { thread, calls, is_cut, correlations, cuda_launches, launches, worker, work, graph }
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

    /// Whether it has returned, and its work may have been left for later.
    pub fn is_in_progress(&self) -> bool {
        self.last().outcome.is_some_and(|(_, result)| result == IN_PROGRESS)
    }

    /// How much memory it takes, in records.
    pub fn weight(&self) -> usize {
        self.calls.len() + self.correlations.len() + self.launches.len() + self.work.len()
    }

    /// The number of the graph that has captured it, if that is known.
    pub fn known_graph(&self) -> Option<u32> {
        self.graph.filter(|&graph| graph != UNKNOWN_GRAPH)
    }

    pub fn has_launch_on(&self, communicator: CommunicatorId) -> bool {
        self.launches.iter().any(|launch| launch.communicator == Some(communicator))
    }

    /// The place among its calls of the one that began then, unless that is the last.
    pub fn grouped_call(&self, start_ns: u64) -> Option<usize> {
        self.calls[..self.calls.len() - 1].binary_search_by_key(&start_ns, |call| call.entry.start_ns).ok()
    }

    /// Takes over a call that began before its last.
    pub fn adopt(&mut self, call: Call) {
        let grouped = &self.calls[..self.calls.len() - 1];
        self.calls.insert(grouped.partition_point(|own| own.entry.start_ns < call.entry.start_ns), call);
    }

    fn members(&self) -> impl Iterator<Item = Member> {
        let is_real = self.last().entry.function != Function::GroupSimulateEnd;
        let calls = self.calls.iter().filter(move |_| is_real);
        calls.filter_map(|call| Some(Member { call: call.entry.start_ns, transfer: call.accepted()? }))
    }

    pub fn group(&self) -> Group {
        let mut members: Vec<Member> = self.members().collect();
        if self.has_only_copied() {
            let transfers = members.iter_mut().map(|member| &mut member.transfer);
            transfers.filter(|it| it.suits_copy_engines()).for_each(|it| it.carrier = Carrier::CopyEngines);
        }
        Group { members, launches: self.launches.clone(), cuda_launches: self.cuda_launches.len() }
    }

    /// Whether it did its work with CUDA calls none of which launched a kernel.
    fn has_only_copied(&self) -> bool {
        let has_copied = match self.graph {
            Some(_) => !self.correlations.is_empty(),
            None => self.work.iter().any(|work| work.track.kind == Kind::Memcpy),
        };
        let has_launched = !self.cuda_launches.is_empty() || !self.launches.is_empty();
        has_copied && !has_launched && self.last().outcome.is_some_and(|(_, result)| result == SUCCESS)
    }

    fn kernel_count(&self, writer: &RankWriter) -> usize {
        self.work.iter().filter(|work| is_nccl_kernel(writer, work)).count()
    }

    /// Whether the plugin was told of a kernel that has not come.
    pub fn lacks_launched_kernel(&self, writer: &RankWriter) -> bool {
        self.kernel_count(writer) < self.launches.len()
    }

    /// Whether its last call had returned by then, or never will.
    pub fn has_returned_by(&self, time: NodeTime) -> bool {
        self.start() <= time && (self.is_cut || self.last().outcome.is_some_and(|(end, _)| end <= time))
    }

    /// Whether a launch that CUPTI saw for it has yet to bring its work.
    pub fn has_work_to_come(&self, writer: &RankWriter) -> bool {
        let is_traced = !self.correlations.is_empty();
        self.graph.is_none()
            && (self.work.len() < self.cuda_launches.len() || is_traced && self.lacks_launched_kernel(writer))
    }

    /// Whether it has left its work to one of NCCL's own threads, and this kernel could be part of that.
    pub fn awaits(&self, writer: &RankWriter, work: &Work) -> bool {
        if self.last().outcome.is_some_and(|(_, result)| result != IN_PROGRESS) || self.graph.is_some() {
            return false;
        }
        let transfers: Vec<Transfer> = self.members().map(|member| member.transfer).collect();
        let kernel = kernel(writer, work);
        self.kernel_count(writer) < shares::memberships(&transfers).len()
            && transfers.iter().any(|transfer| kernel.may_be_for(transfer))
    }

    pub fn write(
        mut self,
        writer: &mut RankWriter,
        output: &mut Output,
        tasks: &Tasks,
        data_end: Option<NodeTime>,
    ) -> Result<()> {
        let group = self.group();
        let (mut own, other): (Vec<Work>, _) =
            self.work.into_iter().partition(|it| is_nccl_kernel(writer, it));
        own.sort_by_key(|work| work.event.correlation);
        let shares = group.share_out(tasks, &own.iter().map(|it| kernel(writer, it)).collect::<Vec<_>>());

        let any_work = || other.first().map_or(0, |work: &Work| work.event.correlation);
        let fallback = self.cuda_launches.iter().min().copied().unwrap_or_else(any_work);
        let mut members = group.transfers(tasks).into_iter().zip(&shares.owners);
        for call in &mut self.calls {
            let mut correlation = 0;
            if let Some((transfer, owner)) = call.accepted().and_then(|_| members.next()) {
                call.transfer = Some(transfer);
                // One that NCCL dropped has no part in the kernel of the others.
                let is_left_out = !own.is_empty() && !transfer.needs_kernel();
                correlation =
                    owner.map_or(if is_left_out { 0 } else { fallback }, |it| own[it].event.correlation);
            }
            output.call(writer, self.thread, call, correlation, data_end.filter(|_| !self.is_cut))?;
        }

        // What NCCL copies while it makes a communicator is no communication.
        let auxiliary = [Transfer::auxiliary()];
        let unless_idle = |share| if group.members.is_empty() { &[][..] } else { share };
        for (work, share) in own.into_iter().zip(&shares.by_kernel) {
            output.work(writer, work, unless_idle(share))?;
        }
        other.into_iter().try_for_each(|work| output.work(writer, work, unless_idle(&auxiliary)))
    }
}
