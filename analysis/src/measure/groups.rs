//! Puts like ranks together, so that a thousand fit on one screen.

use std::collections::BTreeSet;

use crate::{GpuGroup, GpuReport, RankGroup, RankReport};

/// Up to this many are listed one by one, and there are never more groups.
const MAX_GROUPS: usize = 8;
/// Values within this share of the scale are alike.
const ALIKE: f64 = 0.02;

pub fn of_ranks(ranks: &[RankReport], window_ns: i64) -> Vec<RankGroup> {
    let measured = ranks.iter().filter_map(|rank| Some((rank.useful_ns?, rank))).filter(|_| window_ns > 0);
    let describe = |group: Vec<&RankReport>| {
        let useful_ns = mean(group.iter().filter_map(|rank| rank.useful_ns)).unwrap_or_default();
        RankGroup {
            ranks: group.iter().map(|rank| rank.rank).collect(),
            nodes: distinct(group.iter().map(|rank| &rank.node)),
            useful_ns,
            useful_share: useful_ns as f64 / window_ns as f64,
            mpi_ns: mean(group.iter().filter_map(|rank| rank.mpi_ns)),
            waited_ns: mean(group.iter().filter_map(|rank| rank.waited_ns)),
            caused_ns: group.iter().map(|rank| rank.caused_ns).sum(),
        }
    };
    cluster(measured.collect(), window_ns, MAX_GROUPS).into_iter().map(describe).collect()
}

pub fn of_gpus(ranks: &[RankReport]) -> Vec<GpuGroup> {
    let pairs: Vec<_> = ranks
        .iter()
        .flat_map(|rank| rank.gpus.iter().map(|gpu| (gpu.compute_ns, (rank.rank, gpu))))
        .collect();
    let describe = |group: Vec<(u32, &GpuReport)>| {
        let mean =
            |part: fn(&GpuReport) -> i64| mean(group.iter().map(|(_, gpu)| part(gpu))).unwrap_or_default();
        let span_ns = mean(|gpu| gpu.span_ns);
        let share = |part| mean(part) as f64 / span_ns.max(1) as f64;
        GpuGroup {
            ranks: distinct(group.iter().map(|(rank, _)| rank)),
            uuids: distinct(group.iter().map(|(_, gpu)| &gpu.uuid)),
            span_ns,
            compute: share(|gpu| gpu.compute_ns),
            communication: share(|gpu| gpu.communication_ns),
            memory: share(|gpu| gpu.memory_ns),
            idle: share(|gpu| gpu.idle_ns),
        }
    };
    let longest = pairs.iter().map(|(_, (_, gpu))| gpu.span_ns).max().unwrap_or(0);
    cluster(pairs, longest, MAX_GROUPS / 2).into_iter().map(describe).collect()
}

/// Bands of equal width from the largest value down. Each keeps its items in their given order.
fn cluster<T>(items: Vec<(i64, T)>, scale: i64, bands: usize) -> Vec<Vec<T>> {
    if items.len() <= MAX_GROUPS {
        return items.into_iter().map(|(_, item)| vec![item]).collect();
    }
    let mut values: Vec<i64> = items.iter().map(|&(value, _)| value).collect();
    values.sort_unstable_by(|a, b| b.cmp(a));
    let width =
        ((values[0] - values[values.len() - 1]) / bands as i64 + 1).max((ALIKE * scale as f64) as i64);
    // Each band starts at a value, so that a tight bunch is not cut in two by an arbitrary edge.
    values.dedup_by(|value, top| *top - *value < width);
    let mut groups: Vec<Vec<T>> = values.iter().map(|_| Vec::new()).collect();
    for (value, item) in items {
        groups[values.partition_point(|&top| top >= value) - 1].push(item);
    }
    groups
}

fn mean(values: impl Iterator<Item = i64>) -> Option<i64> {
    let (count, sum) = values.fold((0, 0), |(count, sum), value| (count + 1, sum + i128::from(value)));
    sum.checked_div(count).map(|mean| mean as i64)
}

fn distinct<'a, T: Ord + Clone + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.filter(|&item| seen.insert(item)).cloned().collect()
}
