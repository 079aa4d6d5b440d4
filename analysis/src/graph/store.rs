//! Batches of nodes in a spill file, at a few bytes a node.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use rankscope_trace::RunTime;
use rankscope_trace::spill_file::{ColumnReader, ColumnWriter, Place, SpillFile};
use serde::{Deserialize, Serialize};

use super::batch::{Batch, HAS_LINK, Link, Mark, NONE, Piece};
use super::{ActivityId, NodeId, Wait};
use crate::WaitKind;

const LAYOUT: usize = 0;
/// A node's activity above its flags.
const WHAT: usize = 1;
const TIME: usize = 2;
const THREAD: usize = 3;
/// What repeats in a loop, such as the lanes that a node refers to. These are relative to its own.
const SHAPE: usize = 4;
const INDEX: usize = 5;
/// Other times than the node's, each relative to one that it often equals.
const EARLIER: usize = 6;
const COLUMNS: usize = 7;

/// A bit beside those of [`Mark::flags`].
const HAS_NEW_THREAD: u8 = 16;
const FLAG_BITS: u32 = 5;

const KINDS: [WaitKind; 3] = [WaitKind::LateSender, WaitKind::LateReceiver, WaitKind::Collective];

/// A batch's lanes are stored in groups of at least so many nodes, since some passes need only a few lanes.
const GROUP: usize = 1 << 12;

#[derive(Serialize, Deserialize)]
pub struct Store {
    spill_file: SpillFile<COLUMNS>,
    #[serde(skip)]
    out: ColumnWriter<COLUMNS>,
    /// By stored activity, the one that it is read as.
    pub activities: Vec<ActivityId>,
    /// By block of the spill file, its first and last lane. After each batch's groups comes a block with its order.
    lanes: Vec<RangeInclusive<u32>>,
    /// By batch, the blocks of its groups.
    batches: Vec<Range<usize>>,
}

impl Store {
    pub fn new(place: Place) -> Result<Store> {
        let (out, activities, lanes, batches) = Default::default();
        Ok(Store { spill_file: SpillFile::new(place)?, out, activities, lanes, batches })
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let (first_block, mut pieces) = (self.lanes.len(), &batch.pieces[..]);
        while let Some(first) = pieces.first() {
            let count =
                1 + pieces[1..].partition_point(|it| it.marks.start - first.marks.start < GROUP as u32);
            let group;
            (group, pieces) = pieces.split_at(count);
            group.iter().for_each(|piece| put_piece(&mut self.out, batch, piece));
            self.lanes.push(first.first.lane..=group[count - 1].first.lane);
            self.spill_file.push(&mut self.out, count)?;
        }
        self.batches.push(first_block..self.lanes.len());
        let mut previous = 0;
        for &(piece, count) in &batch.runs {
            self.out.put_signed(LAYOUT, i64::from(piece) - std::mem::replace(&mut previous, piece.into()));
            self.out.put(SHAPE, count.into());
        }
        self.lanes.push(0..=0);
        self.spill_file.push(&mut self.out, batch.runs.len())
    }

    pub fn batches(&self) -> Range<usize> {
        0..self.batches.len()
    }

    /// The groups of a batch, each with the lanes that it may have.
    pub fn groups(&self, batch: usize) -> impl Iterator<Item = (usize, RangeInclusive<u32>)> {
        self.batches[batch].clone().map(|group| (group, self.lanes[group].clone()))
    }

    /// Replaces what `batch` holds with a whole batch.
    pub fn read(&self, number: usize, batch: &mut Batch) -> Result<()> {
        batch.clear();
        self.batches[number].clone().try_for_each(|group| self.add_group(group, batch))?;
        let (mut columns, mut piece) = (self.spill_file.read(self.batches[number].end)?, 0);
        for _ in 0..columns.rows {
            piece += columns.take_signed(LAYOUT);
            batch.runs.push((piece as u32, columns.take(SHAPE) as u32));
        }
        Ok(())
    }

    /// Adds a group's lanes to `batch`, which leaves them without an order.
    pub fn add_group(&self, group: usize, batch: &mut Batch) -> Result<()> {
        let mut columns = self.spill_file.read(group)?;
        for _ in 0..columns.rows {
            let [lane, index, count] = [(); 3].map(|()| columns.take(LAYOUT) as u32);
            let (mut time, start) = (RunTime(columns.take_signed(LAYOUT)), batch.marks.len() as u32);
            batch.pieces.push(Piece {
                first: NodeId { lane, index },
                after: time,
                marks: start..start + count,
            });
            let (mut marks, mut thread) = (std::mem::take(&mut batch.marks), 0);
            marks.extend((index..index + count).map(|index| {
                let (what, previous) = (columns.take(WHAT), time);
                time.0 += columns.take_signed(TIME);
                if what as u8 & HAS_NEW_THREAD != 0 {
                    thread = columns.take(THREAD) as u32;
                }
                let link = batch.links.len() as u32;
                if what as u8 & HAS_LINK != 0 {
                    take_link(&mut columns, batch, NodeId { lane, index }, [previous, time]);
                }
                let (activity, flags) =
                    (self.activities[(what >> FLAG_BITS) as usize], what as u8 & (HAS_NEW_THREAD - 1));
                Mark { time, activity, thread, link, flags }
            }));
            batch.marks = marks;
        }
        Ok(())
    }
}

