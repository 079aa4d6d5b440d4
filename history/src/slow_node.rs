//! Nodes whose runs are slow where the same points' runs elsewhere are not.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use statrs::function::factorial::ln_binomial;

/// The chance that any node is named by luck.
const RISK: f64 = 0.05;

/// One of tonight's runs.
pub(crate) struct Placed<'a> {
    pub nodes: &'a [String],
    /// How much worse than its point's baseline it is, as a logarithm.
    pub excess: f64,
}

/// A node, or several that were always used together.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowNode {
    /// Their names.
    pub nodes: Vec<String>,
    /// How many runs used them.
    pub runs: usize,
    /// How many of those were slow.
    pub slow_runs: usize,
    /// How many runs did not.
    pub other_runs: usize,
    /// How many of those were slow.
    pub other_slow_runs: usize,
}

/// The nodes that split the runs of a point that has changed by `shift` into two groups that are far apart,
/// of which the one without them has not changed.
pub(crate) fn of_point(runs: &[Placed], shift: f64, repeat_noise: f64) -> Option<SlowNode> {
    let (slow, fine): (Vec<&Placed>, Vec<&Placed>) = runs.iter().partition(|run| run.excess > shift / 2.0);
    let fastest = slow.iter().map(|run| run.excess).reduce(f64::min)?;
    let slowest = fine.iter().map(|run| run.excess).reduce(f64::max)?;
    let splits = |node: &&String| {
        slow.iter().all(|run| run.nodes.contains(node)) && !fine.iter().any(|run| run.nodes.contains(node))
    };
    let nodes: Vec<String> = slow[0].nodes.iter().filter(splits).cloned().collect();
    (slow.len() >= 2 && fastest - slowest > 3.0 * repeat_noise && !nodes.is_empty()).then_some(SlowNode {
        nodes,
        runs: slow.len(),
        slow_runs: slow.len(),
        other_runs: fine.len(),
        other_slow_runs: 0,
    })
}

/// The nodes that the slow runs of a whole night have in common. `points` has each point's runs, and the excess
/// from which one of them is slow. Runs are compared only within a point, so that a node is not blamed for
/// having been given a point that regressed.
pub(crate) fn of_night(points: &[(Vec<Placed>, f64)]) -> Vec<SlowNode> {
    let slow_count =
        |(runs, limit): &(Vec<Placed>, f64)| runs.iter().filter(|run| run.excess > *limit).count();
    let points: Vec<_> = points.iter().filter(|point| slow_count(point) < point.0.len()).collect();
    let (all_runs, all_slow): (usize, usize) =
        (points.iter().map(|it| it.0.len()).sum(), points.iter().map(|it| slow_count(it)).sum());
    let mut uses: BTreeMap<&String, BTreeSet<(usize, usize)>> = BTreeMap::new();
    for (point, (runs, _)) in points.iter().enumerate() {
        for (at, run) in runs.iter().enumerate() {
            run.nodes.iter().for_each(|node| _ = uses.entry(node).or_default().insert((point, at)));
        }
    }
    let mut groups: BTreeMap<BTreeSet<(usize, usize)>, Vec<String>> = BTreeMap::new();
    uses.into_iter().for_each(|(node, runs)| groups.entry(runs).or_default().push(node.clone()));
    let tested = groups.len() as f64;

    let judge = |(runs, nodes): (BTreeSet<(usize, usize)>, Vec<String>)| {
        let slow_runs =
            runs.iter().filter(|&&(point, at)| points[point].0[at].excess > points[point].1).count();
        let (other_runs, other_slow_runs) = (all_runs - runs.len(), all_slow - slow_runs);
        if slow_runs < 2 || 4 * slow_runs < 3 * runs.len() || 4 * other_slow_runs > other_runs {
            return None;
        }
        let strata = runs.iter().map(|it| it.0).collect::<Vec<_>>();
        let strata = strata.chunk_by(|a, b| a == b).map(|there| {
            let point = points[there[0]];
            (point.0.len(), slow_count(point), there.len())
        });
        (chance_of_at_least(slow_runs, strata) * tested < RISK).then_some(SlowNode {
            nodes,
            runs: runs.len(),
            slow_runs,
            other_runs,
            other_slow_runs,
        })
    };
    groups.into_iter().filter_map(judge).collect()
}

/// Fisher's exact test over strata, each of which has so many runs, slow runs, and runs on the node.
fn chance_of_at_least(hits: usize, strata: impl Iterator<Item = (usize, usize, usize)>) -> f64 {
    let ways = |of: usize, chosen: usize| ln_binomial(of as u64, chosen as u64);
    let mut chances = vec![1.0];
    for (runs, slow, there) in strata {
        let mut next = vec![0.0; chances.len() + slow.min(there)];
        for own in 0..=slow.min(there) {
            let chance = (ways(slow, own) + ways(runs - slow, there - own) - ways(runs, there)).exp();
            chances.iter().enumerate().for_each(|(earlier, so_far)| next[earlier + own] += so_far * chance);
        }
        chances = next;
    }
    chances.iter().skip(hits).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_test_counts_the_ways() {
        // Two of five runs are slow and two are on the node: they are the same two in 1 way of 10, and share none in 3.
        let chance = |hits, points| chance_of_at_least(hits, std::iter::repeat_n((5, 2, 2), points));
        for (found, expected) in [(chance(2, 1), 0.1), (chance(1, 1), 0.7), (chance(4, 2), 0.01)] {
            assert!((found - expected).abs() < 1e-9);
        }
    }
}
