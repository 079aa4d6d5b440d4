//! Pairs up the communication of a step's ranks, MPI's and NCCL's. Only what is in flight is in memory.
//!
//! The caller reads each rank's events in order, keeps the ranks roughly abreast, and tells a
//! [`Matcher`] when each call or kernel begins and ends. Times need only be comparable within a rank.

mod collectives;
mod inference;
mod kernel_name;
mod messages;
mod participant;
mod skipping;
mod turns;

pub use collectives::{Instance, Part};
pub use inference::Unpairable;
pub use kernel_name::is_barrier;
pub use messages::{Channel, Matched};
pub use participant::{Participant, start_together};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
pub use turns::{take_turns, turn_length};

use self::collectives::{Collectives, Member, Ticket};
use self::inference::Inference;
use self::messages::{Listed, Mailboxes, Posting, Receipt};
use crate::communicating_kernel::{CommunicatingKernel, Series};
use crate::{Communicator, Event, Kind, Operation, Phase, Role, StringId, Track};

/// The start or the end of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// When, on whichever clock the caller uses.
    pub ns: i64,
    /// Whatever the caller needs to find the place again.
    pub mark: u64,
}

/// Who carries the communication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// The calls on a thread.
    Mpi,
    /// The kernels on a GPU.
    Nccl,
}

impl Library {
    /// The library whose operations a track holds, if any.
    #[inline]
    pub fn of(track: &Track) -> Option<Library> {
        match track.kind {
            Kind::Mpi | Kind::Gloo => Some(Library::Mpi),
            Kind::Kernel => Some(Library::Nccl),
            _ => None,
        }
    }
}

/// What the matching finds.
pub enum Match {
    /// A send and its receive.
    Message(Library, Matched),
    /// A collective that all its captured members have left.
    Collective(Library, Instance),
}

/// What is left to do when a call ends.
#[derive(Default)]
pub struct Call(Vec<(Library, Ending)>);

#[derive(Clone, Copy)]
enum Ending {
    Receive(Receipt),
    Collective(Ticket),
}

impl Call {
    /// Whether its end changes nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Copy)]
struct Posted {
    name: StringId,
    operation: Operation,
    posting: Posting,
    library: Library,
    listed: Listed,
    ticket: Option<Ticket>,
    /// As in a [`Receipt`].
    lost: u64,
}

impl Posted {
    /// What is left to do once it has completed as `outcome` says.
    #[inline(always)]
    fn ending(&self, outcome: &Operation) -> Option<(Library, Ending)> {
        let Posted { operation, posting, listed, lost, .. } = *self;
        let ending = match operation.role {
            Role::Receive => Ending::Receive(Receipt {
                posting,
                listed,
                communicator: operation.communicator,
                source: outcome.peer.rank().zip(outcome.tag),
                bytes: outcome.bytes,
                lost,
            }),
            _ => Ending::Collective(self.ticket?),
        };
        Some((self.library, ending))
    }
}

/// An operation that never completed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub rank: u32,
    pub name: StringId,
    pub operation: Operation,
    pub since_ns: i64,
    pub waiting_for: Option<Vec<u32>>,
}

/// One library's traffic.
struct Traffic<'a> {
    mailboxes: Mailboxes,
    collectives: Collectives<'a>,
}

#[derive(Default)]
struct RankState {
    participant: Participant,
    posted: FxHashMap<u64, Posted>,
    serial: u64,
    /// By library: whether the order of its operations is no longer known.
    is_retired: [bool; 2],
    /// While one thread's calls are being lost, the others' have no known place among them.
    skipping_until: Option<i64>,
}

/// The matching of one step.
pub struct Matcher<'a> {
    /// By world rank.
    ranks: Vec<RankState>,
    /// By library.
    traffic: [Traffic<'a>; 2],
    inference: Inference,
    found: Vec<Match>,
    /// Those of calls that have ended, which keep their memory.
    spare_calls: Vec<Call>,
}

