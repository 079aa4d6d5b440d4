//! What a rank's GPU work follows from.
//!
//! Launches and the order within a stream are known. Which event a stream waited for is not recorded,
//! so work is taken to need the last to end on another stream, if that was launched earlier.

use std::collections::BTreeMap;

use rankscope_trace::{Event, RunTime, Track};
use rustc_hash::FxHashMap;

use super::host::Unnamed;
use super::lane::{Lanes, Point};
use super::{Activity, Landmark, Side};

/// Work that starts this soon after the one before it on its stream was waiting for nothing else.
const BACK_TO_BACK_NS: i64 = 10_000;
/// How many launches are remembered. The driver's queue holds about a thousand.
const LAUNCHES: usize = 1 << 13;

#[derive(Clone, Copy)]
pub struct Work {
    device: u32,
    stream: u32,
    correlation: u64,
}

#[derive(Default)]
pub struct Gpus {
    launches: BTreeMap<u64, (Point, Option<Unnamed>)>,
    streams: FxHashMap<(u32, u32), Point>,
    /// By device, the last end, and the last on any other stream.
    devices: FxHashMap<u32, [Option<(Point, Work)>; 2]>,
    pub latest_end: Option<Point>,
}

impl Gpus {
    /// `stretch` is the code that is to be named after the work.
    pub fn launch(&mut self, correlation: u64, call: Point, stretch: Option<Unnamed>) {
        if self.launches.len() == LAUNCHES {
            self.launches.pop_first();
        }
        self.launches.insert(correlation, (call, stretch));
    }

    /// Adds the start of some work. `origin` is the rank's first node.
    pub fn start(
        &mut self,
        lanes: &mut Lanes,
        origin: Point,
        side: Side,
        track: &Track,
        event: &Event,
    ) -> (Point, Work) {
        let (device, stream) = (track.device.unwrap_or_default(), track.stream.unwrap_or_default());
        let (work, time) = (Work { device, stream, correlation: event.correlation }, event.start);
        let launch = self.launches.get_mut(&event.correlation).map(|(call, stretch)| {
            stretch.take().into_iter().for_each(|it| it.name(lanes, Landmark::Kernel(event.name)));
            *call
        });
        let own = self.streams.get(&(device, stream)).copied();
        let mut others = self.devices.get(&device).into_iter().flatten().flatten();
        let other =
            others.find(|(_, it)| it.stream != stream).filter(|(_, it)| it.correlation <= work.correlation);
        let candidates = [other.map(|&(end, _)| end), launch, own];
        let latest = candidates.into_iter().flatten().max_by_key(|it| it.time).unwrap_or(origin);
        let from = own.filter(|own| time - own.time <= BACK_TO_BACK_NS).unwrap_or(latest);
        // Without the launch, a gap can only be put down to the host.
        let activity = match launch {
            Some(_) => Activity::Idle,
            None => Activity::Code {
                range: Default::default(),
                after: Landmark::None,
                before: Landmark::Kernel(event.name),
            },
        };
        let start =
            lanes.add((origin.id.place(), side), time.max(from.time), Some(from), activity, |draft| {
                draft.node.blocks = i8::from(side == Side::Nccl);
                draft.stretch = !draft.node.id.index;
                candidates.into_iter().flatten().for_each(|it| draft.need(it));
            });
        (start, work)
    }

    pub fn end(&mut self, work: Work, end: Point) {
        self.streams.insert((work.device, work.stream), end);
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
