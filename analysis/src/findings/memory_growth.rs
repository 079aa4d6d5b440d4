//! Memory that rises steadily toward a limit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{RankReading, RunTime, State, Timeline};
use serde::{Deserialize, Serialize};

use super::thresholds::*;
use crate::cause::call_path;
use crate::math::statistics::median;
use crate::measure::window::Window;
use crate::{CallPath, Evidence, Finding};

/// A span is cut into this many parts. The first may still be start-up.
const PARTS: i64 = 6;
/// Fewer samples of page faults than this may be of anything.
const LEAST_SAMPLES: f64 = 4.0;
/// The pages of x86-64. With larger ones, memory that comes and goes shows later.
const PAGE_BYTES: f64 = 4096.0;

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
    /// From the last reading to that, with all that rises under the same limit. `None` if the kernel has killed for it.
    pub time_left_ns: Option<i64>,
    /// Where it touched new pages meanwhile.
    pub path: Option<CallPath>,
    /// Whether it gave up more of those again than it kept, so that the path may be that of scratch space.
    pub has_turnover: bool,
}

struct Rise<'a> {
    rank: &'a Rank,
    /// When the steady part begins.
    from: RunTime,
    last: RankReading,
    bytes_per_ns: f64,
    /// How fast what is left of the limit falls, and what that trend leaves at the last reading.
    fall_per_ns: f64,
    left_bytes: f64,
    has_turnover: bool,
    /// Whether the kernel then killed a rank of its node for memory.
    ends_in_kill: bool,
}

/// The medians of the time and of a value in each part of a span but the first.
struct Levels(Vec<(i64, i64)>);

impl MemoryGrowth {
    /// Whether the job has ended of it, or would before it has run as long again.
    pub(crate) fn is_urgent(&self) -> bool {
        self.time_left_ns.is_none_or(|ns| ns < self.span_ns)
    }
}

pub(crate) fn find(timeline: &Timeline, ranks: &[Rank], window: &Window) -> Result<Option<Finding>> {
    let mut kills: BTreeMap<&str, RunTime> = BTreeMap::new();
    for rank in ranks.iter().filter(|rank| timeline.stretch().is_none_or(|(_, to)| to >= rank.end_ns)) {
        if let Some(death) = rank.death.as_ref().filter(|death| death.out_of_memory == Some(true)) {
            kills.entry(&rank.node).and_modify(|first| *first = death.by.min(*first)).or_insert(death.by);
        }
    }
    let mut rises = Vec::new();
    for rank in ranks {
        rises.extend(Rise::of(timeline, rank, window, kills.get(&rank.node[..]).copied())?);
    }
    let mut together: BTreeMap<(&str, Option<u64>), f64> = BTreeMap::new();
    rises.iter().for_each(|it| *together.entry(it.limit()).or_default() += it.bytes_per_ns);
    // Ranks with limits of one size may share it, or have one each.
    let time_left_ns = |it: &Rise| {
        (it.left_bytes / it.fall_per_ns.clamp(it.bytes_per_ns, together[&it.limit()].max(it.bytes_per_ns)))
            as i64
    };
    let far_off_ns = FAR_OFF_NS.max(FAR_OFF_RUNS.saturating_mul(window.length_ns()));
    // A kill that came long before the rise could have brought it had another reason.
    rises.retain(|it| {
        time_left_ns(it) < if it.ends_in_kill { (it.last.time - it.from) / 2 } else { far_off_ns }
    });
    // An allocator that settles, as under PyTorch, adds a few percent for some seconds.
    rises.retain(|it| {
        let span_ns = it.last.time - it.from;
        let is_large =
            it.bytes_per_ns * span_ns as f64 >= NOTABLE_REST * it.last.memory_bytes.unwrap_or(0) as f64;
        is_large
            || span_ns >= LEAST_GROWTH_SPAN_NS[1]
            || time_left_ns(it) < FAR_OFF_RUNS.pow(2).saturating_mul(span_ns)
    });
    let fastest = rises.iter().map(|it| it.bytes_per_ns).fold(0.0, f64::max);
    rises.retain(|it| it.bytes_per_ns >= NOTABLE_REST * fastest);
    let Some(first) = rises.iter().min_by_key(|it| (time_left_ns(it), -(it.bytes_per_ns * 1e9) as i64))
    else {
        return Ok(None);
    };

    let growth = MemoryGrowth {
        rank: first.rank.rank,
        bytes_per_second: first.bytes_per_ns * 1e9,
        span_ns: first.last.time - first.from,
        memory_bytes: first.last.memory_bytes.unwrap_or(0),
        limit_bytes: first.last.memory_limit_bytes.unwrap_or(0),
        time_left_ns: (!first.ends_in_kill).then(|| time_left_ns(first)),
        path: first.path(timeline),
        has_turnover: first.has_turnover,
    };
    let (place, path) = growth.path.as_ref().map(CallPath::names).unwrap_or_default();
    let nodes = Vec::from_iter(BTreeSet::from_iter(rises.iter().map(|it| it.rank.node.clone())));
    let ranks = rises.iter().map(|it| it.rank.rank).collect();
    Ok(Some(Finding { path, nodes, ..Finding::new(Evidence::MemoryGrowth(growth), ranks, place, 0) }))
}

