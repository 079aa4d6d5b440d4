//! Turns NCCL records into events, and ties each call to the GPU work that it caused.
//!
//! CUPTI reports the CUDA calls that NCCL made within a call, and their work shares their
//! correlation. Those reports come late and in any order, though never before the NCCL call's entry.
//! So the latest calls are held back, and so is work whose launch has not been reported.
//! [`announced`] adds what NCCL told the profiler plugin.

mod announced;
mod backlog;
mod batch;
mod communicators;
mod graphs;
mod group;
mod output;
mod shares;
mod tasks;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use rankscope_spool::nccl::{Entry, Function, IN_PROGRESS, Record};
use rankscope_trace::{NodeTime, RankWriter, StringId};
use rustc_hash::FxHashMap;

use self::announced::Announced;
use self::backlog::Backlog;
use self::batch::{Batch, is_nccl_kernel};
use self::communicators::Communicators;
use self::graphs::Graphs;
pub use self::output::Work;
use self::output::{Call, Output};
use self::tasks::Tasks;
use self::transfer::Transfer;

/// The most records that are held back with their calls. A kernel that is reported later than that
/// has no operations.
const MAX_HELD: usize = 1 << 17;
/// How far back to look for the call that one of NCCL's own threads is working for.
const MAX_IN_PROGRESS: usize = 16;
/// How long the first launch of a graph may take to show all of its kernels.
const GRAPH_NS: i64 = 60_000_000_000;

#[derive(Clone, Default)]
pub struct NcclEvents {
    pub communicators: Communicators,
    /// By thread, the calls of its open group.
    groups: FxHashMap<u32, Vec<Call>>,
    /// In order of start. The first has the number `written`.
    batches: VecDeque<Batch>,
    written: usize,
    held: usize,
    /// The number of each batch, by its thread and start.
    by_thread: BTreeMap<(u32, NodeTime), usize>,
    /// By correlation.
    causes: FxHashMap<u64, Cause>,
    /// Whether any call has left its work to one of NCCL's own threads.
    has_background: bool,
    backlog: Backlog,
    /// The graph and the number of each captured batch that `graphs` has not been given. What a batch
    /// launched is reported late, so that is put off until it is needed.
    captured: BTreeSet<(u32, usize)>,
    graphs: Graphs,
    tasks: Tasks,
    announced: Announced,
    output: Output,
}

/// Where a CUDA call was made, by the number of a batch.
#[derive(Clone, Copy)]
enum Cause {
    Within(usize),
    /// A kernel launch outside any call.
    Beside {
        /// The last to begin before it, on any thread.
        latest: usize,
        thread: u32,
        /// The one for which NCCL last announced a launch on that thread.
        announced: Option<usize>,
    },
}

impl NcclEvents {
    /// `site` gives a return address its string.
    pub fn add(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        record: &[u64],
        site: impl FnOnce(&mut RankWriter, u64) -> StringId,
    ) -> Result<()> {
        match Record::read(record) {
            Some(Record::Entry(entry)) => self.enter(thread, entry, site(writer, entry.site)),
            Some(Record::Return { start_ns, end_ns, result }) => {
                self.leave(thread, start_ns, (NodeTime::from_ns(end_ns), result))
            }
            Some(Record::Launch(launch)) => self.add_launch(thread, launch),
            Some(Record::Task(task)) => self.add_task(task),
            None => {}
        }
        self.write_overdue(writer)
    }

    /// Notes a CUDA call on a thread, by a time within it.
    pub fn add_cuda_call(
        &mut self,
        writer: &mut RankWriter,
        (thread, time): (u32, NodeTime),
        correlation: u64,
        is_launch: bool,
    ) -> Result<()> {
        if self.batches.is_empty() || correlation == 0 {
            return Ok(());
        }
        let own = self.latest_on(thread, time).map(|number| (number, &self.batches[number - self.written]));
        let may_be_beside = self.has_background && own.is_none_or(|(_, batch)| batch.is_in_progress());
        let (number, cause) = match own.filter(|(_, batch)| batch.lasts_until(time)) {
            Some((number, _)) => {
                let launches = &mut self.batches[number - self.written].cuda_launches;
                // A runtime call and the driver's call within it have one correlation.
                if is_launch && launches.last() != Some(&correlation) {
                    launches.push(correlation);
                }
                (number, Cause::Within(number))
            }
            None if may_be_beside && is_launch => {
                let begun = self.batches.partition_point(|batch| batch.start() <= time);
                let Some(index) = begun.checked_sub(1) else { return Ok(()) };
                let (latest, announced) = (self.written + index, self.announced.latest_on(thread, time));
                (latest, Cause::Beside { latest, thread, announced })
            }
            None => return Ok(()),
        };
        let batch = &mut self.batches[number - self.written];
        batch.correlations.push(correlation);
        self.held += 1;
        self.causes.insert(correlation, cause);
        self.backlog.claim(correlation).into_iter().try_for_each(|work| self.attach(writer, work, cause))?;
        self.write_overdue(writer)
    }

