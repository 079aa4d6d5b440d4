//! What a rank's GPU work follows from.
//!
//! Launches and the order within a stream are known, and so are a stream's waits for events where they were
//! recorded. Where they were not, work is guessed to need the last to end on another stream, of what was
//! launched earlier.

use rankscope_trace::launches::Launches;
use rankscope_trace::stream_wait::StreamWait;
use rankscope_trace::{Event, RunTime, Track};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::activity::Code;
use super::host::Unnamed;
use super::lane::{Doing, Draft, Lanes, Point, lane};
use super::stream_waits::{Awaited, StreamWaits};
use super::{ActivityId, Side};

/// Work that starts this soon after the one before it on its stream was waiting for nothing else.
const BACK_TO_BACK_NS: i64 = 10_000;
/// Work that has not started this long after all that it is known to need is held up by something else.
const HELD_UP_NS: i64 = 50_000;
/// How many launches are remembered. The driver's queue holds about a thousand.
const LAUNCHES: usize = 1 << 13;
/// A launch is forgotten once so much other work has started since its own did. A graph has many kernels.
const SINCE_USED: u64 = 8;
const SINCE_GRAPH_USED: u64 = 200;

#[derive(Clone, Copy)]
pub struct Work {
    device: u32,
    stream: u32,
    correlation: u64,
    has_launch: bool,
    /// A graph's edges are not recorded, and it may spread over streams that the program does not know.
    is_in_graph: bool,
}

struct Launch {
    call: Point,
    stretch: Option<Unnamed>,
    is_graph: bool,
    /// How much work had started when its own last did.
    used_at: u64,
}

/// Whether a rank's calls say which events its streams wait for.
#[derive(Clone, Copy, PartialEq)]
enum Waits {
    /// It has made no such call yet, and some rank's say so.
    Presumed,
    Recorded,
    NotRecorded,
}

pub struct Gpus {
    waits: Waits,
    stream_waits: StreamWaits,
    launches: Launches<Launch>,
    started: u64,
    streams: FxHashMap<(u32, u32), (Point, Work)>,
    /// By device, the last end, and the last on any other stream.
    devices: FxHashMap<u32, [Option<(Point, Work)>; 2]>,
    pub latest_end: Option<Point>,
}

impl Gpus {
    pub fn new(run_has_stream_waits: bool) -> Gpus {
        let waits = if run_has_stream_waits { Waits::Presumed } else { Waits::NotRecorded };
        let (stream_waits, started, streams, devices, latest_end) = Default::default();
        Gpus {
            waits,
            stream_waits,
            launches: Launches::keeping(LAUNCHES),
            started,
            streams,
            devices,
            latest_end,
        }
    }

    /// `stretch` is the code that is to be named after the work.
    #[inline]
    pub fn launch(&mut self, correlation: u64, call: Point, stretch: Option<Unnamed>, is_graph: bool) {
        let patience = |it: &Launch| if it.is_graph { SINCE_GRAPH_USED } else { SINCE_USED };
        self.launches.forget_while(|it| self.started.saturating_sub(it.used_at) > patience(it));
        self.launches.add(correlation, Launch { call, stretch, is_graph, used_at: u64::MAX });
    }

    /// A call makes a stream wait. Among those that say for what, one that does not was captured into a graph,
    /// or is for a stream that has no work.
    pub fn wait(&mut self, correlation: u64, wait: Option<StreamWait>) {
        if let Some(wait) = wait {
            self.waits = Waits::Recorded;
            self.stream_waits.add_wait(correlation, wait);
        } else if self.waits == Waits::Presumed {
            self.waits = Waits::NotRecorded;
        }
    }

