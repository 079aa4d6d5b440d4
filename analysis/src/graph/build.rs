//! Reads all ranks in step with each other, and turns their events into nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;

use anyhow::Result;
use rankscope_trace::matching::{Call, Matcher, Party, is_barrier, start_together};
use rankscope_trace::timeline::{Events, Rank};
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline, Track};

use super::gpu::{Gpus, Work};
use super::host::Host;
use super::lane::{Lanes, Point};
use super::links::{Expected, Links, Observer};
use super::order::Writer;
use super::{Activity, Graph, Landmark, Side};
use crate::polling::{Calls, Polling};
use crate::vocabulary::{Meaning, Vocabulary};
use crate::window::Window;

/// Events that a rank reads before the one that is furthest behind gets a turn.
const TURN: usize = 64;
/// At least this many nodes are read beyond those that go to the tape. A match that is only known
/// later than that is missed.
const LOOKAHEAD: usize = 1 << 17;
/// A CUDA call that is quicker than this did not wait for anything.
const QUICK_CALL_NS: i64 = 30_000;

/// What all readers add to.
struct Shared<'a> {
    lanes: Lanes<'a>,
    matcher: Matcher<'a>,
    links: Links<'a>,
    words: Vocabulary<'a>,
    writer: Writer,
}

impl Graph {
    /// `polling` has an entry for each of `ranks`. Those whose waiting cannot be seen get no nodes.
    pub fn build(
        timeline: &Timeline,
        (size, ranks): (u32, &[Rank]),
        polling: &[&Polling],
        window: &Window,
        observer: &mut dyn Observer,
    ) -> Result<Graph> {
        let seen: Vec<(usize, &Rank)> =
            ranks.iter().enumerate().filter(|(_, rank)| window.working_time(rank).is_some()).collect();
        let parties = parties(timeline, &seen)?;
        let mut shared = Shared {
            lanes: Lanes::new(ranks.len(), window),
            matcher: Matcher::new(&timeline.communicators, size, &parties),
            links: Links::new(timeline, size, &parties, observer),
            words: Vocabulary::new(timeline),
            writer: Writer::new(ranks.len()),
        };
        let reader = |&(place, rank)| Reader::new(timeline, place, rank, polling[place], &mut shared.lanes);
        let mut readers: Vec<Reader> = seen.iter().map(reader).collect();

        let mut turns: BinaryHeap<_> =
            (0..readers.len()).map(|index| Reverse((RunTime(i64::MIN), index))).collect();
        let (mut ripe, mut due) = (RunTime(i64::MIN), 0);
        while let Some(Reverse((reached, index))) = turns.pop() {
            if shared.lanes.added >= due {
                shared.writer.write_until(ripe, &mut shared.lanes, &mut shared.links.meetings)?;
                shared.links.forget_written(&shared.lanes);
                (ripe, due) = (reached, shared.lanes.added + LOOKAHEAD.max(2 * TURN * readers.len()));
            }
            turns.extend(readers[index].take_turn(&mut shared)?.map(|next| Reverse((next, index))));
            shared.matcher.found().for_each(|found| shared.links.add(found, &mut shared.lanes));
        }
        shared.links.finalize(&mut shared.lanes);
        shared.writer.write_until(RunTime(i64::MAX), &mut shared.lanes, &mut shared.links.meetings)?;
        Ok(shared.writer.finish())
    }
}

fn parties(timeline: &Timeline, seen: &[(usize, &Rank)]) -> Result<Vec<Party>> {
    let party = |&(_, rank): &(usize, &Rank)| {
        let gaps = rank.gaps.iter().map(|gap| (gap.start.0, gap.cause));
        Party::new(
            rank.rank,
            rank.mpi_library.is_some(),
            timeline.tracks(rank),
            gaps,
            rank.detail_end_ns.map(|it| it.0),
        )
    };
    let mut parties: Vec<Party> = seen.iter().map(party).collect();
    start_together(&mut parties, |index| {
        let span = |(_, it): (Track, Event)| {
            is_barrier(&it, timeline.string(it.name)).then_some((it.start.0, it.end.0))
        };
        timeline
            .events(seen[index].1, |track| track.kind == Kind::Kernel)
            .filter_map(move |it| it.map(span).transpose())
    })?;
    Ok(parties)
}