    /// Writes the work's event, now or once it is known whose it is.
    pub fn add_work(&mut self, writer: &mut RankWriter, work: Work) -> Result<()> {
        let is_in_use = self.written + self.batches.len() > 0;
        match (work.node, self.causes.get(&work.event.correlation)) {
            (None, Some(&cause)) => return self.attach(writer, work, cause),
            (None, None) if is_in_use => {}
            (Some((graph, node)), _) if is_in_use && is_nccl_kernel(writer, &work) => {
                self.graphs.see(graph, node, work.event.name, work.track.device.unwrap_or(0));
            }
            _ => return writer.add(work.track, work.event),
        }
        self.backlog.add(work).map_or(Ok(()), |work| self.write_unclaimed(writer, work))
    }

    /// A thread's records were lost, so its call may have returned and its group may have ended.
    pub fn note_loss(&mut self, thread: u32) {
        self.end_group_unseen(thread);
        if let Some(batch) = self.latest_on(thread, NodeTime(i64::MAX)).and_then(|number| self.batch(number))
        {
            batch.is_cut |= batch.last().outcome.is_none();
        }
    }

    /// Writes what can gain nothing more, given that CUPTI has reported the calls up to `time`, and may have lost
    /// work up to `lost_until`. Returns when the first of the rest begins.
    pub fn settle(
        &mut self,
        writer: &mut RankWriter,
        time: NodeTime,
        lost_until: Option<NodeTime>,
    ) -> Result<Option<NodeTime>> {
        while let Some(batch) = self.batches.front()
            && batch.has_returned_by(time)
            && (Some(batch.start()) <= lost_until || !batch.has_work_to_come(writer))
        {
            self.write_first(writer, None)?;
        }
        while let Some((end, node)) = self.backlog.oldest().map(|work| (work.event.end, work.node))
            && end <= time
            && node.is_none_or(|node| time - end > GRAPH_NS || self.transfers_of(writer, node).is_some())
            && let Some(work) = self.backlog.release()
        {
            self.write_unclaimed(writer, work)?;
        }
        let unclaimed = self.backlog.oldest().map(|work| work.event.start);
        Ok(self.batches.front().map(Batch::start).into_iter().chain(unclaimed).min())
    }

    /// Calls that have not returned last until `data_end`, and are left out without one.
    pub fn finish(mut self, writer: &mut RankWriter, data_end: Option<NodeTime>) -> Result<()> {
        for (thread, calls) in std::mem::take(&mut self.groups) {
            calls.iter().try_for_each(|call| self.output.call(writer, thread, call, 0, data_end))?;
        }
        while !self.batches.is_empty() {
            self.write_first(writer, data_end)?;
        }
        std::mem::take(&mut self.backlog).finish().try_for_each(|work| self.write_unclaimed(writer, work))
    }

    fn enter(&mut self, thread: u32, entry: Entry, site: StringId) {
        let membership = self.communicators.meaning(entry.communicator, NodeTime::from_ns(entry.start_ns));
        if let (Function::CommAbort, Some(membership)) = (entry.function, membership) {
            self.output.note_abort(membership.id, NodeTime::from_ns(entry.start_ns));
        }
        let call = Call { entry, site, outcome: None, transfer: Transfer::of(&entry, membership) };
        let group = self.groups.entry(thread).or_default();
        group.push(call);
        if !entry.is_grouped {
            let calls = self.groups.remove(&thread).unwrap_or_default();
            self.hold(Batch::new(thread, calls));
        } else if group.len() > MAX_HELD {
            let latest = group.split_off(MAX_HELD);
            self.end_group_unseen(thread);
            self.groups.insert(thread, latest);
        }
    }

    fn leave(&mut self, thread: u32, start_ns: u64, outcome: (NodeTime, i32)) {
        self.has_background |= outcome.1 == IN_PROGRESS;
        if let Some(call) = self.groups.get_mut(&thread).and_then(|group| group.last_mut()) {
            call.outcome = call.outcome.or(Some(outcome).filter(|_| call.entry.start_ns == start_ns));
            return;
        }
        let number = self.by_thread.get(&(thread, NodeTime::from_ns(start_ns))).copied();
        let Some(batch) = number.and_then(|number| self.batch(number)) else { return };
        let last = batch.calls.len() - 1;
        batch.calls[last].outcome = Some(outcome);
    }

    fn end_group_unseen(&mut self, thread: u32) {
        if let Some(calls) = self.groups.remove(&thread) {
            self.hold(Batch { is_cut: true, ..Batch::new(thread, calls) });
        }
    }

