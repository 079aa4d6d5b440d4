//! From what each rank would gain to what the job would.

use anyhow::Result;

use super::Job;
use crate::findings::thresholds::{LEAST_SAVING_NS, LEAST_SHARE};
use crate::measure::gpu::pass::RankUsage;
use crate::measure::gpu::usage::Usage;

/// A saving that is worth a finding.
pub struct Saving<'a> {
    pub ns: i64,
    /// The ranks that would gain at least half of it. There are some.
    pub ranks: Vec<&'a RankUsage<'a>>,
}

impl<'a> Job<'a> {
    /// The wall time saved if each rank gains its entry in `gains`. A rank that waits anyway saves nothing.
    pub fn wall_time(&self, gains: &[i64]) -> Result<i64> {
        let most_ns = gains.iter().copied().max().unwrap_or(0);
        Ok(if self.is_worth_it(most_ns) { (self.replay)(gains)?.min(most_ns) } else { 0 })
    }

    pub fn saving(&self, gains: &[i64]) -> Result<Option<Saving<'a>>> {
        let ns = self.wall_time(gains)?;
        let gainers = self.ranks.iter().zip(gains).filter(|&(_, &gain)| 2 * gain >= ns);
        Ok(self.is_worth_it(ns).then(|| Saving { ns, ranks: gainers.map(|(rank, _)| rank).collect() }))
    }

    pub fn is_worth_it(&self, ns: i64) -> bool {
        ns >= LEAST_SAVING_NS && ns as f64 >= LEAST_SHARE * self.window.length_ns() as f64
    }

    /// A figure of each rank's busiest GPU.
    pub fn gains(&self, gain: impl Fn(&Usage) -> i64) -> Vec<i64> {
        self.ranks.iter().map(|rank| rank.busiest_gpu().map_or(0, &gain)).collect()
    }

    /// What each rank gains if its GPUs do: the slowest of them sets its pace.
    pub fn gains_by_gpu(&self, gain: impl Fn(&RankUsage, u32) -> i64) -> Vec<i64> {
        let of_rank = |rank: &RankUsage| {
            let before = rank.working_gpus().map(|(_, usage)| usage.compute_ns()).max();
            let after = rank.working_gpus().map(|(id, usage)| usage.compute_ns() - gain(rank, id)).max();
            before.unwrap_or(0) - after.unwrap_or(0)
        };
        self.ranks.iter().map(of_rank).collect()
    }
}

impl Saving<'_> {
    pub fn numbers(&self) -> Vec<u32> {
        self.ranks.iter().map(|rank| rank.rank.rank).collect()
    }

    /// The busiest GPU of each of the ranks.
    pub fn gpus(&self) -> impl Iterator<Item = &Usage> {
        self.ranks.iter().filter_map(|rank| rank.busiest_gpu())
    }

    /// The mean of a figure over the ranks.
    pub fn mean(&self, figures: impl Iterator<Item = i64>) -> i64 {
        (figures.map(i128::from).sum::<i128>() / self.ranks.len().max(1) as i128) as i64
    }
}
