//! The part of a [`RankWriter`] that takes samples.

use anyhow::Result;
use rusqlite::Connection;

use crate::cpu::stacks::{FrameRow, StackBuilder};
use crate::cpu::{
    Calls, Counts, Faults, Frame, FrameId, Placement, RankCpu, Sample, Sampling, StackId, sample_block,
};
use crate::storage::columns::MAX_ROWS;
use crate::storage::table;
use crate::{NodeTime, RankWriter, StringId};

#[derive(Clone, Default)]
pub struct CpuWriter {
    builder: StackBuilder,
    waiting: Vec<Sample<NodeTime>>,
    row: RankCpu,
}

impl CpuWriter {
    pub fn flush(&mut self, connection: &Connection) -> Result<()> {
        self.waiting.sort_by_key(|sample| sample.time);
        let Some((first, last)) = self.waiting.first().zip(self.waiting.last()) else { return Ok(()) };
        let row = (first.time.0, last.time.0, sample_block::encode(&self.waiting)?);
        connection.prepare_cached("INSERT INTO sample_blocks VALUES (0, ?, ?, ?)")?.execute(row)?;
        self.waiting.clear();
        Ok(())
    }

    pub fn finish(&mut self, connection: &Connection) -> Result<()> {
        self.flush(connection)?;
        table::write(connection, "cpu", [&self.row])?;
        self.builder.stacks.write(connection)
    }
}

impl RankWriter {
    /// The number of a frame.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        self.cpu.builder.frame(FrameRow::new(frame, &mut self.strings))
    }

    /// The stack in which `caller` has called `frame`. The outermost frame's caller is `StackId(0)`.
    pub fn stack(&mut self, caller: StackId, frame: FrameId) -> StackId {
        self.cpu.builder.stack(caller, frame)
    }

    /// Adds a sample. They may come in any order.
    pub fn add_sample(&mut self, sample: Sample<NodeTime>) -> Result<()> {
        self.cpu.waiting.push(sample);
        if self.cpu.waiting.len() == MAX_ROWS { self.cpu.flush(&self.connection) } else { Ok(()) }
    }

    /// Says how the samples were taken, or why there are none. Without a method they are not counted
    /// as hotspots.
    pub fn set_sampling(&mut self, sampling: Sampling) {
        self.cpu.row.sampling = sampling;
    }

    /// What has been said about the samples so far.
    pub fn sampling(&self) -> &Sampling {
        &self.cpu.row.sampling
    }

    /// Adds calls that were counted.
    pub fn add_calls(&mut self, calls: Calls) {
        self.cpu.row.calls.push(calls);
    }

    /// Adds what hardware counters counted in a function. Its stack has no callers.
    pub fn add_counts(&mut self, stack: StackId, counts: Counts) {
        self.cpu.row.counts.push((stack, counts));
    }

    /// Adds the page faults of a stack, which may lack its outer frames.
    pub fn add_faults(&mut self, stack: StackId, faults: Faults<NodeTime>) {
        self.cpu.row.faults.push((stack, faults));
    }

    /// Says where the rank ran.
    pub fn set_placement(&mut self, placement: Placement) {
        self.cpu.row.placement = Some(placement);
    }

    /// Says which line an event's `site` is.
    pub fn set_site(&mut self, site: StringId, frame: FrameId) {
        self.cpu.builder.stacks.sites.insert(site, frame);
    }

    /// Keeps the text of a line, for readers who do not have the file.
    pub fn add_source_line(&mut self, file: &str, line: u32, text: &str) {
        self.cpu.builder.stacks.source.insert((file.into(), line), text.into());
    }
}
