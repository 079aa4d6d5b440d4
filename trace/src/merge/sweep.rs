//! Reads a step's ranks in step with each other, on their own clocks, and feeds them to the matching.

use std::ops::Range;

use anyhow::Result;

use super::alignment::Alignment;
use super::copy::Copied;
use super::matches::Matches;
use super::rank_clocks::{RankClocks, RankNodes};
use crate::matching::{Call, Library, Match, Matcher, Moment, Participant, Unfinished};
use crate::matching::{is_barrier, start_together, take_turns, turn_length};
use crate::pipeline::{self, Outlet};
use crate::timeline::{Cursor, EventStore, Unaligned};
use crate::{Event, Gap, Kind, NodeTime, RankFile, Role};

/// Matches are handed on after so many events.
const BATCH: usize = 1 << 14;
/// Marks the moments of an event that has no times, and is there only to keep its place in the order.
const UNTIMED: u64 = 1;

/// What a step's communication comes to.
pub struct Swept {
    /// Its blocks among the [`Matches`] of all steps.
    pub blocks: Range<usize>,
    /// How many sends, receives and parts in collectives have found no partner.
    pub unmatched: u64,
    pub unfinished: Vec<Unfinished>,
}

/// One step, as the matching needs it.
pub struct StepView<'a> {
    pub store: &'a EventStore,
    copied: &'a Copied,
    size: u32,
    /// The id of the first participant among the ranks of all steps.
    first_id: usize,
    participants: Vec<Participant>,
    /// For each of those, the stretches in which events without times stand.
    untimed: Vec<Vec<Gap>>,
    pub nodes: RankNodes,
}

impl<'a> StepView<'a> {
    pub fn new(
        files: &[RankFile],
        first_id: usize,
        store: &'a EventStore,
        copied: &'a Copied,
        alignment: &Alignment,
    ) -> Result<StepView<'a>> {
        let mut nodes = vec![0; files.last().map_or(0, |last| last.process.rank as usize + 1)];
        let mut participants = Vec::new();
        for (RankFile { process, .. }, id) in files.iter().zip(first_id..) {
            nodes[process.rank as usize] = alignment.node(&process.host);
            let gaps = process.gaps.iter().map(|gap| (gap.start.0, gap.cause));
            let (has_mpi, detail_end) = (process.mpi_library.is_some(), process.detail_end.map(|it| it.0));
            let skips =
                store.translate_skips(id, &process.skips).iter().map(|it| it.on_clock(|it| it.0)).collect();
            let tracks = store.tracks(id);
            participants.push(Participant::new(process.rank, has_mpi, tracks, (gaps, skips), detail_end));
        }
        start_together(&mut participants, |place| {
            let clock = alignment.clock(nodes[files[place].process.rank as usize]);
            let mut kernels = store.events(first_id + place, Unaligned, |it, _, _| it.kind == Kind::Kernel);
            let mut kernel = Event::default();
            let mut next_barrier = move || {
                while kernels.read(&mut kernel)?.is_some() {
                    if is_barrier(&kernel, copied.strings.get(kernel.name)) {
                        return Ok(Some((kernel.start.0, clock.align(kernel.end).0)));
                    }
                }
                Ok(None)
            };
            std::iter::from_fn(move || next_barrier().transpose())
        })?;
        let size = files.first().map_or(0, |file| file.process.ranks);
        let untimed =
            |file: &RankFile| file.process.gaps.iter().copied().filter(|it| it.cause.keeps_order()).collect();
        let untimed = files.iter().map(untimed).collect();
        Ok(StepView { store, copied, size, first_id, participants, untimed, nodes: RankNodes(nodes) })
    }

    /// Matches the step's communication, and tells `alignment` what that says about the clocks. Its
    /// fit so far need only be roughly right, to keep the ranks abreast.
    pub fn sweep(&self, alignment: &mut Alignment, matches: &mut Matches) -> Result<Swept> {
        let (mut clocks, learns) = (alignment.of_ranks(&self.nodes), alignment.has_several_nodes());
        let (abreast, first) = (clocks.clone(), matches.blocks().end);
        let has_untimed = self.untimed.iter().any(|gaps| !gaps.is_empty());
        let matcher = pipeline::run(
            |outlet| self.find(abreast, outlet),
            |batch: &mut Vec<Match>| {
                if has_untimed {
                    batch.retain_mut(keep_what_is_timed);
                }
                for found in &*batch {
                    if learns {
                        alignment.learn(&self.nodes, &mut clocks, found);
                    }
                    matches.add(found)?;
                }
                batch.clear();
                Ok(())
            },
        )?;
        matches.flush()?;
        Ok(Swept {
            blocks: first..matches.blocks().end,
            unmatched: matcher.unmatched(),
            unfinished: matcher.unfinished(),
        })
    }

    /// Returns the matcher, with what is left over.
    fn find(&self, mut clocks: RankClocks, outlet: &Outlet<Vec<Match>>) -> Result<Matcher<'a>> {
        let mut matcher = Matcher::new(&self.copied.communicators, self.size, &self.participants);
        let reader = |(participant, id): (&Participant, usize)| {
            let events = self.store.events(id, Unaligned, |track, _, _| Library::of(track).is_some());
            let untimed = &self.untimed[id - self.first_id];
            Reader { rank: participant.rank, events, untimed, open: Vec::new() }
        };
        let mut readers: Vec<Reader> = self.participants.iter().zip(self.first_id..).map(reader).collect();
        let (length, mut event, mut read) = (turn_length(readers.len()), Event::default(), 0);
        take_turns(readers.len(), |index, _| {
            let reader = &mut readers[index];
            let reached = reader.take_turn(length, &mut event, &mut matcher, self.copied)?;
            read += length;
            if read >= BATCH {
                read = 0;
                outlet.pass(matcher.found())?;
            }
            Ok(reached.map(|time| clocks.align(reader.rank, Moment { ns: time.0, mark: 0 })))
        })?;
        outlet.pass(matcher.found())?;
        Ok(matcher)
    }
}

