//! Puts nodes on the tape in order of time, except that each comes after all that it needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;

use super::lane::{Draft, Lanes};
use super::links::{MEETING, Meeting};
use super::{Activities, Activity, ActivityId, Graph, Node, NodeId, Side, Tape, Wait};
use crate::intervals::Intervals;
use crate::window::Window;

type Meetings = FxHashMap<u32, Meeting>;

#[derive(Default)]
struct RankState {
    waits: Intervals,
    compute: Intervals,
    open_nccl: i32,
    last_code: Option<(u32, ActivityId)>,
}

pub struct Writer {
    graph: Graph,
    ranks: Vec<RankState>,
    meetings: u32,
    /// By lane, whether its next node is waiting for another lane to be written.
    is_stalled: Vec<bool>,
}

impl Writer {
    pub fn new(places: usize) -> Writer {
        let (nodes, activities) = (Tape::keeping(1 << 19), Activities::default());
        Writer {
            graph: Graph { nodes, activities, places, last: None, exposed_nccl_wait_ns: vec![0; places] },
            ranks: (0..places).map(|_| RankState::default()).collect(),
            meetings: 0,
            is_stalled: vec![false; 3 * places],
        }
    }

    pub fn note_compute(&mut self, place: usize, start: RunTime, end: RunTime) {
        self.ranks[place].compute.add(start, end, |_, _| 0);
    }

    pub fn finish(self) -> Graph {
        self.graph
    }

    pub fn write_until(&mut self, limit: RunTime, lanes: &mut Lanes, meetings: &mut Meetings) -> Result<()> {
        let next = |lanes: &Lanes, lane: usize| {
            let node = &lanes.lanes[lane].drafts.front()?.node;
            (node.time <= limit).then_some(Reverse((node.time, node.id.lane, node.id.index)))
        };
        let mut heads: BinaryHeap<_> = (0..lanes.lanes.len()).filter_map(|lane| next(lanes, lane)).collect();
        let mut goals = Vec::new();
        while let Some(Reverse((_, lane, index))) = heads.pop() {
            self.write_through(NodeId { lane, index }, &mut goals, lanes, meetings)?;
            heads.extend(next(lanes, lane as usize));
        }
        Ok(())
    }

    /// Writes a node, and first whatever it needs. That is mostly written already, except where times
    /// tie or clocks disagree.
    fn write_through(
        &mut self,
        goal: NodeId,
        goals: &mut Vec<NodeId>,
        lanes: &mut Lanes,
        meetings: &mut Meetings,
    ) -> Result<()> {
        goals.push(goal);
        while let Some(&goal) = goals.last() {
            let lane = goal.lane as usize;
            self.is_stalled[lane] = false;
            if lanes.is_written(goal) {
                goals.pop();
                continue;
            }
            let Some((_, missing)) = first_missing(lane, lanes, meetings) else {
                self.write_next(lane, lanes, meetings)?;
                continue;
            };
            self.is_stalled[lane] = true;
            if self.is_stalled[missing.lane as usize] {
                self.break_circle(goals, lanes, meetings);
            } else {
                goals.push(missing);
            }
        }
        Ok(())
    }

    /// Nodes can only need each other in a circle if a match is wrong. The innermost need is dropped.
    #[cold]
    fn break_circle(&mut self, goals: &mut Vec<NodeId>, lanes: &mut Lanes, meetings: &mut Meetings) {
        while let Some(lane) = goals.last().map(|goal| goal.lane as usize) {
            if let Some((Some(need), _)) = first_missing(lane, lanes, meetings) {
                let draft = &mut lanes.lanes[lane].drafts[0];
                let dropped = draft.node.needs.remove(need);
                draft.ready = draft.node.began;
                draft.node.wait.iter_mut().for_each(|wait| wait.cause = None);
                release(dropped, meetings);
                return;
            }
            self.is_stalled[lane] = false;
            goals.pop();
        }
    }

