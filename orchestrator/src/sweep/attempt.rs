//! One attempt at one run, in a process of its own that outlives the sweep's.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rankscope_analysis::Report;
use rankscope_history::{Disturbance, Lease, Load, Summary};
use rankscope_trace::{Timeline, timeline};

use super::batches::Batch;
use super::folders::NightDir;
use super::outcome::{self, Ending, Outcome};
use super::schedule::{RunId, Schedule};
use super::{complaint, figures};
use crate::assemble::stored_report;
use crate::exit::Exit;
use crate::launch::install::Installed;
use crate::launch::supervisor::{self, Launch};
use crate::run_dir::{Manifest, OUTPUT_FILES, RunDir};
use crate::slurm::{Allocation, rehearsal};
use crate::{messages, shell};

/// Tries what a task needs before it can start its run, and claims nothing.
pub fn rehearse(night: &Path) -> Result<Exit> {
    NightDir::open(night)?;
    Installed::anywhere(&RunDir::at(night)?)?;
    rehearsal::pass()
}

/// As a task of one of the night's arrays.
pub fn as_task(night: &Path, batch: u32) -> Result<Exit> {
    let (night, schedule) = NightDir::open(night)?;
    let number = |name| shell::number::<u32>(name).unwrap_or(0);
    let runs = Batch::read(&night, batch).context("the batch's list of runs is missing")?.runs;
    let run = *runs.get(number("SLURM_ARRAY_TASK_ID") as usize).context("the batch has no such task")?;
    // Slurm may requeue a task that had just finished.
    if night.is_done() || outcome::is_settled(&night, &schedule, run, &night.attempts()) {
        return Ok(Exit::SUCCESS);
    }
    execute(&night, &night.attempt(run, batch, number("SLURM_RESTART_COUNT"))?, &schedule, run)
}

/// On this machine. An attempt that an earlier sweep left running is waited for, and not repeated.
pub fn here(night: &Path, place: usize) -> Result<Exit> {
    let (night, schedule) = NightDir::open(night)?;
    let run = *schedule.order.get(place).context("the night has no such run")?;
    let _lease = Lease::acquire(&night.file(".locks").join(run.name()), |_| ())?;
    let attempts = night.attempts();
    let is_over = |ending| !matches!(ending, Ending::Interrupted | Ending::Disturbed(_));
    if night.is_done()
        || outcome::latest(run, &attempts).is_some_and(is_over)
        || outcome::completed(&schedule, run, &attempts).is_some()
    {
        return Ok(Exit::SUCCESS);
    }
    let number = attempts.of(run).next_back().map_or(1, |(latest, _)| latest + 1);
    execute(&night, &night.attempt(run, number, 0)?, &schedule, run)
}