impl<'a> Matcher<'a> {
    /// `participants` are the captured ones among the step's `size` ranks.
    pub fn new(communicators: &'a [Communicator], size: u32, participants: &[Participant]) -> Matcher<'a> {
        let mut ranks: Vec<RankState> = Vec::new();
        ranks.resize_with(
            participants.iter().map(|it| it.rank as usize + 1).max().unwrap_or(0),
            Default::default,
        );
        participants
            .iter()
            .for_each(|participant| ranks[participant.rank as usize].participant = participant.clone());
        let everybody = inference::everybody(size, participants);
        let traffic = [Library::Mpi, Library::Nccl].map(|library| {
            let captured: Vec<bool> = ranks.iter().map(|rank| rank.participant.uses(library)).collect();
            Traffic {
                mailboxes: Mailboxes::new(captured.clone()),
                collectives: Collectives::new(communicators, everybody.clone(), captured),
            }
        });
        let inference = Inference::new(communicators.len(), everybody.members.len());
        Matcher { ranks, traffic, inference, found: Vec::new(), spare_calls: Vec::new() }
    }

    /// Keeps [`Matcher::infer`] from pairing the kernels of these series.
    pub fn refusing(mut self, series: impl IntoIterator<Item = Series>) -> Matcher<'a> {
        self.inference.refused.extend(series);
        self
    }

    /// Why [`Matcher::infer`] would give a kernel no operation, whatever its times.
    pub fn objection(&self, kernel: CommunicatingKernel) -> Option<Unpairable> {
        self.inference.objection(kernel)
    }

