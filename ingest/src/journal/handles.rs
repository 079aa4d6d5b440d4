//! Replays a rank's MPI handles, to learn which communicator and which request each one meant.
//!
//! Calls come in order of their end. MPI reuses a handle the moment it is free, possibly in another
//! thread before the call that freed it has returned, so a handle means what it meant when the call
//! that uses it began.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use anyhow::Result;
use rankscope_spool::dropped;
use rankscope_spool::mpi::{ANY, Action, NOBODY, Part, UNKNOWN_BYTES};
use rankscope_spool::{self as spool, RankRuns};
use rankscope_trace::{
    Communicator, CommunicatorId, Event, Members, NodeTime, Operation, Peer, Phase, RankWriter, Role, Skipped,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Handles {
    /// What MPI's rank 0 is in the step. Not zero only where each task is an MPI job of its own.
    pub first_rank: u32,
    /// Whether more than one thread has called MPI.
    pub is_threaded: bool,
    /// In order of number. NCCL's have the numbers between.
    communicators: Vec<Communicator>,
    /// For the handle of a communicator or window, since when it has meant what.
    meanings: FxHashMap<u64, Vec<(NodeTime, CommunicatorId)>>,
    /// Libraries give one handle to every request that completes at once, so there can be many.
    open: FxHashMap<u64, VecDeque<Open>>,
    /// Each with when it was prepared.
    persistent: FxHashMap<u64, (Operation, NodeTime)>,
    requests: u64,
}

#[derive(Clone, Copy)]
struct Open {
    operation: Operation,
    posted: NodeTime,
    /// The second half of an `MPI_Isendrecv`, which completes with the entry before it.
    is_second: bool,
}

impl Handles {
    pub fn define(&mut self, writer: &mut RankWriter, definition: spool::Communicator) -> Result<()> {
        let time = NodeTime::from_ns(definition.time_ns);
        let parent = definition.parent.map(|handle| self.meaning(handle, time)).unwrap_or_default();
        let shift = |(first, stride, count): (i32, _, _)| {
            (if first < 0 { first } else { first.saturating_add_unsigned(self.first_rank) }, stride, count)
        };
        let members = |runs: RankRuns| Members::from(runs.0.into_iter().map(shift).collect::<Vec<_>>());
        let (members, remote) = match definition.groups {
            Some((own, remote)) => (members(own), members(remote)),
            None => self
                .communicator(parent)
                .map(|it| (it.members.clone(), it.remote.clone()))
                .unwrap_or_default(),
        };
        let mut communicator =
            Communicator { parent, label: definition.label, members, remote, ..Default::default() };
        writer.add_communicator(&mut communicator)?;
        self.meanings.entry(definition.handle).or_default().push((time, communicator.id));
        self.communicators.push(communicator);
        Ok(())
    }

    /// Lets a window's handle stand for its communicator.
    pub fn alias(&mut self, handle: u64, communicator: u64, time_ns: u64) {
        let time = NodeTime::from_ns(time_ns);
        let id = self.meaning(communicator, time);
        self.meanings.entry(handle).or_default().push((time, id));
    }

    pub fn forget_requests(&mut self) {
        self.open.clear();
    }

    /// Adds what one part of a call means to its event.
    pub fn apply(&mut self, part: Part, event: &mut Event<NodeTime>) {
        let role = match part.action {
            Action::Send | Action::PrepareSend => Role::Send,
            Action::Receive | Action::PrepareReceive => Role::Receive,
            Action::Probe => Role::Probe,
            Action::Remote => Role::Remote,
            Action::AllToAll => Role::AllToAll,
            Action::OneToAll => Role::OneToAll,
            Action::AllToOne => Role::AllToOne,
            Action::Collective => Role::Collective,
            Action::Transfer => return event.bytes = known(part.bytes),
            Action::Start => {
                return self
                    .persistent
                    .get(&part.request)
                    .copied()
                    .map_or((), |(operation, _)| self.post(part.request, operation, event));
            }
            Action::Complete => return self.complete(part, event),
            Action::Free => {
                self.persistent.remove(&part.request);
                return self.complete(Part { peer: NOBODY, ..part }, event);
            }
            Action::Adopt => {
                let message = self.take(part.object, event.start).next();
                return self
                    .open
                    .entry(part.request)
                    .or_default()
                    .extend(message.map(|it| Open { posted: event.end, ..it }));
            }
        };
        let communicator = self.meaning(part.object, event.start);
        let (peer, tag) = (self.peer(communicator, part.peer), part.tag.try_into().ok());
        let operation = Operation {
            role,
            phase: Phase::Whole,
            communicator,
            peer,
            tag,
            bytes: known(part.bytes),
            request: 0,
        };
        if matches!(part.action, Action::PrepareSend | Action::PrepareReceive) {
            self.persistent.insert(part.request, (operation, event.start));
        } else if part.request != 0 || event.unfinished {
            self.post(part.request, operation, event);
        } else {
            event.operations.push(operation);
        }
    }

    /// What the parts of dropped calls did, in order. `None` if that cannot be told.
    pub fn skip(&mut self, entries: impl Iterator<Item = dropped::Entry>) -> Option<Vec<Skipped>> {
        let (mut skipped, mut call) = (Vec::new(), Event::default());
        for dropped::Entry { time_ns, part, count, last_tag } in entries {
            let time = NodeTime::from_ns(time_ns);
            if time != call.start {
                call = Event { start: time, end: time, ..Event::default() };
            }
            let (earlier, mut times) = (call.operations.len(), count.max(1));
            let is_prepared = self.persistent.get(&part.request).is_some_and(|&(_, since)| since <= time);
            match part.action {
                // Another thread has freed the request since, or given its handle a new meaning.
                Action::Start if self.is_threaded && !is_prepared => return None,
                Action::Start if count > 0 => call.operations.extend(self.whole_run(part)),
                Action::Complete => {
                    self.complete(part, &mut call);
                    // A handle that completes again was posted again, by a thread whose calls are not in this order.
                    if std::mem::replace(&mut times, 1) > 1
                        && self.open.contains_key(&part.request)
                        && self.is_threaded
                    {
                        return None;
                    }
                }
                _ => self.apply(part, &mut call),
            }
            skipped.extend(call.operations[earlier..].iter().map(|&operation| {
                let has_own_tag = part.action == Action::Start && operation.role != Role::Receive;
                let last_tag = u32::try_from(last_tag).ok().filter(|_| last_tag != part.tag && !has_own_tag);
                Skipped { operation, count: times, last_tag }
            }));
        }
        Some(skipped)
    }

    /// What a persistent request did between its start and the completion that gave `status`.
    fn whole_run(&self, status: Part) -> Option<Operation> {
        let (operation, _) = *self.persistent.get(&status.request)?;
        if operation.role != Role::Receive || operation.peer == Peer::Nobody {
            return Some(operation);
        }
        let (peer, tag) = (self.peer(operation.communicator, status.peer), status.tag.try_into().ok());
        Some(Operation { peer, tag, ..operation })
    }

    fn post(&mut self, handle: u64, operation: Operation, event: &mut Event<NodeTime>) {
        self.requests += 1;
        let operation = Operation { phase: Phase::Post, request: self.requests, ..operation };
        let open = self.open.entry(handle).or_default();
        let is_second =
            open.back().zip(event.operations.last()).is_some_and(|(last, own)| last.operation == *own);
        open.push_back(Open { operation, posted: event.end, is_second });
        event.operations.push(operation);
    }

    fn complete(&mut self, status: Part, event: &mut Event<NodeTime>) {
        for Open { operation, is_second, .. } in self.take(status.request, event.start) {
            let mut operation = Operation { phase: Phase::Complete, ..operation };
            // MPICH leaves the status of an MPI_Isendrecv empty.
            let is_exact = operation.peer != Peer::Any && operation.tag.is_some();
            if operation.role == Role::Receive
                && !event.unfinished
                && operation.peer != Peer::Nobody
                && !(is_second && is_exact)
            {
                operation.peer = self.peer(operation.communicator, status.peer);
                (operation.tag, operation.bytes) = (status.tag.try_into().ok(), known(status.bytes));
            }
            event.operations.push(operation);
        }
    }

    /// Removes what a handle stood for at `time`.
    fn take(&mut self, handle: u64, time: NodeTime) -> impl Iterator<Item = Open> + use<> {
        let Entry::Occupied(mut entry) = self.open.entry(handle) else {
            return [None, None].into_iter().flatten();
        };
        let open = entry.get_mut();
        let Some(latest) = open.iter().rposition(|it| it.posted <= time) else {
            return [None, None].into_iter().flatten();
        };
        // Sends that share a handle are mostly waited for in order. Otherwise an older entry belongs to
        // a wait in another thread that has not returned yet.
        let is_shared = !self.is_threaded
            && open[latest].operation.role == Role::Send
            && open[0].operation.role == Role::Send;
        let index = if is_shared { 0 } else { latest.saturating_sub(open[latest].is_second.into()) };
        let first = open.remove(index);
        let second = if open.get(index).is_some_and(|it| it.is_second) { open.remove(index) } else { None };
        if open.is_empty() {
            entry.remove();
        }
        [first, second].into_iter().flatten()
    }

    fn meaning(&self, handle: u64, time: NodeTime) -> CommunicatorId {
        let history = self.meanings.get(&handle).map(Vec::as_slice).unwrap_or_default();
        history[..history.partition_point(|&(since, _)| since <= time)]
            .last()
            .map(|&(_, id)| id)
            .unwrap_or_default()
    }

    fn communicator(&self, id: CommunicatorId) -> Option<&Communicator> {
        self.communicators.get(self.communicators.binary_search_by_key(&id, |it| it.id).ok()?)
    }

    fn peer(&self, communicator: CommunicatorId, peer: i32) -> Peer {
        let world_rank = || {
            let Communicator { members, remote, .. } = self.communicator(communicator)?;
            if remote.is_empty() { members } else { remote }.get(peer.try_into().ok()?)
        };
        if peer == ANY { Peer::Any } else { world_rank().map_or(Peer::Nobody, Peer::Rank) }
    }
}

fn known(bytes: u64) -> Option<u64> {
    (bytes != UNKNOWN_BYTES).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_not_counted_once_another_thread_has_changed_a_request_that_it_started() {
        let part = |action| Part { request: 7, ..Part::new(action, 0) };
        let count_after = |changes: &[Action]| {
            let mut handles = Handles { is_threaded: true, ..Handles::default() };
            let changes = changes.iter().map(|&action| (30, action));
            for (ns, action) in [(10, Action::PrepareSend)].into_iter().chain(changes) {
                handles.apply(part(action), &mut Event { start: NodeTime(ns), ..Event::default() });
            }
            let starts = dropped::Entry { time_ns: 20, part: part(Action::Start), count: 50, last_tag: 0 };
            Some(handles.skip([starts].into_iter())?[0].count)
        };
        assert_eq!(count_after(&[]), Some(50));
        assert_eq!(count_after(&[Action::Free]), None);
        assert_eq!(count_after(&[Action::Free, Action::PrepareSend]), None);
    }
}
