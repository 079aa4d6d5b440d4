//! Questions about one job.

use std::collections::BTreeMap;
use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::step_environment::{self, Exposure};
use super::{Cluster, command};
use crate::exit::Exit;
use crate::messages;

/// The states of a job that is queued. All but the first are kinds of hold.
const QUEUED: [&str; 6] =
    ["PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"];

#[derive(Clone, Debug, PartialEq)]
pub struct SlurmJob {
    /// What `squeue`, `scancel` and `scontrol` take for this job and no other of its cluster.
    pub id: String,
    pub cluster: Cluster,
}

/// Where a job is, as far as `squeue` knows.
#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// With the reason.
    Pending(String),
    Running,
    /// Slurm is stopping it or cleaning up.
    Ending,
    Gone,
    /// Slurm did not answer, and this was the complaint.
    Unknown(String),
}

impl JobState {
    /// Whether `squeue`'s word is for a job that has yet to start.
    pub fn is_queued(word: &str) -> bool {
        QUEUED.contains(&word)
    }
}

impl fmt::Display for SlurmJob {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.id)
    }
}

impl SlurmJob {
    /// For an array, the state of its least advanced task.
    pub fn state(&self) -> JobState {
        let lines = match self.cluster.ask("squeue", &["--noheader", "--format=%T %r", "--jobs", &self.id]) {
            Ok(lines) => lines,
            Err(error) if error.contains("Invalid job id") => return JobState::Gone,
            Err(error) => return JobState::Unknown(command::last_words(&error).into()),
        };
        let states: Vec<(&str, &str)> = lines.lines().filter_map(|line| line.split_once(' ')).collect();
        let is_running = |&(state, _): &(&str, &str)| !JobState::is_queued(state) && state != "COMPLETING";
        match states.iter().find(|(state, _)| JobState::is_queued(state)) {
            _ if states.is_empty() => JobState::Gone,
            _ if states.iter().any(is_running) => JobState::Running,
            Some((_, reason)) => JobState::Pending(reason.to_string()),
            None => JobState::Ending,
        }
    }

    /// Whether a job that has ended, or is ending, was left to do so by itself.
    pub fn was_left_alone(&self) -> bool {
        let arguments = ["--noheader", "--states=all", "--format=%T", "--jobs", &self.id];
        let began = Instant::now();
        // While it cleans up, which can take some seconds, Slurm does not say why.
        for attempt in (1..).take_while(|_| began.elapsed() < command::time_limit()) {
            match self.cluster.ask("squeue", &arguments).as_deref().map(|text| text.lines().next()) {
                Ok(Some("COMPLETING")) => (),
                Ok(state) => return matches!(state, Some("RUNNING" | "FAILED")),
                Err(complaint) if !command::may_pass(complaint) => break,
                Err(_) => (),
            }
            if attempt == 4 {
                messages::note(format!("waiting for Slurm to say how job {self} ended"));
            }
            std::thread::sleep(Duration::from_millis(200 * attempt));
        }
        false
    }

    /// How its script ended by itself, while Slurm remembers. Of an array's tasks, the worst.
    pub fn exit(&self) -> Option<Exit> {
        let text = self.describe().ok()?;
        let exit = |record: &str| {
            let field = |key| record.split_whitespace().find_map(|word| word.strip_prefix(key));
            field("JobState=").filter(|state| ["COMPLETED", "FAILED"].contains(state))?;
            // That has an exit code too, though the script never ran.
            field("Reason=").filter(|&reason| reason != "JobLaunchFailure")?;
            let (code, signal) = field("ExitCode=")?.split_once(':')?;
            Some(if signal == "0" {
                Exit::Code(code.parse().ok()?)
            } else {
                Exit::Signal(signal.parse().ok()?)
            })
        };
        text.split("\n\n").filter_map(exit).max_by_key(|exit| exit.code())
    }

    /// As `scontrol` does, with each node's resources. It waits out a busy controller.
    pub fn describe(&self) -> Result<String, String> {
        command::persist(|| match self.cluster.ask("scontrol", &["--details", "show", "job", &self.id]) {
            Err(complaint) if command::may_pass(&complaint) => Err(complaint),
            answer => Ok(answer),
        })?
    }

    /// An `srun` that lacks only its program, for a task beside a rank. `launcher` has that rank's variables.
    pub fn task_on(
        &self,
        host: &str,
        launcher: &BTreeMap<String, String>,
        is_terminal: bool,
    ) -> Result<Command, String> {
        // srun takes no task of an array, and each component of a heterogeneous job has a number of its own.
        let own = launcher.get("SLURM_JOB_ID").unwrap_or(&self.id);
        let listed = self.cluster.ask("squeue", &["--noheader", "--format=%A %N", "--jobs", own])?;
        let (number, nodes) =
            listed.trim().split_once(' ').ok_or(format!("Slurm does not list job {own}"))?;
        let node = self.node_called(host, nodes.lines().next().unwrap_or_default())?;
        let mut srun = Command::new("srun");
        step_environment::set(&mut srun, Exposure::Least);
        srun.args(self.cluster.option()?).args([format!("--jobid={number}"), format!("--nodelist={node}")]);
        srun.args([
            "--job-name=rankscope-debug",
            "--overlap",
            "-N1",
            "-n1",
            "--mpi=none",
            "--export=ALL",
            "--quiet",
        ]);
        srun.args(is_terminal.then_some("--pty"));
        Ok(srun)
    }

    /// Slurm's name for a host, which may differ from its own.
    fn node_called(&self, host: &str, nodes: &str) -> Result<String, String> {
        let short = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
        let listed = self.cluster.ask("scontrol", &["--oneliner", "show", "node", nodes])?;
        let name = |line: &str| {
            let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
            let name = field("NodeName=")?;
            [name, field("NodeHostName=").unwrap_or(name)]
                .map(short)
                .contains(&short(host))
                .then(|| name.to_owned())
        };
        listed.lines().find_map(name).ok_or(format!("{host} is none of job {self}'s nodes, {nodes}"))
    }

    pub fn cancel(&self) -> Result<(), String> {
        self.cluster.ask("scancel", &[&self.id]).map(drop)
    }
}
