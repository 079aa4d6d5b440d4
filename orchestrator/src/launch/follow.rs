//! Waits for a queued job from outside, and passes its output on.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use rankscope_trace::timeline::Outcome;

use super::batch::OUTPUT_FILES;
use super::supervisor::show_report;
use crate::exit::Exit;
use crate::messages::{self, Progress};
use crate::run_dir::{RunDir, Stage};
use crate::slurm::{self, JobState};
use crate::{assemble, shell};

const TICK: Duration = Duration::from_millis(40);
const LONGEST_SQUEUE_PERIOD: Duration = Duration::from_secs(15);

/// Stays until the job has ended, and reports on it. An `attached` job's output is shown, and the
/// job is cancelled if we are interrupted.
pub fn follow(job_id: &str, dir: &RunDir, attached: bool) -> Result<Exit> {
    let interrupted = Arc::new(AtomicBool::new(false));
    let mut tails = Vec::new();
    if attached {
        for signal in [libc::SIGINT, libc::SIGTERM] {
            // The second one ends us at once.
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let outputs: [Box<dyn Write>; 2] = [Box::new(std::io::stdout()), Box::new(std::io::stderr())];
        tails.extend(OUTPUT_FILES.iter().zip(outputs).map(|((_, name), to)| Tail {
            path: dir.logs().join(name),
            file: None,
            to,
        }));
    }

    let mut progress = Some(Progress::start(format!("waiting for job {job_id} to start")));
    let (mut asked, mut last_change, mut stage, mut state) =
        (Instant::now(), Instant::now(), Stage::Queued, JobState::Unknown);
    let mut is_cancelled = false;
    loop {
        let manifest = dir.manifest().ok();
        if let Some(manifest) = manifest.as_ref().filter(|manifest| manifest.stage != stage) {
            (stage, last_change, progress) = (manifest.stage, Instant::now(), None);
        }
        tails.iter_mut().for_each(Tail::copy);
        // A killed job may yet be requeued, which only Slurm knows.
        if stage == Stage::Done && manifest.is_some_and(|it| it.outcome != Outcome::Killed)
            || state == JobState::Gone
        {
            break;
        }
        if progress.is_none() && (stage == Stage::Collecting || !attached && stage == Stage::Running) {
            progress = Some(Progress::start(if stage == Stage::Running {
                format!("job {job_id} is running")
            } else {
                "collecting and merging".into()
            }));
        }
        if interrupted.load(Ordering::Relaxed) && !std::mem::replace(&mut is_cancelled, true) {
            messages::note(format!("cancelling job {job_id}"));
            slurm::cancel(job_id).unwrap_or_else(|error| messages::note(error.trim()));
            last_change = Instant::now();
        }
        // The controller is shared by everybody, so it is asked less often the longer nothing happens.
        if asked.elapsed() > (last_change.elapsed() / 4).clamp(Duration::from_secs(1), LONGEST_SQUEUE_PERIOD)
        {
            let earlier = std::mem::replace(&mut state, slurm::job_state(job_id));
            if let (JobState::Pending(reason), true, Some(progress)) = (&state, state != earlier, &progress) {
                progress.say(format!("waiting for job {job_id} to start: {reason}"));
            }
            asked = Instant::now();
        }
        std::thread::sleep(TICK);
    }
    drop(progress);
    report(job_id, dir)
}

fn report(job_id: &str, dir: &RunDir) -> Result<Exit> {
    let latest = |run: &RunDir| run.inner_runs().pop().unwrap_or_else(|| run.clone());
    // A job that left no code was killed outright.
    let code = |run: &RunDir| {
        run.manifest().ok().and_then(|manifest| manifest.exit_code).unwrap_or(128 + libc::SIGKILL)
    };
    if dir.manifest()?.stage == Stage::Queued {
        let tasks: Vec<RunDir> = dir.inner_runs().iter().map(latest).collect();
        if tasks.is_empty() {
            anyhow::bail!(
                "job {job_id} ended before it began: it was cancelled, or its nodes cannot see {} or rankscope itself",
                dir.text()
            );
        }
        for task in &tasks {
            messages::note(format!(
                "exit code {}: rankscope report {}",
                code(task),
                shell::quote(&task.shown())
            ));
        }
        return Ok(Exit::Code(tasks.iter().map(code).max().unwrap_or(0)));
    }
    let run = latest(dir);
    let timeline =
        assemble::current(run.path()).and_then(|current| rankscope_trace::Timeline::open(&current.path));
    show_report(&run, timeline.and_then(|timeline| rankscope_analysis::analyse(&timeline, None)));
    Ok(Exit::Code(code(&run)))
}

/// Copies what a file gains.
struct Tail {
    path: PathBuf,
    file: Option<File>,
    to: Box<dyn Write>,
}

impl Tail {
    fn copy(&mut self) {
        // Opening it again is what makes NFS show the new length.
        let reopened = File::open(&self.path).ok();
        if let Some(file) = self.file.take().or(reopened) {
            let _ = std::io::copy(&mut &file, &mut self.to).and_then(|_| self.to.flush());
            self.file = Some(file);
        }
    }
}
