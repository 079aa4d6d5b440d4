//! Reads all ranks in step with each other, and hands on the nodes that nothing more can be added to.

use std::collections::VecDeque;

use anyhow::Result;
use rankscope_trace::matching::{Matcher, Participant, is_barrier, start_together, take_turns, turn_length};
use rankscope_trace::spill_file::Place;
use rankscope_trace::timeline::{Rank, Seam, Seams};
use rankscope_trace::vocabulary::{self, Vocabulary};
use rankscope_trace::{Event, Kind, RunTime, Timeline, Track, crew, pipeline};

use super::by_name::{Obstacle, Pairing};
use super::lane::Lanes;
use super::links::{Links, Observer};
use super::order::Order;
use super::reader::{Reader, Shared};
use super::settle::Settler;
use super::slow_calls::SlowCalls;
use super::{Activity, ActivityId, Batch, NodeId, Plan, Segment, Store, limits};
use crate::rank_index::RankIndex;

/// A batch is handed on once it has so many nodes.
const BATCH: usize = 1 << 14;

/// A segment, and what else came of making it.
pub struct Built {
    pub segment: Segment,
    /// By the segment's own ids.
    pub activities: Vec<Activity>,
    /// The node at which its window ends.
    pub last: Option<NodeId>,
    /// By rank, the waiting of NCCL kernels that no compute hid.
    pub exposed_nccl_wait_ns: Vec<i64>,
    /// The kernels that communicate and could not be matched by name.
    pub unpaired: Vec<(String, Obstacle)>,
}

impl Plan<'_> {
    /// Ranks whose waiting cannot be seen get no nodes. `visit` sees the batches as they are made, which saves a pass.
    pub fn build(
        &self,
        timeline: &Timeline,
        (segment, place): (usize, Place),
        observer: &mut dyn Observer,
        mut visit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<Built> {
        let (size, ranks, window) = (self.size, timeline.ranks_of(self.step), self.window_of(segment));
        let seen: Vec<(usize, &Rank)> =
            ranks.iter().enumerate().filter(|(_, rank)| self.window.working_time(rank).is_some()).collect();
        let seams = |index: usize| Seams::of(&self.cuts, segment, index);
        let within = |(participant, &(index, rank)): (&Participant, &(usize, &Rank))| {
            let (Seams(before, after), entry) =
                (seams(index), |seam: Seam| timeline.aligned(rank, seam.enter).0);
            participant.within(before.map(entry), after.map(entry))
        };
        let participants = Vec::from_iter(participants(timeline, &seen)?.iter().zip(&seen).map(within));
        let mut nodes = Store::new(place)?;
        let new_matcher = || Matcher::new(&timeline.communicators, size, &participants);
        // No cut comes after such a kernel.
        let pairing = match self.has_kernels_without_calls && segment == self.cuts.len() {
            true => Pairing::find(
                timeline,
                &Vec::from_iter(seen.iter().map(|&(_, rank)| rank)),
                &self.window,
                new_matcher(),
            )?,
            false => Pairing::default(),
        };
        let has_stream_waits = vocabulary::has_stream_waits(timeline);
        let read = |outlet: pipeline::Outlet<Batch>| {
            let observer = observer;
            let mut shared = Shared {
                lanes: Lanes::new(ranks.len()),
                matcher: new_matcher().refusing(pairing.refused.iter().copied()),
                links: Links::new(timeline, (size, ranks.len()), &participants, &pairing, observer),
                slow_calls: SlowCalls::new(timeline, ranks),
                call_times: &self.call_times,
                words: Vocabulary::new(timeline),
                settler: Settler::new(ranks.len(), &window),
                spare: None,
            };
            let reader = |&(index, rank): &(usize, _)| {
                Reader::new(
                    timeline,
                    (RankIndex::new(index), rank),
                    (&self.habits[index], seams(index)),
                    has_stream_waits,
                    &mut shared.lanes,
                )
            };
            let mut readers: Vec<Reader> = seen.iter().map(reader).collect();
            let (mut order, mut batch) = (Order::new(ranks.len()), Batch::default());
            let mut hand_on =
                |limit: RunTime, Shared { lanes, links, slow_calls, settler, .. }: &mut Shared| {
                    slow_calls.settle(limit, lanes, &settler.activities);
                    let mut has_more = true;
                    while has_more {
                        has_more = order.extend(limit, BATCH, lanes, &mut links.meetings);
                        if settler.settle(&mut order, lanes, &mut batch) {
                            outlet(&mut batch)?;
                        }
                    }
                    links.forget_taken(lanes);
                    anyhow::Ok(())
                };

            let (length, mut event) = (turn_length(readers.len()), Event::default());
            let (lookahead, strides) =
                (limits::lookahead(ranks.len(), seen.len()), limits::strides(ranks.len()));
            let (mut reached, mut due) = (VecDeque::from(vec![RunTime(i64::MIN); strides]), 0);
            take_turns(readers.len(), |index, behind| {
                if shared.lanes.added >= due && behind > reached[strides - 1] {
                    reached.push_back(behind);
                    reached.pop_front().map_or(Ok(()), |ripe| hand_on(ripe, &mut shared))?;
                    due = shared.lanes.added + lookahead / strides;
                }
                let next = readers[index].take_turn(length, &mut event, &mut shared)?;
                let found = shared.matcher.found();
                found.iter().for_each(|found| shared.links.add(found, &mut shared.lanes));
                found.clear();
                Ok(next)
            })?;
            // Memory peaks with the last batches, which hold all that was read ahead.
            drop(readers);
            crew::give_back_memory();
            shared.links.finalize(&mut shared.lanes);
            hand_on(RunTime(i64::MAX), &mut shared)?;
            Ok(shared.settler)
        };
        let settler = pipeline::run(read, |batch| visit(batch).and_then(|()| nodes.push(batch)))?;
        let Settler { activities, last, exposed_nccl_wait_ns, .. } = settler;
        let activities = activities.into_list();
        nodes.activities = (0..activities.len() as u32).map(ActivityId).collect();
        Ok(Built {
            segment: Segment { window, nodes },
            activities,
            last: last.map(|it| it.id),
            exposed_nccl_wait_ns,
            unpaired: pairing
                .unpaired
                .iter()
                .map(|(series, obstacle)| (series.to_string(), *obstacle))
                .collect(),
        })
    }
}

fn participants(timeline: &Timeline, seen: &[(usize, &Rank)]) -> Result<Vec<Participant>> {
    let participant = |&(_, rank): &(usize, &Rank)| {
        let gaps = rank.gaps.iter().map(|gap| (gap.start.0, gap.cause));
        Participant::new(
            rank.rank,
            rank.mpi_library.is_some(),
            timeline.tracks(rank),
            (gaps, rank.skips.iter().map(|skip| skip.on_clock(|time| time.0)).collect()),
            rank.detail_end_ns.map(|it| it.0),
        )
    };
    let mut participants: Vec<Participant> = seen.iter().map(participant).collect();
    start_together(&mut participants, |index| {
        let span = |(_, it): (Track, Event)| {
            is_barrier(&it, timeline.string(it.name)).then_some((it.start.0, it.end.0))
        };
        timeline
            .events(seen[index].1, |track| track.kind == Kind::Kernel)
            .filter_map(move |it| it.map(span).transpose())
    })?;
    Ok(participants)
}
