//! Memory that rises steadily toward a limit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RankReading, RunTime, StackId, State, Timeline};
use serde::{Deserialize, Serialize};

use super::thresholds::{
    FAR_OFF_NS, FAR_OFF_RUNS, LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE, LEAST_GROWTH_SPAN_NS, NOTABLE_REST,
};
use crate::cause::call_path;
use crate::math::statistics::median;
use crate::measure::counted::Counted;
use crate::measure::hotspots::{self, is_language};
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::{CallPath, Evidence, Finding, Name};

/// A span is cut into this many parts. The first may still be start-up.
const PARTS: i64 = 6;
/// Fewer samples than this in the kernel or the allocator may be of anything.
const LEAST_SAMPLES: usize = 5;

/// The evidence of a rise, on the rank that comes to its limit first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryGrowth {
    /// That rank.
    pub rank: u32,
    /// How fast.
    pub bytes_per_second: f64,
    /// For how long that was seen.
    pub span_ns: i64,
    /// Its resident memory at the last reading.
    pub memory_bytes: u64,
    /// The limit.
    pub limit_bytes: u64,
    /// From the last reading to that, with all that rises under the same limit. `None` if the kernel has killed the rank.
    pub time_left_ns: Option<i64>,
    /// Where it was while its memory rose.
    pub path: Option<CallPath>,
}

struct Rise<'a> {
    time: &'a RankTime<'a>,
    /// When the steady part begins.
    from: RunTime,
    last: RankReading,
    bytes_per_ns: f64,
    /// How fast what is left of the limit falls.
    fall_per_ns: f64,
}

impl MemoryGrowth {
    /// Whether the job has ended of it, or would before it has run as long again.
    pub(crate) fn is_urgent(&self) -> bool {
        self.time_left_ns.is_none_or(|ns| ns < self.span_ns)
    }
}

pub(crate) fn find(timeline: &Timeline, times: &[RankTime], window: &Window) -> Result<Option<Finding>> {
    let mut rises = Vec::new();
    for time in times {
        rises.extend(Rise::of(timeline, time, window)?);
    }
    let mut together: BTreeMap<(&str, Option<u64>), f64> = BTreeMap::new();
    rises.iter().for_each(|it| *together.entry(it.limit()).or_default() += it.bytes_per_ns);
    let time_left_ns = |it: &Rise| {
        // Ranks with limits of one size may share it, or have one each.
        let rate = it.fall_per_ns.clamp(it.bytes_per_ns, together[&it.limit()].max(it.bytes_per_ns));
        (!was_killed(timeline, it.time.rank))
            .then(|| (it.last.memory_left_bytes.unwrap_or(u64::MAX) as f64 / rate) as i64)
    };
    let far_off_ns = FAR_OFF_NS.max(FAR_OFF_RUNS.saturating_mul(window.length_ns()));
    rises.retain(|it| time_left_ns(it) < Some(far_off_ns));
    let fastest = rises.iter().map(|it| it.bytes_per_ns).fold(0.0, f64::max);
    rises.retain(|it| it.bytes_per_ns >= NOTABLE_REST * fastest);
    let Some(first) = rises.iter().min_by_key(|it| (time_left_ns(it), -(it.bytes_per_ns * 1e9) as i64))
    else {
        return Ok(None);
    };

    let path = first.path(timeline)?;
    let place = path.as_ref().and_then(|it| it.functions.last()).cloned().map(Name::Given);
    let functions = path.iter().flat_map(|it| it.functions.iter().chain(&it.callee)).cloned().collect();
    let growth = MemoryGrowth {
        rank: first.time.rank.rank,
        bytes_per_second: first.bytes_per_ns * 1e9,
        span_ns: first.last.time - first.from,
        memory_bytes: first.last.memory_bytes.unwrap_or(0),
        limit_bytes: first.last.memory_limit_bytes.unwrap_or(0),
        time_left_ns: time_left_ns(first),
        path,
    };
    let ranks = || rises.iter().map(|it| it.time.rank);
    Ok(Some(Finding {
        path: functions,
        nodes: Vec::from_iter(BTreeSet::from_iter(ranks().map(|rank| rank.node.clone()))),
        ..Finding::new(Evidence::MemoryGrowth(growth), ranks().map(|rank| rank.rank).collect(), place, 0)
    }))
}

fn was_killed(timeline: &Timeline, rank: &Rank) -> bool {
    let is_seen = timeline.stretch().is_none_or(|(_, to)| to >= rank.end_ns);
    is_seen && rank.death.as_ref().is_some_and(|death| death.out_of_memory == Some(true))
}

