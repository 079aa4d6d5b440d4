//! Who was late in each iteration.

use std::cmp::Reverse;

use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Subject;
use crate::Iterations;
use crate::math::statistics::median;
use crate::rank_index::RankIndex;

/// How many ranks are kept for each iteration.
const KEPT: usize = 8;
/// So many costs are summed before the largest of each iteration are picked.
const MOST_OPEN: usize = 100_000;

/// For each iteration, the ranks that caused the most waiting, most first.
#[derive(Default, Serialize, Deserialize)]
pub struct Lateness {
    each: Vec<Vec<(RankIndex, i64)>>,
    /// By iteration and rank, the costs that are not in `each` yet.
    costs: FxHashMap<(u32, RankIndex), i64>,
}

impl Lateness {
    /// Only an iteration's largest costs outlast a `settle`, so all of its own should come close together.
    #[inline]
    pub fn add(&mut self, iterations: &Iterations, rank: RankIndex, time: RunTime, cost_ns: i64) {
        if let Some(iteration) = (cost_ns > 0).then(|| iterations.at(time)).flatten() {
            *self.costs.entry((iteration as u32, rank)).or_default() += cost_ns;
            if self.costs.len() >= MOST_OPEN {
                self.settle(iterations);
            }
        }
    }

    /// Takes in another segment's.
    pub fn absorb(&mut self, other: Lateness, iterations: &Iterations) {
        let kept = (0..)
            .zip(other.each)
            .flat_map(|(nth, late)| late.into_iter().map(move |(rank, ns)| ((nth, rank), ns)));
        kept.chain(other.costs).for_each(|(key, ns)| *self.costs.entry(key).or_default() += ns);
        if self.costs.len() >= MOST_OPEN {
            self.settle(iterations);
        }
    }

    fn settle(&mut self, iterations: &Iterations) {
        self.each.resize(iterations.each.len(), Vec::new());
        let mut touched = vec![false; self.each.len()];
        self.costs.keys().for_each(|&(iteration, _)| touched[iteration as usize] = true);
        let touched = || (0..).zip(&touched).filter_map(|(iteration, &is)| is.then_some(iteration));
        for iteration in touched() {
            for (rank, ns) in self.each[iteration].drain(..) {
                *self.costs.entry((iteration as u32, rank)).or_default() += ns;
            }
        }
        self.costs.drain().for_each(|((iteration, rank), ns)| self.each[iteration as usize].push((rank, ns)));
        for iteration in touched() {
            let (kept, order) =
                (&mut self.each[iteration], |&(rank, ns): &(RankIndex, i64)| (Reverse(ns), rank));
            if kept.len() > KEPT {
                kept.select_nth_unstable_by_key(KEPT, order);
                *kept = kept[..KEPT].to_vec();
            }
            kept.sort_unstable_by_key(order);
        }
    }

    pub fn finish(&mut self, subject: &Subject, iterations: &mut Iterations) {
        self.settle(iterations);
        let others = (subject.seen.len() as i64 - 1).max(1);
        for (iteration, late) in iterations.each.iter_mut().zip(&self.each) {
            if subject.window.contains(RunTime(iteration.start_ns + iteration.duration_ns / 2)) {
                iteration.late_rank = late.first().map(|&(rank, _)| subject.world_rank(rank));
                iteration.late_ns = Some(late.first().map_or(0, |&(_, ns)| ns / others));
            }
        }
    }

    /// The median, over the steady iterations, of how long a few ranks made each of the others wait.
    pub fn median_ns(&self, subject: &Subject, iterations: &Iterations, ranks: &[RankIndex]) -> Option<i64> {
        let others = subject
            .seen
            .len()
            .checked_sub(ranks.len())
            .filter(|&others| others > 0 && ranks.len() <= KEPT)?;
        let cost = |late: &Vec<(RankIndex, i64)>| {
            late.iter().filter(|it| ranks.contains(&it.0)).map(|it| it.1).sum()
        };
        Some(
            median(self.each.iter().skip(iterations.warmup).map(cost))? / (others * iterations.stride) as i64,
        )
    }
}
