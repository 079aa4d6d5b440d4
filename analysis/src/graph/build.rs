//! Reads all ranks in step with each other, and hands on the nodes that nothing more can be added to.

use anyhow::Result;
use rankscope_trace::matching::{Matcher, Participant, is_barrier, start_together, take_turns, turn_length};
use rankscope_trace::timeline::Rank;
use rankscope_trace::vocabulary::{self, Vocabulary};
use rankscope_trace::{Event, Kind, RunTime, Timeline, Track, pipeline};

use super::by_name::Pairing;
use super::lane::Lanes;
use super::links::{Links, Observer};
use super::order::Order;
use super::reader::{Reader, Shared};
use super::settle::Settler;
use super::slow_calls::SlowCalls;
use super::{Batch, Graph, Store};
use crate::measure::call_times::CallTimes;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

/// At least this many nodes, and 128 a rank, are read beyond those that go into a batch. A match that is
/// only known later than that is missed.
const LOOKAHEAD: usize = 1 << 17;
/// A batch is handed on once it has so many nodes.
const BATCH: usize = 1 << 14;

impl Graph {
    /// `times` has an entry for each of `ranks`. Those whose waiting cannot be seen get no nodes.
    /// `visit` sees the batches as they are made, which saves a pass.
    pub fn build(
        timeline: &Timeline,
        (size, ranks): (u32, &[Rank]),
        (window, times): (&Window, &[RankTime]),
        observer: &mut dyn Observer,
        mut visit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<Graph> {
        let seen: Vec<(usize, &Rank)> =
            ranks.iter().enumerate().filter(|(_, rank)| window.working_time(rank).is_some()).collect();
        let (participants, mut nodes) = (participants(timeline, &seen)?, Store::default());
        let new_matcher = || Matcher::new(&timeline.communicators, size, &participants);
        let pairing = match times.iter().any(|time| time.has_kernels_without_calls) {
            true => Pairing::find(
                timeline,
                &Vec::from_iter(seen.iter().map(|&(_, rank)| rank)),
                window,
                new_matcher(),
            )?,
            false => Pairing::default(),
        };
        let has_stream_waits = vocabulary::has_stream_waits(timeline);
        let read = |outlet: &pipeline::Outlet<Batch>| {
            let observer = observer;
            let mut shared = Shared {
                lanes: Lanes::new(ranks.len()),
                matcher: new_matcher().refusing(pairing.refused.iter().copied()),
                links: Links::new(timeline, (size, ranks.len()), &participants, &pairing, observer),
                slow_calls: SlowCalls::new(timeline, ranks),
                call_times: CallTimes::least(times.iter().map(|time| &time.call_times)),
                words: Vocabulary::new(timeline),
                settler: Settler::new(ranks.len(), window),
            };
            let reader = |&(index, rank): &(usize, _)| {
                Reader::new(
                    timeline,
                    (RankIndex::new(index), rank),
                    &times[index],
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
                            outlet.pass(&mut batch)?;
                        }
                    }
                    links.forget_taken(lanes);
                    anyhow::Ok(())
                };

            let (length, mut event) = (turn_length(readers.len()), Event::default());
            let (mut ripe, mut due) = (RunTime(i64::MIN), 0);
            take_turns(readers.len(), |index, behind| {
                if shared.lanes.added >= due && behind > ripe {
                    hand_on(ripe, &mut shared)?;
                    (ripe, due) = (behind, shared.lanes.added + LOOKAHEAD.max(128 * seen.len()));
                }
                let reached = readers[index].take_turn(length, &mut event, &mut shared)?;
                let found = shared.matcher.found();
                found.iter().for_each(|found| shared.links.add(found, &mut shared.lanes));
                found.clear();
                Ok(reached)
            })?;
            shared.links.finalize(&mut shared.lanes);
            hand_on(RunTime(i64::MAX), &mut shared)?;
            Ok(shared.settler)
        };
        let settler = pipeline::run(read, |batch| visit(batch).and_then(|()| nodes.push(batch)))?;
        let Settler { activities, last, exposed_nccl_wait_ns, .. } = settler;
        Ok(Graph {
            nodes,
            activities,
            rank_count: ranks.len(),
            last: last.map(|it| it.id),
            exposed_nccl_wait_ns,
            unpaired: pairing.unpaired,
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
