//! Starts an agent on each node, and stops them when the job has ended.
//!
//! Under Slurm they are a step of their own, which is the only placement that outlives `scancel`
//! and `MPI_Abort`. They say when they are ready on stdout, and stop when stdin closes, so neither
//! waits for a shared file system's caches. A thread starts them, so that the job waits only so long
//! for whatever is slow, and agents that come later still serve the rest of it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rankscope_node_agent::pings::Meeting;
use rankscope_report::words::counted;
use rankscope_spool::journal;

use super::{job_gpus, mpirun, signals};
use crate::messages::{self, Progress};
use crate::run_dir::RunDir;
use crate::slurm::step_environment::Exposure;
use crate::slurm::{Allocation, Site, command};

const LOG: &str = "agents.log";
/// How often a step is tried that times out. Slurm gives one up after 20 s if a node is still in its prolog.
const TRIES: usize = 15;

/// Where the job's ranks will run.
#[derive(Clone, Copy)]
pub enum Placement<'a> {
    Slurm(&'a Allocation),
    /// On the hosts of this `mpirun` command line, or else on this one.
    Hosts(&'a [String]),
}

pub struct Agents(Starter);

/// What the supervisor shares with the thread that starts the agents.
#[derive(Clone)]
struct Starter {
    dir: RunDir,
    run_id: String,
    meeting: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    launchers: Vec<Child>,
    /// How many agents have said that they are ready.
    count: u32,
    /// Whether the job is over, so that no more may be started.
    is_closed: bool,
}

impl Agents {
    /// Returns when all are ready, so that no rank starts before its agent, or when that has taken too long.
    pub fn start(dir: &RunDir, run_id: &str, placement: Placement) -> Result<Agents> {
        let meeting = Meeting::folder(dir.path(), run_id);
        let starter = Starter { dir: dir.clone(), run_id: run_id.into(), meeting, state: Arc::default() };
        let agents = Agents(starter.clone());
        Meeting::prepare(&starter.meeting)?;
        let (settle, settled) = mpsc::channel();
        match placement {
            Placement::Slurm(allocation) => {
                let allocation = allocation.clone();
                thread::Builder::new().spawn(move || settle.send(starter.launch_step(&allocation)))?
            }
            Placement::Hosts(words) => {
                let launcher = on_hosts(words)?;
                thread::Builder::new().spawn(move || settle.send(starter.launch(vec![launcher])))?
            }
        };
        let wait = |limit| {
            let deadline = Instant::now() + limit;
            let is_worth_it = |_: &_| Instant::now() < deadline && !signals::was_told_to_stop();
            (0..).take_while(is_worth_it).find_map(|_| settled.recv_timeout(Duration::from_millis(50)).ok())
        };
        let longer = || agents.0.waits_for_nodes().then(|| wait(3 * command::time_limit())).flatten();
        match wait(command::time_limit()).or_else(longer) {
            Some(result) => result?,
            None if signals::was_told_to_stop() => {}
            None => messages::note("the agents are late, so the job starts before them"),
        }
        Ok(agents)
    }

    /// Fails if none has started so far.
    pub fn check_started(&self) -> Result<()> {
        ensure!(self.0.state().count > 0, "none started; see logs/{LOG}");
        Ok(())
    }

    /// Waits for them to write their databases. What they leave undone, the merge does.
    pub fn stop(self, dir: &RunDir) -> Result<()> {
        self.check_started()?;
        let mut state = self.0.state();
        state.is_closed = true;
        let _progress = Progress::start(format!("collecting from {}", counted(state.count, "node")));
        Meeting::end(&self.0.meeting);
        let launchers = &mut state.launchers;
        launchers.iter_mut().for_each(|launcher| drop(launcher.stdin.take()));
        // A node that has died never answers, so allow only what the largest journal could need.
        let largest =
            journal::list(dir.path()).iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len())).max();
        let deadline = Instant::now() + Duration::from_secs(15 + largest.unwrap_or(0) / (2 << 20));
        let mut all_succeeded = true;
        while !launchers.is_empty() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
            let mut has_ended = |launcher: &mut Child| {
                launcher.try_wait().ok().flatten().inspect(|it| all_succeeded &= it.success())
            };
            launchers.retain_mut(|launcher| has_ended(launcher).is_none());
        }
        ensure!(all_succeeded && launchers.is_empty(), "an agent did not finish; see logs/{LOG}");
        Ok(())
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.0.state().is_closed = true;
        self.0.dismiss_launchers();
        let _ = fs::remove_dir_all(&self.0.meeting);
    }
}

