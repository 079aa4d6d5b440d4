//! Some thousands of nodes, laid out by lane, with an order in which each comes after all that it needs.

use std::ops::Range;

use rankscope_trace::{RunTime, prefetch_all};

use super::{ActivityId, Node, NodeId, Wait};
use crate::measure::window::Window;

/// Stands for no place in a list.
pub const NONE: u32 = u32::MAX;

/// A pass in order fetches what about so many nodes need, and then visits them.
const AT_ONCE: u32 = 384;

/// Bits of [`Mark::flags`], which stand for the fields of [`Node`].
pub const CONTINUES: u8 = 1;
pub const IS_BLOCKED: u8 = 2;
pub const IS_COMMUNICATION: u8 = 4;
/// Without this one, a node follows from the one before it and needs no other.
pub const HAS_LINK: u8 = 8;

/// What every node has.
#[derive(Clone, Copy)]
pub struct Mark {
    pub time: RunTime,
    pub activity: ActivityId,
    pub thread: u32,
    /// The place in `links` of its own, or else of the next node's that has one.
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

/// What goes over nodes in order. That changes lanes every few nodes, so it is told ahead of time what it will need.
pub trait Pass {
    /// These nodes of a lane are about to be added or looked at.
    fn foresee(&self, lane: u32, indexes: Range<u32>);

    /// A node is about to be added that waited for another.
    fn foresee_wait(&self, _entry: NodeId, _cause: NodeId) {}

    /// Each node comes after all that it needs.
    fn add(&mut self, node: &Node);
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
            self.walk(
                piece,
                piece.marks.clone(),
                window,
                #[inline(always)]
                |node| visit(node),
            );
        }
    }

    /// Gives a pass each node after all that it needs.
    #[inline(never)]
    pub fn in_order(&self, window: &Window, pass: &mut impl Pass) {
        let mut next: Vec<u32> = self.pieces.iter().map(|piece| piece.marks.start).collect();
        let (mut runs, mut some) = (self.runs.iter().peekable(), Vec::new());
        while runs.peek().is_some() {
            let mut nodes = 0;
            while let Some(&(piece, count)) = runs.next_if(|_| nodes < AT_ONCE) {
                let next = &mut next[piece as usize];
                some.push((&self.pieces[piece as usize], *next..*next + count));
                (*next, nodes) = (*next + count, nodes + count);
            }
            self.fetch(&some, pass);
            for (piece, marks) in some.drain(..) {
                self.walk(
                    piece,
                    marks,
                    window,
                    #[inline(always)]
                    |node| pass.add(node),
                );
            }
        }
    }

    /// Each loop finds its addresses in what the one before has fetched, and has many fetches under way at once.
    #[inline(never)]
    fn fetch(&self, runs: &[(&Piece, Range<u32>)], pass: &impl Pass) {
        for (piece, marks) in runs {
            prefetch_all(&self.marks[(marks.start as usize).saturating_sub(1)..marks.end as usize]);
            let first = piece.first.index + (marks.start - piece.marks.start);
            pass.foresee(piece.first.lane, first.saturating_sub(1)..first + marks.len() as u32);
        }
        let links = || {
            runs.iter().map(|(_, marks)| {
                let last = &self.marks[marks.end as usize - 1];
                let end = last.link as usize + usize::from(last.flags & HAS_LINK != 0);
                &self.links[self.marks[marks.start as usize].link as usize..end]
            })
        };
        links().for_each(prefetch_all);
        let needs = |links: &[Link]| match links.first().zip(links.last()) {
            Some((first, last)) => &self.needs[first.needs.start as usize..last.needs.end as usize],
            None => &[],
        };
        for links in links() {
            prefetch_all(needs(links));
            for link in links {
                self.waits.get(link.wait as usize).map(std::slice::from_ref).map(prefetch_all);
            }
        }
        for links in links() {
            needs(links).iter().for_each(|need| pass.foresee(need.lane, need.index..need.index + 1));
            for link in links {
                let wait = self.waits.get(link.wait as usize).filter(|wait| wait.known_ns > 0);
                if let Some((entry, cause)) = link.from.zip(wait.and_then(|wait| wait.cause)) {
                    pass.foresee_wait(entry, cause);
                }
            }
        }
    }

    /// Looks at one node, if it is in this batch.
    pub fn with<T>(&self, id: NodeId, window: &Window, mut look: impl FnMut(&Node) -> T) -> Option<T> {
        let piece = &self.pieces[self.pieces.binary_search_by_key(&id.lane, |it| it.first.lane).ok()?];
        let at = id.index.checked_sub(piece.first.index).filter(|&it| (it as usize) < piece.marks.len())?;
        let mut seen = None;
        let mark = piece.marks.start + at;
        self.walk(piece, mark..mark + 1, window, |node| seen = Some(look(node)));
        seen
    }

    /// `visit` is called in two places, so that where it is inlined, the copy for plain nodes is short.
    #[inline(always)]
    fn walk(&self, piece: &Piece, marks: Range<u32>, window: &Window, mut visit: impl FnMut(&Node)) {
        let skipped = marks.start - piece.marks.start;
        let mut id = NodeId { index: piece.first.index + skipped, ..piece.first };
        let mut began = if skipped == 0 { piece.after } else { self.marks[marks.start as usize - 1].time };
        let mut began_ns = window.passed(began);
        for &Mark { time, activity, thread, link, flags } in
            &self.marks[marks.start as usize..marks.end as usize]
        {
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
            match (flags & HAS_LINK != 0).then(|| &self.links[link as usize]) {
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
