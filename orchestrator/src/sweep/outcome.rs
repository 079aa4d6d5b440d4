//! `outcome.json` and `summary.json`, which a run writes itself so that nobody needs `sacct`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use rankscope_history::{Commit, Disturbance, Point, Run, Summary};
use serde::{Deserialize, Serialize};

use super::folders::{Attempts, NightDir, SweepDir};
use super::schedule::{RunId, Schedule};
use crate::run_dir::{look_afresh, read_json, write_json};

/// How one attempt at a run ended.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub commit: Option<Commit>,
    pub launch_ns: Option<i64>,
    pub figures: BTreeMap<String, f64>,
    /// What its owner should know, such as a figure that is not a number.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    /// By its own doing, which this describes.
    Failed(String),
    /// Cancelled after `profile.hang_timeout`.
    Hung,
    /// Stopped from outside. It cannot know by whom.
    Interrupted,
    /// Slurm had told it to make way, so it may have left early, whatever its exit code.
    Preempted,
    /// Slurm paused it, and its time includes the pause.
    Suspended,
    /// It completed, but the machine lost it time.
    Disturbed(Disturbance),
}

impl Ending {
    /// Why the run has failed, if another attempt would be no use.
    pub fn failure(&self) -> Option<String> {
        match self {
            Ending::Failed(why) => Some(why.clone()),
            Ending::Hung => Some("it hung, and was cancelled after `profile.hang_timeout`".into()),
            Ending::Completed
            | Ending::Interrupted
            | Ending::Preempted
            | Ending::Suspended
            | Ending::Disturbed(_) => None,
        }
    }

    pub fn disturbance(&self) -> Option<Disturbance> {
        if let Ending::Disturbed(disturbance) = self { Some(*disturbance) } else { None }
    }
}

impl Outcome {
    pub fn read(run_dir: &Path) -> Option<Outcome> {
        look_afresh(run_dir);
        read_json(&run_dir.join("outcome.json"))
    }

    /// The outcome comes last, since it says that all else is there.
    pub fn write(&self, run_dir: &Path, summary: Option<&Summary>) -> Result<()> {
        summary.map(|summary| write_json(&run_dir.join("summary.json"), summary)).transpose()?;
        write_json(&run_dir.join("outcome.json"), self)
    }
}

pub fn summary(run_dir: &Path) -> Option<Summary> {
    read_json(&run_dir.join("summary.json"))
}

/// The attempt that goes into the history: one that has completed, or else the last of as many disturbed ones as
/// are allowed. It follows from the files alone, so that a sweep and its tasks agree, and a resumption adds none.
pub fn completed<'a>(schedule: &Schedule, run: RunId, attempts: &'a Attempts) -> Option<(&'a Path, Outcome)> {
    let mut disturbed = Vec::new();
    for (path, outcome) in attempts.of(run).filter_map(|(_, path)| Some((path, Outcome::read(path)?))) {
        match outcome.ending {
            Ending::Completed => return Some((path, outcome)),
            Ending::Disturbed(_) => disturbed.push((path, outcome)),
            _ => {}
        }
    }
    if disturbed.len() > schedule.retries as usize { disturbed.pop() } else { None }
}

/// How the latest attempt ended, if it lived to say.
pub fn latest(run: RunId, attempts: &Attempts) -> Option<Ending> {
    Some(Outcome::read(attempts.of(run).next_back()?.1)?.ending)
}

/// Whether the run has completed or been given up.
pub fn is_settled(night: &NightDir, schedule: &Schedule, run: RunId, attempts: &Attempts) -> bool {
    completed(schedule, run, attempts).is_some() || night.failure(run).is_some()
}

/// A settled run, whose remarks are added to `remarks`.
pub fn for_history(
    dir: &SweepDir,
    night: &NightDir,
    schedule: &Schedule,
    run: RunId,
    attempts: &Attempts,
    remarks: &mut BTreeSet<String>,
) -> (Point, Run) {
    let (point, counted) = (&schedule.points[run.point], completed(schedule, run, attempts));
    let path = counted.as_ref().map(|it| it.0).or(attempts.of(run).next_back().map(|it| it.1));
    let failure = counted.is_none().then(|| night.failure(run).unwrap_or("its outcome is lost".into()));
    let outcome = counted.map(|it| it.1);
    remarks.extend(outcome.iter().flat_map(|it| it.remarks.clone()));
    let run = Run {
        repeat: run.repeat,
        definition: point.definition.clone(),
        failure,
        disturbance: outcome.as_ref().and_then(|outcome| outcome.ending.disturbance()),
        attempts: attempts.of(run).count() as u32,
        path: path.and_then(|path| Some(path.strip_prefix(dir.path()).ok()?.to_str()?.into())),
        launch_ns: outcome.as_ref().and_then(|it| it.launch_ns),
        summary: path.and_then(summary).unwrap_or_default(),
        figures: outcome.map(|it| it.figures).unwrap_or_default(),
    };
    (point.point.clone(), run)
}
