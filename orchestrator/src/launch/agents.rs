//! Starts an agent on each node, and stops them when the job has ended.
//!
//! Under Slurm they are a step of their own, which is the only placement that outlives `scancel`
//! and `MPI_Abort`. They say when they are ready on stdout, and stop when stdin closes, so neither
//! waits for a shared file system's caches.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rankscope_analysis::words::counted;
use rankscope_node_agent::pings::Meeting;
use rankscope_spool::journal;

use super::{job_gpus, mpirun, signals};
use crate::messages::Progress;
use crate::run_dir::RunDir;
use crate::slurm::{Allocation, Site};

const START_LIMIT: Duration = Duration::from_secs(30);
const LOG: &str = "agents.log";

/// Where the job's ranks will run.
#[derive(Clone, Copy)]
pub enum Placement<'a> {
    Slurm(&'a Allocation),
    /// On the hosts of this `mpirun` command line, or else on this one.
    Hosts(&'a [String]),
}

pub struct Agents {
    launchers: Vec<Child>,
    meeting: PathBuf,
    count: u32,
}

impl Agents {
    /// Returns when all are ready, so that no rank starts before its agent.
    pub fn start(dir: &RunDir, run_id: &str, placement: Placement) -> Result<Agents> {
        let for_gpus = match placement {
            Placement::Slurm(allocation) => Site::here().and_then(|site| job_gpus::options(site, allocation)),
            Placement::Hosts(_) => None,
        };
        let launch = |options: &[String]| Agents::launch(dir, run_id, launchers(placement, options)?);
        // A site may refuse such a step, and agents that see too few GPUs are better than none.
        for_gpus.and_then(|options| launch(&options).ok()).map_or_else(|| launch(&[]), Ok)
    }

    fn launch(dir: &RunDir, run_id: &str, launchers: Vec<Launcher>) -> Result<Agents> {
        let meeting = Meeting::folder(dir.path(), run_id);
        Meeting::prepare(&meeting)?;
        let mut agents = Agents { launchers: Vec::new(), meeting, count: 0 };
        let (announce, announced) = mpsc::channel();
        let mut expected: Option<u32> = launchers.iter().map(|(_, _, nodes)| *nodes).sum();
        let mut first_index = 0;
        for (mut command, numbering, nodes) in launchers {
            command.args(["agent", dir.text(), run_id, numbering, &first_index.to_string()]);
            // A group of their own keeps Ctrl-C from them.
            command.env_remove("LD_PRELOAD").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child =
                command.stderr(dir.open_log(LOG)?).spawn().context("their launcher did not start")?;
            let (lines, announce) = (child.stdout.take().map(BufReader::new), announce.clone());
            let size = |line: String| line.rsplit_once("ready of ")?.1.trim().parse::<u32>().ok();
            let sizes = lines.into_iter().flat_map(BufRead::lines).map_while(Result::ok).filter_map(size);
            thread::spawn(move || sizes.for_each(|size| announce.send(size).unwrap_or(())));
            agents.launchers.push(child);
            first_index += nodes.unwrap_or(0);
        }
        drop(announce);

        let deadline = Instant::now() + START_LIMIT;
        while expected.is_none_or(|expected| agents.count < expected) {
            match announced.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(size) => (expected, agents.count) = (expected.or(Some(size)), agents.count + 1),
                // Those that did start are still of use.
                Err(_) if agents.count > 0 => break,
                Err(_) => bail!("none started; see logs/{LOG}"),
            }
        }
        Ok(agents)
    }

    /// Waits for them to write their databases. What they leave undone, the merge does.
    pub fn stop(mut self, dir: &RunDir) -> Result<()> {
        let _progress = Progress::start(format!("collecting from {}", counted(self.count, "node")));
        let _ = fs::write(self.meeting.join("stop"), "");
        self.launchers.iter_mut().for_each(|launcher| drop(launcher.stdin.take()));
        // A node that has died never answers, so allow only what the largest journal could need.
        let largest =
            journal::list(dir.path()).iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len())).max();
        let deadline = Instant::now() + Duration::from_secs(15 + largest.unwrap_or(0) / (2 << 20));
        let mut all_succeeded = true;
        while !self.launchers.is_empty() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
            let mut has_ended = |launcher: &mut Child| {
                launcher.try_wait().ok().flatten().inspect(|it| all_succeeded &= it.success())
            };
            self.launchers.retain_mut(|launcher| has_ended(launcher).is_none());
        }
        ensure!(all_succeeded && self.launchers.is_empty(), "an agent did not finish; see logs/{LOG}");
        Ok(())
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.launchers.iter().for_each(|launcher| signals::send(launcher.id(), libc::SIGTERM));
        let _ = fs::remove_dir_all(&self.meeting);
    }
}

/// A command that lacks only the agent's arguments, how its agents learn their numbers, and how many
/// it starts if that is known.
type Launcher = (Command, &'static str, Option<u32>);

fn launchers(placement: Placement, options: &[String]) -> Result<Vec<Launcher>> {
    let binary = std::env::current_exe()?;
    let allocation = match placement {
        Placement::Slurm(allocation) => allocation,
        Placement::Hosts(words) => {
            let Some(mut command) = mpirun::one_a_host(words) else {
                return Ok(vec![(Command::new(binary), "alone", Some(1))]);
            };
            command.arg(binary);
            return Ok(vec![(command, "mpirun", None)]);
        }
    };
    let site = Site::here().context("`scontrol show config` failed")?;
    ensure!(site.steps_can_overlap(), "they need Slurm 22.05 or later, and this is {}", site.version());
    let step = |(component, &nodes): (usize, &u32)| {
        let mut srun = allocation.task_on_each_node(component)?;
        srun.args(options).arg(&binary);
        Ok((srun, "srun", Some(nodes)))
    };
    allocation.nodes.iter().enumerate().map(step).collect()
}
