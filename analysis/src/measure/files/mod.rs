//! How long a rank's main thread spends on files, and where. Its samples say what it does, and the counters whether
//! enough data moved for that. `docs/files.md` has the rules.

pub mod stack;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{RankReading, RunTime, Sample, StackId, State, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::stack::{FileStack, Layer};
use super::counted::Counted;
use super::resources::FileCounts;
use crate::findings::thresholds::*;

const MOST_STACKS: usize = 32;

/// Times are within the window.
#[derive(Default, Serialize, Deserialize)]
pub struct FileTime {
    /// In system calls outside MPI.
    pub system_ns: i64,
    pub encoding: Encoding,
    /// Off the CPU, in MPI's file calls too.
    pub blocked_ns: i64,
    /// The stacks that have most of the time, in MPI's file calls too.
    pub stacks: Vec<(StackId, i64)>,
}

/// Formatting and compressing, which may be for something else than a file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Encoding {
    pub time_ns: i64,
    /// The least that would come of so much of it.
    pub least_bytes: f64,
}

impl Encoding {
    pub fn add(&mut self, layer: Layer, time_ns: i64) {
        let ns_per_byte = match layer {
            Layer::Text => TEXT_NS_PER_BYTE,
            Layer::Library => LIBRARY_NS_PER_BYTE,
            Layer::System | Layer::Mpi => return,
        };
        self.time_ns += time_ns;
        self.least_bytes += time_ns as f64 / ns_per_byte;
    }
}

/// Whether some ranks have moved so many bytes between two moments. They go together, since one may write what all have formatted.
pub fn have_moved<'a>(
    timeline: &Timeline,
    ranks: impl Iterator<Item = &'a Rank>,
    span: (RunTime, RunTime),
    bytes: f64,
) -> Result<bool> {
    let mut moved = 0.0;
    for rank in ranks {
        let counts = FileCounts::between(rank, &timeline.rank_readings(rank)?, span);
        moved += counts.read_bytes.unwrap_or(0) as f64 + counts.written_bytes.unwrap_or(0) as f64;
        if moved >= bytes {
            return Ok(true);
        }
    }
    Ok(false)
}

impl FileTime {
    /// Outside MPI.
    pub fn time_ns(&self) -> i64 {
        self.system_ns + self.encoding.time_ns
    }

    /// Its encoding has turned out to be for something else.
    pub fn forget_encoding(&mut self, timeline: &Timeline) {
        self.encoding = Encoding::default();
        self.stacks.retain(|&(stack, _)| stack::of(timeline, stack).is_none_or(|it| !it.layer.is_encoding()));
    }
}

/// Takes the samples of a rank's main thread in order.
pub struct FileWatch<'a> {
    timeline: &'a Timeline,
    /// Bytes, calls and page faults.
    counts: [Counted; 3],
    stacks: FxHashMap<StackId, Option<FileStack<'a>>>,
    kernel: KernelTime,
    time: FileTime,
    weights: FxHashMap<StackId, i64>,
}

/// How to divide the time in the kernel until the next reading.
#[derive(Default)]
struct KernelTime {
    until: Option<RunTime>,
    /// The files' part of it, and how much more they can explain.
    share: f64,
    most_ns: f64,
    /// Their part of the samples that have not been given to them.
    owed: f64,
}

