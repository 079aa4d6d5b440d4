//! Puts nodes in an order in which each comes after all that it needs.
//!
//! Time is cut into slices, in which no lane has more nodes than a pass remembers. Within a slice a lane
//! goes on for as long as it can, since to change lanes at every node would defeat the processor's cache.

use rankscope_trace::{RunTime, prefetch};
use rustc_hash::FxHashMap;

use super::lane::{Doing, Draft, Lanes, Tie};
use super::links::{MEETING, Meeting};
use super::{ActivityId, NodeId, lane_count, limits};

/// About how many ties on a lane will be at its next turn.
const TIES_AHEAD: isize = 6;

type Meetings = FxHashMap<u32, Meeting>;

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// How many of a lane's nodes have their place in the order, and how many of its ties.
    pub nodes: u32,
    pub ties: u32,
    /// How many are to have it by the end of the slice.
    wanted: u32,
    /// Whether the next is waiting for another lane.
    is_stalled: bool,
}

pub struct Order {
    /// By lane.
    pub progress: Vec<Progress>,
    /// A lane, and how many of its nodes come next.
    pub runs: Vec<(u32, u32)>,
    /// The most nodes of a lane in a slice.
    slice: usize,
    goals: Vec<NodeId>,
    count: usize,
}

impl Order {
    pub fn new(rank_count: usize) -> Order {
        let (progress, slice) =
            (vec![Progress::default(); lane_count(rank_count)], limits::slice(rank_count));
        Order { progress, runs: Vec::new(), slice, goals: Vec::new(), count: 0 }
    }

    /// Adds nodes up to the time `limit`, but stops once it has `enough`. Returns whether it did.
    pub fn extend(
        &mut self,
        limit: RunTime,
        enough: usize,
        lanes: &mut Lanes,
        meetings: &mut Meetings,
    ) -> bool {
        let mut busy: Vec<usize> = (0..self.progress.len() - 1).collect();
        self.count = 0;
        while self.count < enough {
            let time = |lane: usize, ahead: usize| {
                let (own, next) = (&lanes.lanes[lane], self.progress[lane].nodes);
                own.drafts
                    .get((next - own.taken) as usize + ahead)
                    .map(|it| it.time)
                    .filter(|&it| it <= limit)
            };
            busy.retain(|&lane| time(lane, 0).is_some());
            if busy.is_empty() {
                return false;
            }
            let full_at = |&lane: &usize| Some(time(lane, self.slice)?.max(time(lane, 0)?));
            let horizon = busy.iter().filter_map(full_at).min().unwrap_or(limit);
            for &lane in &busy {
                let (own, progress) = (&lanes.lanes[lane], &mut self.progress[lane]);
                let next = (progress.nodes - own.taken) as usize;
                let is_due = |draft: &&Draft| draft.time <= horizon;
                let due = own.drafts.range(next..).take(self.slice).take_while(is_due).count();
                progress.wanted = progress.nodes + due as u32;
            }
            for &lane in &busy {
                if let Some(index) = self.progress[lane].wanted.checked_sub(1) {
                    self.reach(NodeId { lane: lane as u32, index }, lanes, meetings);
                }
            }
        }
        true
    }

    /// Gives a node its place, and first whatever it needs.
    fn reach(&mut self, goal: NodeId, lanes: &mut Lanes, meetings: &mut Meetings) {
        self.goals.push(goal);
        while let Some(&goal) = self.goals.last() {
            let lane = goal.lane as usize;
            self.progress[lane].is_stalled = false;
            let missing = self.advance(goal, lanes, meetings).filter(|_| !self.has(goal));
            let Some(missing) = missing else {
                self.goals.pop();
                continue;
            };
            self.progress[lane].is_stalled = true;
            if self.progress[missing.lane as usize].is_stalled {
                self.break_circle(lanes, meetings);
            } else {
                self.goals.push(missing);
            }
        }
    }

