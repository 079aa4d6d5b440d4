//! A rank's memory, and how much it reads and writes, from its readings.

use rankscope_trace::timeline::Rank;
use rankscope_trace::{RankReading, RunTime, Timeline};
use serde::{Deserialize, Serialize};

use super::counted::Counted;

/// From a rank's start to its end, or within the stretch that was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Resources {
    /// The most resident memory of any of its processes.
    pub peak_memory_bytes: Option<u64>,
    /// The limit that it came closest to: a cgroup's, or the node's memory. Other ranks may share it.
    pub memory_limit_bytes: Option<u64>,
    /// The least that was left of that.
    pub memory_left_bytes: Option<u64>,
    /// The most that was allocated on any of its GPUs, by anybody.
    pub peak_gpu_memory_bytes: Option<u64>,
    /// Its use of files.
    #[serde(flatten)]
    pub files: FileCounts,
}

/// What a rank has moved from and to files and standard streams, and in how many system calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[expect(missing_docs, reason = "the names say it")]
pub struct FileCounts {
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub read_calls: Option<u64>,
    pub write_calls: Option<u64>,
}

impl FileCounts {
    pub(crate) fn between(
        rank: &Rank,
        readings: &[RankReading],
        (from, to): (RunTime, RunTime),
    ) -> FileCounts {
        let count = |value: fn(&RankReading) -> Option<u64>| {
            let counted = Counted::since(rank.start_ns, readings.iter().map(|it| (it.time, value(it))));
            counted.between(from, to).map(|count| count.round() as u64)
        };
        FileCounts {
            read_bytes: count(|it| it.read_bytes),
            written_bytes: count(|it| it.written_bytes),
            read_calls: count(|it| it.read_calls),
            write_calls: count(|it| it.write_calls),
        }
    }
}

impl Resources {
    /// Those of a rank.
    pub fn of(timeline: &Timeline, rank: &Rank) -> anyhow::Result<Resources> {
        let readings = timeline.rank_readings(rank)?;
        let (from, to) = timeline.within_stretch(RunTime(i64::MIN), RunTime(i64::MAX));
        let (before, rest) = readings.split_at(readings.partition_point(|it| it.time < from));
        let within = &rest[..rest.partition_point(|it| it.time <= to)];
        // The kernel's peak is that of the whole life, so it belongs to a stretch only if it rose there.
        let earlier_peak = before.last().and_then(|it| it.peak_memory_bytes);
        let peak = |it: &RankReading| {
            it.peak_memory_bytes.filter(|&peak| Some(peak) > earlier_peak).max(it.memory_bytes)
        };
        let room = within.iter().filter_map(|it| it.memory_left_bytes.zip(it.memory_limit_bytes)).min();

        let (start, end) = timeline.within_stretch(rank.start_ns, rank.end_ns);
        let devices =
            std::collections::BTreeSet::from_iter(timeline.tracks(rank).iter().filter_map(|it| it.device));
        let mut peak_gpu_memory_bytes = None;
        for reading in devices.into_iter().flat_map(|device| timeline.gpu_readings(device)) {
            let reading = reading?;
            let used_bytes = reading.memory_used_bytes.filter(|_| (start..=end).contains(&reading.time));
            peak_gpu_memory_bytes = peak_gpu_memory_bytes.max(used_bytes);
        }
        Ok(Resources {
            peak_memory_bytes: within.iter().filter_map(peak).max(),
            memory_limit_bytes: room.map(|(_, limit)| limit),
            memory_left_bytes: room.map(|(left, _)| left),
            peak_gpu_memory_bytes,
            files: FileCounts::between(rank, &readings, (from, to)),
        })
    }
}
