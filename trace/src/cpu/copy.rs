//! Copies samples into the timeline, giving frames and stacks numbers that hold across ranks.

use anyhow::{Context, Result};
use rusqlite::Connection;

use super::stacks::{FrameRow, StackBuilder, Stacks};
use super::{FrameId, RankCpu, SCHEMA, StackId, sample_block};
use crate::storage::strings::Strings;
use crate::storage::table;

const VIEWS: &str = "
    CREATE VIEW frames AS SELECT frame_ids.id, name.text AS function, file.text AS file, nullif(line, 0) AS line,
        module.text AS module, inlined
        FROM frame_ids LEFT JOIN strings name ON name.id = function LEFT JOIN strings file ON file.id = file
        LEFT JOIN strings module ON module.id = module;
    CREATE VIEW stacks AS SELECT stack_ids.id, nullif(caller, 0) AS caller, function, file, line, module, inlined
        FROM stack_ids JOIN frames ON frames.id = frame;
    CREATE VIEW sites AS SELECT text AS site, function, file, line, module
        FROM site_ids JOIN strings ON strings.id = site JOIN frames ON frames.id = frame;";

pub struct CpuMerge(StackBuilder);

impl CpuMerge {
    pub fn create(timeline: &Connection) -> Result<CpuMerge> {
        timeline.execute_batch(SCHEMA)?;
        timeline.execute_batch(VIEWS)?;
        Ok(CpuMerge(StackBuilder::default()))
    }

    /// Reads all that [`CpuMerge::add`] will.
    pub fn check(rank: &Connection) -> Result<()> {
        Stacks::read(rank)?;
        table::read::<RankCpu>(rank, "cpu")?;
        for_each_block(rank, |_, _, data| sample_block::decode(data).map(drop))
    }

    /// Each database comes with its strings.
    pub fn add(
        &mut self,
        rank_id: usize,
        (rank, own_strings): (&Connection, &Strings),
        (timeline, strings): (&Connection, &mut Strings),
    ) -> Result<()> {
        let own = Stacks::read(rank)?;
        let frames: Vec<FrameId> = own
            .frames
            .iter()
            .map(|it| self.0.frame(FrameRow::new(it.spelled(own_strings), strings)))
            .collect();
        let frame = |own: FrameId| frames.get((own.0 as usize).wrapping_sub(1)).copied();
        let mut stacks = vec![StackId(0)];
        for &(caller, own) in &own.nodes {
            stacks.push(self.0.stack(stacks[caller.0 as usize], frame(own).context("a frame is missing")?));
        }
        for (&site, &own) in &own.sites {
            if let Some(frame) = frame(own) {
                self.0.stacks.sites.insert(strings.intern(own_strings.get(site)), frame);
            }
        }
        self.0.stacks.source.extend(own.source);

        let mut row = RankCpu { rank_id, ..table::read(rank, "cpu")?.pop().unwrap_or_default() };
        row.calls.retain_mut(|calls| {
            calls.caller = calls.caller.and_then(frame);
            frame(calls.callee).map(|callee| calls.callee = callee).is_some()
        });
        let renumbered = |own: StackId| stacks.get(own.0 as usize).copied().unwrap_or_default();
        row.counts.iter_mut().for_each(|(stack, _)| *stack = renumbered(*stack));
        row.faults.iter_mut().for_each(|(stack, _)| *stack = renumbered(*stack));
        table::write(timeline, "cpu", [row])?;
        let mut insert = timeline.prepare_cached("INSERT INTO sample_blocks VALUES (?, ?, ?, ?)")?;
        for_each_block(rank, |first, last, data| {
            let mut samples = sample_block::decode(data)?;
            for sample in &mut samples {
                sample.stack = renumbered(sample.stack);
            }
            insert.execute((rank_id as u32, first, last, sample_block::encode(&samples)?))?;
            Ok(())
        })
    }

    pub fn finish(&self, timeline: &Connection) -> Result<()> {
        self.0.stacks.write(timeline)
    }
}

fn for_each_block(rank: &Connection, mut visit: impl FnMut(i64, i64, &[u8]) -> Result<()>) -> Result<()> {
    table::for_each_row(rank, "SELECT first_ns, last_ns, data FROM sample_blocks", |row| {
        visit(row.get(0)?, row.get(1)?, row.get_ref(2)?.as_blob()?)
    })
}
