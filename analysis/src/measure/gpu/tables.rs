//! GPU time by kernel and by the range that launched it.

use std::cmp::Reverse;

use rankscope_trace::{StringId, Timeline};
use rustc_hash::FxHashMap;

use super::figures::Class;
use super::occupancy;
use super::pass::{RangeSum, RankUsage};
use super::shape::{Kernel, Shapes};
use crate::math::spread_over_ranks::ByRank;
use crate::{KernelRow, MOST_ROWS, RangeRow};

/// `ranks` are those with GPU work in the window.
pub fn kernels(timeline: &Timeline, ranks: &[&RankUsage]) -> Vec<KernelRow> {
    #[derive(Default)]
    struct Sum {
        count: u64,
        time: ByRank,
        /// The time and number of the GPU that ran it for longest.
        longest: (i64, Reverse<u32>),
    }
    let (mut shapes, mut sums) = (Shapes::of(timeline), FxHashMap::<Kernel, Sum>::default());
    for (index, rank) in ranks.iter().enumerate() {
        for (device, usage) in rank.working_gpus() {
            for (kernel, own) in shapes.kernels(usage) {
                let sum = sums.entry(kernel).or_default();
                sum.count += own.count;
                sum.time.add(index, own.time_ns);
                sum.longest = sum.longest.max((own.time_ns, Reverse(device)));
            }
        }
    }
    let all_ns: f64 = sums.values().map(|sum| sum.time.total_ns() as f64).sum();
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(kernel, sum)| (Reverse(sum.time.total_ns()), *kernel));
    let numbers = numbers(ranks);
    let row = |(Kernel { name, shape, class }, sum): (Kernel, Sum)| KernelRow {
        name: timeline.string(name).into(),
        is_communication: class == Class::Communication,
        count: sum.count,
        time_ns: sum.time.total_ns(),
        share: sum.time.total_ns() as f64 / all_ns,
        over_ranks: sum.time.over(&numbers),
        grid: shape.map(|shape| shape.grid),
        block: shape.map(|shape| shape.block),
        registers: shape.and_then(|shape| shape.registers),
        shared_bytes: shape.and_then(|shape| shape.shared_bytes()),
        occupancy: shape
            .zip(timeline.gpu(sum.longest.1.0))
            .and_then(|(shape, gpu)| occupancy::of(&shape, gpu)),
    };
    sums.into_iter().take(MOST_ROWS.gpu).map(row).collect()
}

/// Empty if no range launched anything.
pub fn ranges(timeline: &Timeline, ranks: &[&RankUsage]) -> Vec<RangeRow> {
    let mut sums: FxHashMap<Option<StringId>, (RangeSum, ByRank)> = FxHashMap::default();
    for (index, rank) in ranks.iter().enumerate() {
        for (range, own) in rank.ranges.iter() {
            let (sum, time) = sums.entry(range).or_default();
            sum.launches += own.launches;
            sum.time_ns = [0, 1, 2].map(|class| sum.time_ns[class].saturating_add(own.time_ns[class]));
            time.add(index, own.time_ns.iter().sum());
        }
    }
    if sums.keys().all(Option::is_none) {
        return Vec::new();
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(range, (_, time))| (Reverse(time.total_ns()), *range));
    let numbers = numbers(ranks);
    let row = |(range, (sum, time)): (Option<StringId>, (RangeSum, ByRank))| {
        let [compute_ns, communication_ns, memory_ns] = sum.time_ns.map(|ns| ns / ranks.len() as i64);
        let name =
            range.map(|id| if id == StringId(0) { "(other ranges)" } else { timeline.string(id) }.into());
        let over_ranks = time.over(&numbers);
        RangeRow { name, launches: sum.launches, compute_ns, communication_ns, memory_ns, over_ranks }
    };
    sums.into_iter().take(MOST_ROWS.gpu).map(row).collect()
}

fn numbers(ranks: &[&RankUsage]) -> Vec<u32> {
    ranks.iter().map(|rank| rank.rank.rank).collect()
}
