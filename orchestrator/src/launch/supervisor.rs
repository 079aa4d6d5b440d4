//! Stays with a job from its start to its report. Once the job has been started, nothing that goes
//! wrong here changes how it runs or how we exit.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use libc::{SIGHUP, SIGINT, SIGTERM};
use rankscope_analysis::Report;
use rankscope_spool::settings;
use rankscope_trace::timeline::Outcome;

use super::agents::{Agents, Placement};
use super::allocation_hook::AllocationHook;
use super::install::Installed;
use super::signals::{self, Received};
use super::watchdog::Watchdog;
use super::{environment, plan};
use crate::config::Launcher;
use crate::exit::Exit;
use crate::messages::{self, Progress};
use crate::run_dir::{Manifest, RunDir, Stage};
use crate::slurm::{self, Allocation, JobState};
use crate::{assemble, shell};

/// Seldom, since a rank may need this core.
const TICK: Duration = Duration::from_millis(200);
/// While srun waits for its agents.
const HOOK_TICK: Duration = Duration::from_millis(10);

/// A job that is about to start.
pub struct Launch {
    pub command: Command,
    /// The command line that starts its ranks, as far as that is known.
    pub words: Vec<String>,
    /// Whether we are a batch job's script.
    pub is_batch: bool,
}

struct Supervisor<'a> {
    dir: &'a RunDir,
    manifest: Manifest,
    signals: Receiver<Received>,
    agents: Option<Agents>,
    was_told_to_stop: bool,
}

/// Runs the job and returns how it ended.
pub fn supervise(dir: &RunDir, manifest: Manifest, installed: &Installed, launch: Launch) -> Result<Exit> {
    let Launch { mut command, words, is_batch } = launch;
    let (sender, signals) = mpsc::channel();
    signals::watch(sender.clone())?;
    let allocation = Allocation::current();
    let manifest = Manifest {
        slurm_job_id: allocation.as_ref().map(|it| it.job_id.clone()),
        ..manifest.supervised_here()
    };
    let mut supervisor = Supervisor { dir, manifest, signals, agents: None, was_told_to_stop: false };
    supervisor.save();

    command.envs(environment::variables(dir, &supervisor.manifest, installed, Allocation::current_job_ids()));
    command.env(
        settings::RANK_PARENT,
        if supervisor.manifest.is_bare { std::process::id() } else { u32::MAX }.to_string(),
    );
    // SAFETY: it does nothing. Asking for it makes the job start by fork and execvp, as from a shell:
    // posix_spawn would leave it with two signals ignored, and refuse a script with no `#!` line.
    unsafe { command.pre_exec(|| Ok(())) };
    let mut hook = None;
    match (&allocation, plan::launcher_of(&words)) {
        (Some(allocation), _) => supervisor.start_agents(Placement::Slurm(allocation)),
        (None, Some(Launcher::Srun)) => {
            let installed = AllocationHook::install(&mut command, installed, dir);
            hook = installed.map_err(|error| supervisor.warn_of_no_agents(&error)).ok();
        }
        (None, Some(Launcher::Mpirun)) => supervisor.start_agents(Placement::Hosts(&words)),
        (None, _) => supervisor.start_agents(Placement::Hosts(&[])),
    }

    let early = supervisor.signals.try_iter().find(is_order_to_stop);
    let began = Instant::now();
    let exit = match early.map_or_else(|| Ok(command.spawn()), Err) {
        Ok(Ok(child)) => {
            signals::watch_child(child.id(), sender);
            supervisor.wait(child, hook, is_batch)
        }
        Ok(Err(error)) => cannot_start(&command, &error),
        Err(Received { signal, .. }) => Exit::Signal(signal),
    };
    supervisor.manifest.launch_ns = began.elapsed().as_nanos().try_into().ok();
    supervisor.conclude(exit, is_batch);
    Ok(exit)
}