    /// Gives a communicating kernel whose call was not seen the operation that its name stands for.
    #[inline]
    pub fn infer<'t, Time>(&mut self, kernel: &mut Event<Time>, text: impl FnOnce(StringId) -> &'t str) {
        if kernel.operations.is_empty() {
            kernel.operations.extend(self.inference.operation(kernel.name, text));
        }
    }

    /// Whether an operation involves anybody else, so that it would match if nothing were missing.
    #[inline]
    pub fn has_partner(&self, operation: &Operation) -> bool {
        match operation.role {
            Role::Remote => false,
            Role::Send | Role::Receive | Role::Probe => operation.peer != crate::Peer::Nobody,
            _ => self.traffic[0].collectives.size(operation.communicator) > 1,
        }
    }

    /// A call or kernel begins at `start` and will end at `end_ns`. Those that ended before must have
    /// been left.
    #[inline]
    pub fn enter<Time>(
        &mut self,
        rank: u32,
        track: &Track,
        event: &Event<Time>,
        start: Moment,
        end_ns: i64,
    ) -> Call {
        let mut call = Call::default();
        self.reach(rank, start.ns);
        let Some(library) = Library::of(track).filter(|_| !event.operations.is_empty()) else { return call };
        let participant = &self.ranks[rank as usize].participant;
        if participant.has_lost_count(library, start.ns) {
            self.retire(rank, library);
            return call;
        } else if !participant.is_matched(library, start.ns) {
            return call;
        } else if library == Library::Mpi && self.ranks[rank as usize].skipping_until > Some(start.ns) {
            self.skip_event(rank, event, start.ns, end_ns);
            return call;
        }
        let (state, traffic) = (&mut self.ranks[rank as usize], &mut self.traffic[library as usize]);
        let mut end_with = |ending| {
            if call.is_empty() {
                call = self.spare_calls.pop().unwrap_or_default();
            }
            call.0.push(ending);
        };
        let first_serial = state.serial + 1;
        for operation in &event.operations {
            if operation.phase == Phase::Complete {
                let posted = if event.unfinished { None } else { state.posted.remove(&operation.request) };
                posted.and_then(|posted| posted.ending(operation)).map(&mut end_with);
                continue;
            }
            state.serial += 1;
            let posting = Posting { serial: state.serial, call: first_serial, start, end_ns };
            let (mut listed, mut ticket) = (Listed::Nowhere, None);
            match operation.role {
                Role::Send => {
                    let found = |matched| self.found.push(Match::Message(library, matched));
                    traffic.mailboxes.send(rank, operation, start, 0, found)
                }
                Role::Receive if operation.phase == Phase::Post => {
                    listed = traffic.mailboxes.post(rank, operation, posting)
                }
                Role::Probe if !event.unfinished => traffic.mailboxes.probe(rank, operation, start),
                Role::Receive | Role::Probe | Role::Remote => {}
                _ => {
                    let member = Member { rank, device: track.device };
                    ticket = traffic.collectives.enter(member, event, operation, start);
                }
            }
            let posted =
                Posted { name: event.name, operation: *operation, posting, library, listed, ticket, lost: 0 };
            if operation.phase == Phase::Post {
                state.posted.insert(operation.request, posted);
            } else if event.unfinished {
                state.posted.insert(!state.serial, posted);
            } else {
                posted.ending(operation).map(&mut end_with);
            }
        }
        let serial = |(_, ending): &(Library, Ending)| match ending {
            Ending::Receive(receipt) => receipt.posting.serial,
            Ending::Collective(_) => u64::MAX,
        };
        if !call.0.is_sorted_by_key(serial) {
            call.0.sort_by_key(serial);
        }
        call
    }

    /// It ends. Posts count in order of start and completions in order of end, which differ between threads.
    pub fn leave(&mut self, rank: u32, mut call: Call, end: Moment) {
        for &(library, ending) in &call.0 {
            let traffic = &mut self.traffic[library as usize];
            match ending {
                Ending::Receive(mut receipt) => {
                    // Nothing kept its place if another thread's gap began while it blocked.
                    let is_overtaken = library == Library::Mpi
                        && matches!(receipt.listed, Listed::Nowhere)
                        && self.ranks[rank as usize].skipping_until > Some(receipt.posting.start.ns);
                    receipt.lost |= u64::from(is_overtaken);
                    let found = |matched| self.found.push(Match::Message(library, matched));
                    traffic.mailboxes.receive(rank, &receipt, end, found);
                }
                Ending::Collective(ticket) => self
                    .found
                    .extend(traffic.collectives.leave(ticket, end).map(|it| Match::Collective(library, it))),
            }
        }
        if !call.is_empty() {
            call.0.clear();
            self.spare_calls.push(call);
        }
    }

    /// A rank has no more events.
    pub fn finish(&mut self, rank: u32) {
        self.reach(rank, i64::MAX);
        for library in [Library::Mpi, Library::Nccl] {
            if self.ranks[rank as usize].participant.has_lost_count(library, i64::MAX) {
                self.retire(rank, library);
            }
        }
    }

    /// What has matched, for the caller to take.
    pub fn found(&mut self) -> &mut Vec<Match> {
        &mut self.found
    }

    fn retire(&mut self, rank: u32, library: Library) {
        let state = &mut self.ranks[rank as usize];
        if !std::mem::replace(&mut state.is_retired[library as usize], true) {
            self.traffic[library as usize].mailboxes.retire(rank);
            self.traffic[library as usize].collectives.retire(rank);
            state.posted.retain(|_, posted| posted.library != library);
        }
    }

    /// How many sends, receives and parts in collectives have found no partner.
    pub(crate) fn unmatched(&self) -> u64 {
        self.traffic.iter().map(|it| it.mailboxes.unmatched() + it.collectives.unmatched()).sum()
    }

    /// What was begun and has not completed.
    pub(crate) fn unfinished(&self) -> Vec<Unfinished> {
        let leftovers = self.traffic.each_ref().map(|it| it.mailboxes.leftovers());
        let mut unfinished = Vec::new();
        for (rank, state) in (0..).zip(&self.ranks) {
            let mut posted: Vec<Posted> = state.posted.values().copied().collect();
            // The latest are the ones that a hung call is waiting for.
            posted.sort_by_key(|it| std::cmp::Reverse(it.posting.serial));
            unfinished.extend(posted.into_iter().take(64).map(|posted| {
                let (library, operation) = (posted.library as usize, &posted.operation);
                let collectives = &self.traffic[library].collectives;
                let waiting_for = match posted.ticket {
                    Some(ticket) => collectives.absent(ticket),
                    None => collectives
                        .communicator(operation.communicator)
                        .and_then(|it| leftovers[library].awaited(rank, operation, posted.posting, it)),
                };
                Unfinished {
                    rank,
                    name: posted.name,
                    operation: *operation,
                    since_ns: posted.posting.start.ns,
                    waiting_for,
                }
            }));
        }
        unfinished
    }
}

#[inline]
fn is_set(flags: &[bool], rank: u32) -> bool {
    flags.get(rank as usize) == Some(&true)
}
