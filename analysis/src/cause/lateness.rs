//! Who was late in each iteration.

use std::cmp::Reverse;

use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;

use super::Subject;
use crate::Iterations;
use crate::statistics::median;

/// How many ranks are kept for each iteration.
const KEPT: usize = 8;

/// For each iteration, the places that caused the most waiting, most first.
#[derive(Default)]
pub struct Lateness {
    each: Vec<Vec<(usize, i64)>>,
    current: Option<usize>,
    costs: FxHashMap<usize, i64>,
}

impl Lateness {
    /// Costs should come about in order of time, forward or backward.
    pub fn add(&mut self, iterations: &Iterations, place: usize, time: RunTime, cost_ns: i64) {
        let iteration = iterations.at(time);
        if iteration != self.current {
            self.settle();
            self.each.resize(iterations.each.len(), Vec::new());
            self.current = iteration;
        }
        *self.costs.entry(place).or_default() += cost_ns;
    }

    fn settle(&mut self) {
        if let Some(kept) = self.current.map(|iteration| &mut self.each[iteration]) {
            kept.drain(..).for_each(|(place, ns)| *self.costs.entry(place).or_default() += ns);
            let mut all: Vec<(usize, i64)> = self.costs.drain().filter(|it| it.1 > 0).collect();
            all.sort_unstable_by_key(|&(place, ns)| (Reverse(ns), place));
            kept.extend(all.into_iter().take(KEPT));
        }
        self.costs.clear();
    }

    pub fn finish(&mut self, subject: &Subject, iterations: &mut Iterations) {
        self.settle();
        self.each.resize(iterations.each.len(), Vec::new());
        let others = (subject.seen.len() as i64 - 1).max(1);
        for (iteration, late) in iterations.each.iter_mut().zip(&self.each) {
            if subject.window.contains(RunTime(iteration.start_ns + iteration.duration_ns / 2)) {
                iteration.late_rank = late.first().map(|&(place, _)| subject.rank(place));
                iteration.late_ns = Some(late.first().map_or(0, |&(_, ns)| ns / others));
            }
        }
    }

    /// The median, over the steady iterations, of how long a few ranks made each of the others wait.
    pub fn median_ns(&self, subject: &Subject, iterations: &Iterations, places: &[usize]) -> Option<i64> {
        let others = subject
            .seen
            .len()
            .checked_sub(places.len())
            .filter(|&others| others > 0 && places.len() <= KEPT)?;
        let cost =
            |late: &Vec<(usize, i64)>| late.iter().filter(|it| places.contains(&it.0)).map(|it| it.1).sum();
        Some(
            median(self.each.iter().skip(iterations.warmup).map(cost))? / (others * iterations.stride) as i64,
        )
    }
}
