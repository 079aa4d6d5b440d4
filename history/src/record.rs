//! What a sweep hands to the history: a night, its points and their runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Disturbance, Summary};

/// One execution of a sweep, whatever the hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Night {
    /// The sweep's name. A history may hold several sweeps, which are judged apart.
    pub sweep: String,
    /// Counts from 1 within its sweep.
    pub number: u32,
    /// When it began, in RFC 3339 with the local offset.
    pub started: String,
    /// What was checked out; `None` outside a git repository.
    pub commit: Option<Commit>,
    /// How it is judged.
    pub criteria: Criteria,
}

impl Night {
    /// The day on which it began.
    pub fn date(&self) -> &str {
        self.started.get(..10).unwrap_or(&self.started)
    }
}

/// A night that never began, since its `build` failed.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedBuild {
    /// As for a night.
    pub started: String,
    /// What was checked out afterward.
    pub commit: Option<Commit>,
    /// How it failed.
    pub failure: String,
    /// The last night before it.
    pub after_night: u32,
}

/// The state of a git checkout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The full hash.
    pub id: String,
    /// Whether tracked files had changes that were not committed.
    pub dirty: bool,
}

impl Commit {
    /// As `git log --oneline` shows the hash.
    pub fn short(&self) -> &str {
        self.id.get(..7).unwrap_or(&self.id)
    }
}

impl std::fmt::Display for Commit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}{}", self.short(), if self.dirty { "-dirty" } else { "" })
    }
}

/// What is judged, and how strictly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Criteria {
    /// The smallest change that gets a verdict, as a ratio: 0.02 is 2%.
    pub threshold: f64,
    /// Which time stands for a run.
    pub time: Timing,
    /// What the ideal is when the number of ranks grows.
    pub scaling: Scaling,
    /// The figures of merit, in file order.
    pub figures: Vec<(String, Better)>,
}

impl Default for Criteria {
    fn default() -> Self {
        Self { threshold: 0.02, time: Timing::Wall, scaling: Scaling::Strong, figures: Vec::new() }
    }
}

/// Which time stands for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// From the first rank's start to the last rank's end.
    Wall,
    /// The report's window, which leaves out start-up and shut-down.
    Window,
}

/// How the problem's size goes with the number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scaling {
    /// It is fixed.
    Strong,
    /// It grows in step.
    Weak,
}

/// The direction in which a number improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    /// As a time does.
    Lower,
    /// As a rate does.
    Higher,
}

impl Better {
    /// The factor that makes a change for the worse positive.
    pub(crate) fn sign(self) -> f64 {
        if self == Better::Lower { 1.0 } else { -1.0 }
    }
}

/// A value for each parameter of the matrix, in file order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point(pub Vec<(String, String)>);

impl Point {
    /// `n=2 steps=200`, or `default` where there is no matrix.
    pub fn label(&self) -> String {
        let pair = |(name, value): &(String, String)| {
            if value.is_empty() || value.contains(char::is_whitespace) {
                format!("{name}=\"{value}\"")
            } else {
                format!("{name}={value}")
            }
        };
        if self.0.is_empty() {
            return "default".into();
        }
        self.0.iter().map(pair).collect::<Vec<_>>().join(" ")
    }

    /// The parameters by name. Reordering the matrix does not make a point another one.
    pub fn by_name(&self) -> BTreeMap<String, String> {
        self.0.iter().cloned().collect()
    }
}

/// One measured run of a point.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// Counts from 1 within its point and night.
    pub repeat: u32,
    /// A hash of the job as it was run, which shows when the file was edited.
    pub definition: String,
    /// Why it did not complete; `None` if it did.
    pub failure: Option<String>,
    /// What the machine did to it, if it completed and no attempt was spared. It is then not judged.
    pub disturbance: Option<Disturbance>,
    /// How often it was started.
    pub attempts: u32,
    /// Its run directory, relative to the history's; `None` if it never started.
    pub path: Option<String>,
    /// From the start of its script, `setup` included, to the launcher's end.
    pub launch_ns: Option<i64>,
    /// Its profile.
    pub summary: Summary,
    /// The figures of merit that its output held.
    pub figures: BTreeMap<String, f64>,
}

impl Run {
    /// Whether it completed undisturbed, and so is a measure of the code.
    pub fn is_judged(&self) -> bool {
        self.failure.is_none() && self.disturbance.is_none()
    }
}

/// A run in its place in the history, without the bulk of its profile: its summary has no ranks, parts or account.
#[derive(Clone, Debug)]
pub struct StoredRun {
    pub(crate) id: i64,
    /// The number of its night.
    pub night: u32,
    /// How many ranks its whole summary has.
    pub ranks: Option<u32>,
    /// Their useful time together.
    pub useful_ns: Option<i64>,
    pub(crate) run: Run,
}

impl std::ops::Deref for StoredRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}
