//! Moves the nodes that have their place in the order into a batch, and measures their waits.

use rankscope_trace::RunTime;

use super::batch::{Batch, CONTINUES, HAS_LINK, IS_BLOCKED, Link, Mark, NONE, Piece};
use super::lane::{Done, Lane, Lanes, Point, Tie};
use super::order::{Order, Progress};
use super::{Activities, ActivityId, NodeId, Side, Wait, lane_count};
use crate::math::intervals::Intervals;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

#[derive(Default)]
struct RankState {
    waits: Intervals,
    compute: Intervals,
    /// How many NCCL kernels are running, and since when any has been.
    open_nccl: (u32, RunTime),
    last_code: ActivityId,
}

/// A wait that has not been compared with the others of its rank yet.
struct Uncounted {
    node: Point,
    /// Its place in the batch.
    wait: usize,
    /// When it began, when its known partner came, and when it ended.
    times: [RunTime; 3],
}

pub struct Settler<'a> {
    pub activities: Activities,
    /// The node at which the window ends.
    pub last: Option<Point>,
    pub exposed_nccl_wait_ns: Vec<i64>,
    window: &'a Window,
    ranks: Vec<RankState>,
    uncounted: Vec<Uncounted>,
    /// By lane, its place in the batch.
    pieces: Vec<u32>,
}

