//! Which functions a rank spends its extra time in. Samples are too sparse for one stretch of code,
//! so those of all its instances are pooled, and compared with the other ranks'.

use std::iter::Peekable;

use anyhow::Result;
use rankscope_trace::cpu::Method;
use rankscope_trace::timeline::Samples;
use rankscope_trace::{StackId, State, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use crate::Sampled;
use crate::graph::{ActivityId, Node, Side};
use crate::measure::hotspots::{own_frames, user_frame};
use crate::rank_index::RankIndex;

/// How many ranks on each side of a comparison are read.
const MOST_RANKS: usize = 16;

/// Some activities, on the late ranks and on others.
pub struct Question {
    pub activities: FxHashSet<ActivityId>,
    pub sides: [Vec<RankIndex>; 2],
}

/// The mean weight of each state and stack on a late rank, and on another.
#[derive(Default)]
pub struct Pool(FxHashMap<(State, StackId), [f64; 2]>);

/// A rank's samples, and the questions that it has a part in.
struct Reader {
    samples: Peekable<Samples>,
    parts: Vec<Part>,
}

struct Part {
    question: usize,
    side: usize,
    /// The rank's share of that side.
    share: f64,
}

pub fn pool(subject: &Subject, questions: &[Question]) -> Result<Vec<Pool>> {
    let Subject { timeline, ranks, .. } = *subject;
    let mut pools: Vec<Pool> = questions.iter().map(|_| Pool::default()).collect();
    let mut readers: FxHashMap<RankIndex, Reader> = FxHashMap::default();
    for (index, question) in questions.iter().enumerate().filter(|(_, it)| !it.activities.is_empty()) {
        for (side, indices) in question.sides.iter().enumerate() {
            let is_sampled = |&&rank: &&RankIndex| {
                timeline.sampling(&ranks[rank]).method.is_some_and(|it| it != Method::Histogram)
            };
            let chosen: Vec<RankIndex> = indices
                .iter()
                .filter(is_sampled)
                .step_by(indices.len().div_ceil(MOST_RANKS).max(1))
                .copied()
                .collect();
            for &rank in &chosen {
                let reader = readers.entry(rank).or_insert_with(|| Reader {
                    samples: timeline.samples(&ranks[rank]).peekable(),
                    parts: Vec::new(),
                });
                reader.parts.push(Part { question: index, side, share: 1.0 / chosen.len() as f64 });
            }
        }
    }
    if readers.is_empty() {
        return Ok(pools);
    }
    let mut indices: Vec<RankIndex> = readers.keys().copied().collect();
    indices.sort_unstable();
    let mut add = |node: &Node| -> Result<()> {
        let Some(Reader { samples, parts }) = readers.get_mut(&node.id.rank()) else { return Ok(()) };
        while let Some(sample) = samples.next_if(|it| it.as_ref().map_or(true, |it| it.time < node.time)) {
            let sample = sample?;
            let is_own = sample.thread == node.thread;
            if is_own && sample.time >= node.began && subject.window.contains(sample.time) {
                for &Part { question, side, share } in
                    parts.iter().filter(|part| questions[part.question].activities.contains(&node.activity))
                {
                    pools[question].0.entry((sample.state, sample.stack)).or_default()[side] +=
                        share * sample.weight_ns as f64;
                }
            }
        }
        Ok(())
    };
    let mut outcome = Ok(());
    subject.graph.by_lane(subject.window, &indices, |node| {
        if node.id.side() == Side::Host && outcome.is_ok() {
            outcome = add(node);
        }
    })?;
    outcome?;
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
        if is_on_core && running >= 0.05 * excess_ns && running * slowdown >= 0.4 * excess_ns {
            return self
                .function(timeline, State::Running)
                .map(|(function, line)| Sampled::Function(function, line));
        }
        (state != State::Running && most >= 0.4 * excess_ns)
            .then(|| Sampled::Elsewhere(state, self.function(timeline, state).map(|it| it.0)))
    }

    /// Of the functions that hold at least half of the extra time, the one that the other ranks have
    /// least of, and of those the innermost.
    fn function(&self, timeline: &Timeline, state: State) -> Option<(String, Option<String>)> {
        #[derive(Default)]
        struct Seen<'a> {
            weights: [f64; 2],
            depth: usize,
            lines: FxHashMap<(&'a str, u32), f64>,
        }
        let mut functions: FxHashMap<&str, Seen> = FxHashMap::default();
        for (&(_, stack), &[late, other]) in self.0.iter().filter(|(key, _)| key.0 == state) {
            let mut frames: Vec<_> = own_frames(timeline, stack).collect();
            frames.extend(user_frame(timeline, stack).filter(|_| frames.is_empty()));
            for (index, frame) in frames.iter().enumerate() {
                if frames[..index].iter().all(|inner| inner.function != frame.function) {
                    let seen = functions.entry(frame.function).or_default();
                    seen.weights = [seen.weights[0] + late, seen.weights[1] + other];
                    seen.depth = seen.depth.max(frames.len() - index);
                    if let Some(line) = frame.file.zip(frame.line) {
                        *seen.lines.entry(line).or_default() += late - other;
                    }
                }
            }
        }
        let least = 0.5 * self.extra(|it| it == state);
        functions.retain(|_, seen| seen.weights[0] - seen.weights[1] >= least && seen.weights[0] > 0.0);
        let usual = |seen: &Seen| seen.weights[1] / seen.weights[0];
        let rarest = functions.values().map(usual).fold(1.0, f64::min);
        let rare = functions.into_iter().filter(|(_, seen)| usual(seen) <= rarest + 0.1);
        let (function, seen) = rare.max_by_key(|(name, seen)| (seen.depth, *name))?;
        let line = seen.lines.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        let line =
            line.map(|((file, line), _)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)));
        Some((function.into(), line))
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
