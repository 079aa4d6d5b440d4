//! The MPI calls and kernels whose time differs most between ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, StringId, Timeline, Total};

use crate::Spread;
use crate::measure::rank_time::RankTime;

/// Compares the ranks that have any event of this kind. One that never makes a call has no time in it.
pub fn between_ranks(timeline: &Timeline, times: &[RankTime], kind: Kind) -> Vec<Spread> {
    let takes_part =
        |time: &&RankTime| if kind == Kind::Mpi { time.mpi_ns.is_some() } else { time.has_gpu() };
    let times: Vec<&RankTime> = times.iter().filter(takes_part).collect();
    let names: BTreeSet<StringId> = times
        .iter()
        .flat_map(|time| time.by_name.keys())
        .filter(|key| key.0 == kind)
        .map(|key| key.1)
        .collect();
    let spread = |name: StringId| {
        let sums = || {
            times
                .iter()
                .map(|time| (time.by_name.get(&(kind, name)).copied().unwrap_or_default(), time.rank.rank))
        };
        let (min, min_rank) = sums().min_by_key(|&(sum, rank)| (sum.time_ns, rank))?;
        let (max, max_rank) = sums().max_by_key(|&(sum, rank)| (sum.time_ns, Reverse(rank)))?;
        Some(Spread {
            name: timeline.string(name).into(),
            count: sums().map(|(sum, _)| sum.count).fold(0, u64::saturating_add),
            min_ns: min.time_ns,
            min_rank,
            mean_ns: (sums().map(|(sum, _)| sum.time_ns as f64).sum::<f64>() / times.len() as f64) as i64,
            max_ns: max.time_ns,
            max_rank,
        })
    };
    let mut spreads: Vec<Spread> = names.into_iter().filter_map(spread).collect();
    spreads.sort_by_key(|spread| Reverse((spread.max_ns - spread.min_ns, spread.max_ns)));
    spreads.truncate(crate::MOST_ROWS.mpi_calls);
    spreads
}

/// What all ranks did after the size budget was spent.
pub fn late_totals(ranks: &[Rank]) -> Vec<Total> {
    let mut sums: BTreeMap<(Kind, &str), (u64, u64)> = BTreeMap::new();
    for total in ranks.iter().flat_map(|rank| &rank.late_totals) {
        let (count, time_ns) = sums.entry((total.kind, &total.name)).or_default();
        (*count, *time_ns) = (count.saturating_add(total.count), time_ns.saturating_add(total.time_ns));
    }
    let mut totals: Vec<Total> = sums
        .into_iter()
        .map(|((kind, name), (count, time_ns))| Total { kind, name: name.into(), count, time_ns })
        .collect();
    totals.sort_by_key(|total| Reverse(total.time_ns));
    totals
}
