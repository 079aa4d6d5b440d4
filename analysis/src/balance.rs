//! How evenly useful time is spread over the ranks, and who has too much.

use rankscope_trace::{Kind, StringId, Timeline};
use rustc_hash::FxHashMap;

use crate::gpu::is_communication;
use crate::rank_time::RankTime;
use crate::window::Window;
use crate::words::{capitalised, duration, numbered};
use crate::{Efficiency, Finding, FindingKind};

/// Less than this share of the window is not worth anybody's time.
const LEAST_SHARE: f64 = 0.02;
/// Nor can less than this be told from one delay by the operating system's scheduler.
const LEAST_SAVING_NS: f64 = 10e6;

type Useful<'a> = (f64, &'a RankTime<'a>);

/// The ranks that were measured, the one with the most useful time first.
fn by_useful_time<'a>(times: &'a [RankTime<'a>]) -> Vec<Useful<'a>> {
    let mut ranks: Vec<Useful> =
        times.iter().filter_map(|time| Some((time.useful_ns? as f64, time))).collect();
    ranks.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranks
}

fn mean(ranks: &[Useful]) -> f64 {
    ranks.iter().map(|(useful, _)| useful).sum::<f64>() / ranks.len() as f64
}

pub fn efficiency(times: &[RankTime], window: &Window, expected: u32) -> Efficiency {
    let (ranks, length) = (by_useful_time(times), window.length_ns() as f64);
    let Some(&(most, _)) = ranks.first().filter(|_| length > 0.0) else { return Efficiency::default() };
    let waiting = Some(1.0 - mean(&ranks) / length);
    // One rank of several says nothing about their balance.
    if ranks.len() == 1 && expected > 1 {
        return Efficiency { waiting, ..Efficiency::default() };
    }
    Efficiency {
        parallel: Some(mean(&ranks) / length),
        load_balance: (most > 0.0).then(|| mean(&ranks) / most),
        communication: Some(most / length),
        waiting,
        ..Efficiency::default()
    }
}

/// The savings assume that the ranks keep in step, so that the busiest sets the pace throughout.
pub fn find(timeline: &Timeline, times: &[RankTime], window: &Window) -> Option<Finding> {
    let (ranks, length) = (by_useful_time(times), window.length_ns() as f64);
    let (most, overall) = (ranks.first()?.0, mean(&ranks));
    let saving = most - overall;
    if saving < LEAST_SAVING_NS.max(LEAST_SHARE * length) {
        return None;
    }
    let split =
        |share: f64| ranks.split_at(ranks.partition_point(|&(useful, _)| useful > overall + share * saving));
    let (kind, (late, rest)) = match split(0.5) {
        (late, rest) if stands_out(late, rest) => (FindingKind::Straggler, (late, rest)),
        _ => (FindingKind::Imbalance, split(0.25)),
    };
    let mut numbers: Vec<u32> = late.iter().map(|(_, time)| time.rank.rank).collect();
    numbers.sort_unstable();

    let (who, verb) = (
        capitalised(&numbered("rank", numbers.iter().copied())),
        if late.len() == 1 { "works" } else { "work" },
    );
    let (others, wait) = if rest.len() == 1 { ("the other rank", "waits") } else { ("the others", "wait") };
    let mut text = format!(
        "{who} {verb} for {} and {others} for {}.",
        duration(mean(late) as i64),
        duration(mean(rest) as i64)
    );
    let place = place(timeline, late, rest);
    if let Some((_, phrase)) = &place {
        text += &format!(" The largest part of the difference is {phrase}.");
    }
    let is_wait = |kind, name| kind == Kind::Mpi || is_communication(timeline.string(name));
    let waits = |time: &RankTime| names(time).filter(|&((kind, name), _)| is_wait(kind, name)).collect();
    if let Some(((_, call), _)) = largest_excess(rest, late, waits) {
        text += &format!(" {} {wait} mostly in {}.", capitalised(others), timeline.string(call));
    }
    Some(Finding {
        kind,
        ranks: numbers,
        is_deadlock: false,
        place: place.map(|(name, _)| name),
        saving_ns: saving as i64,
        saving_share: Some(saving / length),
        saving_if_removed_ns: Some((most - rest.first()?.0) as i64),
        text,
        next_step: None,
    })
}

/// Whether the late ranks are few, and far from the rest compared with how those differ.
fn stands_out(late: &[Useful], rest: &[Useful]) -> bool {
    let count = late.len() + rest.len();
    let (Some(least_late), Some(most_rest)) = (late.last(), rest.first()) else { return false };
    let median = rest[rest.len() / 2].0;
    late.len() <= (count / 4).clamp(1, (count / 32).max(8))
        && 3.0 * (most_rest.0 - median) <= least_late.0 - median
}

/// What the late ranks spend their extra time on: its name, and a phrase for it.
fn place(timeline: &Timeline, late: &[Useful], rest: &[Useful]) -> Option<(String, String)> {
    let is_compute = |kind, name| kind == Kind::Kernel && !is_communication(timeline.string(name));
    let kernels = |time: &RankTime| names(time).filter(|&((kind, name), _)| is_compute(kind, name)).collect();
    // A host that waits for its own GPU counts as working, so a slow kernel shows as a stretch too.
    let kernel =
        largest_excess(late, rest, kernels).filter(|&(_, excess)| 2.0 * excess >= mean(late) - mean(rest));
    if let Some(((_, name), _)) = kernel {
        return Some((timeline.string(name).into(), format!("in the kernel {}", timeline.string(name))));
    }
    let ((after, before), _) =
        largest_excess(late, rest, |time| time.stretches.iter().map(|(&key, &ns)| (key, ns)).collect())?;
    let name = format!("between {} and {}", timeline.string(after), timeline.string(before));
    Some((name.clone(), format!("in the code {name}")))
}

fn names(time: &RankTime) -> impl Iterator<Item = ((Kind, StringId), i64)> {
    time.by_name.iter().map(|(&key, sum)| (key, sum.time_ns))
}

/// The key on which one group of ranks spends most beyond the other, on average.
fn largest_excess<K: Copy + Ord + std::hash::Hash>(
    more: &[Useful],
    less: &[Useful],
    entries: impl Fn(&RankTime) -> Vec<(K, i64)>,
) -> Option<(K, f64)> {
    let mut excess: FxHashMap<K, f64> = FxHashMap::default();
    for (group, sign) in [(more, 1.0), (less, -1.0)] {
        for (key, ns) in group.iter().flat_map(|(_, time)| entries(time)) {
            *excess.entry(key).or_default() += sign * ns as f64 / group.len() as f64;
        }
    }
    excess.into_iter().filter(|&(_, ns)| ns > 0.0).max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
}
