//! Starts an agent on each node, and stops them when the job has ended.
//!
//! Under Slurm they are a step of their own, which is the only placement that outlives `scancel`
//! and `MPI_Abort`. They say when they are ready on stdout, and stop when stdin closes, so neither
//! waits for a shared file system's caches. A task starts them, so that the job waits only so long
//! for whatever is slow, and agents that come later still serve the rest of it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rankscope_node_agent::pings::Meeting;
use rankscope_report::words::counted;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{mpirun, signals};
use crate::messages::{self, Progress};
use crate::run_dir::RunDir;
use crate::runtime::{self, on_thread};
use crate::slurm::step_environment::Exposure;
use crate::slurm::{Allocation, Site, command, job_gpus};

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

pub struct Agents {
    starter: Starter,
    /// The one task that starts them, unless it has ended.
    starting: JoinSet<Result<()>>,
}

/// What the supervisor shares with the task that starts the agents.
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
}

impl Agents {
    /// Returns when all are ready, so that no rank starts before its agent, or when that has taken too long.
    pub fn start(dir: &RunDir, run_id: &str, placement: Placement) -> Result<Agents> {
        let meeting = Meeting::folder(dir.path(), run_id);
        let starter = Starter { dir: dir.clone(), run_id: run_id.into(), meeting, state: Arc::default() };
        let mut agents = Agents { starter: starter.clone(), starting: JoinSet::new() };
        Meeting::prepare(&starter.meeting)?;
        let runtime = runtime::get()?;
        let _context = runtime.enter();
        match placement {
            Placement::Slurm(allocation) => agents.starting.spawn(starter.launch_step(allocation.clone())),
            Placement::Hosts(words) => {
                let launcher = on_hosts(words)?;
                agents.starting.spawn(async move { starter.launch(vec![launcher]).await })
            }
        };
        let patience = async {
            sleep(command::time_limit()).await;
            if agents.starter.waits_for_nodes() {
                sleep(3 * command::time_limit()).await;
            }
        };
        runtime.block_on(async {
            tokio::select! {
                Some(result) = agents.starting.join_next() => result??,
                () = signals::told_to_stop() => {}
                () = patience => messages::note("the agents are late, so the job starts before them"),
            }
            anyhow::Ok(())
        })?;
        Ok(agents)
    }

    /// Fails if none has started so far.
    pub fn check_started(&self) -> Result<()> {
        ensure!(self.starter.state().count > 0, "none started; see logs/{LOG}");
        Ok(())
    }

    /// Waits for them to write their databases. What they leave undone, the merge does.
    pub fn stop(mut self) -> Result<()> {
        self.check_started()?;
        let runtime = runtime::get()?;
        runtime.block_on(self.starting.shutdown());
        let mut state = self.starter.state();
        let _progress = Progress::start(format!("collecting from {}", counted(state.count, "node")));
        Meeting::end(&self.starter.meeting);
        state.launchers.iter_mut().for_each(|launcher| drop(launcher.stdin.take()));
        // A node that has died never answers, so allow only what the largest journal could need.
        let largest = self.starter.dir.journal_lengths().max();
        let limit = Duration::from_secs(15 + largest.unwrap_or(0) / (2 << 20));
        let all_succeed = async {
            let mut successes = 0;
            for launcher in &mut state.launchers {
                successes += usize::from(launcher.wait().await.is_ok_and(|status| status.success()));
            }
            successes == state.launchers.len()
        };
        let all_succeeded = runtime.block_on(async { timeout(limit, all_succeed).await });
        ensure!(all_succeeded == Ok(true), "an agent did not finish; see logs/{LOG}");
        Ok(())
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.starting.abort_all();
        self.starter.dismiss_launchers();
        let _ = fs::remove_dir_all(&self.starter.meeting);
    }
}

struct Launcher {
    /// It lacks only the agent's arguments.
    command: Command,
    /// How its agents learn their numbers.
    numbering: &'static str,
    /// How many it starts, if that is known.
    nodes: Option<u32>,
}

impl Starter {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn dismiss_launchers(&self) {
        for pid in self.state().launchers.drain(..).filter_map(|launcher| launcher.id()) {
            signals::send(pid, libc::SIGTERM);
        }
    }

