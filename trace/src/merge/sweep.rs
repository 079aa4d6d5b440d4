//! Reads a step's ranks in step with each other, on their own clocks, and feeds them to the matching.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use super::alignment::Alignment;
use super::copy::Copied;
use crate::clock::ClockModel;
use crate::matching::{Call, Library, Match, Matcher, Moment, Party, is_barrier, start_together};
use crate::timeline::{EventStore, RawEvents};
use crate::{Kind, NodeTime, RankFile, RunTime};

/// Events that a rank reads before the one that is furthest behind gets a turn.
const TURN: usize = 256;

/// One step, as the matching needs it.
pub struct StepView<'a> {
    pub store: &'a EventStore,
    copied: &'a Copied,
    size: u32,
    /// The id of the first party among the ranks of all steps.
    first_id: usize,
    parties: Vec<Party>,
    /// By world rank.
    nodes: Vec<usize>,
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
        let mut parties = Vec::new();
        for (RankFile { process, .. }, id) in files.iter().zip(first_id..) {
            nodes[process.rank as usize] = alignment.node(&process.host);
            let gaps = process.gaps.iter().map(|gap| (gap.start.0, gap.cause));
            let (has_mpi, detail_end) = (process.mpi_library.is_some(), process.detail_end.map(|it| it.0));
            parties.push(Party::new(process.rank, has_mpi, store.tracks(id), gaps, detail_end));
        }
        start_together(&mut parties, |place| {
            let clock = alignment.clock(nodes[files[place].process.rank as usize]);
            store.events(first_id + place, |track, _, _| track.kind == Kind::Kernel).filter_map(|it| {
                let with = |(_, kernel): (_, crate::Event<NodeTime>)| {
                    is_barrier(&kernel, copied.strings.get(kernel.name))
                        .then(|| (kernel.start.0, clock.align(kernel.end).0))
                };
                it.map(with).transpose()
            })
        })?;
        let size = files.first().map_or(0, |file| file.process.ranks);
        Ok(StepView { store, copied, size, first_id, parties, nodes })
    }

    /// The node of a rank that took part in a match.
    pub fn node(&self, rank: u32) -> usize {
        self.nodes.get(rank as usize).copied().unwrap_or_default()
    }

    /// Reports every match, and returns the matcher with what is left over. `clocks` need only be
    /// roughly right: they keep the ranks abreast.
    pub fn sweep(
        &self,
        clocks: &[ClockModel],
        found: &mut dyn FnMut(Match) -> Result<()>,
    ) -> Result<Matcher<'a>> {
        let mut matcher = Matcher::new(&self.copied.communicators, self.size, &self.parties);
        let reader = |(party, id): (&Party, usize)| {
            let events = self.store.events(id, |track, _, _| Library::of(track).is_some());
            Reader { rank: party.rank, events, open: Vec::new() }
        };
        let mut readers: Vec<Reader> = self.parties.iter().zip(self.first_id..).map(reader).collect();
        let mut turns: BinaryHeap<_> =
            (0..readers.len()).map(|index| Reverse((RunTime(i64::MIN), index))).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let reader = &mut readers[index];
            match reader.take_turn(&mut matcher, self.copied)? {
                Some(time) => turns.push(Reverse((clocks[self.node(reader.rank)].align(time), index))),
                None => matcher.finish(reader.rank),
            }
            matcher.found().try_for_each(&mut *found)?;
        }
        Ok(matcher)
    }
}

/// One rank's progress through its MPI calls and kernels.
struct Reader {
    rank: u32,
    events: RawEvents,
    /// In order of end.
    open: Vec<(NodeTime, Call)>,
}

impl Reader {
    /// Returns how far it got, or `None` at the end.
    fn take_turn(&mut self, matcher: &mut Matcher, copied: &Copied) -> Result<Option<NodeTime>> {
        let moment = |time: NodeTime| Moment { ns: time.0, mark: 0 };
        let mut reached = None;
        for _ in 0..TURN {
            let next = self.events.next().transpose()?;
            reached = next.as_ref().map(|(_, event)| event.start);
            let due = self.open.partition_point(|(end, _)| reached.is_none_or(|now| *end <= now));
            self.open.drain(..due).for_each(|(end, call)| matcher.leave(self.rank, call, moment(end)));
            let Some((track, mut event)) = next else { break };
            if track.kind == Kind::Kernel {
                matcher.infer(&mut event, |name| copied.strings.get(name));
            }
            let call = matcher.enter(self.rank, &track, &event, moment(event.start), event.end.0);
            if !call.is_empty() {
                self.open.insert(self.open.partition_point(|(end, _)| *end <= event.end), (event.end, call));
            }
        }
        Ok(reached)
    }
}