impl<'a> Rise<'a> {
    fn limit(&self) -> (&'a str, Option<u64>) {
        (&self.time.rank.node, self.last.memory_limit_bytes)
    }

    /// Over the whole window, or else its last half, quarter and so on. Those must be longer than a program takes
    /// to fill its arrays, unless the kernel has settled the matter.
    fn of(timeline: &Timeline, time: &'a RankTime, window: &Window) -> Result<Option<Rise<'a>>> {
        let mut readings = timeline.rank_readings(time.rank)?;
        readings.retain(|it| it.private_bytes.is_some() && (window.start..=window.done).contains(&it.time));
        let Some((first, &last)) = readings.first().zip(readings.last()) else { return Ok(None) };
        let [whole_ns, part_ns] = if was_killed(timeline, time.rank) { [1; 2] } else { LEAST_GROWTH_SPAN_NS };
        let spans = std::iter::successors(Some(last.time - first.time).filter(|&ns| ns >= whole_ns), |ns| {
            Some(ns / 2).filter(|&ns| ns >= part_ns)
        });
        let levels = |span_ns: i64, value: fn(&RankReading) -> Option<u64>| {
            let part_of = |it: &RankReading| {
                PARTS - 1 - ((last.time - it.time) as i128 * PARTS as i128 / (span_ns as i128 + 1)) as i64
            };
            let level = |part: i64| {
                let within = || readings.iter().filter(move |it| part_of(it) == part);
                median(within().map(|it| it.time.0))
                    .zip(median(within().filter_map(|it| Some(value(it)? as i64))))
            };
            (1..PARTS).map(level).collect::<Option<Vec<(i64, i64)>>>()
        };
        let slope = |levels: &[(i64, i64)]| {
            let (first, last) = (levels[0], levels[levels.len() - 1]);
            (last.1 - first.1) as f64 / (last.0 - first.0).max(1) as f64
        };
        let rise = |span_ns: i64| {
            let own = levels(span_ns, |it| it.private_bytes)?;
            let (bytes_per_ns, risen) = (slope(&own), (own[own.len() - 1].1 - own[0].1) as f64);
            let is_steady = own.windows(2).all(|pair| slope(pair) >= NOTABLE_REST * bytes_per_ns);
            let is_large = risen >= LEAST_GROWTH_BYTES.max(LEAST_GROWTH_SHARE * own[0].1 as f64);
            let fall_per_ns = levels(span_ns, |it| it.memory_left_bytes).map_or(0.0, |left| -slope(&left));
            let from = RunTime(last.time.0 - span_ns);
            (is_steady && is_large).then_some(Rise { time, from, last, bytes_per_ns, fall_per_ns })
        };
        Ok(spans.into_iter().find_map(rise))
    }

    /// Each sample counts by how fast the memory rose at the time. A new page costs a fault, so samples in the kernel,
    /// the allocator and the functions that fill memory say more than the rest.
    fn path(&self, timeline: &Timeline) -> Result<Option<CallPath>> {
        let risen =
            Counted::of(timeline.rank_readings(self.time.rank)?.iter().map(|it| (it.time, it.private_bytes)));
        let is_filling = |frame: Frame| {
            is_language(&frame)
                && ["alloc", "memset", "memcpy", "memmove", "operator new"]
                    .iter()
                    .any(|it| frame.function.contains(it))
        };
        let (mut all, mut telling) = (Vec::new(), Vec::new());
        let mut stacks: BTreeMap<(StackId, State), (usize, f64)> = BTreeMap::new();
        for sample in timeline.samples_between(self.time.rank, self.from, self.last.time) {
            let sample = sample?;
            if sample.state.is_on_cpu() && sample.stack != StackId(0) {
                let (count, bytes) = stacks.entry((sample.stack, sample.state)).or_default();
                *count += 1;
                *bytes +=
                    risen.between(RunTime(sample.time.0 - sample.weight_ns), sample.time).unwrap_or(0.0);
            }
        }
        let mut telling_samples = 0;
        for ((stack, state), (count, bytes)) in stacks {
            let is_work = hotspots::waiting(timeline, stack).is_none();
            if is_work && (state == State::Kernel || timeline.frames(stack).any(is_filling)) {
                telling.push((stack, [bytes, 0.0]));
                telling_samples += count;
            }
            all.extend(is_work.then_some((stack, [bytes, 0.0])));
        }
        Ok(call_path::of(
            timeline,
            if telling_samples >= LEAST_SAMPLES { telling } else { all },
            State::Running,
        ))
    }
}
