//! Turns one rank's events into nodes.

use anyhow::Result;
use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::matching::{Call, Matcher};
use rankscope_trace::mpi_call::MpiCall;
use rankscope_trace::timeline::{Cursor, Rank, Seams};
use rankscope_trace::vocabulary::{Meaning, Vocabulary};
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline, Track};

use super::batch::{IS_BLOCKED, IS_COMMUNICATION};
use super::gpu::{Gpus, Work};
use super::host::Host;
use super::lane::{Doing, Draft, End, Lanes, Point};
use super::links::{Expected, Links};
use super::plan::Habits;
use super::settle::Settler;
use super::slow_calls::{SlowCall, SlowCalls};
use super::{Activity, ActivityId, Side};
use crate::measure::call_times::CallTimes;
use crate::measure::polling::Calls;
use crate::rank_index::RankIndex;

/// What all readers add to.
pub struct Shared<'a> {
    pub lanes: Lanes,
    pub matcher: Matcher<'a>,
    pub links: Links<'a>,
    pub slow_calls: SlowCalls<'a>,
    pub call_times: &'a CallTimes,
    pub words: Vocabulary<'a>,
    pub settler: Settler<'a>,
    /// Keeps its memory from one call to the next.
    pub spare: Option<Box<Traffic>>,
}

/// An event that has begun.
struct Open {
    end: RunTime,
    start: Point,
    thread: u32,
    activity: ActivityId,
    /// Those of its end's mark.
    flags: u8,
    what: What,
    /// `None` if its end can have nothing to do with another rank.
    traffic: Option<Box<Traffic>>,
}

#[derive(Default)]
pub struct Traffic {
    call: Call,
    expected: Expected,
    slow: Option<SlowCall>,
}

#[derive(Clone, Copy)]
enum What {
    Range(StringId),
    Mpi,
    /// A call on a thread that is parked in MPI. It has no nodes, and is only matched.
    Parked,
    Cuda {
        is_synchronisation: bool,
    },
    Work {
        work: Work,
        is_unfinished: bool,
    },
}

/// One rank's progress through its events.
pub struct Reader<'a> {
    rank: &'a Rank,
    calls: Calls<'a>,
    listeners: &'a [u32],
    others: Cursor,
    /// How far it reads, if the rank goes on in a later segment.
    until: Option<RunTime>,
    origin: Point,
    host: Host,
    gpus: Gpus,
    /// The next to end is last.
    open: Vec<Open>,
}

