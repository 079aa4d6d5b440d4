//! Sweeps over a step's ranks in step with each other, and pairs up their communication. Only what
//! is in flight at one moment is in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::alignment::Alignment;
use super::collectives::{Collectives, Instance, Ticket};
use super::messages::{Mailboxes, Matched, Posting};
use crate::clock::ClockModel;
use crate::timeline::{EventStore, RawEvents};
use crate::{Communicator, Event, Kind, NodeTime, Operation, Phase, RankFile, Role, RunTime, StringId};

/// Events that a rank reads before the one that is furthest behind gets a turn.
const TURN: usize = 256;

/// One step, as the matching needs it.
pub struct StepView<'a> {
    pub store: &'a EventStore,
    communicators: &'a [Communicator],
    ranks: Vec<RankView>,
    /// Each world rank's node; `None` if it was not captured.
    nodes: Vec<Option<usize>>,
}

struct RankView {
    id: usize,
    rank: u32,
    node: usize,
    /// Messages match by their order, which is unknown after the first lost event.
    trusted_until: Option<NodeTime>,
    has_mpi: bool,
}

/// What the sweep finds.
pub enum Match<'a> {
    Message(Matched),
    Collective(&'a Instance),
}

/// An operation that never completed.
pub struct Unfinished {
    pub rank: u32,
    pub posted: Posted,
    pub waiting_for: Option<Vec<u32>>,
}

#[derive(Clone, Copy)]
pub struct Posted {
    pub name: StringId,
    pub operation: Operation,
    pub posting: Posting,
    ticket: Option<Ticket>,
}

/// What is left over after a sweep.
pub struct Remainder {
    pub unmatched: u64,
    pub unfinished: Vec<Unfinished>,
}

impl<'a> StepView<'a> {
    pub fn of_all(
        steps: &[Vec<RankFile>],
        store: &'a EventStore,
        communicators: &'a [Communicator],
        alignment: &Alignment,
    ) -> Vec<StepView<'a>> {
        let mut ids = 0..;
        let view = |files: &Vec<RankFile>| {
            let rank = |(RankFile { process, .. }, id): (&RankFile, usize)| RankView {
                id,
                rank: process.rank,
                node: alignment.node(&process.host),
                trusted_until: process
                    .gaps
                    .iter()
                    .filter(|gap| !gap.cause.is_of_gpu())
                    .map(|gap| gap.start)
                    .chain(process.detail_end)
                    .min(),
                has_mpi: process.mpi_library.is_some(),
            };
            let ranks: Vec<RankView> = files.iter().zip(&mut ids).map(rank).collect();
            let mut nodes = vec![None; ranks.last().map_or(0, |last| last.rank as usize + 1)];
            ranks.iter().filter(|it| it.has_mpi).for_each(|it| nodes[it.rank as usize] = Some(it.node));
            StepView { store, communicators, ranks, nodes }
        };
        steps.iter().map(view).collect()
    }

    /// The node of a rank that took part in a match.
    pub fn node(&self, rank: u32) -> usize {
        self.nodes.get(rank as usize).copied().flatten().unwrap_or_default()
    }

    /// Reports every match. `clocks` need only be roughly right: they keep the ranks abreast.
    pub fn sweep(
        &self,
        clocks: &[ClockModel],
        found: &mut dyn FnMut(Match) -> Result<()>,
    ) -> Result<Remainder> {
        let captured: Vec<bool> = self.nodes.iter().map(Option::is_some).collect();
        let mut shared = Shared {
            mailboxes: Mailboxes::new(captured.clone()),
            collectives: Collectives::new(self.communicators, captured),
            found,
        };
        let reader = |view| Reader::new(view, self.store);
        let mut readers: Vec<Reader> = self.ranks.iter().filter(|view| view.has_mpi).map(reader).collect();
        let mut turns: BinaryHeap<_> =
            (0..readers.len()).map(|index| Reverse((RunTime(i64::MIN), index))).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let reader = &mut readers[index];
            match reader.take_turn(&mut shared)? {
                Some(time) => turns.push(Reverse((clocks[reader.view.node].align(time), index))),
                None if reader.view.trusted_until.is_some() => {
                    shared.mailboxes.retire(reader.view.rank);
                    self.store.communicators(reader.view.id).for_each(|id| shared.collectives.retire(id));
                    reader.posted.clear();
                }
                None => {}
            }
        }
        Ok(self.remainder(&readers, &shared))
    }

    fn remainder(&self, readers: &[Reader], shared: &Shared) -> Remainder {
        let leftovers = shared.mailboxes.leftovers();
        let mut unfinished = Vec::new();
        for reader in readers {
            let mut posted: Vec<Posted> = reader.posted.values().copied().collect();
            // The latest are the ones that a hung call is waiting for.
            posted.sort_by_key(|it| Reverse(it.posting.serial));
            unfinished.extend(posted.into_iter().take(64).map(|posted| {
                let (rank, operation) = (reader.view.rank, &posted.operation);
                let communicator =
                    self.communicators.get((operation.communicator.0 as usize).wrapping_sub(1));
                let waiting_for = match posted.ticket {
                    Some(ticket) => shared.collectives.absent(ticket),
                    None => {
                        communicator.and_then(|it| leftovers.awaited(rank, operation, posted.posting, it))
                    }
                };
                Unfinished { rank, posted, waiting_for }
            }));
        }
        Remainder { unmatched: shared.mailboxes.unmatched() + shared.collectives.unmatched(), unfinished }
    }
}

