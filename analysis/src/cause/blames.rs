//! Each wait with the weights by which its cost is split. They are written forward and read backward.

use std::ops::Range;

use anyhow::Result;
use rankscope_trace::RunTime;
use rankscope_trace::spill_file::{ColumnWriter, SpillFile};

use crate::graph::{ActivityId, NodeId};
use crate::rank_index::RankIndex;

const SHAPE: usize = 0;
const NODE: usize = 1;
const TIME: usize = 2;
const COLUMNS: usize = 3;
const BLOCK: usize = 1 << 12;

#[derive(Clone, Copy)]
pub struct Blame {
    pub wait: NodeId,
    /// The rank that it was for.
    pub cause: RankIndex,
    pub began: RunTime,
    pub until: RunTime,
    pub length_ns: i64,
    /// How long that rank was itself waiting for one with no data.
    pub unknown_ns: i64,
}

/// How much longer the late rank spent on each activity, and how long it was in each wait of its own.
pub type Weights<'a> = (&'a [(ActivityId, i64)], &'a [(NodeId, i64)]);

#[derive(Default)]
pub struct Blames {
    spill_file: SpillFile<COLUMNS>,
    out: ColumnWriter<COLUMNS>,
    rows: usize,
    /// The lane, the index and the `until` of the last wait.
    previous: [i64; 3],
}

impl Blames {
    pub fn push(&mut self, blame: Blame, (excesses, waits): Weights) {
        let (out, index) = (&mut self.out, i64::from(blame.wait.index));
        let own = [blame.wait.lane.into(), index, blame.until.0];
        let previous = std::mem::replace(&mut self.previous, own);
        (0..3).for_each(|field| out.put_signed([NODE, NODE, TIME][field], own[field] - previous[field]));
        out.put(NODE, blame.cause.get() as u64);
        for ns in [blame.length_ns, blame.until - blame.began - blame.length_ns, blame.unknown_ns] {
            out.put_signed(TIME, ns);
        }
        out.put(SHAPE, excesses.len() as u64);
        for &(activity, ns) in excesses {
            out.put(SHAPE, activity.0.into());
            out.put_signed(TIME, ns);
        }
        out.put(SHAPE, waits.len() as u64);
        for &(wait, ns) in waits {
            out.put_signed(SHAPE, i64::from(wait.lane) - 3 * blame.cause.get() as i64);
            out.put_signed(NODE, i64::from(wait.index) - index);
            out.put_signed(TIME, ns);
        }
        self.rows += 1;
    }

    /// Puts those so far in the spill file, if they are enough.
    pub fn save(&mut self) -> Result<()> {
        if self.rows >= BLOCK { self.close_block() } else { Ok(()) }
    }

    fn close_block(&mut self) -> Result<()> {
        self.previous = [0; 3];
        self.spill_file.push(&mut self.out, std::mem::take(&mut self.rows))
    }

    pub fn backward(mut self, mut visit: impl FnMut(&Blame, Weights)) -> Result<()> {
        self.close_block()?;
        let (mut excesses, mut waits) = (Vec::new(), Vec::new());
        let mut blames: Vec<(Blame, Range<usize>, Range<usize>)> = Vec::new();
        for block in self.spill_file.blocks().rev() {
            let (mut columns, mut own) = (self.spill_file.read(block)?, [0; 3]);
            for _ in 0..columns.rows {
                (0..3).for_each(|field| own[field] += columns.take_signed([NODE, NODE, TIME][field]));
                let ([lane, index, until], cause) = (own, RankIndex::new(columns.take(NODE) as usize));
                let [length_ns, uncounted_ns, unknown_ns] = [(); 3].map(|()| columns.take_signed(TIME));
                let firsts = (excesses.len(), waits.len());
                for _ in 0..columns.take(SHAPE) {
                    excesses.push((ActivityId(columns.take(SHAPE) as u32), columns.take_signed(TIME)));
                }
                for _ in 0..columns.take(SHAPE) {
                    let lane = (columns.take_signed(SHAPE) + 3 * cause.get() as i64) as u32;
                    let index = (columns.take_signed(NODE) + index) as u32;
                    waits.push((NodeId { lane, index }, columns.take_signed(TIME)));
                }
                let wait = NodeId { lane: lane as u32, index: index as u32 };
                let (began, until) = (RunTime(until - length_ns - uncounted_ns), RunTime(until));
                let blame = Blame { wait, cause, began, until, length_ns, unknown_ns };
                blames.push((blame, firsts.0..excesses.len(), firsts.1..waits.len()));
            }
            for (blame, own_excesses, own_waits) in blames.drain(..).rev() {
                visit(&blame, (&excesses[own_excesses], &waits[own_waits]));
            }
            excesses.clear();
            waits.clear();
        }
        Ok(())
    }
}
