//! Waits for a queued job from outside, and passes its output on.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rankscope_trace::timeline::Outcome;
use tokio::signal::unix::{SignalKind, signal};

use super::{JobState, SlurmJob, command};
use crate::assemble;
use crate::exit::Exit;
use crate::launch::supervisor::show_report;
use crate::messages::{self, Progress};
use crate::run_dir::{self, OUTPUT_FILES, RunDir, Stage};
use crate::runtime;

const SHORTEST_SLEEP: Duration = Duration::from_millis(40);
const LONGEST_SQUEUE_PERIOD: Duration = Duration::from_secs(15);
const LONGEST_READ_PERIOD: Duration = Duration::from_secs(1);

/// What becomes of the output of a job that `rankscope run` has queued.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Shown,
    /// In files that the job has chosen.
    Elsewhere,
}

struct Follower<'a> {
    job: &'a SlurmJob,
    dir: &'a RunDir,
    is_attached: bool,
    tails: Vec<Tail>,
    progress: Option<Progress>,
    stage: Stage,
    outcome: Outcome,
    state: JobState,
    last_change: Instant,
    last_output: Instant,
}

/// Stays until the job has ended, and reports on it. An `attached` job is cancelled if we are interrupted.
pub fn follow(job: &SlurmJob, dir: &RunDir, attached: Option<Output>) -> Result<Exit> {
    let runtime = runtime::get()?;
    let mut interruption = attached.map(|_| interruption(runtime)).transpose()?.map(Box::pin);
    let mut follower = Follower::new(job, dir, attached);
    let (mut asked, mut read) = (Instant::now(), Instant::now());
    let mut is_to_cancel = false;
    while !follower.is_over() {
        let due = (asked + follower.squeue_period()).min(read + follower.read_period());
        let is_news = runtime.block_on(async {
            tokio::select! {
                Some(()) = async { interruption.as_mut()?.await } => true,
                () = tokio::time::sleep_until(due.max(Instant::now() + SHORTEST_SLEEP).into()) => false,
            }
        });
        if is_news {
            (interruption, is_to_cancel) = (None, true);
            messages::note(format!("cancelling job {job}"));
            follower.last_change = Instant::now();
        }
        let is_asking = is_news || asked.elapsed() > follower.squeue_period();
        if is_asking {
            if is_to_cancel {
                is_to_cancel = job.cancel().map_err(|why| messages::note(command::last_words(&why))).is_err();
            }
            follower.ask();
            asked = Instant::now();
        }
        // After the question, so that a job that was gone has written all that it will.
        if is_asking || read.elapsed() > follower.read_period() {
            follower.read();
            read = Instant::now();
        }
    }
    drop(follower);
    report(job, dir)
}

/// Catches `SIGINT` and `SIGTERM` from now on, and ends at the first. The second ends us at once.
fn interruption(runtime: &tokio::runtime::Runtime) -> Result<impl Future<Output = Option<()>>> {
    let is_second = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_second.clone())?;
        signal_hook::flag::register(signal, is_second.clone())?;
    }
    let _context = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            first = interrupt.recv() => first,
            first = terminate.recv() => first,
        }
    })
}