/// A command that lacks only the agent's arguments, how its agents learn their numbers, and how many
/// it starts if that is known.
type Launcher = (Command, &'static str, Option<u32>);

impl Starter {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn dismiss_launchers(&self) {
        self.state().launchers.drain(..).for_each(|launcher| signals::send(launcher.id(), libc::SIGTERM));
    }

    fn launch_step(&self, allocation: &Allocation) -> Result<()> {
        let without_controller;
        let site = match Site::ask() {
            Ok(Some(site)) => site,
            _ => {
                without_controller = Site::of_commands();
                &without_controller
            }
        };
        ensure!(site.steps_can_overlap(), "they need Slurm 22.05 or later, and this is {}", site.version());
        let binary = std::env::current_exe()?;
        let launch = |options: &[String], exposure| {
            let step = |(component, &nodes): (usize, &u32)| {
                let mut srun = allocation.task_on_each_node(site, component, exposure);
                srun.args(options).arg(&binary);
                (srun, "srun", Some(nodes))
            };
            self.launch(allocation.nodes.iter().enumerate().map(step).collect())
        };
        // A site may refuse a step with all GPUs, and agents that see too few are better than none.
        let for_gpus = job_gpus::options(site, allocation).map(|options| (options.into(), Exposure::Least));
        let plain = [(Vec::new(), Exposure::Least), (Vec::new(), Exposure::Most)];
        let mut ways = for_gpus.into_iter().chain(plain).peekable();
        let (mut tries, mut result) = (0, Ok(()));
        while let Some((options, exposure)) = ways.peek() {
            let earlier = self.log().len();
            (tries, result) = (tries + 1, launch(options, *exposure));
            if result.is_ok() || self.state().is_closed {
                break;
            }
            if tries < TRIES && has_passing_trouble(self.log().get(earlier..).unwrap_or_default()) {
                thread::sleep(Duration::from_millis(250) * tries as u32);
            } else {
                ways.next();
            }
        }
        result
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.logs().join(LOG)).unwrap_or_default()).into()
    }

    /// Whether nodes are slow to start tasks, as in a prolog. The job's own steps would then wait too, or fail.
    fn waits_for_nodes(&self) -> bool {
        let log = self.log();
        has_passing_trouble(&log) || (self.state().count > 0 && !log.contains("error"))
    }

    /// Returns when all the agents are ready, and fails if all their launchers end before that.
    fn launch(&self, launchers: Vec<Launcher>) -> Result<()> {
        self.dismiss_launchers();
        self.state().count = 0;
        Meeting::forget_agents(&self.meeting);
        let (announce, announced) = mpsc::channel();
        let mut expected: Option<u32> = launchers.iter().map(|(_, _, nodes)| *nodes).sum();
        let mut first_index = 0;
        for (mut command, numbering, nodes) in launchers {
            command.args(["agent", self.dir.text(), &self.run_id, numbering, &first_index.to_string()]);
            let (lines, announce) = (self.spawn(command)?.map(BufReader::new), announce.clone());
            let size = |line: String| line.rsplit_once("ready of ")?.1.trim().parse::<u32>().ok();
            let sizes = lines.into_iter().flat_map(BufRead::lines).map_while(Result::ok).filter_map(size);
            thread::Builder::new().spawn(move || sizes.for_each(|size| announce.send(size).unwrap_or(())))?;
            first_index += nodes.unwrap_or(0);
        }
        drop(announce);

        for size in announced {
            let mut state = self.state();
            state.count += 1;
            if state.count >= *expected.get_or_insert(size) {
                return Ok(());
            }
        }
        bail!("they did not start; see logs/{LOG}")
    }

    fn spawn(&self, mut command: Command) -> Result<Option<std::process::ChildStdout>> {
        // A group of their own keeps Ctrl-C from them.
        command.env_remove("LD_PRELOAD").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(self.dir.open_log(LOG)?);
        let mut state = self.state();
        ensure!(!state.is_closed, "the job has ended");
        let mut child = command.spawn().context("their launcher did not start")?;
        let stdout = child.stdout.take();
        state.launchers.push(child);
        Ok(stdout)
    }
}

fn has_passing_trouble(log: &str) -> bool {
    log.lines().any(|line| line.starts_with("srun: error") && command::may_pass(line))
}

fn on_hosts(words: &[String]) -> Result<Launcher> {
    let binary = std::env::current_exe()?;
    let Some(mut command) = mpirun::one_a_host(words) else {
        return Ok((Command::new(binary), "alone", Some(1)));
    };
    command.arg(binary);
    Ok((command, "mpirun", None))
}
