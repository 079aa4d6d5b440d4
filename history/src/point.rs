//! One point of a night: its measures, their verdicts, and what explains them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::slow_node::Placed;
use crate::statistics::{Judgement, Verdict};
use crate::{Better, Commit, Difference, Disturbance, PartChange, SlowNode, StoredRun, Timing};

/// The name of the measure that every point has.
pub const TIME: &str = "time";
/// That of the one which a point has only once it has changed, or may have.
pub const PEAK_MEMORY: &str = "peak_memory_bytes";

/// One point.
#[derive(Clone, Debug)]
pub struct PointAssessment {
    /// As in `n=2 steps=200`.
    pub label: String,
    /// Its parameters.
    pub parameters: BTreeMap<String, String>,
    /// The worst of its measures' verdicts.
    pub verdict: Verdict,
    /// When the change began.
    pub since: Option<Since>,
    /// How tonight's profile differs from the baseline's, if the point has changed.
    pub difference: Option<Difference>,
    /// The latest change, if there was another after the first.
    pub latest_step: Option<Step>,
    /// The node that explains the change, if one does.
    pub slow_node: Option<SlowNode>,
    /// Its time in seconds, then its figures of merit, and then perhaps its peak memory in bytes.
    pub measures: Vec<Measure>,
    /// The measures for which no run gave a value above zero.
    pub unmeasured: Vec<String>,
    /// Those of them that recent nights had, each with its runs.
    pub lapsed: Vec<(String, Vec<MeasuredRun>)>,
    /// The runs of recent nights that failed.
    pub failed_runs: Vec<FailedRun>,
    /// How many of tonight's runs completed.
    pub runs_completed: usize,
    /// Why each of the others did not.
    pub failures: Vec<String>,
    /// What the machine did to those that completed and are not judged.
    pub disturbances: Vec<Disturbance>,
    /// A typical run of tonight, relative to the history's directory.
    pub run: Option<String>,
    /// One of the baseline, if the point has changed.
    pub baseline_run: Option<String>,
    pub(crate) id: i64,
    pub(crate) tonight: Vec<StoredRun>,
}

/// The beginning of a change.
#[derive(Clone, Debug, Serialize)]
pub struct Since {
    /// Its first night.
    pub night: u32,
    /// The day on which that night began.
    #[serde(skip)]
    pub date: String,
    /// That night's commit.
    pub commit: Option<Commit>,
    /// The last night before that on which the point was judged, and was no spike.
    pub previous_night: u32,
    /// And its commit. The change lies after it.
    pub previous_commit: Option<Commit>,
}

/// A change on top of an earlier one.
#[derive(Clone, Debug)]
pub struct Step {
    /// When it began.
    pub since: Since,
    /// The level after it over the level just before, minus one.
    pub change: f64,
    /// The part that explains it, if any does.
    pub cause: Option<PartChange>,
}

/// One number of a point.
#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    /// `time`, or the name of a figure of merit.
    pub name: String,
    /// Its direction.
    pub better: Better,
    /// Its verdict.
    #[serde(flatten)]
    pub judgement: Judgement,
    /// The recent nights' numbers and medians, in order.
    pub trend: Vec<(u32, f64)>,
    /// The runs of those nights.
    #[serde(skip)]
    pub runs: Vec<MeasuredRun>,
    #[serde(skip)]
    pub(crate) source: Source,
}

/// What one run gave for a measure.
#[derive(Clone, Debug)]
pub struct MeasuredRun {
    /// The number of its night.
    pub night: u32,
    /// The value.
    pub value: f64,
    /// Its run directory, relative to the history's.
    pub path: Option<String>,
}

/// A run that gave no values.
#[derive(Clone, Debug)]
pub struct FailedRun {
    /// The number of its night.
    pub night: u32,
    /// Why.
    pub failure: String,
    /// Its run directory, relative to the history's.
    pub path: Option<String>,
}

/// Where a measure's values come from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Profile(Timing),
    /// For a job none of whose ranks were captured.
    Launch,
    Figure(String),
    PeakMemory,
}

impl Source {
    /// `None` unless the run is judged and the value has a logarithm.
    pub fn value(&self, run: &StoredRun) -> Option<f64> {
        let seconds = |ns: Option<i64>| ns.map(|ns| ns as f64 / 1e9);
        let value = match self {
            Source::Profile(Timing::Wall) => seconds(run.summary.wall_ns),
            Source::Profile(Timing::Window) => seconds(run.summary.window_ns),
            Source::Launch => seconds(run.launch_ns),
            Source::PeakMemory => run.summary.inside.peak_memory_bytes.map(|bytes| bytes as f64),
            Source::Figure(name) => run.figures.get(name).copied(),
        };
        value.filter(|&value| run.is_judged() && value > 0.0)
    }
}

impl PointAssessment {
    /// The measure that gives the point its verdict.
    pub fn deciding(&self) -> Option<&Measure> {
        self.measures.iter().min_by_key(|measure| measure.judgement.verdict)
    }

    pub(crate) fn judged_runs(&self) -> impl Iterator<Item = &StoredRun> {
        self.tonight.iter().filter(|run| run.is_judged())
    }

    /// Tonight's runs against the baseline of one of its measures.
    pub(crate) fn placed(&self, measure: &Measure) -> Vec<Placed<'_>> {
        let excess = |run| {
            Some((measure.source.value(run)? / measure.judgement.baseline?).ln() * measure.better.sign())
        };
        self.tonight
            .iter()
            .filter_map(|run| Some(Placed { nodes: &run.summary.nodes, excess: excess(run)? }))
            .collect()
    }
}