struct Shared<'a> {
    mailboxes: Mailboxes,
    collectives: Collectives<'a>,
    found: &'a mut dyn FnMut(Match) -> Result<()>,
}

/// One rank's progress through its MPI calls.
struct Reader<'a> {
    view: &'a RankView,
    events: RawEvents,
    posted: FxHashMap<u64, Posted>,
    /// Posts count in order of start and completions in order of end, which differ between threads.
    completing: Vec<(NodeTime, Posted, Operation)>,
    serial: u64,
}

impl<'a> Reader<'a> {
    fn new(view: &'a RankView, store: &EventStore) -> Reader<'a> {
        let events = store.events(view.id, |track, _, _| track.kind == Kind::Mpi);
        Reader { view, events, posted: FxHashMap::default(), completing: Vec::new(), serial: 0 }
    }

    /// Returns how far it got, or `None` at the end.
    fn take_turn(&mut self, shared: &mut Shared) -> Result<Option<NodeTime>> {
        let mut reached = None;
        for _ in 0..TURN {
            let next = self.events.next().transpose()?;
            let next =
                next.filter(|(_, event)| self.view.trusted_until.is_none_or(|until| event.start < until));
            reached = next.as_ref().map(|(_, event)| event.start);
            self.complete_until(reached.unwrap_or(NodeTime(i64::MAX)), shared)?;
            let Some((_, event)) = next else { break };
            self.begin(&event, shared)?;
        }
        Ok(reached)
    }

    fn begin(&mut self, event: &Event<NodeTime>, shared: &mut Shared) -> Result<()> {
        let rank = self.view.rank;
        for &operation in &event.operations {
            if operation.phase == Phase::Complete {
                let posted = if event.unfinished { None } else { self.posted.remove(&operation.request) };
                self.completing.extend(posted.map(|posted| (event.end, posted, operation)));
                continue;
            }
            self.serial += 1;
            let posting = Posting { serial: self.serial, start: event.start, end: event.end };
            let mut posted = Posted { name: event.name, operation, posting, ticket: None };
            match operation.role {
                Role::Send => {
                    if let Some(matched) = shared.mailboxes.send(rank, &operation, posting) {
                        (shared.found)(Match::Message(matched))?;
                    }
                }
                Role::Receive if operation.phase == Phase::Post => {
                    shared.mailboxes.post(rank, &operation, posting)
                }
                Role::Receive | Role::Probe | Role::Remote => {}
                _ => posted.ticket = shared.collectives.enter(rank, event.name, &operation, event.start),
            }
            if operation.phase == Phase::Post {
                self.posted.insert(operation.request, posted);
            } else if operation.role == Role::Receive || posted.ticket.is_some() {
                self.completing.push((event.end, posted, operation));
            }
        }
        Ok(())
    }

    fn complete_until(&mut self, time: NodeTime, shared: &mut Shared) -> Result<()> {
        self.completing.sort_by_key(|&(end, posted, _)| (end, posted.posting.serial));
        let due = self.completing.partition_point(|&(end, ..)| end <= time);
        for (end, posted, outcome) in self.completing.drain(..due) {
            if posted.operation.role == Role::Receive {
                let found = |matched| (shared.found)(Match::Message(matched));
                shared.mailboxes.receive(
                    self.view.rank,
                    &posted.operation,
                    posted.posting,
                    &outcome,
                    end,
                    found,
                )?;
            } else if let Some(instance) =
                posted.ticket.and_then(|ticket| shared.collectives.leave(ticket, end))
            {
                (shared.found)(Match::Collective(&instance))?;
            }
        }
        Ok(())
    }
}