impl<'a> Settler<'a> {
    pub fn new(rank_count: usize, window: &'a Window) -> Settler<'a> {
        Settler {
            activities: Activities::default(),
            last: None,
            exposed_nccl_wait_ns: vec![0; rank_count],
            window,
            ranks: (0..=rank_count).map(|_| RankState::default()).collect(),
            uncounted: Vec::new(),
            pieces: vec![0; lane_count(rank_count)],
        }
    }

    #[inline]
    pub fn note_compute(&mut self, rank_index: RankIndex, start: RunTime, end: RunTime) {
        self.ranks[rank_index].compute.add(start, end, |_, _| 0);
    }

    /// Replaces what `batch` holds, and returns whether there was anything to put in it.
    pub fn settle(&mut self, order: &mut Order, lanes: &mut Lanes, batch: &mut Batch) -> bool {
        batch.clear();
        for (index, (own, progress)) in lanes.lanes.chunks_mut(3).zip(order.progress.chunks(3)).enumerate() {
            let rank_index = RankIndex::new(index);
            let pieces = batch.pieces.len();
            for (number, (lane, progress)) in (3 * index..).zip(own.iter_mut().zip(progress)) {
                if progress.nodes > lane.taken {
                    self.pieces[number] = batch.pieces.len() as u32;
                    self.take(NodeId { lane: number as u32, index: lane.taken }, lane, progress, batch);
                }
            }
            if let ([_, gpu, nccl], true) = (own, batch.pieces.len() > pieces) {
                self.count_waits(rank_index, batch);
                let RankState { compute, open_nccl: (open, since), .. } = &mut self.ranks[rank_index];
                let next = if *open > 0 { Some(*since) } else { nccl.drafts.front().map(|it| it.time) };
                compute.forget_before(next.map_or(gpu.taken_until, |it| it.min(gpu.taken_until)));
            }
        }
        batch.runs.extend(order.runs.drain(..).map(|(lane, count)| (self.pieces[lane as usize], count)));
        !batch.runs.is_empty()
    }

    fn take(&mut self, first: NodeId, lane: &mut Lane, progress: &Progress, batch: &mut Batch) {
        let (start, count) = (batch.marks.len(), (progress.nodes - lane.taken) as usize);
        let rank = &mut self.ranks[first.rank()];
        batch.marks.extend(lane.drafts.drain(..count).map(|draft| {
            let (activity, flags) = match draft.doing.unpack() {
                Done::Other(activity, flags) => (activity, flags),
                Done::Code(code, is_under_way) => {
                    let activity = self.activities.intern_code(code);
                    let is_same = first.side() == Side::Host
                        && std::mem::replace(&mut rank.last_code, activity) == activity;
                    (activity, if is_under_way && is_same { CONTINUES } else { 0 })
                }
            };
            Mark { time: draft.time, activity, thread: draft.thread, link: 0, flags }
        }));
        if first.side() == Side::Nccl {
            for mark in &batch.marks[start..] {
                let (open, since) = &mut rank.open_nccl;
                *since = if *open == 0 { mark.time } else { *since };
                *open = if mark.flags & IS_BLOCKED == 0 { *open + 1 } else { *open - 1 };
            }
        }
        let ties = (progress.ties - lane.ties_taken) as usize;
        let mut next = start;
        for tie in lane.ties.range(..ties) {
            let own = start + (tie.index - first.index) as usize;
            batch.marks[next..=own].iter_mut().for_each(|mark| mark.link = batch.links.len() as u32);
            batch.marks[own].flags |= HAS_LINK;
            next = own + 1;
            self.add_link(NodeId { index: tie.index, ..first }, tie, batch);
        }
        batch.marks[next..].iter_mut().for_each(|mark| mark.link = batch.links.len() as u32);
        lane.ties.drain(..ties);

        let marks = &batch.marks[start..];
        if marks[count - 1].time >= self.window.end && first.rank().get() < self.exposed_nccl_wait_ns.len() {
            let (index, mark) = (first.index..).zip(marks).find(|it| it.1.time >= self.window.end).unzip();
            let own =
                index.zip(mark).map(|(index, it)| Point { id: NodeId { index, ..first }, time: it.time });
            self.last = self.last.into_iter().chain(own).min_by_key(|it| (it.time, it.id.lane));
        }
        batch.pieces.push(Piece {
            first,
            after: lane.taken_until,
            marks: start as u32..batch.marks.len() as u32,
        });
        (lane.taken, lane.ties_taken, lane.taken_until) =
            (progress.nodes, progress.ties, marks[count - 1].time);
    }

    #[inline]
    fn add_link(&mut self, id: NodeId, tie: &Tie, batch: &mut Batch) {
        let &Tie { time, from, began, ready, partner, implausible_ns, is_loose, .. } = tie;
        let (first_need, mut wait) = (batch.needs.len() as u32, NONE);
        tie.needs.iter().for_each(|&need| batch.needs.push(need));
        let blind = tie.is_blind.or(tie.unmatched.map(|it| it.kind));
        if let Some(kind) = partner.map(|partner| partner.kind).or(blind) {
            let (cause, until, meeting) =
                partner.map(|it| (it.post, it.time, it.meeting)).unwrap_or_default();
            let known_end = if cause.is_some() { until.clamp(began, time) } else { began };
            let end = if blind.is_some() { time } else { until.clamp(began, time) };
            let (known_ns, unknown_ns) =
                (self.window.measure(began, known_end), self.window.measure(known_end, end));
            wait = batch.waits.len() as u32;
            self.uncounted.push(Uncounted {
                node: Point { id, time },
                wait: wait as usize,
                times: [began, known_end, end],
            });
            batch.waits.push(Wait {
                kind,
                cause,
                until,
                known_ns,
                unknown_ns,
                counted_ns: [0; 2],
                meeting,
                is_loose,
            });
        }
        batch.links.push(Link {
            from,
            began,
            ready,
            implausible_ns,
            needs: first_need..batch.needs.len() as u32,
            wait,
        });
    }

    /// Threads and streams that wait at once count once, and the wait that ends first has the time.
    fn count_waits(&mut self, rank_index: RankIndex, batch: &mut Batch) {
        let (rank, measure) = (&mut self.ranks[rank_index], |from, to| self.window.measure(from, to));
        self.uncounted.sort_by_key(|it| it.node.time);
        for Uncounted { node, wait, times: [began, known_end, end] } in self.uncounted.drain(..) {
            let counted_ns =
                [rank.waits.add(began, known_end, measure), rank.waits.add(known_end, end, measure)];
            batch.waits[wait].counted_ns = counted_ns;
            rank.waits.keep_latest(64);
            if node.id.side() == Side::Nccl {
                let exposed = measure(began, end) - rank.compute.within(began, end, measure);
                self.exposed_nccl_wait_ns[rank_index] += exposed.min(counted_ns[0] + counted_ns[1]);
            }
        }
    }
}
