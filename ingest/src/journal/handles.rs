//! Replays a rank's MPI handles, to learn which communicator and which request each one meant.
//!
//! Calls come in order of their end. MPI reuses a handle the moment it is free, possibly in another
//! thread before the call that freed it has returned, so a handle means what it meant when the call
//! that uses it began.

use anyhow::Result;
use rankscope_spool::dropped;
use rankscope_spool::mpi::{ANY, Action, NOBODY, Part, UNKNOWN_BYTES};
use rankscope_spool::{self as spool, RankRuns};
use rankscope_trace::{
    Communicator, CommunicatorId, Event, Members, NodeTime, Operation, Peer, Phase, RankWriter, Role, Skipped,
};

use crate::handle_history::HandleHistory;
use crate::mpi_requests::{Open, Requests};

#[derive(Clone, Default)]
pub struct Handles {
    /// What MPI's rank 0 is in the step. Not zero only where each task is an MPI job of its own.
    pub first_rank: u32,
    pub requests: Requests,
    /// In order of number. NCCL's have the numbers between.
    communicators: Vec<Communicator>,
    /// Those of gloo, whose members only the merge can tell.
    groups: Vec<CommunicatorId>,
    /// Of communicators and their dependents.
    meanings: HandleHistory<CommunicatorId>,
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
        self.meanings.define(definition.handle, time, communicator.id);
        self.communicators.push(communicator);
        Ok(())
    }

    pub fn define_group(&mut self, handle: u64, time: NodeTime, id: CommunicatorId) {
        self.groups.push(id);
        self.meanings.define(handle, time, id);
    }

    /// Gives it a communicator of its own, unless it has nobody to be matched with. Each rank may open thousands of
    /// files by itself.
    pub fn define_dependent(&mut self, writer: &mut RankWriter, dependent: spool::Dependent) -> Result<()> {
        let spool::Dependent { time_ns, handle, communicator, label } = dependent;
        let time = NodeTime::from_ns(time_ns);
        let parent = self.meaning(communicator, time);
        if self.communicator(parent).is_none_or(|parent| parent.members.len() + parent.remote.len() == 1) {
            self.meanings.define(handle, time, parent);
            return Ok(());
        }
        self.define(
            writer,
            spool::Communicator { time_ns, handle, parent: Some(communicator), label, groups: None },
        )
    }

    /// A handle means nothing to the calls that begin after the one that freed it, which began at `start`.
    pub fn forget(&mut self, handle: u64, start: NodeTime) {
        self.meanings.define(handle, NodeTime(start.0.saturating_add(1)), CommunicatorId::default());
    }

    /// Adds what one part of a call means to its event.
    pub fn apply(&mut self, part: Part, event: &mut Event<NodeTime>) {
        let role = match part.action {
            Action::Send | Action::PrepareSend => Role::Send,
            Action::Receive | Action::PrepareReceive => Role::Receive,
            Action::Probe => Role::Probe,
            Action::Remote => Role::Remote,
            Action::AllToAll | Action::PrepareAllToAll => Role::AllToAll,
            Action::OneToAll | Action::PrepareOneToAll => Role::OneToAll,
            Action::AllToOne | Action::PrepareAllToOne => Role::AllToOne,
            Action::Collective | Action::PrepareCollective => Role::Collective,
            Action::Transfer => return event.bytes = known(part.bytes),
            Action::Start => {
                let prepared = self.requests.prepared(part.request);
                return prepared.map_or((), |prepared| self.post(part.request, prepared.operation, event));
            }
            Action::Complete => return self.complete(part, event),
            Action::Free => {
                self.requests.unprepare(part.request);
                return self.complete(Part { peer: NOBODY, ..part }, event);
            }
            Action::Adopt => return self.requests.adopt(part.object, part.request, event.start, event.end),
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
        if part.action.prepares() {
            self.requests.prepare(part.request, operation, event.start);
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
            let is_prepared =
                self.requests.prepared(part.request).is_some_and(|prepared| prepared.since <= time);
            match part.action {
                // Another thread has freed the request since, or given its handle a new meaning.
                Action::Start if self.requests.is_threaded && !is_prepared => return None,
                Action::Start if count > 0 => call.operations.extend(self.whole_run(part)),
                Action::Complete => {
                    self.complete(part, &mut call);
                    // A handle that completes again was posted again, by a thread whose calls are not in this order.
                    if std::mem::replace(&mut times, 1) > 1
                        && self.requests.is_open(part.request)
                        && self.requests.is_threaded
                    {
                        return None;
                    }
                }
                _ => self.apply(part, &mut call),
            }
            skipped.extend(call.operations[earlier..].iter().map(|&operation| {
                let has_own_tag = part.action == Action::Start && operation.role != Role::Receive;
                let last_tag = u32::try_from(last_tag).ok().filter(|_| last_tag != part.tag && !has_own_tag);
                Skipped { operation, count: times, last_tag, kernel: None }
            }));
        }
        Some(skipped)
    }

    /// What a persistent request did between its start and the completion that gave `status`.
    fn whole_run(&self, status: Part) -> Option<Operation> {
        let operation = self.requests.prepared(status.request)?.operation;
        if operation.role != Role::Receive || operation.peer == Peer::Nobody {
            return Some(operation);
        }
        let (peer, tag) = (self.peer(operation.communicator, status.peer), status.tag.try_into().ok());
        Some(Operation { peer, tag, ..operation })
    }

    fn post(&mut self, handle: u64, operation: Operation, event: &mut Event<NodeTime>) {
        let operation = self.requests.post(handle, operation, event.end, event.operations.last());
        event.operations.push(operation);
    }

    fn complete(&mut self, status: Part, event: &mut Event<NodeTime>) {
        for Open { mut operation, is_second, .. } in self.requests.complete(status.request, event.start) {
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

    fn meaning(&self, handle: u64, time: NodeTime) -> CommunicatorId {
        self.meanings.at(handle, time).copied().unwrap_or_default()
    }

    fn communicator(&self, id: CommunicatorId) -> Option<&Communicator> {
        self.communicators.get(self.communicators.binary_search_by_key(&id, |it| it.id).ok()?)
    }

    fn peer(&self, communicator: CommunicatorId, peer: i32) -> Peer {
        let world_rank = || {
            if self.groups.contains(&communicator) {
                return peer.try_into().ok();
            }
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
    fn a_freed_handle_is_unknown_until_it_is_defined_again_in_whichever_order_that_is_heard() {
        let mut handles = Handles::default();
        handles.meanings.define(7, NodeTime(10), CommunicatorId(1));
        handles.meanings.define(7, NodeTime(30), CommunicatorId(2));
        handles.forget(7, NodeTime(20));
        assert_eq!([20, 25, 30].map(|ns| handles.meaning(7, NodeTime(ns)).0), [1, 0, 2]);
    }

    #[test]
    fn a_gap_is_not_counted_once_another_thread_has_changed_a_request_that_it_started() {
        let part = |action| Part { request: 7, ..Part::new(action, 0) };
        let count_after = |changes: &[Action]| {
            let mut handles = Handles::default();
            handles.requests.is_threaded = true;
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