/// Says why, and returns the code that a shell would.
pub fn cannot_start(command: &Command, error: &std::io::Error) -> Exit {
    eprintln!(
        "rankscope: cannot run {}: {error}",
        rankscope_report::printable(&command.get_program().to_string_lossy())
    );
    Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn outcome(exit: Exit, was_stopped: bool) -> Outcome {
    match exit {
        Exit::SUCCESS => Outcome::Completed,
        _ if was_stopped => Outcome::Killed,
        _ => Outcome::Failed,
    }
}

fn is_order_to_stop(received: &Received) -> bool {
    [SIGHUP, SIGINT, SIGTERM].contains(&received.signal)
}

impl Supervisor<'_> {
    fn start_agents(&mut self, placement: Placement) {
        if !self.manifest.profile.agent {
            return;
        }
        let started = {
            let _progress = Progress::start("starting agents");
            Agents::start(self.dir, &self.manifest.id, placement)
        };
        self.agents = started.map_err(|error| self.warn_of_no_agents(&error)).ok();
    }

    fn warn_of_no_agents(&mut self, error: &anyhow::Error) {
        self.warn(format!("the job ran without agents, so ranks saved their own data: {error:#}"));
    }

    fn wait(&mut self, mut job: Child, mut hook: Option<AllocationHook>, is_batch: bool) -> Exit {
        let relay = is_batch.then(|| signals::relay_termination(job.id())).flatten();
        let watchdog = Watchdog::start(self.dir, &self.manifest.profile);
        loop {
            match job.try_wait() {
                Ok(None) => {}
                Ok(Some(status)) => return status.into(),
                Err(_) => return Exit::Code(1),
            }
            if let Ok(received) = self.signals.recv_timeout(if hook.is_some() { HOOK_TICK } else { TICK }) {
                self.was_told_to_stop |= is_order_to_stop(&received);
                if received.is_ours_alone && !(received.signal == SIGTERM && relay.is_some()) {
                    signals::send(job.id(), received.signal);
                }
            }
            if let Some(allocation) = hook.as_ref().and_then(AllocationHook::allocation) {
                self.manifest.slurm_job_id = allocation.as_ref().map(|it| it.job_id.clone());
                self.save();
                allocation.inspect(|allocation| self.start_agents(Placement::Slurm(allocation)));
                hook = None;
            }
            if let Some(hang) = watchdog.hang() {
                self.on_hang(&job, &hang, is_batch);
            }
        }
    }

    fn on_hang(&mut self, job: &Child, hang: &str, is_batch: bool) {
        // The job's own stderr, even in a batch job, since that is where its owner looks.
        eprintln!("rankscope: the job seems to hang. {}", rankscope_report::printable(hang));
        if !self.manifest.profile.cancel_on_hang {
            return;
        }
        self.was_told_to_stop = true;
        self.manifest.was_cancelled_for_hang = true;
        self.warn("the job was cancelled after profile.hang_timeout".into());
        // A batch script would go on to its next line. Otherwise the allocation is the user's to keep.
        let own_job = self.manifest.slurm_job_id.as_ref().filter(|_| is_batch);
        if own_job.is_none_or(|job_id| slurm::cancel(job_id).is_err()) {
            signals::send(job.id(), SIGTERM);
        }
    }

    fn conclude(mut self, exit: Exit, is_batch: bool) {
        // First, since Slurm may kill us at any moment now.
        self.record_end(exit, outcome(exit, self.was_told_to_stop || exit.is_from_outside()));
        let ended = Instant::now();
        self.stop_agents();
        self.was_told_to_stop |= self.signals.try_iter().any(|received| is_order_to_stop(&received));
        let job_id = self.manifest.slurm_job_id.clone();
        let settled = match &job_id {
            // Slurm stops the steps first, so the script may have ended, even happily, before we heard.
            Some(job_id) if is_batch && slurm::job_state(job_id) == JobState::Ending => Outcome::Killed,
            // When a rank crashes, srun terminates the others, and then exits with their code.
            Some(job_id) if exit == Exit::Code(128 + SIGTERM) && !self.was_told_to_stop => {
                outcome(exit, !slurm::was_left_alone(job_id))
            }
            _ => outcome(exit, self.was_told_to_stop || exit.is_from_outside()),
        };
        self.record_end(exit, settled);

        let (signals, again) =
            (std::mem::replace(&mut self.signals, mpsc::channel().1), shell::quote(&self.dir.shown()));
        std::thread::spawn(move || {
            // srun needs Ctrl-C twice, so a third that comes at once was still meant for the job.
            if signals
                .iter()
                .any(|received| received.signal == SIGINT && ended.elapsed() > Duration::from_secs(1))
            {
                messages::note(format!("interrupted. To finish: rankscope merge {again}"));
                std::process::exit(exit.code());
            }
        });
        show_report(self.dir, assemble::finish(self.dir));
        self.manifest.stage = Stage::Done;
        self.save();
    }

    fn stop_agents(&mut self) {
        let Some(Err(error)) = self.agents.take().map(|agents| agents.stop(self.dir)) else { return };
        // Where Slurm has ended the allocation, it has ended the agents' step with it.
        if self
            .manifest
            .slurm_job_id
            .as_ref()
            .is_none_or(|job_id| slurm::job_state(job_id) == JobState::Running)
        {
            self.warn(format!("{error:#}"));
            // A rank that was killed along with its agent has left its last records in memory there.
            if let Some(allocation) = Allocation::current() {
                let _ = Agents::start(self.dir, &self.manifest.id, Placement::Slurm(&allocation))
                    .and_then(|it| it.stop(self.dir));
            }
        }
    }

    fn record_end(&mut self, exit: Exit, outcome: Outcome) {
        (self.manifest.outcome, self.manifest.was_told_to_stop) = (outcome, self.was_told_to_stop);
        (self.manifest.stage, self.manifest.exit_code) = (Stage::Collecting, Some(exit.code()));
        self.save();
    }

    fn warn(&mut self, warning: String) {
        self.manifest.warnings.push(warning);
        self.save();
    }

    /// A full disk must not stop the job; the merge will say what it could not do.
    fn save(&self) {
        let _ = self.dir.save(&self.manifest);
    }
}

/// Prints a finished job's report, or why there is none.
pub fn show_report(dir: &RunDir, report: Result<Report>) {
    match report {
        Ok(report) => {
            let place = rankscope_report::printable(&dir.shown());
            messages::show(&format!("\n{}  Saved in {place}\n", rankscope_report::render(&report)));
            if dir.file("report.html").exists() {
                messages::show(&format!("  Timeline: {place}/report.html\n"));
            }
        }
        Err(error) => messages::note(format!(
            "no report: {error:#}. To try again: rankscope merge {}",
            shell::quote(&dir.shown())
        )),
    }
}
