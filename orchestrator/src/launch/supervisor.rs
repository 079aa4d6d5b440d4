//! Stays with a job from its start to its report. Once the job has been started, nothing that goes
//! wrong here changes how it runs or how we exit.

use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, parent_id};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use libc::{SIGINT, SIGTERM};
use rankscope_analysis::Report;
use rankscope_spool::clock::now_ns;
use rankscope_spool::{limits, settings};
use rankscope_trace::timeline::Outcome;
use tokio::process::Child;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::agents::{Agents, Placement};
use super::install::Installed;
use super::own_group::OwnGroup;
use super::signals::{self, Received};
use super::{environment, inheritance, plan, watchdog};
use crate::config::Launcher;
use crate::exit::Exit;
use crate::messages::{self, Progress, tell_owner};
use crate::run_dir::{Manifest, RunDir, Stage};
use crate::runtime;
use crate::slurm::allocation_hook::AllocationHook;
use crate::slurm::{Allocation, JobState};

/// How often to look whether the job has left our process group, which no event tells. A rank may need this core.
const TICK: Duration = Duration::from_millis(200);

/// Of processes, memory or descriptors.
const SHORTAGES: [i32; 3] = [libc::EAGAIN, libc::ENOMEM, libc::EMFILE];

/// A job that is about to start.
pub struct Launch {
    pub command: Command,
    /// The command line that starts its ranks, as far as that is known.
    pub words: Vec<String>,
    /// Whether we are a batch job's script.
    pub is_batch: bool,
    /// Whether it may take this process's place where there is no room for both.
    pub may_replace_us: bool,
}

struct Supervisor<'a> {
    dir: &'a RunDir,
    manifest: Manifest,
    agents: Option<Agents>,
    was_told_to_stop: bool,
}

/// What the supervisor waits with.
struct Watch {
    runtime: &'static Runtime,
    signals: UnboundedReceiver<Received>,
}

enum Event {
    Ended(Exit),
    Signal(Received),
    Allocated(Option<Allocation>),
    Hang(String),
    Tick,
}

/// Runs the job and returns how it ended.
pub fn supervise(dir: &RunDir, manifest: Manifest, installed: &Installed, launch: Launch) -> Result<Exit> {
    let Launch { mut command, words, is_batch, may_replace_us } = launch;
    let descriptors = inheritance::reserve_descriptors(&mut command);
    let watching = match may_replace_us && limits::has_few_processes() {
        true => Err(anyhow!("`ulimit -u` leaves no room to stay with the job")),
        false => Watch::start().context("cannot stay with the job"),
    };
    let allocation = Allocation::current();
    let mut manifest = manifest.supervised_here();
    manifest.set_slurm_job(allocation.as_ref());
    let mut supervisor = Supervisor { dir, manifest, agents: None, was_told_to_stop: false };
    supervisor.save();

    command.envs(environment::variables(dir, &supervisor.manifest, installed, Allocation::current_job_ids()));
    command.env(
        settings::RANK_PARENT,
        if supervisor.manifest.is_bare { std::process::id() } else { u32::MAX }.to_string(),
    );
    environment::look_at_program(dir, &mut command);
    let mut watch = match watching {
        Ok(watch) => watch,
        Err(error) if may_replace_us => return Ok(supervisor.leave_to(&mut command, &error)),
        Err(error) => return Err(error),
    };
    inheritance::hand_on(&mut command);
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

    // They were for no job.
    while watch.signals.try_recv().is_ok() {}
    let began = Instant::now();
    let exit = match signals::order_to_stop().map_or_else(|| Ok(watch.spawn(&mut command)), Err) {
        Ok(Ok(child)) => {
            drop(descriptors);
            supervisor.wait(&mut watch, child, hook, is_batch)
        }
        Ok(Err(error))
            if may_replace_us && error.raw_os_error().is_some_and(|it| SHORTAGES.contains(&it)) =>
        {
            drop(hook);
            return Ok(supervisor.leave_to(&mut command, &anyhow!("cannot start another process: {error}")));
        }
        Ok(Err(error)) => cannot_start(&command, &error),
        Err(signal) => Exit::Signal(signal),
    };
    supervisor.manifest.launch_ns = began.elapsed().as_nanos().try_into().ok();
    let _ = catch_unwind(AssertUnwindSafe(|| supervisor.conclude(&mut watch, exit, is_batch)));
    installed.retire();
    Ok(exit)
}

