//! Gives the launches and tasks that NCCL told the plugin of to their batches.
//!
//! A launch may come outside any call: on one of NCCL's own threads for a non-blocking communicator, and
//! on the caller's where NCCL has told of the end of a nested group too early. One group then looks like
//! several batches, and its calls move to the one that has its launches.

use std::collections::BTreeMap;

use rankscope_spool::nccl::{self, COPY_ENGINES, Task};
use rankscope_trace::{CommunicatorId, NodeTime};
use rustc_hash::FxHashMap;

use super::NcclEvents;
use super::batch::Batch;
use super::group::Launch;

/// The most batches that one group is looked for in.
const MAX_PARTS: usize = 1 << 12;
/// The most calls of a communicator that wait to be moved.
const MAX_EARLY: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Announced {
    /// The number of the batch of each launch that was outside any call, by its thread and time.
    outside: BTreeMap<(u32, NodeTime), usize>,
    /// The number of the last batch that used each communicator.
    latest_use: FxHashMap<CommunicatorId, usize>,
    /// The calls whose tasks came before any launch.
    early: FxHashMap<CommunicatorId, Vec<HeldCall>>,
}

#[derive(Clone, Copy)]
struct HeldCall {
    batch: usize,
    start_ns: u64,
}

impl Announced {
    pub fn note_use(&mut self, communicator: CommunicatorId, batch: usize) {
        self.latest_use.insert(communicator, batch);
    }

    /// The number of the batch for which a thread had last launched outside any call by then.
    pub fn latest_on(&self, thread: u32, time: NodeTime) -> Option<usize> {
        self.outside.range((thread, NodeTime(i64::MIN))..=(thread, time)).next_back().map(|(_, &batch)| batch)
    }

    pub fn forget(&mut self, batch: &Batch) {
        for launch in &batch.launches {
            self.outside.remove(&(launch.thread, NodeTime::from_ns(launch.time_ns)));
        }
    }
}

impl NcclEvents {
    pub(super) fn add_launch(&mut self, thread: u32, nccl::Launch { time_ns, communicator }: nccl::Launch) {
        let time = NodeTime::from_ns(time_ns);
        let communicator = self.communicators.meaning(communicator, time).map(|membership| membership.id);
        let may_be_working = |batch: &mut Batch| batch.lasts_until(time) || batch.is_in_progress();
        let own =
            self.latest_on(thread, time).filter(|&number| self.batch(number).is_some_and(may_be_working));
        // A non-blocking communicator takes no further call until it has launched.
        let Some(number) = own.or_else(|| self.announced.latest_use.get(&communicator?).copied()) else {
            return;
        };
        let Some(batch) = self.batch(number) else { return };
        if !may_be_working(batch) {
            return;
        }
        batch.launches.push(Launch { thread, time_ns, communicator });
        if batch.thread != thread || !batch.lasts_until(time) {
            self.announced.outside.insert((thread, time), number);
            self.has_background = true;
        }
        self.held += 1;
        for call in communicator.and_then(|id| self.announced.early.remove(&id)).unwrap_or_default() {
            self.move_to_launch(call);
        }
    }

    pub(super) fn add_task(&mut self, task: Task) {
        let Some(batch) = self.tasks.add(task).filter(|_| task.plan != COPY_ENGINES) else { return };
        let call = HeldCall { batch, start_ns: task.call };
        if let Some(communicator) = self.move_to_launch(call) {
            let early = self.announced.early.entry(communicator).or_default();
            early.extend((early.len() < MAX_EARLY).then_some(call));
        }
    }

    /// Moves a call that NCCL has launched to the first batch, from its own on, with a launch on its
    /// communicator. Returns that communicator if there is none yet.
    fn move_to_launch(&mut self, call: HeldCall) -> Option<CommunicatorId> {
        let source = self.batch(call.batch).filter(|batch| batch.is_in_progress())?;
        let index = source.grouped_call(call.start_ns)?;
        let communicator = source.calls[index].transfer?.membership?.id;
        let parts = (source.thread, source.start())..=(source.thread, NodeTime(i64::MAX));
        let mut parts = self.by_thread.range(parts).take(MAX_PARTS).map(|(_, &number)| number);
        let has_launch = |number: &usize| self.batches[number - self.written].has_launch_on(communicator);
        let Some(target) = parts.find(has_launch) else { return Some(communicator) };
        if target != call.batch {
            let moved = self.batch(call.batch)?.calls.remove(index);
            self.batch(target)?.adopt(moved);
        }
        None
    }
}