fn execute(night: &NightDir, dir: &RunDir, schedule: &Schedule, run: RunId) -> Result<Exit> {
    let point = &schedule.points[run.point];
    let manifest = Manifest {
        night: Some(schedule.night.number),
        commit: schedule.night.commit.as_ref().map(ToString::to_string),
        ..Manifest::queued(&point.name, point.profile.clone(), point.is_bare)
    };
    // When sbatch times out, a batch may be queued twice. Only one of the two tasks gets the directory.
    if !dir.claim(&manifest)? {
        return Ok(Exit::SUCCESS);
    }
    let installed = Installed::anywhere(dir)?;
    let [stdout, stderr] = OUTPUT_FILES.map(|(_, name)| dir.open_log(name));
    let mut command = shell::bash(&point.script);
    command.stdin(Stdio::null()).stdout(stdout?).stderr(stderr?);
    messages::divert(dir.open_log("rankscope.log")?);
    let launch =
        Launch { command, words: point.words.clone(), is_batch: schedule.on_slurm, may_replace_us: false };
    let exit = supervisor::supervise(dir, manifest, &installed, launch)?;

    let manifest = dir.manifest()?;
    let logs = OUTPUT_FILES.map(|(_, name)| dir.logs().join(name));
    let profile = read_profile(dir);
    let failure = profile.as_ref().ok().and_then(|(timeline, report)| failure_of_rank(timeline, report));
    let ending = match manifest.outcome {
        _ if manifest.was_cancelled_for_hang => Ending::Hung,
        // Many programs answer Ctrl-C with a checkpoint and an exit code of 0.
        timeline::Outcome::Completed if manifest.was_told_to_stop => Ending::Interrupted,
        timeline::Outcome::Completed => failure.map_or(Ending::Completed, Ending::Failed),
        timeline::Outcome::Killed => Ending::Interrupted,
        _ => Ending::Failed(complaint::after(&format!("exit code {}", exit.code()), &logs[1])),
    };
    let ending = schedule.on_slurm.then(interference).flatten().unwrap_or(ending);
    let (figures, mut remarks) = figures::read(&logs, &schedule.night.criteria.figures, &schedule.patterns)?;
    let summary = profile.and_then(|(timeline, report)| Summary::of(&timeline, &report));
    let summary = summary.map_err(|error| remarks.push(format!("a run has no profile: {error:#}"))).ok();
    let measured = summary.as_ref().filter(|_| ending == Ending::Completed && !run.is_warmup);
    let threshold = schedule.night.criteria.threshold;
    let disturbance =
        measured.and_then(|own| Disturbance::of(own, usual_load(night, schedule, run), threshold));
    let ending = disturbance.map_or(ending, Ending::Disturbed);
    let commit = schedule.night.commit.clone();
    Outcome { ending, commit, launch_ns: manifest.launch_ns, figures, remarks }
        .write(dir.path(), summary.as_ref())?;
    Ok(exit)
}

/// How a run's point has lately fared for cores, or else how it has so far tonight.
fn usual_load(night: &NightDir, schedule: &Schedule, run: RunId) -> Option<Load> {
    const MOST_READ: usize = 9;
    schedule.usual_loads.get(run.point).copied().flatten().or_else(|| {
        let attempts = night.attempts();
        let others = schedule.measured().filter(|other| other.point == run.point);
        let loads = others
            .filter_map(|other| outcome::summary(outcome::completed(schedule, other, &attempts)?.0)?.load);
        Load::usual(&Vec::from_iter(loads.take(MOST_READ)))
    })
}

/// A script may go on after a step that has failed, and its time is then no measure of the work. A step that
/// is not the measured one and used no MPI or GPU may be a mere test, whose exit code is the script's business.
fn failure_of_rank(timeline: &Timeline, report: &Report) -> Option<String> {
    let first = report.ending.as_ref()?;
    let is_work =
        |&step: &u32| report.step == Some(step) || timeline.ranks_of(step).iter().any(|rank| rank.active);
    rankscope_report::failure_text(report)
        .filter(|_| is_work(&first.step) || first.other_steps.iter().any(is_work))
}

fn read_profile(dir: &RunDir) -> Result<(Timeline, Report)> {
    let timeline = Timeline::open(&dir.timeline())?;
    // An analysis that has killed the merge would kill this process too, before it has written the outcome.
    ensure!(dir.file("report.json").exists(), "its merge did not finish");
    Ok((timeline, stored_report::load_or_analyse(&dir.timeline())?))
}

/// What Slurm did to this task that spoils its time. Its state will not say: a task that ends within the grace
/// time of a pre-emption, or after a suspension, may be `COMPLETED` or `FAILED` like any other.
fn interference() -> Option<Ending> {
    interference_in(&Allocation::current()?.job.describe().ok()?)
}

fn interference_in(description: &str) -> Option<Ending> {
    let is_set = |key| {
        description.split_whitespace().find_map(|it| it.strip_prefix(key)).is_some_and(|it| it != "None")
    };
    let marks = [("PreemptTime=", Ending::Preempted), ("SuspendTime=", Ending::Suspended)];
    marks.into_iter().find(|mark| is_set(mark.0)).map(|mark| mark.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_could_have_been_preempted_has_not_been() {
        let after = |time| {
            interference_in(&format!(
                "PreemptEligibleTime=2026-03-01T01:00:00 PreemptTime={time}\n   SuspendTime=None SecsPreSuspend=0"
            ))
        };
        assert_eq!([after("None"), after("2026-03-01T01:02:03")], [None, Some(Ending::Preempted)]);
    }
}
