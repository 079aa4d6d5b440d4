//! Carries the order of a rank's operations across a gap. Lost ones take their places, and match nothing.

use super::collectives::Member;
use super::messages::{Channel, Listed, Posting};
use super::{Ending, Library, Match, Matcher, Moment, Posted};
use crate::{Event, Phase, Role, Skipped, StringId};

impl Matcher<'_> {
    /// A rank has no more events that start before `ns`.
    #[inline]
    pub fn reach(&mut self, rank: u32, ns: i64) {
        while let Some(skip) = self.ranks[rank as usize].participant.skips.pop_if(|skip| skip.start <= ns) {
            let Some(first) = skip.operations.first() else { continue };
            let library = if first.kernel.is_some() { Library::Nccl } else { Library::Mpi };
            let state = &mut self.ranks[rank as usize];
            if !state.participant.has_lost_count(library, skip.start)
                && state.participant.is_matched(library, skip.start)
            {
                state.skipping_until =
                    Some(skip.end).filter(|&end| end > skip.start).max(state.skipping_until);
                self.skip((rank, library), skip.operations, skip.start, skip.end);
            }
        }
    }

    pub(super) fn skip_event<Time>(&mut self, rank: u32, event: &Event<Time>, start_ns: i64, end_ns: i64) {
        let is_over = |phase| !(event.unfinished && phase == Phase::Complete);
        let operations = event.operations.iter().filter(|operation| is_over(operation.phase));
        let skipped =
            operations.map(|&operation| Skipped { operation, count: 1, last_tag: None, kernel: None });
        self.skip((rank, Library::Mpi), skipped.collect(), start_ns, end_ns);
    }

    #[cold]
    fn skip(
        &mut self,
        (rank, library): (u32, Library),
        operations: Vec<Skipped>,
        start_ns: i64,
        end_ns: i64,
    ) {
        let (state, traffic) = (&mut self.ranks[rank as usize], &mut self.traffic[library as usize]);
        let (start, first_serial) = (Moment { ns: start_ns, mark: 0 }, state.serial + 1);
        let mut found = |matched| self.found.push(Match::Message(library, matched));
        for Skipped { operation, count, last_tag, kernel } in operations {
            let device = kernel.as_ref().and_then(|it| *state.participant.devices.get(it.track as usize)?);
            let by_name = kernel.and_then(|it| it.name).map(|name| self.inference.learn(&name));
            let Some(operation) = by_name.unwrap_or(Some(operation)) else { continue };
            let (communicator, lost) = (operation.communicator, count.max(1));
            if let (Some(last_tag), Some(peer)) = (last_tag, operation.peer.rank()) {
                let (sender, receiver) =
                    if operation.role == Role::Send { (rank, peer) } else { (peer, rank) };
                let tag = operation.tag.unwrap_or(0);
                traffic.mailboxes.lose_count(Channel { communicator, sender, receiver, tag }, last_tag);
                continue;
            }
            let posted = if operation.phase == Phase::Complete {
                state.posted.remove(&operation.request).map(|posted| Posted { lost, ..posted })
            } else {
                state.serial += 1;
                let posting = Posting { serial: state.serial, call: first_serial, start, end_ns };
                let mut listed = Listed::Nowhere;
                match operation.role {
                    Role::Send => traffic.mailboxes.send(rank, &operation, start, lost, &mut found),
                    Role::Receive if operation.phase == Phase::Post => {
                        listed = traffic.mailboxes.post(rank, &operation, posting)
                    }
                    Role::Receive | Role::Probe | Role::Remote => {}
                    _ => traffic.collectives.skip(Member { rank, device }, communicator, lost),
                }
                Some(Posted { name: StringId(0), operation, posting, library, listed, ticket: None, lost })
            };
            let Some(posted) = posted else { continue };
            if operation.phase == Phase::Post {
                state.posted.insert(operation.request, posted);
                continue;
            }
            match posted.ending(&operation) {
                Some((_, Ending::Receive(receipt))) => {
                    traffic.mailboxes.receive(rank, &receipt, start, &mut found)
                }
                Some((_, Ending::Collective(ticket))) => traffic.collectives.abandon(ticket),
                None => {}
            }
        }
    }
}
