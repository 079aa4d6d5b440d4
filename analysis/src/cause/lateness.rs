//! Who was late in each iteration.

use std::cmp::Reverse;

use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;

use super::Subject;
use crate::Iterations;
use crate::math::statistics::median;

/// How many ranks are kept for each iteration.
const KEPT: usize = 8;
/// So many costs are summed before the largest of each iteration are picked.
const MOST_OPEN: usize = 100_000;

/// For each iteration, the places that caused the most waiting, most first.
#[derive(Default)]
pub struct Lateness {
    each: Vec<Vec<(usize, i64)>>,
    /// By iteration and place, the costs that are not in `each` yet.
    costs: FxHashMap<(u32, u32), i64>,
}

impl Lateness {
    /// Only an iteration's largest costs outlast a `settle`, so all of its own should come close together.
    #[inline]
    pub fn add(&mut self, iterations: &Iterations, place: usize, time: RunTime, cost_ns: i64) {
        if let Some(iteration) = (cost_ns > 0).then(|| iterations.at(time)).flatten() {
            *self.costs.entry((iteration as u32, place as u32)).or_default() += cost_ns;
            if self.costs.len() >= MOST_OPEN {
                self.settle(iterations);
            }
        }
    }

    fn settle(&mut self, iterations: &Iterations) {
        self.each.resize(iterations.each.len(), Vec::new());
        let mut touched = vec![false; self.each.len()];
        self.costs.keys().for_each(|&(iteration, _)| touched[iteration as usize] = true);
        let touched = || (0..).zip(&touched).filter_map(|(iteration, &is)| is.then_some(iteration));
        for iteration in touched() {
            for (place, ns) in self.each[iteration].drain(..) {
                *self.costs.entry((iteration as u32, place as u32)).or_default() += ns;
            }
        }
        self.costs
            .drain()
            .for_each(|((iteration, place), ns)| self.each[iteration as usize].push((place as usize, ns)));
        for iteration in touched() {
            let (kept, order) =
                (&mut self.each[iteration], |&(place, ns): &(usize, i64)| (Reverse(ns), place));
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