/// The job takes our place, so that its signals and its exit code are its own. Returns only if it cannot start.
pub fn become_job(job: &mut Command) -> Exit {
    let error = inheritance::hand_on(job).exec();
    cannot_start(job, &error)
}

/// Says why, and returns the code that a shell would.
pub fn cannot_start(command: &Command, error: &std::io::Error) -> Exit {
    tell_owner(&format!("cannot run {}: {error}", command.get_program().display()));
    Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn outcome(exit: Exit, was_stopped: bool) -> Outcome {
    match exit {
        Exit::SUCCESS => Outcome::Completed,
        _ if was_stopped => Outcome::Killed,
        _ => Outcome::Failed,
    }
}

impl Watch {
    fn start() -> Result<Watch> {
        let runtime = runtime::get()?;
        Ok(Watch { runtime, signals: signals::watch(runtime)? })
    }

    fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        let _context = self.runtime.enter();
        runtime::with_tokio(command, tokio::process::Command::spawn)
    }
}

impl Supervisor<'_> {
    /// The job takes our place, and its ranks save their own data, as under `rankscope exec`.
    fn leave_to(mut self, job: &mut Command, cause: &anyhow::Error) -> Exit {
        (self.agents, self.manifest.stage) = (None, Stage::Open);
        self.save();
        messages::note(format!("no report: {cause:#}. Afterwards: rankscope report {}", self.dir.quoted()));
        if self.manifest.is_bare {
            job.env(settings::RANK_PARENT, parent_id().to_string());
        }
        become_job(job)
    }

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

    fn wait(
        &mut self,
        watch: &mut Watch,
        mut job: Child,
        mut hook: Option<AllocationHook>,
        is_batch: bool,
    ) -> Exit {
        let pid = job.id().expect("it has not been waited for");
        let relay = is_batch.then(|| signals::relay_termination(pid)).flatten();
        let (report, mut hangs) = mpsc::unbounded_channel();
        watch.runtime.spawn(watchdog::watch(self.dir.clone(), self.manifest.profile.clone(), report));
        let mut own_group = None;
        loop {
            // Each is dealt with outside the runtime, since a question for Slurm waits in it.
            let event = watch.runtime.block_on(async {
                tokio::select! {
                    biased;
                    status = job.wait() => Event::Ended(status.map_or(Exit::Code(1), Exit::from)),
                    Some(received) = watch.signals.recv() => Event::Signal(received),
                    Some(allocation) = async { Some(hook.as_ref()?.allocation().await) } => Event::Allocated(allocation),
                    Some(hang) = hangs.recv() => Event::Hang(hang),
                    () = tokio::time::sleep(TICK), if !is_batch => Event::Tick,
                }
            });
            // Slurm signals a batch job's processes whatever their group.
            own_group = own_group.or_else(|| OwnGroup::of(pid).filter(|_| !is_batch));
            match event {
                Event::Ended(exit) => return exit,
                Event::Signal(Received { signal: SIGTERM, .. }) if relay.is_some() => {}
                Event::Signal(Received { signal, is_ours_alone: true, .. }) => signals::send(pid, signal),
                Event::Signal(Received { signal, .. }) => {
                    own_group.iter().for_each(|group| group.send(signal))
                }
                Event::Allocated(allocation) => {
                    self.manifest.set_slurm_job(allocation.as_ref());
                    self.save();
                    allocation.inspect(|allocation| self.start_agents(Placement::Slurm(allocation)));
                    hook = None;
                }
                Event::Hang(hang) => self.on_hang(pid, &hang, is_batch),
                Event::Tick => {}
            }
            own_group.iter().for_each(OwnGroup::attend);
            self.note_order_to_stop();
        }
    }

    fn on_hang(&mut self, pid: u32, hang: &str, is_batch: bool) {
        tell_owner(&format!("the job seems to hang. {hang}"));
        if !self.manifest.profile.cancel_on_hang {
            return;
        }
        self.was_told_to_stop = true;
        self.manifest.was_cancelled_for_hang = true;
        self.warn("the job was cancelled after profile.hang_timeout".into());
        // A batch script would go on to its next line. Otherwise the allocation is the user's to keep.
        let own_job = self.manifest.slurm_job().filter(|_| is_batch);
        if own_job.is_none_or(|own_job| own_job.cancel().is_err()) {
            signals::send_to_tree(pid, SIGTERM);
        }
    }

    fn conclude(mut self, watch: &mut Watch, exit: Exit, is_batch: bool) {
        self.note_order_to_stop();
        // First, since Slurm may kill us at any moment now.
        self.record_end(exit, outcome(exit, self.was_told_to_stop || exit.is_from_outside()));
        let ended_ns = now_ns();
        self.stop_agents();
        self.note_order_to_stop();
        let settled = match self.manifest.slurm_job() {
            // Slurm stops the steps first, so the script may have ended, even happily, before we heard.
            Some(job) if is_batch && job.state() == JobState::Ending => Outcome::Killed,
            // When a rank crashes, srun terminates the others, and then exits with their code.
            Some(job) if exit == Exit::Code(128 + SIGTERM) && !self.was_told_to_stop => {
                outcome(exit, !job.was_left_alone())
            }
            _ => outcome(exit, self.was_told_to_stop || exit.is_from_outside()),
        };
        self.record_end(exit, settled);

        match self.merge(watch, ended_ns) {
            Ok(false) => {
                messages::note(format!("interrupted. To finish: rankscope merge {}", self.dir.quoted()));
                return;
            }
            Ok(true) => {}
            Err(error) => show_report(self.dir, Err(error)),
        }
        self.manifest.stage = Stage::Done;
        self.save();
    }

    /// Returns false if the user would not wait for it.
    fn merge(&self, watch: &mut Watch, job_ended_ns: u64) -> Result<bool> {
        let mut command = signals::second_self(&["conclude", self.dir.text()]);
        command.stdout(Stdio::null()).stderr(messages::stream());
        // srun needs Ctrl-C twice, so a third that comes at once was still meant for the job.
        let earliest_ns = now_ns().max(job_ended_ns + 1_000_000_000);
        let mut merge = watch.spawn(&mut command).context("the merge could not start")?;
        watch.runtime.block_on(async {
            loop {
                tokio::select! {
                    biased;
                    status = merge.wait() => {
                        let status = status?;
                        ensure!(status.success(), "the merge failed ({status})");
                        return Ok(true);
                    }
                    Some(Received { signal, arrival_ns, .. }) = watch.signals.recv() => {
                        if signal == SIGINT && signals::is_order_to_stop(signal) && arrival_ns > earliest_ns {
                            merge.start_kill()?;
                            return Ok(false);
                        }
                    }
                }
            }
        })
    }

    fn stop_agents(&mut self) {
        if let Some(Err(error)) = self.agents.as_ref().map(Agents::check_started) {
            self.agents = None;
            return self.warn_of_no_agents(&error);
        }
        let Some(Err(error)) = self.agents.take().map(Agents::stop) else { return };
        // Where Slurm has ended the allocation, it has ended the agents' step with it.
        if self.manifest.slurm_job().is_none_or(|job| job.state() == JobState::Running) {
            self.warn(format!("{error:#}"));
            // A rank that was killed along with its agent has left its last records in memory there.
            if let Some(allocation) = Allocation::current() {
                let _ = Agents::start(self.dir, &self.manifest.id, Placement::Slurm(&allocation))
                    .and_then(Agents::stop);
            }
        }
    }

    /// Lets the report tell a rank that failed before the order from one that obeyed it.
    fn note_order_to_stop(&mut self) {
        self.was_told_to_stop |= signals::order_to_stop().is_some();
        if self.was_told_to_stop && self.manifest.stop_wall_ns.is_none() {
            self.manifest.stop_wall_ns = Some(rankscope_spool::clock::wall_ns() as i64);
            self.save();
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
        Err(error) => {
            messages::note(format!("no report: {error:#}. To try again: rankscope merge {}", dir.quoted()))
        }
    }
}