impl<'a> Reader<'a> {
    pub fn new(
        timeline: &'a Timeline,
        (rank_index, rank): (RankIndex, &'a Rank),
        (habits, seams @ Seams(_, after)): (&'a Habits, Seams),
        run_has_stream_waits: bool,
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
        let host = Host::new(lanes, rank_index, rank.start_ns);
        Reader {
            rank,
            calls: habits.polling.calls(timeline, rank, seams.bounds()),
            listeners: &habits.listeners,
            others: timeline.cursor_within(rank, seams.bounds(), is_wanted),
            until: after.map(|seam| timeline.aligned(rank, seam.on_host.until)),
            origin: host.latest,
            host,
            gpus: Gpus::new(run_has_stream_waits),
            open: Vec::new(),
        }
    }

    /// Reads so many events into `event`, one after another. Returns a time before which the rank will
    /// add no more nodes, or `None` at its end.
    pub fn take_turn(
        &mut self,
        length: usize,
        event: &mut Event,
        shared: &mut Shared,
    ) -> Result<Option<RunTime>> {
        const NEVER: RunTime = RunTime(i64::MAX);
        self.calls.events.foresee(length);
        self.others.foresee(length);
        let (mut call, mut other) =
            (self.calls.start()?.unwrap_or(NEVER), self.others.start()?.unwrap_or(NEVER));
        for taken in 0.. {
            let next = call.min(other);
            while let Some(open) = self.open.pop_if(|open| open.end <= next) {
                self.end(open, shared);
            }
            if next != NEVER && taken == length {
                shared.matcher.reach(self.rank.rank, next.0);
                return Ok(Some(next));
            }
            let track = if other <= call { self.others.read(event)? } else { self.calls.read(event)? };
            let Some(track) = track else { break };
            if other <= call {
                other = self.others.start()?.unwrap_or(NEVER);
            } else {
                call = self.calls.start()?.unwrap_or(NEVER);
            }
            let Some(open) = self.begin(&track, event, shared) else { continue };
            // Of two that end together, GPU work ends before what waits for it, and else the inner first.
            let order = |it: &Open| (it.end, !matches!(it.what, What::Work { .. }));
            if self.open.last().is_some_and(|last| order(last) < order(&open)) {
                self.open.insert(self.open.partition_point(|it| order(it) >= order(&open)), open);
            } else if open.end <= call.min(other) {
                self.end(open, shared);
            } else {
                self.open.push(open);
            }
        }
        if self.until.is_none() {
            self.exit(&mut shared.lanes);
        }
        shared.matcher.finish(self.rank.rank);
        Ok(None)
    }

    #[inline(always)]
    fn begin(&mut self, track: &Track, event: &mut Event, shared: &mut Shared) -> Option<Open> {
        let Shared { lanes, matcher, links, call_times, words, settler, spare, .. } = shared;
        let (thread, name, site) = (track.thread.unwrap_or_default(), event.name, event.site);
        let (activities, meaning) = (&mut settler.activities, words.meaning(name));
        let mut slow = None;
        let (start, activity, flags, what) = match track.kind {
            Kind::Range => {
                let name = words.range(event)?;
                let start = self.host.reach(lanes, thread, event.start);
                self.host.push_range(thread, name);
                (start, ActivityId(0), 0, What::Range(name))
            }
            Kind::Mpi | Kind::Gloo
                if self.listeners.contains(&thread) && meaning != Meaning::Mpi(MpiCall::Finalize) =>
            {
                (Point { time: event.start, ..self.host.latest }, ActivityId(0), 0, What::Parked)
            }
            Kind::Mpi | Kind::Gloo => {
                if !matches!(meaning, Meaning::Mpi(MpiCall::Init | MpiCall::Finalize | MpiCall::Abort)) {
                    let is_file = meaning == Meaning::Mpi(MpiCall::File);
                    slow = SlowCall::of(event, call_times, is_file, self.calls.polling.watches_window(event));
                }
                let (activity, flags) = match meaning {
                    Meaning::Mpi(MpiCall::File) => {
                        (activities.intern(Activity::File { name, site }), IS_BLOCKED)
                    }
                    _ => (activities.intern(Activity::Mpi { name, site }), IS_BLOCKED | IS_COMMUNICATION),
                };
                let start = self.host.reach(lanes, thread, event.start);
                self.host.close(activity).name(lanes, activity);
                (start, activity, flags, What::Mpi)
            }
            Kind::CudaApi => {
                let call = meaning.gpu_call();
                let is_synchronisation = call.blocks();
                let may_wait = call.may_wait(event.end - event.start);
                let launches = call.queues_work();
                if call == GpuCall::StreamWait {
                    self.gpus.wait(event.correlation, words.stream_wait(event));
                }
                if !may_wait && !launches {
                    return None;
                }
                let start = self.host.reach(lanes, thread, event.start);
                if launches && event.correlation != 0 {
                    let stretch = call.launches().then(|| self.host.close(ActivityId(0)));
                    self.gpus.launch(event.correlation, start, stretch, call == GpuCall::GraphLaunch);
                }
                let activity = may_wait.then(|| activities.intern(Activity::Cuda(name)))?;
                (start, activity, 0, What::Cuda { is_synchronisation })
            }
            kind => {
                if kind == Kind::Kernel {
                    matcher.infer(event, |name| words.timeline.string(name));
                }
                let (side, activity, flags) = match kind {
                    Kind::Kernel if words.communicates(event) => {
                        (Side::Nccl, activities.intern(Activity::Nccl(name)), IS_BLOCKED | IS_COMMUNICATION)
                    }
                    Kind::Kernel => (Side::Gpu, activities.intern(Activity::Kernel(name)), 0),
                    _ => (Side::Gpu, activities.intern(Activity::Copy(name)), 0),
                };
                if kind == Kind::Kernel && side == Side::Gpu {
                    settler.note_compute(self.origin.id.rank(), event.start, event.end);
                }
                let is_light = words.timeline.job.is_gpu_light;
                let lead_in = if is_light {
                    settler.activities.intern(Activity::UnrecordedGpuWork)
                } else {
                    ActivityId(0)
                };
                let (start, work) =
                    self.gpus.start(lanes, self.origin, (side, activity), lead_in, track, event);
                (start, activity, flags, What::Work { work, is_unfinished: event.unfinished })
            }
        };
        let mut traffic = None;
        if !event.operations.is_empty()
            || slow.is_some()
            || matches!(meaning, Meaning::Mpi(MpiCall::Finalize) | Meaning::CommunicatingKernel)
        {
            let Traffic { call, expected, slow: own } = &mut **spare.get_or_insert_default();
            *call = matcher.enter(self.rank.rank, track, event, start.into(), event.end.0);
            links.expect(expected, matcher, (track, event), meaning);
            *own = slow;
            traffic =
                if call.is_empty() && expected.is_nothing() && own.is_none() { None } else { spare.take() };
        }
        Some(Open { end: event.end.max(start.time), start, thread, activity, flags, what, traffic })
    }

    #[inline(always)]
    fn end(
        &mut self,
        Open { end, start, thread, activity, flags, what, traffic }: Open,
        shared: &mut Shared,
    ) {
        let draft = Draft { time: end, doing: Doing::other(activity, flags), thread };
        let point = match (what, traffic) {
            (What::Range(_), _) if self.until.is_some_and(|until| end > until) => return,
            (What::Range(name), _) => {
                self.host.reach(&mut shared.lanes, thread, end);
                return self.host.pop_range(thread, name);
            }
            (What::Parked, traffic) => {
                let end = End::nowhere(start.id.lane, end).into();
                return traffic.into_iter().for_each(|it| shared.matcher.leave(self.rank.rank, it.call, end));
            }
            (What::Cuda { is_synchronisation }, _) => {
                return self.end_cuda_call(start, draft, (activity, is_synchronisation), &mut shared.lanes);
            }
            (What::Work { is_unfinished: true, .. }, traffic) => {
                // It was cut off when the host had got this far, and would be in a quicker run too.
                let from = if self.host.latest.time > start.time { self.host.latest } else { start };
                match traffic {
                    Some(traffic) => self.end_traffic(start, from, draft, traffic, shared),
                    None => shared.lanes.add_tied(start.id.lane, Some(from), draft).0,
                }
            }
            (_, None) => shared.lanes.add(start.id.lane, start, draft),
            (_, Some(traffic)) => self.end_traffic(start, start, draft, traffic, shared),
        };
        match what {
            What::Work { work, .. } => self.gpus.end(work, point),
            _ => self.host.arrive(thread, point),
        }
    }

    #[inline(never)]
    fn end_traffic(
        &mut self,
        start: Point,
        from: Point,
        draft: Draft,
        mut traffic: Box<Traffic>,
        shared: &mut Shared,
    ) -> Point {
        let (point, end, tie) = shared.lanes.add_tied(start.id.lane, Some(from), draft);
        if let Some(slow) = traffic.slow.take() {
            tie.usual_ns = slow.usual_ns;
            shared.slow_calls.add(end, slow);
        }
        shared.links.complete(&traffic.expected, start, end, &mut shared.lanes);
        shared.matcher.leave(self.rank.rank, std::mem::take(&mut traffic.call), end.into());
        shared.spare = Some(traffic);
        point
    }

    #[inline(never)]
    fn end_cuda_call(
        &mut self,
        start: Point,
        draft: Draft,
        (activity, is_synchronisation): (ActivityId, bool),
        lanes: &mut Lanes,
    ) {
        let awaited = self.gpus.awaited(start.time, draft.time, is_synchronisation);
        let (point, _, tie) = lanes.add_tied(start.id.lane, awaited.or(Some(start)), draft);
        tie.need(start);
        self.gpus.latest_end.filter(|_| is_synchronisation).into_iter().for_each(|it| tie.need(it));
        self.host.arrive(draft.thread, point);
        if is_synchronisation && awaited.is_some() {
            self.host.close(ActivityId(0)).name(lanes, activity);
        }
    }

    /// A process does not end before its GPU work has.
    fn exit(&mut self, lanes: &mut Lanes) {
        if let Some(end) = self.gpus.latest_end.filter(|end| end.time > self.host.latest.time) {
            self.host.latest = end;
        }
        self.host.reach(lanes, self.rank.pid, self.rank.end_ns);
    }
}
