//! A rank's nodes on the host.
//!
//! Its threads share one sequence: code is taken to follow from whatever any of them did last. That is
//! how PyTorch's main and backward threads hand over, and nothing records it.

use rankscope_trace::{RunTime, StringId};
use smallvec::SmallVec;

use super::lane::{Lanes, Point};
use super::{Activity, Landmark, NodeId, Side};

/// The nodes of a stretch of code whose end has no name yet.
#[derive(Clone, Copy)]
pub struct Unnamed {
    first: u32,
    last: NodeId,
}

impl Unnamed {
    pub fn name(self, lanes: &mut Lanes, landmark: Landmark) {
        for index in (self.first..=self.last.index).rev() {
            let Some(draft) = lanes.get(NodeId { index, ..self.last }) else { break };
            if let Activity::Code { before, .. } = &mut draft.activity {
                *before = landmark;
            }
        }
    }
}

#[derive(Default)]
struct Thread {
    id: u32,
    latest: Option<Point>,
    /// The innermost is last.
    ranges: Vec<StringId>,
}

pub struct Host {
    place: usize,
    pub latest: Point,
    threads: SmallVec<[Thread; 1]>,
    after: Landmark,
    stretch: u32,
    first_unnamed: u32,
}

impl Host {
    pub fn new(lanes: &mut Lanes, place: usize, start: RunTime) -> Host {
        let latest = lanes.add((place, Side::Host), start, None, Activity::ANY_CODE, |_| ());
        Host { place, latest, threads: SmallVec::new(), after: Landmark::None, stretch: 0, first_unnamed: 1 }
    }

    /// Adds a node that the program's own code leads to.
    #[inline]
    pub fn reach(&mut self, lanes: &mut Lanes, thread: u32, time: RunTime, blocks: i8) -> Point {
        let own = self.thread(thread);
        let (previous, range) = (own.latest, own.ranges.last().copied());
        let range = range.or_else(|| self.threads.iter().find_map(|it| it.ranges.last().copied()));
        let activity =
            Activity::Code { range: range.unwrap_or_default(), after: self.after, before: Landmark::None };
        let time = time.max(self.latest.time);
        let point = lanes.add((self.place, Side::Host), time, Some(self.latest), activity, |draft| {
            (draft.node.thread, draft.node.blocks, draft.stretch) = (thread, blocks, self.stretch);
            previous.into_iter().for_each(|it| draft.need(it));
        });
        self.arrive(thread, point)
    }

    /// Notes a node that was added for the end of a call.
    #[inline]
    pub fn arrive(&mut self, thread: u32, point: Point) -> Point {
        (self.latest, self.thread(thread).latest) = (point, Some(point));
        point
    }

    /// Ends the stretch at the latest node. The next one comes `after` something.
    #[inline]
    pub fn close(&mut self, after: Landmark) -> Unnamed {
        (self.after, self.stretch) = (after, self.stretch.wrapping_add(1));
        let first = std::mem::replace(&mut self.first_unnamed, self.latest.id.index + 1);
        Unnamed { first, last: self.latest.id }
    }

    pub fn push_range(&mut self, thread: u32, name: StringId) {
        self.thread(thread).ranges.push(name);
    }

    pub fn pop_range(&mut self, thread: u32, name: StringId) {
        let ranges = &mut self.thread(thread).ranges;
        if let Some(place) = ranges.iter().rposition(|&open| open == name) {
            ranges.remove(place);
        }
    }

    #[inline]
    fn thread(&mut self, id: u32) -> &mut Thread {
        let place = self.threads.iter().position(|thread| thread.id == id).unwrap_or_else(|| {
            // A program may start a thread for every request.
            if self.threads.len() >= 256 {
                self.threads.retain(|thread| !thread.ranges.is_empty());
            }
            self.threads.push(Thread { id, ..Thread::default() });
            self.threads.len() - 1
        });
        &mut self.threads[place]
    }
}