    /// Goes along a lane to a node, and on to the end of the slice. Returns what held it up, if anything did.
    #[inline]
    fn advance(&mut self, goal: NodeId, lanes: &mut Lanes, meetings: &mut Meetings) -> Option<NodeId> {
        let lane = goal.lane as usize;
        let until = self.progress[lane].wanted.max(goal.index + 1);
        loop {
            let place = (self.progress[lane].ties - lanes.lanes[lane].ties_taken) as usize;
            let Some(tie) = lanes.lanes[lane].ties.get(place).filter(|tie| tie.index < until) else {
                self.add(lane, until);
                return None;
            };
            prefetch(tie, TIES_AHEAD);
            let index = tie.index;
            self.add(lane, index);
            if let Some((_, missing)) = self.first_missing(tie, meetings) {
                return Some(missing);
            }
            if tie.needs.iter().any(|need| need.lane == MEETING) {
                self.add_meetings(lane, place, lanes, meetings);
            }
            self.progress[lane].ties += 1;
            self.add(lane, index + 1);
        }
    }

    #[inline(always)]
    fn add(&mut self, lane: usize, until: u32) {
        let count = until.saturating_sub(self.progress[lane].nodes);
        self.progress[lane].nodes += count;
        self.count += count as usize;
        match self.runs.last_mut() {
            Some(run) if run.0 == lane as u32 => run.1 += count,
            _ => self.runs.extend((count > 0).then_some((lane as u32, count))),
        }
    }

    /// Gives a node to each meeting that a tie is the first to need, and makes it need the nodes.
    fn add_meetings(&mut self, lane: usize, place: usize, lanes: &mut Lanes, meetings: &mut Meetings) {
        let (mut needs, last) =
            (std::mem::take(&mut lanes.lanes[lane].ties[place].needs), self.progress.len() - 1);
        for need in needs.iter_mut().filter(|need| need.lane == MEETING) {
            let key = *need;
            if let Some(meeting) = meetings.get_mut(&key.index) {
                *need = *meeting.node.get_or_insert_with(|| {
                    let draft =
                        Draft { time: meeting.time, doing: Doing::other(ActivityId(0), 0), thread: 0 };
                    let (point, _, tie) = lanes.add_tied(last as u32, None, draft);
                    tie.needs = std::mem::take(&mut meeting.posts).into();
                    self.progress[last].ties += 1;
                    self.add(last, point.id.index + 1);
                    point.id
                });
            }
            release(key, meetings);
        }
        lanes.lanes[lane].ties[place].needs = needs;
    }

    /// Nodes can only need each other in a circle if a match is wrong. The innermost need is dropped.
    #[cold]
    fn break_circle(&mut self, lanes: &mut Lanes, meetings: &mut Meetings) {
        while let Some(lane) = self.goals.last().map(|goal| goal.lane as usize) {
            let own = &mut lanes.lanes[lane];
            let tie = &mut own.ties[(self.progress[lane].ties - own.ties_taken) as usize];
            if let Some((Some(need), _)) = self.first_missing(tie, meetings) {
                release(tie.needs.remove(need), meetings);
                tie.ready = tie.began;
                tie.partner.iter_mut().for_each(|partner| partner.post = None);
                return;
            }
            self.progress[lane].is_stalled = false;
            self.goals.pop();
        }
    }

    #[inline(always)]
    fn has(&self, id: NodeId) -> bool {
        id.index < self.progress[id.lane as usize].nodes
    }

    /// The first node that a tie needs and that has no place yet, with where it is in `needs`.
    #[inline(always)]
    fn first_missing(&self, tie: &Tie, meetings: &mut Meetings) -> Option<(Option<usize>, NodeId)> {
        if let Some(from) = tie.from.filter(|&from| !self.has(from)) {
            return Some((None, from));
        }
        tie.needs.iter().enumerate().find_map(|(place, &need)| {
            if need.lane != MEETING {
                return (!self.has(need)).then_some((Some(place), need));
            }
            let meeting = meetings.get_mut(&need.index)?;
            while self.has(*meeting.posts.get(meeting.checked)?) {
                meeting.checked += 1;
            }
            Some((Some(place), meeting.posts[meeting.checked]))
        })
    }
}

fn release(need: NodeId, meetings: &mut Meetings) {
    if need.lane == MEETING
        && let Some(meeting) = meetings.get_mut(&need.index)
    {
        meeting.readers -= 1;
        if meeting.readers == 0 {
            meetings.remove(&need.index);
        }
    }
}
