//! Clocks that differ only by an offset, where nothing shows that they drift.
//!
//! A few collectives say next to nothing about rates, so a fit to them has a slope that is noise, and
//! that would stretch every duration on the node.

use std::collections::BTreeMap;

use super::{ClockModel, Evidence, Knot, with_hard_bound};
use crate::RunTime;

/// Offsets that have not settled by now are taken not to exist.
const MAX_ROUNDS: usize = 64;

/// Offsets near those of the `fitted` clocks that respect all the evidence, if there are any.
pub fn level(fitted: &[ClockModel], reference: usize, evidence: &[&Evidence]) -> Option<Vec<ClockModel>> {
    let mut least: BTreeMap<(usize, usize), i64> = BTreeMap::new();
    for (pair, points) in evidence.iter().flat_map(|it| it.links()) {
        for (_, difference) in points {
            least.entry(pair).and_modify(|it| *it = difference.min(*it)).or_insert(difference);
        }
    }
    // What is added to a node's reading.
    let median = |clock: &ClockModel| {
        let mut offsets: Vec<i64> = clock.knots().iter().map(|it| it.aligned_ns.0 - it.raw_ns.0).collect();
        let middle = offsets.len() / 2;
        *offsets.select_nth_unstable(middle).1
    };
    let mut offsets: Vec<i64> = fitted.iter().map(median).collect();
    let mut settle = || {
        let mut is_settled = true;
        for (&(from, to), difference) in &least {
            let needed = offsets[from].saturating_sub(*difference);
            is_settled &= offsets[to] >= needed;
            offsets[to] = offsets[to].max(needed);
        }
        is_settled
    };
    (0..MAX_ROUNDS).find(|_| settle())?;

    let moved = offsets[reference] - median(&fitted[reference]);
    let levelled = |(clock, offset): (&ClockModel, &i64)| {
        let knot = |&knot: &Knot| Knot { aligned_ns: RunTime(knot.raw_ns.0 + (offset - moved)), ..knot };
        with_hard_bound(&ClockModel::new(clock.knots().iter().map(knot)), clock)
    };
    Some(fitted.iter().zip(&offsets).map(levelled).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::{NodeSpan, fit};
    use crate::{NodeTime, WallAnchor};

    /// For a second, two nodes send each other messages that take 30 to 50 µs. The second's clock is an
    /// hour ahead.
    fn levelled(drift_ppm: i64) -> Option<Vec<ClockModel>> {
        let reading =
            |node: i64, ns: i64| NodeTime(ns + node * (3_600_000_000_000 + ns * drift_ppm / 1_000_000));
        let mut evidence = Evidence::default();
        for step in 1..=20 {
            let (from, sent) = (step % 2, step * 50_000_000);
            let received = reading(1 - from, sent + 30_000 + from * step * 1000);
            evidence.observe(from as usize, reading(from, sent), 1 - from as usize, received);
        }
        let span = |node| NodeSpan {
            wall: WallAnchor::default(),
            used: Some((reading(node, 0), reading(node, 1 << 30))),
        };
        level(&fit(&[span(0), span(1)], 0, &[&evidence]).unwrap(), 0, &[&evidence])
    }

    #[test]
    fn durations_are_kept_exactly_unless_the_evidence_shows_a_drift() {
        let clock = &levelled(0).unwrap()[1];
        let [first, last] = [0, 1_000_000_000].map(|ns| NodeTime(3_600_000_000_000 + ns));
        assert_eq!(clock.align(last) - clock.align(first), last - first);
        assert!(clock.align(first).0.abs() <= clock.bound_ns(first, last).unwrap().min(31_000));
        assert!(levelled(200).is_none());
    }
}