impl<'a> Rise<'a> {
    fn limit(&self) -> (&'a str, Option<u64>) {
        (&self.rank.node, self.last.memory_limit_bytes)
    }

    /// Over the whole window, or else its last half, quarter and so on. Those must be longer than a program takes
    /// to set itself up, unless the kernel has settled the matter.
    fn of(
        timeline: &Timeline,
        rank: &'a Rank,
        window: &Window,
        kill: Option<RunTime>,
    ) -> Result<Option<Rise<'a>>> {
        let mut readings = timeline.rank_readings(rank)?;
        readings.retain(|it| {
            it.private_bytes.is_some() && (window.start..=kill.unwrap_or(window.done)).contains(&it.time)
        });
        let Some((first, &last)) = readings.first().zip(readings.last()) else { return Ok(None) };
        let [whole_ns, part_ns] = if kill.is_some() { [1; 2] } else { LEAST_GROWTH_SPAN_NS };
        let whole = Some(last.time - first.time).filter(|&ns| ns >= whole_ns);
        let mut spans = std::iter::successors(whole, |ns| Some(ns / 2).filter(|&ns| ns >= part_ns));
        let rise = |span_ns: i64| {
            let levels = |value| Levels::of(&readings, span_ns, value);
            let (own, left) = (
                levels(|it| it.private_bytes).filter(Levels::rise_steadily)?,
                levels(|it| it.memory_left_bytes)?,
            );
            let (bytes_per_ns, left_bytes) = (own.slope(), left.at(last.time).max(0.0));
            // A program that only fills what it has allocated stops when that is full.
            let has_room_to_fill = levels(|it| it.allocated_bytes).is_some_and(|allocated| {
                allocated.slope() < NOTABLE_REST * bytes_per_ns
                    && allocated.at(last.time) - own.at(last.time) < left_bytes
            });
            (!has_room_to_fill).then(|| Rise {
                rank,
                from: RunTime(last.time.0 - span_ns),
                last,
                bytes_per_ns,
                fall_per_ns: -left.slope(),
                left_bytes,
                has_turnover: levels(|it| it.page_faults)
                    .is_some_and(|faults| faults.slope() * PAGE_BYTES > 2.0 * bytes_per_ns),
                ends_in_kill: kill.is_some(),
            })
        };
        Ok(spans.find_map(rise))
    }

    /// A stack's faults are taken to lie evenly between its first and its last.
    fn path(&self, timeline: &Timeline) -> Option<CallPath> {
        let steady_from = RunTime(self.from.0 + (self.last.time - self.from) / PARTS);
        let stacks = Vec::from_iter(timeline.faults(self.rank).map(|(stack, faults)| {
            let within_ns = faults.last.min(self.last.time) - faults.first.max(steady_from) + 1;
            (
                stack,
                [
                    faults.samples as f64 * within_ns.max(0) as f64 / (faults.last - faults.first + 1) as f64,
                    0.0,
                ],
            )
        }));
        let is_enough = stacks.iter().map(|(_, [samples, _])| samples).sum::<f64>() >= LEAST_SAMPLES;
        is_enough.then(|| call_path::of(timeline, stacks, State::Running)).flatten()
    }
}

impl Levels {
    /// Of the span that ends with the last reading. `None` if a part has no value.
    fn of(readings: &[RankReading], span_ns: i64, value: fn(&RankReading) -> Option<u64>) -> Option<Levels> {
        let (end, part_ns) = (readings.last()?.time, span_ns / PARTS + 1);
        let level = |parts_back: i64| {
            let within = || readings.iter().filter(move |it| (end - it.time) / part_ns == parts_back);
            median(within().map(|it| it.time.0))
                .zip(median(within().filter_map(|it| Some(value(it)? as i64))))
        };
        (0..PARTS - 1).rev().map(level).collect::<Option<_>>().map(Levels)
    }

    /// For each nanosecond.
    fn slope(&self) -> f64 {
        slope(&self.0)
    }

    /// Where the trend leads.
    fn at(&self, time: RunTime) -> f64 {
        self.0.last().map_or(0.0, |&(last_ns, value)| value as f64 + self.slope() * (time.0 - last_ns) as f64)
    }

    fn rise_steadily(&self) -> bool {
        let (first, last) = (self.0[0].1 as f64, self.0[self.0.len() - 1].1 as f64);
        last - first >= LEAST_GROWTH_BYTES.max(LEAST_GROWTH_SHARE * first)
            && self
                .0
                .windows(2)
                .all(|pair| (NOTABLE_REST..=STEEPEST_STEP).contains(&(slope(pair) / self.slope())))
    }
}

fn slope(levels: &[(i64, i64)]) -> f64 {
    let (first, last) = (levels[0], levels[levels.len() - 1]);
    (last.1 as f64 - first.1 as f64) / (last.0 - first.0).max(1) as f64
}
