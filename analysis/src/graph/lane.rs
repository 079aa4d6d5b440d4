//! Nodes that have been read and are not on the tape yet. Until they are, what is read later can
//! still add to them.

use std::collections::VecDeque;

use rankscope_trace::RunTime;
use rankscope_trace::matching::Moment;

use super::{Activity, Node, NodeId, Side};
use crate::WaitKind;
use crate::window::Window;

/// A node and its time.
#[derive(Clone, Copy)]
pub struct Point {
    pub id: NodeId,
    pub time: RunTime,
}

impl From<Point> for Moment {
    fn from(Point { id, time }: Point) -> Moment {
        Moment { ns: time.0, mark: u64::from(id.lane) << 32 | u64::from(id.index) }
    }
}

impl From<Moment> for Point {
    fn from(Moment { ns, mark }: Moment) -> Point {
        Point { id: NodeId { lane: (mark >> 32) as u32, index: mark as u32 }, time: RunTime(ns) }
    }
}

#[derive(Default)]
pub struct Draft {
    pub node: Node,
    pub activity: Activity,
    /// Counts the stretches between a host's landmarks.
    pub stretch: u32,
    /// The time of the latest node that it follows from or needs.
    pub ready: RunTime,
    /// How many of its operations have not matched yet, and what it would be waiting in them for.
    pub unmatched: Option<(u32, WaitKind)>,
    /// Whether a partner is known to have no data.
    pub is_blind: Option<WaitKind>,
    /// For the start of a probe, its end.
    pub probe_end: Option<NodeId>,
}

impl Draft {
    pub fn need(&mut self, other: Point) {
        if self.node.from != Some(other.id) && self.node.needs.last() != Some(&other.id) {
            self.node.needs.push(other.id);
            self.ready = self.ready.max(other.time);
        }
    }
}

#[derive(Default)]
pub struct Lane {
    pub drafts: VecDeque<Draft>,
    /// How many nodes are on the tape.
    pub written: u32,
}

pub struct Lanes<'a> {
    pub lanes: Vec<Lane>,
    pub window: &'a Window,
    /// How many nodes have been added.
    pub added: usize,
}

impl<'a> Lanes<'a> {
    pub fn new(places: usize, window: &'a Window) -> Lanes<'a> {
        Lanes { lanes: (0..3 * places).map(|_| Lane::default()).collect(), window, added: 0 }
    }

    /// Adds a node, which `fill` completes.
    #[inline]
    pub fn add(
        &mut self,
        (place, side): (usize, Side),
        time: RunTime,
        from: Option<Point>,
        activity: Activity,
        fill: impl FnOnce(&mut Draft),
    ) -> Point {
        let lane = &mut self.lanes[3 * place + side as usize];
        let id =
            NodeId { lane: 3 * place as u32 + side as u32, index: lane.written + lane.drafts.len() as u32 };
        let began = from.map_or(time, |from| from.time);
        let node = Node { id, time, from: from.map(|from| from.id), began, ..Node::default() };
        let mut draft = Draft { node, activity, ready: began, ..Draft::default() };
        fill(&mut draft);
        lane.drafts.push_back(draft);
        self.added += 1;
        Point { id, time }
    }

    /// `None` if it is on the tape already.
    #[inline]
    pub fn get(&mut self, id: NodeId) -> Option<&mut Draft> {
        let lane = self.lanes.get_mut(id.lane as usize)?;
        lane.drafts.get_mut(id.index.checked_sub(lane.written)? as usize)
    }

    #[inline]
    pub fn is_written(&self, id: NodeId) -> bool {
        id.index < self.lanes[id.lane as usize].written
    }
}