impl<'a> Follower<'a> {
    fn new(job: &'a SlurmJob, dir: &'a RunDir, attached: Option<Output>) -> Follower<'a> {
        let outputs: [Box<dyn Write>; 2] = [Box::new(std::io::stdout()), Box::new(std::io::stderr())];
        let tails = OUTPUT_FILES.iter().zip(outputs).filter(|_| attached == Some(Output::Shown));
        Follower {
            job,
            dir,
            is_attached: attached.is_some(),
            tails: tails
                .map(|((_, name), to)| Tail { path: dir.logs().join(name), file: None, to })
                .collect(),
            progress: Some(Progress::start(format!("waiting for job {job} to start"))),
            stage: Stage::Queued,
            outcome: Outcome::Running,
            state: JobState::Pending(String::new()),
            last_change: Instant::now(),
            last_output: Instant::now(),
        }
    }

    fn is_over(&self) -> bool {
        match self.state {
            JobState::Gone => true,
            _ if self.stage != Stage::Done => false,
            // A killed job may yet be requeued, which only Slurm knows.
            _ if self.outcome != Outcome::Killed => true,
            JobState::Unknown(_) => self.last_change.elapsed() > command::time_limit(),
            _ => false,
        }
    }

    fn is_queued(&self) -> bool {
        self.stage == Stage::Queued && matches!(self.state, JobState::Pending(_))
    }

    /// The controller is shared by everybody, so it is asked less often the longer nothing happens.
    fn squeue_period(&self) -> Duration {
        (self.last_change.elapsed() / 4).clamp(Duration::from_secs(1), LONGEST_SQUEUE_PERIOD)
    }

    /// So is the file server.
    fn read_period(&self) -> Duration {
        let quiet = self.last_change.elapsed().min(self.last_output.elapsed());
        if self.is_queued() { self.squeue_period() / 2 } else { (quiet / 10).min(LONGEST_READ_PERIOD) }
    }

    fn ask(&mut self) {
        let earlier = std::mem::replace(&mut self.state, self.job.state());
        if let (JobState::Pending(reason), Some(progress)) = (&self.state, &self.progress)
            && self.state != earlier
        {
            progress.say(format!("waiting for job {} to start: {reason}", self.job));
        }
    }

    fn read(&mut self) {
        if let Ok(manifest) = self.dir.manifest() {
            if manifest.stage != self.stage {
                (self.last_change, self.progress) = (Instant::now(), None);
            }
            (self.stage, self.outcome) = (manifest.stage, manifest.outcome);
        }
        if !self.is_queued() && self.tails.iter_mut().map(Tail::copy).sum::<u64>() > 0 {
            self.last_output = Instant::now();
        }
        let text = match self.stage {
            Stage::Running if !self.is_attached => format!("job {} is running", self.job),
            Stage::Collecting => "collecting and merging".into(),
            _ => return,
        };
        self.progress.get_or_insert_with(|| Progress::start(text));
    }
}

fn report(job: &SlurmJob, dir: &RunDir) -> Result<Exit> {
    run_dir::look_afresh(dir.path());
    let latest = |run: &RunDir| run.inner_runs().pop().unwrap_or_else(|| run.clone());
    // A job that left no code was killed outright.
    let code = |run: &RunDir| {
        run.manifest().ok().and_then(|manifest| manifest.exit_code).unwrap_or(128 + libc::SIGKILL)
    };
    if !dir.manifest().is_ok_and(|manifest| manifest.stage != Stage::Queued) {
        let tasks: Vec<RunDir> = dir.inner_runs().iter().map(latest).collect();
        // Only Slurm knows how a script ended that ran without us.
        let unprofiled = job.exit();
        if tasks.is_empty() {
            let exit = unprofiled.with_context(|| {
                format!("job {job} left no profile: it was cancelled, or its nodes cannot see {}", dir.text())
            })?;
            messages::note(format!("job {job} ran without profiling. Its own output says why"));
            return Ok(Exit::Code(exit.code()));
        }
        for task in &tasks {
            messages::note(format!("exit code {}: rankscope report {}", code(task), task.quoted()));
        }
        return Ok(Exit::Code(tasks.iter().map(code).chain(unprofiled.map(Exit::code)).max().unwrap_or(0)));
    }
    let run = latest(dir);
    let current = assemble::current(run.path());
    show_report(&run, current.and_then(|current| assemble::stored_report::load_or_analyse(&current.path)));
    Ok(Exit::Code(code(&run)))
}

/// Copies what a file gains.
struct Tail {
    path: PathBuf,
    file: Option<File>,
    to: Box<dyn Write>,
}

impl Tail {
    /// Returns how many bytes that was.
    fn copy(&mut self) -> u64 {
        // Opening it again is what makes NFS show the new length.
        let reopened = File::open(&self.path).ok();
        self.file = self.file.take().or(reopened);
        let copied = self.file.as_mut().and_then(|file| std::io::copy(file, &mut self.to).ok());
        let _ = self.to.flush();
        copied.unwrap_or(0)
    }
}
