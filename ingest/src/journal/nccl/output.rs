//! Writes NCCL calls, and the GPU work that they caused, as events.

use anyhow::Result;
use rankscope_spool::nccl::{Entry, IN_PROGRESS, SUCCESS};
use rankscope_trace::details::{NcclCallDetails, StreamHandle, WorkDetails};
use rankscope_trace::{CommunicatorId, Event, Kind, NodeTime, RankWriter, Role, StringId, Track};
use rustc_hash::FxHashMap;

use super::transfer::{self, Carrier, Transfer};

/// Counts can differ in every call. Past this many kinds of call, details leave them out.
const MAX_DETAILS: usize = 1 << 16;

/// A call whose event has not been written.
#[derive(Clone)]
pub struct Call {
    pub entry: Entry,
    pub site: StringId,
    /// Its end and result, once it has returned.
    pub outcome: Option<(NodeTime, i32)>,
    pub transfer: Option<Transfer>,
}

/// GPU work whose event has not been written.
#[derive(Clone)]
pub struct Work {
    pub track: Track,
    pub event: Event<NodeTime>,
    /// Its executable graph and its node there, if it has one.
    pub node: Option<(u32, u32)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct WorkKey {
    /// Those that it has as GPU work.
    own: StringId,
    operations: Vec<&'static str>,
    is_aborted: bool,
}

#[derive(Clone, Default)]
pub struct Output {
    call_details: FxHashMap<NcclCallDetails, StringId>,
    work_details: FxHashMap<WorkKey, StringId>,
    /// When the program gave each communicator up.
    aborts: FxHashMap<CommunicatorId, NodeTime>,
}

impl Call {
    /// The error with which NCCL refused it.
    pub fn error(&self) -> Option<i32> {
        self.outcome.map(|(_, result)| result).filter(|result| ![SUCCESS, IN_PROGRESS].contains(result))
    }

    /// What it moves, unless it was refused.
    pub fn accepted(&self) -> Option<Transfer> {
        self.transfer.filter(|_| self.error().is_none())
    }
}

impl Output {
    /// The communicator's kernels now leave without having met their partners.
    pub fn note_abort(&mut self, communicator: CommunicatorId, time: NodeTime) {
        self.aborts.entry(communicator).or_insert(time);
    }

    /// One that has not returned is taken to last until `data_end`, and is left out without one.
    pub fn call(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        call: &Call,
        correlation: u64,
        data_end: Option<NodeTime>,
    ) -> Result<()> {
        let Some(end) = call.outcome.map(|(end, _)| end).or(data_end) else { return Ok(()) };
        let event = Event {
            name: writer.intern(call.entry.function.name()),
            start: NodeTime::from_ns(call.entry.start_ns),
            end,
            site: call.site,
            correlation,
            details: self.call_details(writer, call),
            unfinished: call.outcome.is_none(),
            operations: call.accepted().map(|it| it.operation).into_iter().collect(),
            ..Event::default()
        };
        writer.add(Track::on_thread(Kind::Nccl, thread), event)
    }

    pub fn work(
        &mut self,
        writer: &mut RankWriter,
        Work { track, mut event, .. }: Work,
        transfers: &[Transfer],
    ) -> Result<()> {
        // A kernel with no operations is matched by its name, which is better than not at all.
        let is_known = |transfer: &Transfer| transfer.membership.is_some() || transfer.is_marker();
        if !transfers.is_empty() && transfers.iter().all(is_known) {
            event.operations = transfers.iter().map(|transfer| transfer.operation).collect();
            // A kernel whose times are unknown has no length, and must not bound the clocks.
            for operation in
                event.operations.iter_mut().filter(|it| it.role == Role::AllToAll && event.start == event.end)
            {
                operation.role = Role::Collective;
            }
            let aborts = event.operations.iter().filter_map(|it| self.aborts.get(&it.communicator));
            let aborted_at = aborts.min().filter(|&&time| time < event.end);
            if let Some(&time) = aborted_at {
                (event.unfinished, event.end) = (true, time.max(event.start));
            }
            let operations = transfers.iter().map(|transfer| transfer.name).collect();
            let key = WorkKey { own: event.details, operations, is_aborted: aborted_at.is_some() };
            event.details = *self.work_details.entry(key).or_insert_with_key(|key| {
                let own = serde_json::from_str(writer.string(key.own)).unwrap_or_default();
                let nccl = key.operations.iter().map(|&name| name.into()).collect();
                writer.intern_details(&WorkDetails { nccl, aborted: key.is_aborted, ..own })
            });
        }
        writer.add(track, event)
    }

    fn call_details(&mut self, writer: &mut RankWriter, call: &Call) -> StringId {
        let operands = call.transfer.map(|_| &call.entry);
        let membership = call.transfer.and_then(|transfer| transfer.membership);
        let mut details = NcclCallDetails {
            count: operands.map(|entry| entry.count),
            datatype: operands.and_then(transfer::datatype).map(|(name, _)| name.into()),
            stream: operands.map(|entry| StreamHandle(entry.stream)),
            nccl_rank: membership.map(|membership| membership.rank),
            nccl_ranks: membership.map(|membership| membership.size),
            captured: call.entry.graph != 0,
            copy_engines: call.accepted().is_some_and(|it| it.carrier == Carrier::CopyEngines),
            error: call.error(),
        };
        if self.call_details.len() >= MAX_DETAILS && !self.call_details.contains_key(&details) {
            (details.count, details.stream) = (None, None);
        }
        *self.call_details.entry(details).or_insert_with_key(|details| writer.intern_details(details))
    }
}
