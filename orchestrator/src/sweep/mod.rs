//! Runs a night of a sweep, from its build to its verdict. `docs/sweeps.md` describes it for users.
//!
//! All state is in the night's folder, and each run writes its own outcome there. So the process that
//! conducts a night can die at any moment, and the next one carries on from the files.

mod arrays;
pub mod attempt;
mod batches;
mod complaint;
mod cost;
mod environment;
mod figures;
mod folders;
mod hooks;
mod local;
pub mod outcome;
mod outputs;
mod pending;
mod request;
mod retention;
mod schedule;
mod tally;

use anyhow::{Result, ensure};
pub use cost::dry_run;
pub use environment::leave_allocation;
use folders::NightDir;
pub use folders::SweepDir;
pub use outputs::{Outputs, text, write_trends};
use rankscope_history::{Assessment, FailedBuild, History, Lease};
use rankscope_report::words::counted;
pub use request::Request;
pub use schedule::Schedule;
use tally::Tally;

use crate::config::Sweep;
use crate::messages;

/// Resumes the night that was interrupted, or else runs a new one as `request` has it.
pub fn conduct(request: Request, dir: &SweepDir, outputs: &Outputs) -> Result<Assessment> {
    outputs.prepare()?;
    // A history that cannot be read is better found out now than after the night's runs.
    History::open(dir.path())?;
    request.check_place(dir)?;
    let last_done = dir.nights().into_iter().rfind(NightDir::is_done).map(|night| night.number);
    let lease = Lease::acquire(&dir.lock(), |holder| {
        messages::note(format!(
            "{holder} is running this sweep. Waiting for its verdict, or to take over if it has died"
        ));
    })?;

    let latest = dir.nights().pop().filter(|night| Some(night.number) > last_done);
    let request = request.refreshed()?;
    let (sweep, night, schedule) =
        match latest.map(|night| night.schedule().map(|it| (night, it))).transpose()? {
            Some((night, schedule))
                if schedule.continues(&request.draft, environment::commit(&request.sweep.folder)) =>
            {
                if !night.is_done() {
                    messages::note(format!("resuming night {} of {}", night.number, request.sweep.name));
                }
                (request.sweep, night, schedule)
            }
            other => {
                if let Some((night, schedule)) = other.filter(|(night, _)| !night.is_done()) {
                    abandon(dir, &night, &schedule)?;
                }
                build(&request.sweep, dir)?;
                let Request { sweep, draft, .. } = request.refreshed()?;
                let (night, schedule) = begin(&sweep, draft, dir)?;
                (sweep, night, schedule)
            }
        };

    if night.is_done() {
        let assessment = record(dir, &night, &schedule, false)?;
        return outputs.deliver(&assessment, dir).map(|()| assessment);
    }
    let tally = Tally::new(&night, &schedule, sweep.settings.retries, &lease);
    if schedule.on_slurm {
        arrays::run(tally, sweep.settings.array_size)?;
    } else {
        local::run(tally)?;
    }
    ensure!(lease.is_held(), "another process has taken over this sweep");
    let assessment = record(dir, &night, &schedule, false)?;
    outputs::save(&assessment, dir, &night)?;
    let delivered = outputs.deliver(&assessment, dir);
    hooks::on_regression(&sweep, &assessment, dir, &night);
    night.mark_done()?;
    if let Err(error) = retention::prune(dir, &assessment.night, sweep.settings.keep) {
        messages::note(format!("cannot prune old nights: {error:#}"));
    }
    delivered.map(|()| assessment)
}

/// A failure goes into the history, so that the trend page does not pass an earlier night off as the latest.
fn build(sweep: &Sweep, dir: &SweepDir) -> Result<()> {
    let started = schedule::now();
    let Err(failure) = hooks::build(sweep) else { return Ok(()) };
    let record = || -> Result<()> {
        let nights = History::open(dir.path())?.map(|history| history.nights(&sweep.name)).transpose()?;
        let Some(last) = nights.and_then(|mut nights| nights.pop()) else { return Ok(()) };
        let (commit, failure) = (environment::commit(&sweep.folder), format!("{failure:#}"));
        let build = FailedBuild { started, commit, failure, after_night: last.number };
        History::update(dir.path(), |history| history.add_failed_build(&sweep.name, &build))?;
        write_trends(dir.path())
    };
    if let Err(error) = record() {
        messages::note(format!("the trend page does not show this failure: {error:#}"));
    }
    Err(failure)
}

fn begin(sweep: &Sweep, draft: Schedule, dir: &SweepDir) -> Result<(NightDir, Schedule)> {
    let history = History::open(dir.path())?;
    let recorded = history.as_ref().map(|history| history.nights(&sweep.name)).transpose()?;
    let numbers = recorded.iter().flatten().map(|night| night.number);
    let number = numbers.chain(dir.nights().iter().map(|night| night.number)).max().unwrap_or(0) + 1;
    // After the build, which may have pulled.
    let schedule = draft.begun(number, environment::commit(&sweep.folder), history.as_ref())?;
    let night = dir.begin(&schedule)?;
    messages::note(format!(
        "night {number} of {}: {} of {}, {} at a time {}. If this is interrupted, the same command resumes it",
        sweep.name,
        counted(schedule.order.len(), "run"),
        counted(schedule.points.len(), "point"),
        schedule.parallel,
        if schedule.on_slurm { "through Slurm" } else { "on this machine" }
    ));
    Ok((night, schedule))
}

/// The rest of its runs would measure other code than its first did.
fn abandon(dir: &SweepDir, night: &NightDir, schedule: &Schedule) -> Result<()> {
    messages::note(format!(
        "night {} was interrupted, and the file or the commit has changed since. The runs that it finished go into \
         the history, and the others are dropped",
        night.number
    ));
    if schedule.on_slurm {
        arrays::cancel(schedule)?;
    } else {
        local::await_strays(night)?;
    }
    let attempts = night.attempts();
    if schedule.measured().any(|run| outcome::is_settled(night, schedule, run, &attempts)) {
        record(dir, night, schedule, true)?;
    }
    night.mark_done()
}

/// Adds the night to the history, unless it is there, and judges it.
fn record(dir: &SweepDir, night: &NightDir, schedule: &Schedule, is_partial: bool) -> Result<Assessment> {
    History::update(dir.path(), |history| {
        if history.nights(&schedule.night.sweep)?.iter().any(|it| it.number == night.number) {
            return Assessment::of(history, &schedule.night);
        }
        let (attempts, mut remarks) = (night.attempts(), std::collections::BTreeSet::new());
        let runs = schedule
            .measured()
            .filter(|&run| !is_partial || outcome::is_settled(night, schedule, run, &attempts));
        let runs =
            runs.map(|run| Ok(outcome::for_history(dir, night, schedule, run, &attempts, &mut remarks)));
        let assessment =
            Assessment::add(history, &schedule.night, runs, rankscope_report::sweep::explanation);
        remarks.iter().take(10).for_each(messages::note);
        assessment
    })
}
