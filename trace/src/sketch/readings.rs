//! The kernel's counters, and the processor's, in a sketch.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Sketch, cpu, time};
use crate::cpu::{Counts, Faults};
use crate::{NodeFile, NodeReading, NodeWriter, ProcessInfo, RankReading, RankWriter, StackId};

#[derive(Default)]
pub struct Readings {
    of_ranks: Vec<(u32, RankReading<i64>)>,
    /// Each with a rank on the node.
    of_nodes: Vec<(ProcessInfo, Vec<NodeReading<i64>>)>,
    counts: Vec<(u32, String, Counts)>,
    faults: Vec<(u32, String, Faults<i64>)>,
}

impl Sketch {
    /// Gives the last rank readings, whose times are milliseconds.
    pub fn reading(mut self, readings: impl IntoIterator<Item = RankReading<i64>>) -> Sketch {
        let rank = self.last().rank;
        self.readings.of_ranks.extend(readings.into_iter().map(|reading| (rank, reading)));
        self
    }

    /// The same for its node.
    pub fn reading_node(mut self, readings: impl IntoIterator<Item = NodeReading<i64>>) -> Sketch {
        self.readings.of_nodes.push((self.last(), readings.into_iter().collect()));
        self
    }

    /// Says what the last rank's hardware counters counted in a function, which is spelled as a frame of a sample is.
    pub fn counting(mut self, function: &str, cycles: u64, instructions: u64) -> Sketch {
        self.readings.counts.push((self.last().rank, function.into(), Counts { cycles, instructions }));
        self
    }

    /// The same for the samples of its page faults, from one millisecond to another.
    pub fn faulting(mut self, function: &str, samples: u64, first: i64, last: i64) -> Sketch {
        self.readings.faults.push((self.last().rank, function.into(), Faults { samples, first, last }));
        self
    }

    pub(super) fn last(&self) -> ProcessInfo {
        self.ranks.last().map(|(process, _)| process.clone()).unwrap_or_default()
    }
}

impl Readings {
    pub fn of_rank(&self, writer: &mut RankWriter, process: &ProcessInfo) -> Result<()> {
        let stack_of = |writer: &mut RankWriter, function: &str| {
            let frame = writer.frame(cpu::parse(function));
            writer.stack(StackId(0), frame)
        };
        for (_, function, counts) in self.counts.iter().filter(|(rank, ..)| *rank == process.rank) {
            let stack = stack_of(writer, function);
            writer.add_counts(stack, *counts);
        }
        for (_, function, it) in self.faults.iter().filter(|(rank, ..)| *rank == process.rank) {
            let (stack, first, last) =
                (stack_of(writer, function), time(process, it.first), time(process, it.last));
            writer.add_faults(stack, Faults { samples: it.samples, first, last });
        }
        let own = self.of_ranks.iter().filter(|(rank, _)| *rank == process.rank);
        writer.set_readings(&Vec::from_iter(
            own.map(|(_, it)| RankReading::from_values(time(process, it.time), it.values())),
        ))
    }

    /// Writes a database for each node that has any.
    pub fn of_nodes(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let write = |(process, readings): &(ProcessInfo, Vec<NodeReading<i64>>)| {
            let path = folder.join(format!("{}.db", process.host));
            let mut writer = NodeWriter::create(&path)?;
            let readings =
                readings.iter().map(|it| NodeReading::from_values(time(process, it.time), it.values()));
            writer.set_node_readings(&Vec::from_iter(readings))?;
            writer.finish(&NodeFile {
                host: process.host.clone(),
                wall: process.wall,
                ..NodeFile::default()
            })?;
            Ok(path)
        };
        self.of_nodes.iter().map(write).collect()
    }
}
