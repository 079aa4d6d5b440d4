//! The table of the activities that caused the most waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use super::delay::Costs;
use super::functions::{Pool, Question};
use super::label::Label;
use crate::graph::ActivityId;
use crate::rank_index::RankIndex;
use crate::{ActivityKind, Cause, FunctionCost};

/// How many causes are split among functions, and among how many.
const MOST_SPLIT: usize = 5;

/// The waiting that the activities of one label caused.
#[derive(Default)]
struct Caused {
    activities: FxHashSet<ActivityId>,
    by_rank: BTreeMap<RankIndex, i64>,
}

/// Each with the question that splits it among functions.
pub fn list(subject: &Subject, costs: &Costs) -> (Vec<Cause>, Vec<Question>) {
    let mut by_activity: FxHashMap<ActivityId, Vec<(RankIndex, i64)>> = FxHashMap::default();
    for (rank, caused) in RankIndex::up_to(costs.caused.len()).zip(&costs.caused) {
        for (&activity, &ns) in caused.iter().filter(|(_, ns)| **ns > 0) {
            by_activity.entry(activity).or_default().push((rank, ns));
        }
    }
    let mut by_label: BTreeMap<Label, Caused> = BTreeMap::new();
    for (activity, shares) in by_activity {
        let caused = by_label.entry(subject.label(activity)).or_default();
        caused.activities.insert(activity);
        shares.into_iter().for_each(|(rank, ns)| *caused.by_rank.entry(rank).or_default() += ns);
    }
    let mut all: Vec<(Label, Caused)> = by_label.into_iter().collect();
    all.sort_by_cached_key(|(_, caused)| Reverse(caused.by_rank.values().sum::<i64>()));
    let (mut causes, mut questions) = (Vec::new(), Vec::new());
    for (Label { kind, name }, Caused { mut activities, by_rank }) in
        all.into_iter().take(crate::MOST_ROWS.causes)
    {
        if causes.len() >= MOST_SPLIT || !matches!(kind, ActivityKind::Code | ActivityKind::Range) {
            activities.clear();
        }
        let caused_ns = by_rank.values().sum();
        let late = foremost(by_rank.into_iter());
        let others = subject.others(&late);
        causes.push(Cause { kind, name, caused_ns, ranks: subject.ranks_at(&late), functions: Vec::new() });
        questions.push(Question { activities, sides: [late, others] });
    }
    (causes, questions)
}

pub fn split(subject: &Subject, cause: &mut Cause, pool: &Pool) {
    let cost = |(function, share): (String, f64)| FunctionCost {
        function,
        caused_ns: (share * cause.caused_ns as f64) as i64,
    };
    cause.functions = pool.shares(subject.timeline).into_iter().take(MOST_SPLIT).map(cost).collect();
}

/// The fewest ranks that have nine tenths of the sum, in order.
pub fn foremost(values: impl Iterator<Item = (RankIndex, i64)>) -> Vec<RankIndex> {
    let mut values: Vec<(RankIndex, i64)> = values.collect();
    values.sort_by_key(|&(_, ns)| Reverse(ns));
    let (whole, mut taken) = (values.iter().map(|it| it.1 as f64).sum::<f64>(), 0.0);
    let enough = values.iter().take_while(|&&(_, ns)| {
        taken += ns as f64;
        taken - (ns as f64) < 0.9 * whole
    });
    let mut ranks: Vec<RankIndex> = enough.map(|it| it.0).collect();
    ranks.sort_unstable();
    ranks
}