#[inline(never)]
fn put_piece(out: &mut ColumnWriter<COLUMNS>, batch: &Batch, Piece { first, after, marks }: &Piece) {
    [first.lane, first.index, marks.len() as u32].into_iter().for_each(|it| out.put(LAYOUT, it.into()));
    out.put_signed(LAYOUT, after.0);
    let (mut previous, mut thread) = (*after, 0);
    for (index, mark) in (first.index..).zip(&batch.marks[marks.start as usize..marks.end as usize]) {
        let mut flags = mark.flags;
        if mark.thread != thread {
            (flags, thread) = (flags | HAS_NEW_THREAD, mark.thread);
            out.put(THREAD, thread.into());
        }
        out.put(WHAT, u64::from(mark.activity.0) << FLAG_BITS | u64::from(flags));
        out.put_signed(TIME, mark.time - previous);
        if flags & HAS_LINK != 0 {
            put_link(
                out,
                batch,
                &batch.links[mark.link as usize],
                NodeId { index, ..*first },
                [previous, mark.time],
            );
        }
        previous = mark.time;
    }
}

/// `times` are those of the node before it and its own.
#[inline]
fn put_link(out: &mut ColumnWriter<COLUMNS>, batch: &Batch, link: &Link, own: NodeId, times: [RunTime; 2]) {
    let wait = batch.waits.get(link.wait as usize);
    let has = [link.from.is_some(), wait.is_some(), wait.is_some_and(|wait| wait.cause.is_some())];
    out.put(SHAPE, has.into_iter().fold(link.needs.len() as u64, |bits, has| bits << 1 | u64::from(has)));
    link.from.iter().for_each(|&from| put_node(out, own, from));
    for &need in &batch.needs[link.needs.start as usize..link.needs.end as usize] {
        put_node(out, own, need);
    }
    wait.and_then(|wait| wait.cause).iter().for_each(|&cause| put_node(out, own, cause));
    out.put_signed(EARLIER, link.began - times[0]);
    out.put_signed(EARLIER, link.ready - link.began);
    out.put_signed(EARLIER, link.implausible_ns);
    if let Some(wait) = wait {
        out.put(SHAPE, (wait.kind as u64) << 1 | u64::from(wait.is_loose));
        out.put(SHAPE, wait.meeting.map_or(0, |id| u64::from(id) + 1));
        out.put_signed(EARLIER, wait.until - link.ready);
        out.put_signed(EARLIER, wait.known_ns - (wait.until.min(times[1]) - link.began));
        for ns in [wait.unknown_ns, wait.known_ns - wait.counted_ns[0], wait.unknown_ns - wait.counted_ns[1]]
        {
            out.put_signed(EARLIER, ns);
        }
    }
}

#[inline]
fn take_link(columns: &mut ColumnReader<COLUMNS>, batch: &mut Batch, own: NodeId, times: [RunTime; 2]) {
    let (shape, first_need) = (columns.take(SHAPE), batch.needs.len() as u32);
    let from = if shape & 4 != 0 { Some(take_node(columns, own)) } else { None };
    for _ in 0..shape >> 3 {
        batch.needs.push(take_node(columns, own));
    }
    let cause = if shape & 1 != 0 { Some(take_node(columns, own)) } else { None };
    let began = RunTime(times[0].0 + columns.take_signed(EARLIER));
    let ready = RunTime(began.0 + columns.take_signed(EARLIER));
    let implausible_ns = columns.take_signed(EARLIER);
    let mut wait = NONE;
    if shape & 2 != 0 {
        let bits = columns.take(SHAPE) as usize;
        let (kind, is_loose) = (KINDS[bits >> 1], bits & 1 != 0);
        let meeting = columns.take(SHAPE).checked_sub(1).map(|id| id as u32);
        let until = RunTime(ready.0 + columns.take_signed(EARLIER));
        let known_ns = columns.take_signed(EARLIER) + (until.min(times[1]) - began);
        let unknown_ns = columns.take_signed(EARLIER);
        let counted_ns = [known_ns - columns.take_signed(EARLIER), unknown_ns - columns.take_signed(EARLIER)];
        wait = batch.waits.len() as u32;
        batch.waits.push(Wait { kind, cause, until, known_ns, unknown_ns, counted_ns, meeting, is_loose });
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

#[inline(always)]
fn put_node(out: &mut ColumnWriter<COLUMNS>, own: NodeId, other: NodeId) {
    out.put_signed(SHAPE, i64::from(other.lane) - i64::from(own.lane));
    out.put_signed(INDEX, i64::from(other.index) - i64::from(own.index));
}

#[inline(always)]
fn take_node(columns: &mut ColumnReader<COLUMNS>, own: NodeId) -> NodeId {
    let lane = (i64::from(own.lane) + columns.take_signed(SHAPE)) as u32;
    NodeId { lane, index: (i64::from(own.index) + columns.take_signed(INDEX)) as u32 }
}