    fn hold(&mut self, batch: Batch) {
        let number = self.written + self.batches.len();
        self.held += batch.weight();
        self.by_thread.insert((batch.thread, batch.start()), number);
        self.captured.extend(batch.known_graph().map(|graph| (graph, number)));
        for call in &batch.calls {
            if let Some(membership) = call.transfer.and_then(|transfer| transfer.membership) {
                self.tasks.expect(call.entry.start_ns, number);
                self.announced.note_use(membership.id, number);
            }
        }
        self.batches.push_back(batch);
    }

    fn batch(&mut self, number: usize) -> Option<&mut Batch> {
        self.batches.get_mut(number.checked_sub(self.written)?)
    }

    /// The number of the last batch that a thread had begun by then.
    fn latest_on(&self, thread: u32, time: NodeTime) -> Option<usize> {
        self.by_thread
            .range((thread, NodeTime(i64::MIN))..=(thread, time))
            .next_back()
            .map(|(_, &number)| number)
    }

    fn attach(&mut self, writer: &mut RankWriter, work: Work, cause: Cause) -> Result<()> {
        let number = match cause {
            Cause::Within(number) => Some(number),
            Cause::Beside { latest, thread, announced } if is_nccl_kernel(writer, &work) => {
                self.owner_of_launch(writer, &work, thread, announced, latest)
            }
            Cause::Beside { .. } => None,
        };
        match number.and_then(|number| self.batch(number)) {
            Some(batch) => batch.work.push(work),
            None => return writer.add(work.track, work.event),
        }
        self.held += 1;
        Ok(())
    }

    /// The batch of an NCCL kernel that a thread launched outside any call.
    fn owner_of_launch(
        &mut self,
        writer: &RankWriter,
        kernel: &Work,
        thread: u32,
        announced: Option<usize>,
        latest: usize,
    ) -> Option<usize> {
        if announced.and_then(|number| self.batch(number)).is_some_and(|it| it.lacks_launched_kernel(writer))
        {
            return announced;
        }
        let recent = || (self.written..=latest).rev().take(MAX_IN_PROGRESS);
        let batch = |number: &usize| &self.batches[number - self.written];
        // NCCL starts a thread for each group, so all that one launches is for the same group.
        let number = (recent().find(|number| batch(number).worker == Some(thread)))
            .or_else(|| recent().find(|number| batch(number).awaits(writer, kernel)))?;
        let batch = self.batch(number)?;
        batch.worker = Some(thread).filter(|&thread| thread != batch.thread);
        Some(number)
    }

    fn write_unclaimed(&mut self, writer: &mut RankWriter, work: Work) -> Result<()> {
        let transfers = work.node.and_then(|node| self.transfers_of(writer, node));
        self.output.work(writer, work, &transfers.unwrap_or_default())
    }

    /// What a node of an executable graph does, if that is sure.
    fn transfers_of(&mut self, writer: &RankWriter, (executable, node): (u32, u32)) -> Option<Vec<Transfer>> {
        while let Some(&(graph, number)) = self.captured.first().filter(|(graph, _)| *graph < executable) {
            self.hand_to_graph(graph, number);
        }
        self.graphs.transfers(writer, &self.tasks, executable, node).map(Vec::from)
    }

    /// Does nothing if that has been done.
    fn hand_to_graph(&mut self, graph: u32, number: usize) {
        if self.captured.remove(&(graph, number))
            && let Some(group) = self.batch(number).map(|batch| batch.group())
        {
            self.graphs.capture(graph, group, &mut self.tasks);
        }
    }

    fn write_overdue(&mut self, writer: &mut RankWriter) -> Result<()> {
        while self.held > MAX_HELD && !self.batches.is_empty() {
            // A call that has lasted all this while is written as it stands.
            let latest = self.batches.back().filter(|_| self.batches.len() > 1).map(Batch::start);
            self.write_first(writer, latest)?;
        }
        Ok(())
    }

    fn write_first(&mut self, writer: &mut RankWriter, data_end: Option<NodeTime>) -> Result<()> {
        let graph = self.batches.front().and_then(Batch::known_graph);
        if let Some(graph) = graph {
            self.hand_to_graph(graph, self.written);
        }
        let Some(batch) = self.batches.pop_front() else { return Ok(()) };
        self.by_thread.remove(&(batch.thread, batch.start()));
        for correlation in &batch.correlations {
            self.causes.remove(correlation);
        }
        self.announced.forget(&batch);
        (self.written, self.held) = (self.written + 1, self.held - batch.weight());
        // A graph still needs the tasks of the calls that it has captured.
        let is_over = |call: &&Call| graph.is_none() || call.accepted().is_none();
        let over: Vec<u64> = batch.calls.iter().filter(is_over).map(|call| call.entry.start_ns).collect();
        batch.write(writer, &mut self.output, &self.tasks, data_end)?;
        over.into_iter().for_each(|call| self.tasks.forget(call));
        Ok(())
    }
}
