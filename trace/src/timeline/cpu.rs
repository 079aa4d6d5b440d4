//! The part of a [`Timeline`] that gives samples.

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::{EventStore, Rank};
use crate::clock::ClockModel;
use crate::cpu::stacks::Stacks;
use crate::cpu::{
    Calls, Counts, Faults, Frame, FrameId, Placement, RankCpu, Sample, Sampling, StackId, sample_block,
};
use crate::storage::table;
use crate::{NodeTime, RunTime, StringId, Timeline};

pub struct CpuStore {
    stacks: Stacks,
    /// Each with its blocks, the latest to begin first.
    ranks: Vec<(RankCpu, Vec<Block>)>,
}

#[derive(Clone, Copy)]
struct Block {
    row: i64,
    first: NodeTime,
    last: NodeTime,
}

impl CpuStore {
    pub fn load(connection: &Connection, rank_count: usize) -> Result<CpuStore> {
        let mut ranks: Vec<_> =
            table::read(connection, "cpu")?.into_iter().map(|it| (it, Vec::new())).collect();
        ensure!(ranks.len() == rank_count, "its table `cpu` is damaged");
        let sql = "SELECT rowid, rank_id, first_ns, last_ns FROM sample_blocks ORDER BY first_ns DESC";
        table::for_each_row(connection, sql, |row| {
            let rank = ranks.get_mut(row.get::<_, u32>(1)? as usize).context("samples belong to no rank")?;
            rank.1.push(Block { row: row.get(0)?, first: row.get(2)?, last: row.get(3)? });
            Ok(())
        })?;
        Ok(CpuStore { stacks: Stacks::read(connection)?, ranks })
    }
}

impl Timeline {
    /// How a rank was sampled, or why it was not.
    pub fn sampling(&self, rank: &Rank) -> &Sampling {
        &self.cpu.ranks[rank.id].0.sampling
    }

    /// Where a rank ran, if an agent saw it.
    pub fn placement(&self, rank: &Rank) -> Option<&Placement> {
        self.cpu.ranks[rank.id].0.placement.as_ref()
    }

    /// The calls that a rank counted, which only an instrumented program does.
    pub fn calls(&self, rank: &Rank) -> &[Calls] {
        &self.cpu.ranks[rank.id].0.calls
    }

    /// What hardware counters counted on a rank's main thread, by stacks that have no callers. They have no times,
    /// so there are none for a [stretch](Timeline::look_only_at).
    pub fn counts(&self, rank: &Rank) -> &[(StackId, Counts)] {
        if self.stretch.is_some() { &[] } else { &self.cpu.ranks[rank.id].0.counts }
    }

    /// Where a rank's main thread touched new pages. The stacks may lack their outer frames.
    pub fn faults(&self, rank: &Rank) -> impl Iterator<Item = (StackId, Faults)> {
        let (all, clock) = (&self.cpu.ranks[rank.id].0.faults, self.clock_of(rank));
        let align = |time: NodeTime| clock.align(NodeTime::from_ns(time.0 as u64));
        all.iter().map(move |&(stack, Faults { samples, first, last })| {
            (stack, Faults { samples, first: align(first), last: align(last) })
        })
    }

    /// The samples of all of a rank's threads, in order of time.
    pub fn samples(&self, rank: &Rank) -> Samples {
        let (from, to) = self.within_stretch(RunTime(i64::MIN), RunTime(i64::MAX));
        self.samples_between(rank, from, to)
    }

    /// Those of them from `from` to `to`.
    pub fn samples_between(&self, rank: &Rank, from: RunTime, to: RunTime) -> Samples {
        let clock = self.clock_of(rank).clone();
        let blocks = self.cpu.ranks[rank.id].1.iter().copied();
        let unopened =
            blocks.filter(|it| clock.align(it.first) <= to && clock.align(it.last) >= from).collect();
        Samples { store: self.store.clone(), unopened, open: Vec::new(), clock, from, to }
    }

    /// A stack's frames from the innermost outward. A deep one may lack its outermost.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> + Clone {
        let stacks = &self.cpu.stacks;
        let nodes = std::iter::successors(stacks.node(stack), |&(caller, _)| stacks.node(caller));
        nodes.map(|(_, frame)| self.frame(frame))
    }

    /// A stack without so many of its innermost frames.
    pub fn outer_part(&self, stack: StackId, frames: usize) -> StackId {
        (0..frames)
            .fold(stack, |stack, _| self.cpu.stacks.node(stack).map_or(StackId(0), |(caller, _)| caller))
    }

    /// The frame with a number.
    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        self.cpu.stacks.frame(id).map(|row| row.spelled(&self.strings)).unwrap_or_default()
    }

    /// The function, file and line of an event's `site`. Several sites may share a line.
    pub fn site(&self, site: StringId) -> Option<Frame<'_>> {
        self.cpu.stacks.sites.get(&site).map(|&frame| self.frame(frame))
    }

    /// The text of a line, if it was hot and its file could be read on the cluster.
    pub fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        self.cpu.stacks.source.get(&(file.into(), line)).map(String::as_str)
    }
}

/// Samples on the aligned clock, with only the overlapping blocks in memory.
pub struct Samples {
    store: EventStore,
    /// In both, the next is last.
    unopened: Vec<Block>,
    open: Vec<Sample<NodeTime>>,
    clock: ClockModel,
    from: RunTime,
    to: RunTime,
}

impl Samples {
    fn open(&mut self, block: Block) -> Result<()> {
        self.open.extend(sample_block::decode(&self.store.data("sample_blocks", block.row)?)?.iter().rev());
        self.open.sort_by_key(|sample| std::cmp::Reverse(sample.time));
        Ok(())
    }
}

impl Iterator for Samples {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let earliest = self.open.last().map(|sample| sample.time);
            if let Some(block) = self.unopened.pop_if(|block| earliest.is_none_or(|it| block.first < it)) {
                match self.open(block) {
                    Ok(()) => continue,
                    Err(error) => return Some(Err(error)),
                }
            }
            let Sample { thread, time, weight_ns, state, stack } = self.open.pop()?;
            let time = self.clock.align(time);
            if time >= self.from {
                return (time <= self.to).then_some(Ok(Sample { thread, time, weight_ns, state, stack }));
            }
        }
    }
}
