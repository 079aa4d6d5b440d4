//! How long a rank's main thread spends on files, and where. Its samples say what it does, and its counters whether
//! any data moved then. `docs/files.md` has the rules.

pub mod stack;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{RankReading, RunTime, Sample, StackId, State, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::stack::{FileStack, Layer};
use super::counted::Counted;
use crate::findings::thresholds::{
    BUFFERED_NS, ENCODING_NS_PER_BYTE, KERNEL_NS_PER_BYTE, KERNEL_NS_PER_CALL,
};

const MOST_STACKS: usize = 32;

/// Times are within the window.
#[derive(Default, Serialize, Deserialize)]
pub struct FileTime {
    /// Outside MPI.
    pub time_ns: i64,
    /// The part of that on the CPU, outside system calls.
    pub encoding_ns: i64,
    /// Off the CPU, in MPI's file calls too.
    pub blocked_ns: i64,
    /// The stacks that have most of the time, in MPI's file calls too.
    pub stacks: Vec<(StackId, i64)>,
}

/// Takes the samples of a rank's main thread in order.
pub struct FileWatch<'a> {
    timeline: &'a Timeline,
    bytes: Counted,
    calls: Counted,
    stacks: FxHashMap<StackId, Option<FileStack<'a>>>,
    /// The next reading, and how much more time in the kernel the transfers before it can explain.
    allowance: (RunTime, f64),
    time: FileTime,
    weights: FxHashMap<StackId, i64>,
}

impl<'a> FileWatch<'a> {
    pub fn new(timeline: &'a Timeline, rank: &Rank) -> Result<FileWatch<'a>> {
        let readings = timeline.rank_readings(rank)?;
        let counted = |values: fn(&RankReading) -> [Option<u64>; 2]| {
            Counted::since(rank.start_ns, readings.iter().map(|it| (it.time, values(it).into_iter().sum())))
        };
        Ok(FileWatch {
            timeline,
            bytes: counted(|it| [it.read_bytes, it.written_bytes]),
            calls: counted(|it| [it.read_calls, it.write_calls]),
            stacks: FxHashMap::default(),
            allowance: (RunTime(i64::MIN), 0.0),
            time: FileTime::default(),
            weights: FxHashMap::default(),
        })
    }

    /// `None` unless a sample outside MPI's other calls is of time on files.
    pub fn layer(&mut self, sample: &Sample) -> Option<Layer> {
        let known =
            *self.stacks.entry(sample.stack).or_insert_with(|| stack::of(self.timeline, sample.stack));
        match (known.map(|it| it.layer), sample.state) {
            (Some(Layer::Mpi), _) => Some(Layer::Mpi),
            (_, State::Io) => Some(Layer::System),
            // It waits for a pipe, a socket or a lock.
            (_, State::Asleep) => None,
            (Some(Layer::System), _) => Some(Layer::System),
            (Some(Layer::Library), _) => self.has_moved_data(sample).then_some(Layer::Library),
            (None, State::Kernel) if sample.stack == StackId(0) => {
                self.is_within_allowance(sample).then_some(Layer::System)
            }
            (None, _) => None,
        }
    }

    pub fn add(&mut self, sample: &Sample, is_in_mpi: bool) {
        let layer = if is_in_mpi && sample.stack == StackId(0) && sample.state != State::Io {
            None
        } else {
            self.layer(sample)
        };
        let Some(layer) = layer else { return };
        let share = |is: bool| if is { sample.weight_ns } else { 0 };
        self.time.time_ns += share(!is_in_mpi && layer != Layer::Mpi);
        self.time.encoding_ns += share(!is_in_mpi && layer == Layer::Library);
        self.time.blocked_ns += share(sample.state == State::Io);
        *self.weights.entry(sample.stack).or_default() += sample.weight_ns;
    }

    pub fn finish(self) -> FileTime {
        let mut stacks: Vec<(StackId, i64)> =
            self.weights.into_iter().filter(|it| it.0 != StackId(0)).collect();
        // Those with one caller count together, and the heaviest of them stands for all.
        let caller = |stack| self.stacks.get(&stack).copied().flatten().map_or(stack, |it| it.caller);
        stacks.sort_by_key(|&(stack, ns)| (caller(stack), -ns, stack));
        let together = |alike: &[(StackId, i64)]| (alike[0].0, alike.iter().map(|it| it.1).sum());
        let mut stacks: Vec<(StackId, i64)> =
            stacks.chunk_by(|a, b| caller(a.0) == caller(b.0)).map(together).collect();
        stacks.sort_by_key(|&(stack, ns)| (-ns, stack));
        stacks.truncate(MOST_STACKS);
        FileTime { stacks, ..self.time }
    }

    /// Text that is built for another purpose is not followed by a write, nor is text that is parsed preceded by a read.
    fn has_moved_data(&self, sample: &Sample) -> bool {
        let span =
            self.bytes.around(RunTime(sample.time.0 - BUFFERED_NS), RunTime(sample.time.0 + BUFFERED_NS));
        let rate =
            span.and_then(|(from, to)| Some(self.bytes.between(from, to)? / (to - from).max(1) as f64));
        rate.is_some_and(|bytes_per_ns| bytes_per_ns * ENCODING_NS_PER_BYTE >= 1.0)
    }

    /// An ordinary user's samples have no stacks in the kernel, and page faults look the same as writes.
    fn is_within_allowance(&mut self, sample: &Sample) -> bool {
        if sample.time > self.allowance.0
            && let Some((from, to)) = self.bytes.around(sample.time, sample.time)
        {
            let [bytes, calls] = [&self.bytes, &self.calls].map(|it| it.between(from, to).unwrap_or(0.0));
            let most_ns =
                if sample.time <= to { bytes * KERNEL_NS_PER_BYTE + calls * KERNEL_NS_PER_CALL } else { 0.0 };
            self.allowance = (to, most_ns);
        }
        self.allowance.1 -= sample.weight_ns as f64;
        self.allowance.1 >= 0.0
    }
}