    /// Adds the start of some work. `origin` is the rank's first node, and `lead_in` what the GPU does once it
    /// could have started the work.
    #[inline]
    pub fn start(
        &mut self,
        lanes: &mut Lanes,
        origin: Point,
        (side, activity): (Side, ActivityId),
        lead_in: ActivityId,
        track: &Track,
        event: &Event,
    ) -> (Point, Work) {
        let (device, stream) = (track.device.unwrap_or_default(), track.stream.unwrap_or_default());
        let (correlation, time) = (event.correlation, event.start);
        self.started += 1;
        let mut is_graph_launch = false;
        let launch = self.launches.get_mut(correlation).map(|launch| {
            launch.stretch.take().into_iter().for_each(|it| it.name(lanes, activity));
            (launch.used_at, is_graph_launch) = (self.started, launch.is_graph);
            launch.call
        });
        let before = self.streams.get(&(device, stream));
        // A graph may outlast the memory of its launch.
        let is_same_graph = before.is_some_and(|(_, it)| it.has_launch && it.correlation == correlation);
        let has_launch = launch.is_some() || is_same_graph;
        let is_in_graph = is_graph_launch || launch.is_none() && is_same_graph;
        let work = Work { device, stream, correlation, has_launch, is_in_graph };
        let own = before.map(|&(end, _)| end);
        let others = self.needs_of_other_streams(work, time, [launch, own]);
        let needs = || others.iter().chain(&launch).chain(&own).copied();
        let latest = needs().max_by_key(|need| need.time).unwrap_or(origin);
        let from = own.filter(|own| time - own.time <= BACK_TO_BACK_NS).unwrap_or(latest);
        // Without the launch, a gap can only be put down to the host.
        let doing = match work.has_launch {
            true => Doing::other(lead_in, 0),
            false => Doing::code(Code { before: activity, ..Code::default() }, false),
        };
        let draft = Draft { time: time.max(from.time), doing, thread: 0 };
        let (start, _, tie) = lanes.add_tied(lane(origin.id.rank(), side), Some(from), draft);
        needs().for_each(|needed| tie.need(needed));
        (start, work)
    }

    /// `own_needs` are the launch and the work before it on its stream.
    #[inline]
    fn needs_of_other_streams(
        &self,
        work: Work,
        start: RunTime,
        own_needs: [Option<Point>; 2],
    ) -> SmallVec<[Point; 2]> {
        let Awaited { mut ends, is_incomplete } = match self.waits {
            Waits::NotRecorded => Awaited { is_incomplete: true, ..Awaited::default() },
            _ => self.stream_waits.awaited(work.stream, work.correlation),
        };
        let mut last_ends = self.devices.get(&work.device).into_iter().flatten().flatten();
        let last_other = last_ends.find(|(_, other)| other.stream != work.stream);
        let is_earlier = |(_, other): &&(Point, Work)| other.correlation <= work.correlation;
        // What was launched later, as a receive that is posted ahead, may have ended meanwhile.
        let latest_earlier = || {
            let others =
                self.streams.values().filter(|(_, it)| it.device == work.device && it.stream != work.stream);
            others.filter(is_earlier).max_by_key(|(end, it)| (end.time, it.stream))
        };
        if let Some(&(end, other)) =
            last_other.and_then(|last| Some(last).filter(is_earlier).or_else(latest_earlier))
        {
            let is_unknown = is_incomplete || !work.has_launch || work.is_in_graph || other.is_in_graph;
            // The legacy default stream waits for other streams, and they for it, without any event. Traces do
            // not say which streams those are, but work that they hold up starts as theirs ends. So does work
            // that found no room on the GPU.
            let was_held_up = || {
                let mut known = ends.iter().chain(own_needs.iter().flatten());
                start - end.time <= 2 * BACK_TO_BACK_NS && known.all(|need| start - need.time > HELD_UP_NS)
            };
            if is_unknown || was_held_up() {
                ends.push(end);
            }
        }
        ends
    }

    #[inline]
    pub fn end(&mut self, work: Work, end: Point) {
        self.streams.insert((work.device, work.stream), (end, work));
        if self.waits != Waits::NotRecorded {
            self.stream_waits.add_end(work.stream, work.correlation, end);
        }
        let [last, other] = self.devices.entry(work.device).or_default();
        if last.is_some_and(|(_, it)| it.stream != work.stream) {
            *other = *last;
        }
        (*last, self.latest_end) = (Some((end, work)), Some(end));
    }

    /// The work that a call from `start` to `end` was waiting for, if any. A call that is no
    /// synchronisation waits only when the queue is full, and then returns as soon as some work ends.
    pub fn awaited(&self, start: RunTime, end: RunTime, is_synchronisation: bool) -> Option<Point> {
        self.latest_end
            .filter(|it| it.time > start && (is_synchronisation || end - it.time <= 5 * BACK_TO_BACK_NS))
    }
}