impl<'a> FileWatch<'a> {
    pub fn new(timeline: &'a Timeline, rank: &Rank) -> Result<FileWatch<'a>> {
        let readings = timeline.rank_readings(rank)?;
        let values: [fn(&RankReading) -> Option<u64>; 3] = [
            |it| Some(it.read_bytes?.saturating_add(it.written_bytes?)),
            |it| Some(it.read_calls?.saturating_add(it.write_calls?)),
            |it| it.page_faults,
        ];
        let counts =
            values.map(|value| Counted::since(rank.start_ns, readings.iter().map(|it| (it.time, value(it)))));
        let (stacks, kernel, time, weights) = Default::default();
        Ok(FileWatch { timeline, counts, stacks, kernel, time, weights })
    }

    /// `None` unless a sample outside MPI's other calls may be of time on files.
    pub fn layer(&mut self, sample: &Sample) -> Option<Layer> {
        let known =
            *self.stacks.entry(sample.stack).or_insert_with(|| stack::of(self.timeline, sample.stack));
        match (known.map(|it| it.layer), sample.state) {
            (Some(Layer::Mpi), _) => Some(Layer::Mpi),
            (_, State::Io) => Some(Layer::System),
            // It waits for a pipe, a socket or a lock.
            (_, State::Asleep) => None,
            (None, State::Kernel) if sample.stack == StackId(0) => {
                self.is_files_turn(sample).then_some(Layer::System)
            }
            (layer, _) => layer,
        }
    }

    pub fn add(&mut self, sample: &Sample, is_in_mpi: bool) {
        if is_in_mpi && sample.stack == StackId(0) && sample.state != State::Io {
            return;
        }
        let Some(layer) = self.layer(sample) else { return };
        if !is_in_mpi {
            self.time.system_ns += if layer == Layer::System { sample.weight_ns } else { 0 };
            self.time.encoding.add(layer, sample.weight_ns);
        }
        self.time.blocked_ns += if sample.state == State::Io { sample.weight_ns } else { 0 };
        *self.weights.entry(sample.stack).or_default() += sample.weight_ns;
    }

    pub fn finish(self) -> FileTime {
        let mut stacks: Vec<(StackId, i64)> =
            self.weights.into_iter().filter(|it| it.0 != StackId(0)).collect();
        // Those of one layer under one caller count together, and the heaviest of them stands for all.
        let group = |stack| {
            self.stacks
                .get(&stack)
                .copied()
                .flatten()
                .map_or((stack, Layer::System), |it| (it.caller, it.layer))
        };
        stacks.sort_by_key(|&(stack, ns)| (group(stack), -ns, stack));
        let together = |alike: &[(StackId, i64)]| (alike[0].0, alike.iter().map(|it| it.1).sum());
        let mut stacks: Vec<(StackId, i64)> =
            stacks.chunk_by(|a, b| group(a.0) == group(b.0)).map(together).collect();
        stacks.sort_by_key(|&(stack, ns)| (-ns, stack));
        stacks.truncate(MOST_STACKS);
        FileTime { stacks, ..self.time }
    }

    /// An ordinary user's samples have no stacks in the kernel. They are shared between files and page faults by
    /// what those that were counted meanwhile would usually cost.
    fn is_files_turn(&mut self, sample: &Sample) -> bool {
        let kernel = &mut self.kernel;
        if kernel.until < Some(sample.time) {
            let (from, to) = self.counts[0].around(sample.time, sample.time).unwrap_or_default();
            let [bytes, calls, faults] = self.counts.each_ref().map(|it| it.between(from, to).unwrap_or(0.0));
            let usual_ns = usual_ns(bytes, calls);
            kernel.share = usual_ns / (usual_ns + faults * KERNEL_NS_PER_FAULT).max(1.0);
            kernel.most_ns = if sample.time <= to { KERNEL_SLOWDOWN * usual_ns } else { 0.0 };
            kernel.until = Some(to);
        }
        kernel.owed = (kernel.owed + kernel.share).min(1.5);
        let is_turn = kernel.owed >= 0.5 && kernel.most_ns >= sample.weight_ns as f64;
        if is_turn {
            (kernel.owed, kernel.most_ns) = (kernel.owed - 1.0, kernel.most_ns - sample.weight_ns as f64);
        }
        is_turn
    }
}

/// What the kernel needs for so many bytes in so many calls.
pub fn usual_ns(bytes: f64, calls: f64) -> f64 {
    bytes * KERNEL_NS_PER_BYTE + calls * KERNEL_NS_PER_CALL
}