    fn write_next(&mut self, lane: usize, lanes: &mut Lanes, meetings: &mut Meetings) -> Result<()> {
        let (window, lane) = (lanes.window, &mut lanes.lanes[lane]);
        let Some(mut draft) = lane.drafts.pop_front() else { return Ok(()) };
        lane.written += 1;
        for need in draft.node.needs.iter_mut().filter(|need| need.lane == MEETING) {
            let key = *need;
            if let Some(meeting) = meetings.get_mut(&key.index) {
                *need = self.write_meeting(meeting, window)?;
            }
            release(key, meetings);
        }
        let node = self.complete(draft, window);
        if self.graph.last.is_none() && node.time >= window.end && node.at_ns == window.length_ns() {
            self.graph.last = Some(node.id);
        }
        self.graph.nodes.push(node)
    }

    fn write_meeting(&mut self, meeting: &mut Meeting, window: &Window) -> Result<NodeId> {
        if let Some(id) = meeting.node {
            return Ok(id);
        }
        let (id, time) = (NodeId { lane: 3 * self.graph.places as u32, index: self.meetings }, meeting.time);
        let needs = std::mem::take(&mut meeting.posts).into();
        self.graph.nodes.push(Node {
            id,
            time,
            began: time,
            at_ns: window.passed(time),
            needs,
            ..Node::default()
        })?;
        self.meetings += 1;
        Ok(*meeting.node.insert(id))
    }

    #[inline]
    fn complete(&mut self, draft: Draft, window: &Window) -> Node {
        let Draft { mut node, activity, stretch, ready, unmatched, is_blind, .. } = draft;
        let rank = &mut self.ranks[node.id.place()];
        node.at_ns = window.passed(node.time);
        node.span_ns = node.at_ns - window.passed(node.began);
        node.own_ns = node.at_ns - window.passed(ready);
        node.activity = self.graph.activities.intern(activity);
        if matches!(activity, Activity::Code { .. }) {
            node.continues =
                rank.last_code.replace((stretch, node.activity)) == Some((stretch, node.activity));
        }

        let blind = is_blind.or(unmatched.map(|(_, kind)| kind));
        if let Some(mut wait) = node.wait.or(blind.map(Wait::none)) {
            let measure = |from, to| window.measure(from, to);
            let end = if blind.is_some() { node.time } else { wait.until.clamp(node.began, node.time) };
            let known_end =
                if wait.cause.is_some() { wait.until.clamp(node.began, node.time) } else { node.began };
            (wait.known_ns, wait.unknown_ns) = (measure(node.began, known_end), measure(known_end, end));
            wait.counted_ns = [(node.began, known_end), (known_end, end)]
                .map(|(from, to)| rank.waits.add(from, to, measure));
            rank.waits.keep_latest(64);
            if node.id.side() == Side::Nccl {
                let exposed = measure(node.began, end) - rank.compute.within(node.began, end, measure);
                self.graph.exposed_nccl_wait_ns[node.id.place()] += exposed.min(wait.counted_ns.iter().sum());
            }
            node.wait = Some(wait);
        }
        if node.id.side() != Side::Host {
            rank.open_nccl += i32::from(node.blocks);
            if rank.open_nccl == 0 {
                rank.compute.forget_before(node.time);
            }
        }
        node
    }
}

/// The first node that a lane's next one needs and that is not written, with its place in `needs`.
#[inline]
fn first_missing(lane: usize, lanes: &Lanes, meetings: &Meetings) -> Option<(Option<usize>, NodeId)> {
    let node = &lanes.lanes[lane].drafts.front()?.node;
    if let Some(from) = node.from.filter(|&from| !lanes.is_written(from)) {
        return Some((None, from));
    }
    node.needs.iter().enumerate().find_map(|(place, &need)| {
        let missing = match need.lane {
            MEETING => meetings.get(&need.index)?.posts.iter().copied().find(|&post| !lanes.is_written(post)),
            _ => Some(need).filter(|&need| !lanes.is_written(need)),
        };
        Some((Some(place), missing?))
    })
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
