//! Moves knots until no evidence runs backward.
//!
//! The middle of each node's range is right at the knots, but the line between two knots can still
//! cut a tight message. Each such message pushes the four knots around it apart, a little further
//! than it must, which settles after few rounds whenever there is room for all of them.

use super::{ClockModel, Knot};
use crate::{NodeTime, RunTime};

/// Covers the rounding of the knots and of `align`.
const MARGIN_NS: f64 = 4.0;
const OVERSHOOT: f64 = 1.5;
const MAX_STEPS: usize = 200_000_000;
const MAX_ROUNDS: usize = 20_000;

/// `slack + Σ weight × shift` must not be negative.
struct Constraint {
    slack_ns: f64,
    terms: [(usize, f64); 4],
}

/// `orders` are pairs of (node, time) of which the first came before the second.
pub fn polish(
    models: Vec<ClockModel>,
    reference: usize,
    orders: impl Iterator<Item = [(usize, NodeTime); 2]>,
) -> Vec<ClockModel> {
    let stride = models.iter().map(|model| model.knots().len()).max().unwrap_or(0);
    let terms = |(node, time): (usize, NodeTime), sign: f64| {
        let knots = models[node].knots();
        let next = knots.partition_point(|knot| knot.raw_ns <= time);
        let (from, to) = (knots.get(next.checked_sub(1)?)?, knots.get(next)?);
        let share = (time - from.raw_ns) as f64 / (to.raw_ns - from.raw_ns) as f64;
        let sign = if node == reference { 0.0 } else { sign };
        Some([(node * stride + next - 1, sign * (1.0 - share)), (node * stride + next, sign * share)])
    };
    let constraint = |[before, after]: [(usize, NodeTime); 2]| {
        let ([a, b], [c, d]) = (terms(before, -1.0)?, terms(after, 1.0)?);
        let slack_ns = (models[after.0].align(after.1) - models[before.0].align(before.1)) as f64;
        Some(Constraint { slack_ns, terms: [a, b, c, d] })
    };
    let constraints: Vec<Constraint> = orders.filter_map(constraint).collect();

    let mut shifts = vec![0.0; models.len() * stride];
    for _ in 0..(MAX_STEPS / constraints.len().max(1)).min(MAX_ROUNDS) {
        let mut settled = true;
        for Constraint { slack_ns, terms } in &constraints {
            let short =
                MARGIN_NS - slack_ns - terms.iter().map(|&(knot, weight)| weight * shifts[knot]).sum::<f64>();
            if short > 0.0 {
                let step =
                    (OVERSHOOT * short + 1.0) / terms.iter().map(|(_, weight)| weight * weight).sum::<f64>();
                terms.iter().for_each(|&(knot, weight)| shifts[knot] += step * weight);
                settled = false;
            }
        }
        if settled {
            break;
        }
    }

    let shifted = |(knot, shift): (&Knot, &f64)| {
        let shift = shift.round().clamp(-1e17, 1e17) as i64;
        Knot {
            aligned_ns: RunTime(knot.aligned_ns.0 + shift),
            bound_ns: knot.bound_ns.map(|it| it + shift.abs()),
            ..*knot
        }
    };
    let rebuilt = |(model, shifts): (&ClockModel, &[f64])| {
        ClockModel::new(model.knots().iter().zip(shifts).map(shifted))
    };
    models.iter().zip(shifts.chunks(stride)).map(rebuilt).collect()
}