/// An event that has begun.
struct Open {
    end: RunTime,
    start: Point,
    thread: u32,
    activity: Activity,
    what: What,
    call: Call,
    expected: Expected,
}

enum What {
    Range(StringId),
    Mpi(Meaning),
    Cuda { is_synchronisation: bool },
    Work(Work),
}

/// One rank's progress through its events.
struct Reader<'a> {
    rank: &'a Rank,
    calls: Peekable<Calls<'a>>,
    others: Peekable<Events>,
    origin: Point,
    host: Host,
    gpus: Gpus,
    /// The next to end is last.
    open: Vec<Open>,
}

impl<'a> Reader<'a> {
    fn new(
        timeline: &'a Timeline,
        place: usize,
        rank: &'a Rank,
        polling: &'a Polling,
        lanes: &mut Lanes,
    ) -> Self {
        // The ranges of a thread that neither communicates nor launches say nothing about what the others wait for.
        let tracks = timeline.tracks(rank);
        let callers: Vec<u32> =
            tracks.iter().filter(|it| it.kind != Kind::Range).filter_map(|it| it.thread).collect();
        let is_wanted = |track: &Track| match track.kind {
            Kind::Range => callers.is_empty() || track.thread.is_some_and(|it| callers.contains(&it)),
            kind => kind == Kind::CudaApi || kind.is_on_gpu(),
        };
        let host = Host::new(lanes, place, rank.start_ns);
        Reader {
            rank,
            calls: polling.calls(timeline, rank).peekable(),
            others: timeline.events(rank, is_wanted).peekable(),
            origin: host.latest,
            host,
            gpus: Gpus::default(),
            open: Vec::new(),
        }
    }

    /// Returns a time before which the rank will add no more nodes, or `None` at its end.
    fn take_turn(&mut self, shared: &mut Shared) -> Result<Option<RunTime>> {
        for taken in 0.. {
            let start = |next: Option<&Result<(Track, Event)>>| {
                next.map(|it| it.as_ref().map_or(RunTime(i64::MIN), |(_, event)| event.start))
            };
            let (call, other) = (start(self.calls.peek()), start(self.others.peek()));
            let next = call.into_iter().chain(other).min();
            let next_end = self.open.last().map(|open| open.end);
            if taken >= TURN
                && let Some(time) = next.into_iter().chain(next_end).min()
            {
                return Ok(Some(time));
            }
            if let Some(open) = self.open.pop_if(|open| next.is_none_or(|next| open.end <= next)) {
                self.end(open, shared);
                continue;
            }
            let Some(event) = (if next == other { self.others.next() } else { self.calls.next() }) else {
                break;
            };
            let (track, event) = event?;
            if let Some(open) = self.begin(track, event, shared) {
                // Of two that end together, GPU work ends before what waits for it, and else the inner first.
                let order = |it: &Open| (it.end, !matches!(it.what, What::Work(_)));
                self.open.insert(self.open.partition_point(|it| order(it) >= order(&open)), open);
            }
        }
        self.exit(&mut shared.lanes);
        shared.matcher.finish(self.rank.rank);
        Ok(None)
    }