/// One rank's progress through its MPI calls and kernels.
struct Reader<'a> {
    rank: u32,
    events: Cursor<Unaligned>,
    untimed: &'a [Gap],
    /// In order of end.
    open: Vec<(Moment, Call)>,
}

impl Reader<'_> {
    /// Returns how far it got, or `None` at the end.
    fn take_turn(
        &mut self,
        length: usize,
        event: &mut Event<NodeTime>,
        matcher: &mut Matcher,
        copied: &Copied,
    ) -> Result<Option<NodeTime>> {
        for _ in 0..length {
            let track = self.events.read(event)?;
            while self.open.first().is_some_and(|&(end, _)| track.is_none() || end.ns <= event.start.0) {
                let (end, call) = self.open.remove(0);
                matcher.leave(self.rank, call, end);
            }
            let Some(track) = track else {
                matcher.finish(self.rank);
                return Ok(None);
            };
            if track.kind == Kind::Kernel {
                matcher.infer(event, |name| copied.strings.get(name));
            }
            let is_untimed = event.start == event.end
                && !event.operations.is_empty()
                && self.untimed.iter().any(|gap| (gap.start..=gap.end).contains(&event.start));
            let start = Moment { ns: event.start.0, mark: if is_untimed { UNTIMED } else { 0 } };
            let call = matcher.enter(self.rank, &track, event, start, event.end.0);
            if !call.is_empty() {
                let end = Moment { ns: event.end.0, ..start };
                self.open.insert(self.open.partition_point(|(other, _)| other.ns <= end.ns), (end, call));
            }
        }
        Ok(Some(event.start))
    }
}

/// A collective with a part that has no times is kept, but says nothing of order. A message is not kept.
fn keep_what_is_timed(found: &mut Match) -> bool {
    match found {
        Match::Message(_, message) => message.sent.mark != UNTIMED && message.received.mark != UNTIMED,
        Match::Collective(_, instance) => {
            if instance.parts.iter().any(|part| part.enter.mark == UNTIMED || part.leave.mark == UNTIMED) {
                instance.role = Role::Collective;
            }
            true
        }
    }
}
