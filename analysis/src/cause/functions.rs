//! Which functions a rank spends its extra time in. Samples are too sparse for one stretch of code,
//! so those of all its instances are pooled, and compared with the other ranks'.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::cpu::Method;
use rankscope_trace::{State, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::python::Weights;
use super::{Subject, call_path, sampled_nodes};
use crate::Sampled;
use crate::findings::thresholds::{MOST_OF_THE_EXCESS, MOST_RANKS_READ, TRACE_OF_THE_EXCESS};
use crate::graph::ActivityId;
use crate::measure::hotspots::user_frame;
use crate::rank_index::RankIndex;

/// Some activities, on the late ranks and on others.
pub struct Question {
    pub activities: FxHashSet<ActivityId>,
    pub sides: [Vec<RankIndex>; 2],
}

/// The mean weight of each state and stack on a late rank, and on another.
#[derive(Default)]
pub struct Pool(pub Weights);

/// A rank's part in a question.
struct Part {
    question: usize,
    side: usize,
    /// The rank's share of that side.
    share: f64,
}

pub fn pool(subject: &Subject, questions: &[Question]) -> Result<Vec<Pool>> {
    let Subject { timeline, ranks, .. } = *subject;
    let mut pools: Vec<Pool> = questions.iter().map(|_| Pool::default()).collect();
    let mut parts: BTreeMap<RankIndex, Vec<Part>> = BTreeMap::new();
    for (index, question) in questions.iter().enumerate().filter(|(_, it)| !it.activities.is_empty()) {
        for (side, indices) in question.sides.iter().enumerate() {
            let is_sampled = |&&rank: &&RankIndex| {
                timeline.sampling(&ranks[rank]).method.is_some_and(|it| it != Method::Histogram)
            };
            let chosen: Vec<RankIndex> = indices
                .iter()
                .filter(is_sampled)
                .step_by(indices.len().div_ceil(MOST_RANKS_READ).max(1))
                .copied()
                .collect();
            for &rank in &chosen {
                parts.entry(rank).or_default().push(Part {
                    question: index,
                    side,
                    share: 1.0 / chosen.len() as f64,
                });
            }
        }
    }
    if parts.is_empty() {
        return Ok(pools);
    }
    sampled_nodes::for_each(subject, &Vec::from_iter(parts.keys().copied()), |node, samples| {
        for sample in samples {
            let is_asked = |part: &&Part| questions[part.question].activities.contains(&node.activity);
            for &Part { question, side, share } in parts[&node.id.rank()].iter().filter(is_asked) {
                pools[question].0.entry((sample.state, sample.stack)).or_default()[side] +=
                    share * sample.weight_ns as f64;
            }
        }
    })?;
    Ok(pools)
}

impl Pool {
    fn extra(&self, counts: impl Fn(State) -> bool) -> f64 {
        self.0.iter().filter(|((state, _), _)| counts(*state)).map(|(_, [late, other])| late - other).sum()
    }

    /// `None` if the samples account for too little of `excess_ns`, or spread it too thinly.
    pub fn answer(&self, timeline: &Timeline, excess_ns: f64) -> Option<Sampled> {
        let extras = State::ALL.map(|state| (self.extra(|it| it == state), state));
        let (most, state) = extras.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        // More work on a shared core also means more waiting for the core.
        let late =
            |state| self.0.iter().filter(|(key, _)| key.0 == state).map(|(_, [late, _])| late).sum::<f64>();
        let slowdown = 1.0 + late(State::Runnable) / late(State::Running).max(1.0);
        let (running, is_on_core) = (extras[0].0, matches!(state, State::Running | State::Runnable));
        let is_work = running >= TRACE_OF_THE_EXCESS * excess_ns
            && running * slowdown >= MOST_OF_THE_EXCESS * excess_ns;
        let state = if is_on_core && is_work { State::Running } else { state };
        let is_enough =
            if state == State::Running { is_work } else { most >= MOST_OF_THE_EXCESS * excess_ns };
        // Time in the kernel has no stacks of its own for an ordinary user, and belongs with the code around it.
        let counts = |other: State| other == state || other.is_on_cpu() && state.is_on_cpu();
        let stacks = self.0.iter().filter(|((state, _), _)| counts(*state));
        let path = call_path::of(
            timeline,
            Vec::from_iter(stacks.map(|(&(_, stack), &weights)| (stack, weights))),
            state,
        );
        is_enough.then_some(Sampled { state, path })
    }

    /// The extra time by innermost function or by state, as shares of the whole, largest first.
    pub fn shares(&self, timeline: &Timeline) -> Vec<(String, f64)> {
        let mut extras: FxHashMap<String, f64> = FxHashMap::default();
        for (&(state, stack), [late, other]) in &self.0 {
            let function = user_frame(timeline, stack).filter(|_| state == State::Running);
            *extras
                .entry(function.map_or_else(|| format!("[{}]", state.name()), |it| it.function.into()))
                .or_default() += late - other;
        }
        let whole: f64 = extras.values().map(|extra| extra.max(0.0)).sum();
        let mut shares: Vec<_> =
            extras.into_iter().filter(|it| it.1 > 0.0).map(|(name, it)| (name, it / whole)).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        shares
    }
}
