//! The table of the activities that caused the most waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use super::delay::Costs;
use super::functions::{Pool, Question};
use super::label::Label;
use crate::graph::ActivityId;
use crate::{ActivityKind, Cause, FunctionCost};

const MOST_CAUSES: usize = 20;
/// How many of them are split among functions, and among how many.
const MOST_SPLIT: usize = 5;

/// Each with the question that splits it among functions.
pub fn list(subject: &Subject, costs: &Costs) -> (Vec<Cause>, Vec<Question>) {
    let mut by_activity: FxHashMap<ActivityId, Vec<(usize, i64)>> = FxHashMap::default();
    for (place, caused) in costs.caused.iter().enumerate() {
        for (&activity, &ns) in caused.iter().filter(|(_, ns)| **ns > 0) {
            by_activity.entry(activity).or_default().push((place, ns));
        }
    }
    let mut by_label: BTreeMap<Label, (FxHashSet<ActivityId>, BTreeMap<usize, i64>)> = BTreeMap::new();
    for (activity, shares) in by_activity {
        let (activities, by_place) = by_label.entry(subject.label(activity)).or_default();
        activities.insert(activity);
        shares.into_iter().for_each(|(place, ns)| *by_place.entry(place).or_default() += ns);
    }
    let mut all: Vec<_> = by_label.into_iter().collect();
    all.sort_by_cached_key(|(_, (_, by_place))| Reverse(by_place.values().sum::<i64>()));
    let rows =
        all.into_iter().take(MOST_CAUSES).enumerate().map(|(index, (label, (mut activities, by_place)))| {
            let late = foremost(by_place.iter().map(|(&place, &ns)| (place, ns)));
            if index >= MOST_SPLIT || !matches!(label.kind, ActivityKind::Code | ActivityKind::Range) {
                activities.clear();
            }
            let (ranks, caused_ns) = (subject.ranks_at(&late), by_place.values().sum());
            let others = subject.others(&late);
            let cause = Cause { kind: label.kind, name: label.name, caused_ns, ranks, functions: Vec::new() };
            (cause, Question { activities, places: [late, others] })
        });
    rows.unzip()
}

pub fn split(subject: &Subject, cause: &mut Cause, pool: &Pool) {
    let cost = |(function, share): (String, f64)| FunctionCost {
        function,
        caused_ns: (share * cause.caused_ns as f64) as i64,
    };
    cause.functions = pool.shares(subject.timeline).into_iter().take(MOST_SPLIT).map(cost).collect();
}

/// The fewest places that have nine tenths of the sum, in order.
pub fn foremost(values: impl Iterator<Item = (usize, i64)>) -> Vec<usize> {
    let mut values: Vec<(usize, i64)> = values.collect();
    values.sort_by_key(|&(_, ns)| Reverse(ns));
    let (whole, mut taken) = (values.iter().map(|it| it.1 as f64).sum::<f64>(), 0.0);
    let enough = values.iter().take_while(|&&(_, ns)| {
        taken += ns as f64;
        taken - (ns as f64) < 0.9 * whole
    });
    let mut places: Vec<usize> = enough.map(|it| it.0).collect();
    places.sort_unstable();
    places
}
