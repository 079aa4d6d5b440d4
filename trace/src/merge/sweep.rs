//! Reads a step's ranks in step with each other, on their own clocks, and feeds them to the matching.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::alignment::Alignment;
use super::clues::{Clues, Learner};
use super::copy::Source;
use super::matches::{MatchWriter, Matches};
use super::rank_clocks::{RankClocks, RankNodes};
use crate::clock::ClockModel;
use crate::crew::{Crew, Lent, Split, Work};
use crate::matching::{Call, Library, Match, Matcher, Moment, Participant, Unfinished};
use crate::matching::{is_barrier, start_together, take_turns, turn_length};
use crate::pipeline::{self, Outlet};
use crate::spill_file::Place;
use crate::storage::strings::Strings;
use crate::timeline::{Cursor, Cut, Seams, Unaligned};
use crate::{Event, Gap, Kind, NodeTime, RankFile, Role};

/// Matches are handed on after so many events.
const BATCH: usize = 1 << 14;
/// Marks the moments of an event that has no times, and is there only to keep its place in the order.
const UNTIMED: u64 = 1;

/// What a step's communication comes to.
#[derive(Default)]
pub struct Swept {
    /// By segment.
    pub matches: Vec<Matches>,
    /// How many sends, receives and parts in collectives have found no partner.
    pub unmatched: u64,
    pub unfinished: Vec<Unfinished>,
}

/// One step, as the matching needs it.
#[derive(Serialize, Deserialize)]
pub struct StepView {
    size: u32,
    /// The id of the first participant among the ranks of all steps.
    first_id: usize,
    participants: Vec<Participant>,
    /// For each of those, the stretches in which events without times stand.
    untimed: Vec<Vec<Gap>>,
    pub nodes: RankNodes,
    pub cuts: Vec<Cut>,
}

/// The matching of a step's segments.
#[derive(Serialize, Deserialize)]
pub struct Sweep<'a> {
    step: Lent<'a, StepView>,
    /// By node. They need only be roughly right, to keep the ranks abreast.
    clocks: Vec<ClockModel>,
    has_several_nodes: bool,
}

/// What a segment's communication comes to.
#[derive(Serialize, Deserialize)]
pub struct Found {
    matches: Matches,
    clues: [Clues; 3],
    unmatched: u64,
    unfinished: Vec<Unfinished>,
}

impl StepView {
    pub fn new(
        files: &[RankFile],
        first_id: usize,
        cuts: Vec<Cut>,
        Source { store, strings, .. }: &Source,
        alignment: &Alignment,
    ) -> Result<StepView> {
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
                    if is_barrier(&kernel, strings.get(kernel.name)) {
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
        Ok(StepView { size, first_id, participants, untimed, nodes: RankNodes(nodes), cuts })
    }

    /// Matches the step's communication, and tells `alignment` what that says about the clocks.
    pub fn sweep(&self, source: &Source, alignment: &mut Alignment, crew: Crew) -> Result<Swept> {
        let (clocks, has_several_nodes) = (alignment.clocks().into(), alignment.has_several_nodes());
        let (sweep, mut swept) =
            (Sweep { step: Lent::Here(self), clocks, has_several_nodes }, Swept::default());
        crew.for_segments(self.cuts.len() + 1).run(&sweep, source, |found| {
            alignment.learn(&found.clues);
            swept.matches.push(found.matches);
            swept.unmatched += found.unmatched;
            swept.unfinished.extend(found.unfinished);
            Ok(())
        })?;
        Ok(swept)
    }

    /// Returns the matcher, with what is left over.
    fn find<'a>(
        &self,
        source: &'a Source,
        segment: usize,
        mut clocks: RankClocks,
        outlet: Outlet<Vec<Match>>,
    ) -> Result<Matcher<'a>> {
        let (mut participants, mut readers) = (Vec::new(), Vec::new());
        for (place, (participant, untimed)) in self.participants.iter().zip(&self.untimed).enumerate() {
            let seams @ Seams(before, after) = Seams::of(&self.cuts, segment, place);
            // A cut's own collective goes with the segment after it.
            participants
                .push(participant.within(before.map(|it| it.enter.0), after.map(|it| it.enter.0 - 1)));
            let events =
                source.store.events_within(self.first_id + place, Unaligned, seams.bounds(), |track| {
                    Library::of(track).is_some()
                });
            readers.push(Reader { rank: participant.rank, events, untimed, open: Vec::new() });
        }
        let mut matcher = Matcher::new(&source.communicators, self.size, &participants);
        let (length, mut event, mut read) = (turn_length(readers.len()), Event::default(), 0);
        take_turns(readers.len(), |index, _| {
            let reader = &mut readers[index];
            let reached = reader.take_turn(length, &mut event, &mut matcher, &source.strings)?;
            read += length;
            if read >= BATCH {
                read = 0;
                outlet(matcher.found())?;
            }
            Ok(reached.map(|time| clocks.align(reader.rank, Moment { ns: time.0, mark: 0 })))
        })?;
        outlet(matcher.found())?;
        Ok(matcher)
    }
}

impl Work for Sweep<'_> {
    const NAME: &'static str = "sweep";
    type Database = Source;
    type Output = Found;

    fn split(&self) -> Split {
        Split::by_segment(self.step.cuts.len() + 1, self.step.participants.len())
    }

    fn work_out(&self, source: &Source, segment: usize, place: Place) -> Result<Found> {
        let StepView { nodes, untimed, .. } = &*self.step;
        let mut clocks = RankClocks::new(nodes, &self.clocks);
        let (abreast, has_untimed) = (clocks.clone(), untimed.iter().any(|gaps| !gaps.is_empty()));
        let (mut matches, mut learner) = (MatchWriter::new(nodes.0.len(), place)?, Learner::default());
        let matcher = pipeline::run(
            |outlet| self.step.find(source, segment, abreast, outlet),
            |batch: &mut Vec<Match>| {
                if has_untimed {
                    batch.retain_mut(keep_what_is_timed);
                }
                for found in &*batch {
                    if self.has_several_nodes {
                        learner.learn(nodes, &mut clocks, found);
                    }
                    matches.add(found)?;
                }
                batch.clear();
                Ok(())
            },
        )?;
        let (unmatched, unfinished) = (matcher.unmatched(), matcher.unfinished());
        Ok(Found { matches: matches.finish()?, clues: learner.finish(), unmatched, unfinished })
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
        strings: &Strings,
    ) -> Result<Option<NodeTime>> {
        self.events.foresee(length);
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
                matcher.infer(event, |name| strings.get(name));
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
