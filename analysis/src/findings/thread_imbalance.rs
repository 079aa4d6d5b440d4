//! OpenMP regions in which some threads wait for the others.

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_trace::Timeline;
use serde::{Deserialize, Serialize};

use super::relief::{Price, Relief};
use super::thresholds::{CORE_SPEEDS, LEAST_INSIDE_SHARE, LEAST_SAVING_NS, STEADY_T};
use crate::measure::rank_time::RankTime;
use crate::measure::threads::{self, Instances};
use crate::measure::window::Window;
use crate::{Evidence, Finding, Name, OpenmpRegion};

/// The most regions that are priced.
const MOST_REGIONS: usize = 3;

/// The evidence of an imbalance between threads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadImbalance {
    /// On the finding's ranks.
    pub region: OpenmpRegion,
    /// Whether the same threads have more to do throughout. Otherwise their totals explain less than half of the waiting.
    pub is_lasting: bool,
}

pub(crate) fn find(
    timeline: &Timeline,
    times: &[RankTime],
    window: &Window,
    price: Price,
) -> Result<Vec<Finding>> {
    let least_ns = (LEAST_INSIDE_SHARE * window.length_ns() as f64).max(LEAST_SAVING_NS as f64);
    let mut suspects = Vec::from_iter(threads::by_region(times).into_iter().filter_map(|(key, all)| {
        let known = || all.iter().copied().filter(|(.., region)| !region.is_guessed);
        let most_ns = known().map(|(.., region)| region.idle_ns).reduce(f64::max)?;
        let worst: Instances = known().filter(|(.., region)| 2.0 * region.idle_ns >= most_ns).collect();
        let (region, period_ns) = (OpenmpRegion::of(&worst), worst[0].1.period_ns);
        // Few samples differ by chance.
        let noise_ns = (region.time_ns as f64
            * (1.0 - region.time_ns as f64 / window.length_ns() as f64).max(0.25)
            * period_ns)
            .sqrt();
        let is_clear = region.idle_ns as f64 >= STEADY_T * noise_ns / (worst.len() as f64).sqrt();
        (most_ns >= least_ns && region.balance <= 1.0 - CORE_SPEEDS && is_clear)
            .then_some((key, all, worst, region))
    }));
    suspects.sort_by_key(|(.., region)| -region.idle_ns);
    let mut findings = Vec::new();
    for (key, all, worst, region) in suspects.into_iter().take(MOST_REGIONS) {
        // A change to the region's code holds on every rank.
        let reliefs = all.iter().map(|&(rank, _, own)| Relief {
            rank,
            sampled_ns: own.idle_ns,
            is_marked: Box::new(key.marker(timeline)),
            file_call_share: 0.0,
        });
        let saving_ns = price(reliefs.collect())?;
        if saving_ns as f64 >= least_ns {
            let ranks = || worst.iter().map(|&(rank, ..)| times[rank].rank);
            let place = Some(Name::Given(region.function.clone()));
            let is_lasting = 2 * (region.max_ns - region.mean_ns) >= region.idle_ns;
            let evidence = Evidence::ThreadImbalance(ThreadImbalance { region, is_lasting });
            findings.push(Finding {
                path: worst[0].2.path.clone(),
                nodes: Vec::from_iter(BTreeSet::from_iter(ranks().map(|rank| rank.node.clone()))),
                ..Finding::new(evidence, ranks().map(|rank| rank.rank).collect(), place, saving_ns)
            });
        }
    }
    Ok(findings)
}
