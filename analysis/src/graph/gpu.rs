//! What a rank's GPU work follows from.
//!
//! Launches and the order within a stream are known. Which event a stream waited for is not recorded,
//! so work is taken to need the last to end on another stream, if that was launched earlier.

use rankscope_trace::{Event, RunTime, Track};
use rustc_hash::FxHashMap;

use super::activity::Code;
use super::host::Unnamed;
use super::lane::{Doing, Draft, Lanes, Point, lane};
use super::{ActivityId, Side};
use crate::launches::Launches;

/// Work that starts this soon after the one before it on its stream was waiting for nothing else.
const BACK_TO_BACK_NS: i64 = 10_000;
/// How many launches are remembered. The driver's queue holds about a thousand.
const LAUNCHES: usize = 1 << 13;
/// A launch is forgotten once so much other work has started since its own did. A graph has many kernels.
const SINCE_USED: u64 = 200;

#[derive(Clone, Copy)]
pub struct Work {
    device: u32,
    stream: u32,
    correlation: u64,
    has_launch: bool,
}

struct Launch {
    call: Point,
    stretch: Option<Unnamed>,
    /// How much work had started when its own last did.
    used_at: u64,
}

pub struct Gpus {
    launches: Launches<Launch>,
    started: u64,
    streams: FxHashMap<(u32, u32), (Point, Work)>,
    /// By device, the last end, and the last on any other stream.
    devices: FxHashMap<u32, [Option<(Point, Work)>; 2]>,
    pub latest_end: Option<Point>,
}

impl Gpus {
    pub fn new() -> Gpus {
        let (started, streams, devices, latest_end) = Default::default();
        Gpus { launches: Launches::keeping(LAUNCHES), started, streams, devices, latest_end }
    }

    /// `stretch` is the code that is to be named after the work.
    #[inline]
    pub fn launch(&mut self, correlation: u64, call: Point, stretch: Option<Unnamed>) {
        self.launches.forget_while(|it| self.started.saturating_sub(it.used_at) > SINCE_USED);
        self.launches.add(correlation, Launch { call, stretch, used_at: u64::MAX });
    }

    /// Adds the start of some work. `origin` is the rank's first node.
    #[inline]
    pub fn start(
        &mut self,
        lanes: &mut Lanes,
        origin: Point,
        (side, activity): (Side, ActivityId),
        track: &Track,
        event: &Event,
    ) -> (Point, Work) {
        let (device, stream) = (track.device.unwrap_or_default(), track.stream.unwrap_or_default());
        let (correlation, time) = (event.correlation, event.start);
        self.started += 1;
        let launch = self.launches.get_mut(correlation).map(|launch| {
            launch.stretch.take().into_iter().for_each(|it| it.name(lanes, activity));
            launch.used_at = self.started;
            launch.call
        });
        let before = self.streams.get(&(device, stream));
        // A graph may outlast the memory of its launch.
        let is_same_graph = before.is_some_and(|(_, it)| it.has_launch && it.correlation == correlation);
        let work = Work { device, stream, correlation, has_launch: launch.is_some() || is_same_graph };
        let own = before.map(|&(end, _)| end);
        let other = self.devices.get(&device).and_then(|ends| {
            let (end, other) = ends.iter().flatten().find(|(_, it)| it.stream != stream)?;
            (other.correlation <= work.correlation).then_some(*end)
        });
        let later = |a: Option<Point>, b: Option<Point>| match (a, b) {
            (Some(a), Some(b)) if a.time > b.time => Some(a),
            _ => b.or(a),
        };
        let latest = later(later(other, launch), own).unwrap_or(origin);
        let from = own.filter(|own| time - own.time <= BACK_TO_BACK_NS).unwrap_or(latest);
        // Without the launch, a gap can only be put down to the host.
        let doing = match work.has_launch {
            true => Doing::Other(ActivityId(0), 0),
            false => Doing::Code(Code { before: activity, ..Code::default() }, false),
        };
        let draft = Draft { time: time.max(from.time), doing, thread: 0 };
        let (start, _, tie) = lanes.add_tied(lane(origin.id.place(), side), Some(from), draft);
        for &needed in [other, launch, own].iter().flatten() {
            tie.need(needed);
        }
        (start, work)
    }

    #[inline]
    pub fn end(&mut self, work: Work, end: Point) {
        self.streams.insert((work.device, work.stream), (end, work));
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
