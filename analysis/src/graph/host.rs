//! A rank's nodes on the host.
//!
//! Its threads share one sequence: code is taken to follow from whatever any of them did last. That is
//! how PyTorch's main and backward threads hand over, and nothing records it.

use rankscope_trace::{RunTime, StringId};

use super::activity::Code;
use super::lane::{Doing, Draft, Lanes, Point, lane};
use super::{ActivityId, NodeId, Side};
use crate::rank_index::RankIndex;

/// The nodes of a stretch of code whose end has no name yet.
#[derive(Clone, Copy)]
pub struct Unnamed {
    first: u32,
    last: NodeId,
}

impl Unnamed {
    /// Names it after the call or the GPU work that it leads up to.
    #[inline]
    pub fn name(self, lanes: &mut Lanes, landmark: ActivityId) {
        for index in (self.first..self.last.index + 1).rev() {
            let Some(draft) = lanes.draft(NodeId { index, ..self.last }) else { break };
            draft.doing.lead_to(landmark);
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
    pub latest: Point,
    /// The thread that did something last, and the others in order of their first call.
    current: Thread,
    others: Vec<Thread>,
    after: ActivityId,
    /// Whether there has been code since the last landmark.
    is_under_way: bool,
    first_unnamed: u32,
}

impl Host {
    pub fn new(lanes: &mut Lanes, rank: RankIndex, time: RunTime) -> Host {
        let draft = Draft { time, doing: Doing::code(Code::default(), false), thread: 0 };
        let (latest, ..) = lanes.add_tied(lane(rank, Side::Host), None, draft);
        let (current, after) = Default::default();
        Host { latest, current, others: vec![Thread::default()], after, is_under_way: true, first_unnamed: 1 }
    }

    /// Adds a node that the program's own code leads to.
    #[inline(always)]
    pub fn reach(&mut self, lanes: &mut Lanes, thread: u32, time: RunTime) -> Point {
        let (from, own) = (self.latest, self.thread(thread));
        let (previous, range) = (own.latest, own.ranges.last().copied());
        let range = range.or_else(|| self.others.iter().find_map(|it| it.ranges.last().copied()));
        let code = Code { range: range.unwrap_or_default(), after: self.after, before: ActivityId(0) };
        let doing = Doing::code(code, std::mem::replace(&mut self.is_under_way, true));
        let draft = Draft { time: time.max(from.time), doing, thread };
        let point = match previous.filter(|previous| previous.id != from.id) {
            None => lanes.add(lane(from.id.rank(), Side::Host), from, draft),
            Some(previous) => {
                let (point, _, tie) = lanes.add_tied(previous.id.lane, Some(from), draft);
                tie.need(previous);
                point
            }
        };
        (self.latest, self.current.latest) = (point, Some(point));
        point
    }

    /// Notes a node that was added for the end of a call.
    #[inline(always)]
    pub fn arrive(&mut self, thread: u32, point: Point) {
        (self.latest, self.thread(thread).latest) = (point, Some(point));
    }

    /// Ends the stretch at the latest node. The next one comes `after` something.
    #[inline(always)]
    pub fn close(&mut self, after: ActivityId) -> Unnamed {
        (self.after, self.is_under_way) = (after, false);
        let first = std::mem::replace(&mut self.first_unnamed, self.latest.id.index + 1);
        Unnamed { first, last: self.latest.id }
    }

    pub fn push_range(&mut self, thread: u32, name: StringId) {
        self.thread(thread).ranges.push(name);
    }

    pub fn pop_range(&mut self, thread: u32, name: StringId) {
        let ranges = &mut self.thread(thread).ranges;
        if ranges.pop_if(|open| *open == name).is_none()
            && let Some(place) = ranges.iter().rposition(|&open| open == name)
        {
            ranges.remove(place);
        }
    }

    #[inline(always)]
    fn thread(&mut self, id: u32) -> &mut Thread {
        if self.current.id != id {
            self.switch_to(id);
        }
        &mut self.current
    }

    /// The current thread leaves an empty one in its place among the others.
    #[inline(never)]
    fn switch_to(&mut self, id: u32) {
        let left = std::mem::take(&mut self.current);
        if let Some(place) = self.others.iter_mut().find(|it| it.id == left.id) {
            *place = left;
        }
        self.current.id = id;
        if let Some(known) = self.others.iter_mut().find(|it| it.id == id) {
            return std::mem::swap(known, &mut self.current);
        }
        // A program may start a thread for every request.
        if self.others.len() >= 256 {
            self.others.retain(|thread| !thread.ranges.is_empty());
        }
        self.others.push(Thread { id, ..Thread::default() });
    }
}
