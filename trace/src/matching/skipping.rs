//! Carries the order of a rank's MPI operations across a gap. Lost ones take their places, and match nothing.

use super::collectives::Member;
use super::messages::{Channel, Listed, Posting};
use super::{Ending, Library, Match, Matcher, Moment, Posted};
use crate::{Event, Phase, Role, Skipped, StringId};

impl Matcher<'_> {
    /// A rank has no more events that start before `ns`.
    #[inline]
    pub fn reach(&mut self, rank: u32, ns: i64) {
        while let Some(skip) = self.ranks[rank as usize].participant.skips.pop_if(|skip| skip.start <= ns) {
            if !skip.operations.is_empty()
                && !self.ranks[rank as usize].participant.has_lost_count(Library::Mpi, skip.start)
            {
                let until = &mut self.ranks[rank as usize].skipping_until;
                *until = Some(skip.end).max(*until);
                self.skip(rank, skip.operations, skip.start, skip.end);
            }
        }
    }

    pub(super) fn skip_event<Time>(&mut self, rank: u32, event: &Event<Time>, start_ns: i64, end_ns: i64) {
        let is_over = |phase| !(event.unfinished && phase == Phase::Complete);
        let operations = event.operations.iter().filter(|operation| is_over(operation.phase));
        let skipped = operations.map(|&operation| Skipped { operation, count: 1, last_tag: None });
        self.skip(rank, skipped.collect(), start_ns, end_ns);
    }

    #[cold]
    fn skip(&mut self, rank: u32, operations: Vec<Skipped>, start_ns: i64, end_ns: i64) {
        let library = Library::Mpi;
        let (state, traffic) = (&mut self.ranks[rank as usize], &mut self.traffic[library as usize]);
        let (start, first_serial) = (Moment { ns: start_ns, mark: 0 }, state.serial + 1);
        let mut found = |matched| self.found.push(Match::Message(library, matched));
        for Skipped { operation, count, last_tag } in operations {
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
                    _ => traffic.collectives.skip(Member { rank, device: None }, communicator, lost),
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