    async fn launch_step(self, allocation: Allocation) -> Result<()> {
        let step = Arc::new(on_thread(|| Step::of(allocation)).await??);
        // A site may refuse a step with all GPUs, and agents that see too few are better than none.
        let for_gpus = step.gpu_options.clone().map(|options| (options.into(), Exposure::Least));
        let plain = [(Vec::new(), Exposure::Least), (Vec::new(), Exposure::Most)];
        let mut ways = for_gpus.into_iter().chain(plain).peekable();
        let (mut tries, mut result) = (0, Ok(()));
        while let Some((options, exposure)) = ways.peek().cloned() {
            let (earlier, step) = (self.log().len(), step.clone());
            let launchers = on_thread(move || step.launchers(&options, exposure)).await?;
            (tries, result) = (tries + 1, self.launch(launchers).await);
            if result.is_ok() {
                break;
            }
            if tries < TRIES && has_passing_trouble(self.log().get(earlier..).unwrap_or_default()) {
                sleep(Duration::from_millis(250) * tries as u32).await;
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
    async fn launch(&self, launchers: Vec<Launcher>) -> Result<()> {
        self.dismiss_launchers();
        self.state().count = 0;
        Meeting::forget_agents(&self.meeting);
        let (announce, mut announced) = mpsc::unbounded_channel();
        let mut expected: Option<u32> = launchers.iter().map(|launcher| launcher.nodes).sum();
        let mut first_index = 0;
        for Launcher { mut command, numbering, nodes } in launchers {
            command.args(["agent", self.dir.text(), &self.run_id, numbering, &first_index.to_string()]);
            tokio::spawn(pass_on_sizes(self.spawn(command)?, announce.clone()));
            first_index += nodes.unwrap_or(0);
        }
        drop(announce);

        while let Some(size) = announced.recv().await {
            let mut state = self.state();
            state.count += 1;
            if state.count >= *expected.get_or_insert(size) {
                return Ok(());
            }
        }
        bail!("they did not start; see logs/{LOG}")
    }

    fn spawn(&self, command: Command) -> Result<ChildStdout> {
        let mut command = tokio::process::Command::from(command);
        // A group of their own keeps Ctrl-C from them.
        command.env_remove("LD_PRELOAD").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.stderr(self.dir.open_log(LOG)?).spawn().context("their launcher did not start")?;
        let stdout = child.stdout.take().context("their launcher has no output");
        self.state().launchers.push(child);
        stdout
    }
}

/// Each agent that is ready says how many there are. This reads to the end, since more may follow.
async fn pass_on_sizes(stdout: ChildStdout, sizes: mpsc::UnboundedSender<u32>) {
    let mut lines = BufReader::new(stdout).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Some(size) = line.rsplit_once("ready of ").and_then(|(_, size)| size.trim().parse().ok()) {
            let _ = sizes.send(size);
        }
    }
}

/// What the agents' step needs to know. Its methods ask Slurm.
struct Step {
    allocation: Allocation,
    site: Site,
    binary: PathBuf,
    gpu_options: Option<[String; 2]>,
}

impl Step {
    fn of(allocation: Allocation) -> Result<Step> {
        let site = Site::ask().ok().flatten().cloned().unwrap_or_else(Site::of_commands);
        ensure!(site.steps_can_overlap(), "they need Slurm 22.05 or later, and this is {}", site.version());
        let gpu_options = job_gpus::options(&site, &allocation);
        Ok(Step { allocation, site, binary: std::env::current_exe()?, gpu_options })
    }

    fn launchers(&self, options: &[String], exposure: Exposure) -> Vec<Launcher> {
        let launcher = |(component, &nodes): (usize, &u32)| {
            let mut command = self.allocation.task_on_each_node(&self.site, component, exposure);
            command.args(options).arg(&self.binary);
            Launcher { command, numbering: "srun", nodes: Some(nodes) }
        };
        self.allocation.nodes.iter().enumerate().map(launcher).collect()
    }
}

fn has_passing_trouble(log: &str) -> bool {
    log.lines().any(|line| line.starts_with("srun: error") && command::may_pass(line))
}

fn on_hosts(words: &[String]) -> Result<Launcher> {
    let binary = std::env::current_exe()?;
    let Some(mut command) = mpirun::one_a_host(words) else {
        return Ok(Launcher { command: Command::new(binary), numbering: "alone", nodes: Some(1) });
    };
    command.arg(binary);
    Ok(Launcher { command, numbering: "mpirun", nodes: None })
}
