//! One attempt at one run, in a process of its own that outlives the sweep's.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rankscope_history::{Lease, Summary};
use rankscope_trace::{Timeline, timeline};

use super::batches::Batch;
use super::figures;
use super::folders::NightDir;
use super::outcome::{self, Ending, Outcome};
use super::schedule::{RunId, Schedule};
use crate::exit::Exit;
use crate::launch::batch::OUTPUT_FILES;
use crate::launch::install::Installed;
use crate::launch::supervisor::{self, Launch};
use crate::messages;
use crate::run_dir::{Manifest, RunDir, Stage};

/// How much of the end of a failed run's stderr is searched for its complaint.
const TAIL_BYTES: u64 = 16 << 10;
const LONGEST_COMPLAINT: usize = 200;

/// As a task of one of the night's arrays.
pub fn as_task(night: &Path, batch: u32) -> Result<Exit> {
    let (night, schedule) = NightDir::open(night)?;
    let number = |name| std::env::var(name).ok().and_then(|it| it.parse::<u32>().ok()).unwrap_or(0);
    let runs = Batch::read(&night, batch).context("the batch's list of runs is missing")?.runs;
    let run = *runs.get(number("SLURM_ARRAY_TASK_ID") as usize).context("the batch has no such task")?;
    // Slurm may requeue a task that had just finished.
    if night.is_done() || outcome::is_settled(&night, run, &night.attempts()) {
        return Ok(Exit::SUCCESS);
    }
    execute(&night.attempt(run, batch, number("SLURM_RESTART_COUNT"))?, &schedule, run)
}

/// On this machine. An attempt that an earlier sweep left running is waited for, and not repeated.
pub fn here(night: &Path, place: usize) -> Result<Exit> {
    let (night, schedule) = NightDir::open(night)?;
    let run = *schedule.order.get(place).context("the night has no such run")?;
    let _lease = Lease::acquire(&night.file(".locks").join(run.name()), |_| ())?;
    let attempts = night.attempts();
    if night.is_done() || outcome::latest(run, &attempts).is_some_and(|ending| ending != Ending::Interrupted)
    {
        return Ok(Exit::SUCCESS);
    }
    let number = attempts.of(run).next_back().map_or(1, |(latest, _)| latest + 1);
    execute(&night.attempt(run, number, 0)?, &schedule, run)
}

fn execute(dir: &RunDir, schedule: &Schedule, run: RunId) -> Result<Exit> {
    let point = &schedule.points[run.point];
    let manifest = Manifest {
        is_bare: point.is_bare,
        ..Manifest::new(&point.name, Stage::Queued, point.profile.clone())
    };
    // When sbatch times out, a batch may be queued twice. Only one of the two tasks gets the directory.
    if !dir.claim(&manifest)? {
        return Ok(Exit::SUCCESS);
    }
    let installed = Installed::anywhere(dir)?;
    let [stdout, stderr] = OUTPUT_FILES.map(|(_, name)| dir.open_log(name));
    let mut command = Command::new("bash");
    command.args(["-c", &point.script, "rankscope"]).stdin(Stdio::null()).stdout(stdout?).stderr(stderr?);
    messages::divert(dir.open_log("rankscope.log")?);
    let launch = Launch { command, words: point.words.clone(), is_batch: schedule.on_slurm };
    let exit = supervisor::supervise(dir, manifest, &installed, launch)?;

    let manifest = dir.manifest()?;
    let logs = OUTPUT_FILES.map(|(_, name)| dir.logs().join(name));
    let ending = match manifest.outcome {
        timeline::Outcome::Completed => Ending::Completed,
        _ if manifest.was_cancelled_for_hang => Ending::Hung,
        timeline::Outcome::Killed => Ending::Interrupted,
        _ => Ending::Failed(format!("exit code {}{}", exit.code(), complaint(&logs[1]).unwrap_or_default())),
    };
    let (figures, mut remarks) = figures::read(&logs, &schedule.night.criteria.figures, &schedule.patterns)?;
    let summary =
        summarise(dir).map_err(|error| remarks.push(format!("a run has no profile: {error:#}"))).ok();
    let commit = schedule.night.commit.clone();
    Outcome { ending, commit, launch_ns: manifest.launch_ns, figures, remarks }
        .write(dir.path(), summary.as_ref())?;
    Ok(exit)
}

fn summarise(dir: &RunDir) -> Result<Summary> {
    Summary::of(&Timeline::open(&dir.timeline())?, &fs::read(dir.file("report.json"))?)
}

/// The job's last words, before those of its launcher.
fn complaint(stderr: &Path) -> Option<String> {
    let (mut file, mut tail) = (fs::File::open(stderr).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
    // Open MPI puts its own between lines of dashes.
    let own = lines().take_while(|line| !line.starts_with("-----"));
    let own = own.filter(|line| !line.starts_with("srun: ") && !line.starts_with("slurmstepd: ")).last();
    let line = own.or_else(|| lines().find(|line| !line.starts_with("-----")))?;
    Some(format!(" ({})", line.chars().take(LONGEST_COMPLAINT).collect::<String>()))
}