    fn begin(&mut self, track: Track, mut event: Event, shared: &mut Shared) -> Option<Open> {
        let Shared { lanes, matcher, links, words, writer } = shared;
        let (thread, Event { name, site, .. }) = (track.thread.unwrap_or_default(), &event);
        let (name, site) = (*name, *site);
        let (start, activity, what) = match track.kind {
            Kind::Range => {
                let name = words.range(&event)?;
                let start = self.host.reach(lanes, thread, event.start, 0);
                self.host.push_range(thread, name);
                (start, Activity::Idle, What::Range(name))
            }
            Kind::Mpi => {
                let (start, meaning) = (self.host.reach(lanes, thread, event.start, 1), words.meaning(name));
                let landmark = Landmark::Call { name, site };
                self.host.close(landmark).name(lanes, landmark);
                let activity = if meaning == Meaning::File {
                    Activity::File { name, site }
                } else {
                    Activity::Mpi { name, site }
                };
                (start, activity, What::Mpi(meaning))
            }
            Kind::CudaApi => {
                let meaning = words.meaning(name);
                let is_synchronisation = matches!(meaning, Meaning::Synchronise | Meaning::BlockingCopy);
                let may_wait = is_synchronisation || event.end - event.start > QUICK_CALL_NS;
                let launches = matches!(meaning, Meaning::Launch | Meaning::Copy | Meaning::BlockingCopy);
                if !may_wait && !launches {
                    return None;
                }
                let start = self.host.reach(lanes, thread, event.start, 0);
                if launches && event.correlation != 0 {
                    let stretch = (meaning == Meaning::Launch).then(|| self.host.close(Landmark::None));
                    self.gpus.launch(event.correlation, start, stretch);
                }
                may_wait.then_some((start, Activity::Cuda(name), What::Cuda { is_synchronisation }))?
            }
            kind => {
                if kind == Kind::Kernel {
                    matcher.infer(&mut event, |name| words.timeline.string(name));
                }
                let (side, activity) = match kind {
                    Kind::Kernel if words.is_nccl(&event) => (Side::Nccl, Activity::Nccl(name)),
                    Kind::Kernel => (Side::Gpu, Activity::Kernel(name)),
                    _ => (Side::Gpu, Activity::Copy(name)),
                };
                if activity == Activity::Kernel(name) {
                    writer.note_compute(self.origin.id.place(), event.start, event.end);
                }
                let (start, work) = self.gpus.start(lanes, self.origin, side, &track, &event);
                (start, activity, What::Work(work))
            }
        };
        let call = matcher.enter(self.rank.rank, &track, &event, start.into(), event.end.0);
        let expected = links.expect(matcher, &track, &event);
        Some(Open { end: event.end.max(start.time), start, thread, activity, what, call, expected })
    }

    fn end(
        &mut self,
        Open { end, start, thread, activity, what, call, expected }: Open,
        shared: &mut Shared,
    ) {
        let (lanes, lane) = (&mut shared.lanes, (start.id.place(), start.id.side()));
        let point = match what {
            What::Range(name) => {
                self.host.reach(lanes, thread, end, 0);
                return self.host.pop_range(thread, name);
            }
            What::Cuda { is_synchronisation } => {
                let awaited = self.gpus.awaited(start.time, end, is_synchronisation);
                let point = lanes.add(lane, end, Some(awaited.unwrap_or(start)), activity, |draft| {
                    draft.node.thread = thread;
                    draft.need(start);
                    self.gpus
                        .latest_end
                        .filter(|_| is_synchronisation)
                        .into_iter()
                        .for_each(|it| draft.need(it));
                });
                self.host.arrive(thread, point);
                if let (Activity::Cuda(name), true) = (activity, is_synchronisation && awaited.is_some()) {
                    self.host.close(Landmark::None).name(lanes, Landmark::Call { name, site: StringId(0) });
                }
                return;
            }
            What::Mpi(meaning) => {
                let point = lanes.add(lane, end, Some(start), activity, |draft| {
                    (draft.node.thread, draft.node.blocks) = (thread, -1);
                });
                shared.links.returned(meaning, start, point, lanes);
                self.host.arrive(thread, point)
            }
            What::Work(work) => {
                let blocks = -i8::from(lane.1 == Side::Nccl);
                let point = lanes.add(lane, end, Some(start), activity, |draft| draft.node.blocks = blocks);
                self.gpus.end(work, point);
                point
            }
        };
        shared.links.complete(expected, start, point, lanes);
        shared.matcher.leave(self.rank.rank, call, point.into());
    }

    /// A process does not end before its GPU work has.
    fn exit(&mut self, lanes: &mut Lanes) {
        if let Some(end) = self.gpus.latest_end.filter(|end| end.time > self.host.latest.time) {
            self.host.latest = end;
        }
        self.host.reach(lanes, self.rank.pid, self.rank.end_ns, 0);
    }
}
