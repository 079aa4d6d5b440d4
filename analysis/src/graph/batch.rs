//! Some thousands of nodes, laid out by lane, with an order in which each comes after all that it needs.

use std::ops::Range;

use rankscope_trace::{RunTime, prefetch};

use super::{ActivityId, Node, NodeId, Wait};
use crate::measure::window::Window;

/// Stands for no place in a list.
pub const NONE: u32 = u32::MAX;

/// About how many nodes on a lane will be at its next turn, and how many links.
pub const AHEAD: isize = 32;
pub const LINKS_AHEAD: isize = 6;

/// Bits of [`Mark::flags`], which stand for the fields of [`Node`].
pub const CONTINUES: u8 = 1;
pub const IS_BLOCKED: u8 = 2;
pub const IS_COMMUNICATION: u8 = 4;

/// What every node has.
#[derive(Clone, Copy)]
pub struct Mark {
    pub time: RunTime,
    pub activity: ActivityId,
    pub thread: u32,
    /// Its place in `links`. With [`NONE`], it follows from the node before it and needs no other.
    pub link: u32,
    pub flags: u8,
}

pub struct Link {
    pub from: Option<NodeId>,
    pub began: RunTime,
    /// The time of the latest node that it follows from or needs.
    pub ready: RunTime,
    pub implausible_ns: i64,
    /// Its part of `needs`.
    pub needs: Range<u32>,
    /// Its place in `waits`, or [`NONE`].
    pub wait: u32,
}

/// The nodes of one lane.
pub struct Piece {
    pub first: NodeId,
    /// The time of the node before that.
    pub after: RunTime,
    pub marks: Range<u32>,
}

#[derive(Default)]
pub struct Batch {
    /// In order of lane.
    pub(super) pieces: Vec<Piece>,
    pub(super) marks: Vec<Mark>,
    pub(super) links: Vec<Link>,
    pub(super) needs: Vec<NodeId>,
    pub(super) waits: Vec<Wait>,
    /// The order: a piece, and how many of its nodes come next.
    pub(super) runs: Vec<(u32, u32)>,
}

impl Batch {
    pub(super) fn clear(&mut self) {
        self.pieces.clear();
        self.marks.clear();
        self.links.clear();
        self.needs.clear();
        self.waits.clear();
        self.runs.clear();
    }

    /// Visits the nodes of the lanes that `chosen` picks by their first, a lane at a time.
    #[inline(never)]
    pub fn by_lane(&self, window: &Window, chosen: impl Fn(NodeId) -> bool, mut visit: impl FnMut(&Node)) {
        for piece in self.pieces.iter().filter(|piece| chosen(piece.first)) {
            self.walk(piece, piece.marks.clone(), window, &mut visit);
        }
    }

    /// Visits each node after all that it needs.
    #[inline(never)]
    pub fn in_order(&self, window: &Window, mut visit: impl FnMut(&Node)) {
        let mut next: Vec<u32> = self.pieces.iter().map(|piece| piece.marks.start).collect();
        for &(piece, count) in &self.runs {
            let next = &mut next[piece as usize];
            *next += count;
            self.walk(&self.pieces[piece as usize], *next - count..*next, window, &mut visit);
        }
    }

    /// Looks at one node, if it is in this batch.
    pub fn with<T>(&self, id: NodeId, window: &Window, mut look: impl FnMut(&Node) -> T) -> Option<T> {
        let piece = &self.pieces[self.pieces.binary_search_by_key(&id.lane, |it| it.first.lane).ok()?];
        let at = id.index.checked_sub(piece.first.index).filter(|&it| (it as usize) < piece.marks.len())?;
        let mut seen = None;
        let mark = piece.marks.start + at;
        self.walk(piece, mark..mark + 1, window, &mut |node| seen = Some(look(node)));
        seen
    }

    #[inline(always)]
    fn prefetch_beyond(&self, link: &Link) {
        prefetch(link, LINKS_AHEAD);
        self.needs.get(link.needs.start as usize).inspect(|need| prefetch(*need, 2 * LINKS_AHEAD));
        self.waits.get(link.wait as usize).inspect(|wait| prefetch(*wait, 2));
    }

    /// `visit` is called in two places, so that where it is inlined, the copy for plain nodes is short.
    #[inline(always)]
    fn walk(&self, piece: &Piece, marks: Range<u32>, window: &Window, visit: &mut impl FnMut(&Node)) {
        let skipped = marks.start - piece.marks.start;
        let mut id = NodeId { index: piece.first.index + skipped, ..piece.first };
        let mut began = if skipped == 0 { piece.after } else { self.marks[marks.start as usize - 1].time };
        let mut began_ns = window.passed(began);
        for mark @ &Mark { time, activity, thread, link, flags } in
            &self.marks[marks.start as usize..marks.end as usize]
        {
            prefetch(mark, AHEAD);
            let at_ns = window.passed(time);
            let plain = Node {
                id,
                time,
                at_ns,
                from: Some(NodeId { index: id.index.wrapping_sub(1), ..id }),
                began,
                span_ns: at_ns - began_ns,
                activity,
                continues: flags & CONTINUES != 0,
                thread,
                needs: &[],
                own_ns: at_ns - began_ns,
                implausible_ns: 0,
                is_blocked: flags & IS_BLOCKED != 0,
                is_communication: flags & IS_COMMUNICATION != 0,
                wait: None,
                window,
            };
            match self.links.get(link as usize).inspect(|link| self.prefetch_beyond(link)) {
                None => visit(&plain),
                Some(link) => visit(&Node {
                    from: link.from,
                    began: link.began,
                    span_ns: at_ns - window.passed(link.began),
                    needs: &self.needs[link.needs.start as usize..link.needs.end as usize],
                    own_ns: at_ns - window.passed(link.ready),
                    implausible_ns: link.implausible_ns.min(at_ns - window.passed(link.ready)).max(0),
                    wait: self.waits.get(link.wait as usize),
                    ..plain
                }),
            }
            (id.index, began, began_ns) = (id.index + 1, time, at_ns);
        }
    }
}
