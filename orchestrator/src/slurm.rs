//! Questions for Slurm, and steps of our own. None needs accounting, which many sites turn off.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::Context;

use crate::messages;

/// The variables that say which cluster and job, and nothing about how to start tasks.
const KEPT: [&str; 4] = ["SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_JWT", "SLURM_WORKING_CLUSTER"];

/// The cluster's configuration.
pub struct Site(BTreeMap<String, String>);

impl Site {
    /// `None` if Slurm is not installed, or has no controller to talk to.
    pub fn here() -> Option<&'static Site> {
        static FIRST_ANSWER: OnceLock<Option<&Site>> = OnceLock::new();
        *FIRST_ANSWER.get_or_init(|| Site::ask().ok())
    }

    /// The same with Slurm's complaint. It asks afresh until Slurm has answered once.
    pub fn ask() -> Result<&'static Site, String> {
        static SITE: OnceLock<Site> = OnceLock::new();
        if let Some(site) = SITE.get() {
            return Ok(site);
        }
        let text = ask("scontrol", &["show", "config"])?;
        let entry =
            |line: &str| line.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
        Ok(SITE.get_or_init(|| Site(text.lines().filter_map(entry).collect())))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|&value| value != "(null)")
    }

    pub fn version(&self) -> &str {
        self.get("SLURM_VERSION").unwrap_or("of an unknown version")
    }

    /// Before 22.05, `--overlap` shares only CPUs, so an agent's step could hold up the job's.
    pub fn steps_can_overlap(&self) -> bool {
        let mut numbers = self.version().split('.').map(|part| part.parse::<u32>().ok());
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|version| version >= (22, 5))
    }
}

/// A job's nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// What `squeue`, `scancel` and `scontrol` take for this job and no other.
    pub job_id: String,
    /// What `srun --jobid` takes.
    number: String,
    /// How many nodes each component has. Only a heterogeneous job has more than one.
    pub nodes: Vec<u32>,
}

impl Allocation {
    /// The allocation that this process runs in.
    pub fn current() -> Option<Allocation> {
        Allocation::described_by(|name| std::env::var(name).ok())
    }

    /// The ids of the current one's components, separated by commas; empty outside any.
    pub fn current_job_ids() -> String {
        let is_id = |name: &str| name == "SLURM_JOB_ID" || name.starts_with("SLURM_JOB_ID_HET_GROUP_");
        let ids = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_id));
        ids.map(|(_, id)| id.to_string_lossy().into_owned()).collect::<Vec<_>>().join(",")
    }

    /// An `srun` that lacks only its program. It takes nothing from other steps, or from how they are started.
    pub fn task_on_each_node(&self, component: usize) -> anyhow::Result<Command> {
        let site = Site::here().context("`scontrol show config` failed")?;
        let mut srun = Command::new("srun");
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if (text.starts_with("SLURM_") || text.starts_with("SRUN_"))
                && !KEPT.iter().any(|kept| text.starts_with(kept))
            {
                srun.env_remove(&name);
            }
        }
        srun.args([
            "--job-name=rankscope",
            "--overlap",
            "--mpi=none",
            "--cpu-bind=none",
            "--export=ALL",
            "--quiet",
        ]);
        // One task's end must not be the others'.
        srun.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]);
        // Without -n the job's task count wins, and Slurm starts one for every rank.
        let nodes = self.nodes[component];
        srun.args([
            format!("--jobid={}", self.number),
            format!("-N{nodes}"),
            format!("-n{nodes}"),
            "--ntasks-per-node=1".into(),
        ]);
        srun.args((self.nodes.len() > 1).then(|| format!("--het-group={component}")));
        // There, each step would otherwise use up one of a node's few network identities.
        srun.args(
            site.get("SwitchType").filter(|kind| kind.contains("slingshot")).map(|_| "--network=no_vni"),
        );
        Ok(srun)
    }

    pub fn described_by(variable: impl Fn(&str) -> Option<String>) -> Option<Allocation> {
        let number = |name: &str| variable(name)?.parse::<u32>().ok();
        let component = |group| number(&format!("SLURM_JOB_NUM_NODES_HET_GROUP_{group}"));
        let components: Option<Vec<u32>> =
            number("SLURM_HET_SIZE").and_then(|size| (0..size).map(component).collect());
        let own = variable("SLURM_JOB_ID_HET_GROUP_0").or_else(|| variable("SLURM_JOB_ID"))?;
        // The last task of an array has the array's own number, which stands for all of them.
        let task =
            variable("SLURM_ARRAY_TASK_ID").filter(|_| variable("SLURM_ARRAY_JOB_ID").as_ref() == Some(&own));
        Some(Allocation {
            job_id: task.map_or(own.clone(), |task| format!("{own}_{task}")),
            number: own,
            nodes: components.unwrap_or_else(|| vec![number("SLURM_JOB_NUM_NODES").unwrap_or(1)]),
        })
    }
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
    /// Slurm did not answer.
    Unknown,
}

/// For an array, the state of its least advanced task.
pub fn job_state(job_id: &str) -> JobState {
    let lines = match ask("squeue", &["--noheader", "--format=%T %r", "--jobs", job_id]) {
        Ok(lines) => lines,
        Err(error) if error.contains("Invalid job id") => return JobState::Gone,
        Err(_) => return JobState::Unknown,
    };
    let states: Vec<(&str, &str)> = lines.lines().filter_map(|line| line.split_once(' ')).collect();
    match states.iter().find(|(state, _)| *state == "PENDING") {
        _ if states.is_empty() => JobState::Gone,
        _ if states.iter().any(|(state, _)| !["PENDING", "COMPLETING"].contains(state)) => JobState::Running,
        Some((_, reason)) => JobState::Pending(reason.to_string()),
        None => JobState::Ending,
    }
}

/// Whether a job that has ended, or is ending, was left to do so by itself.
pub fn was_left_alone(job_id: &str) -> bool {
    let state = || {
        ask("squeue", &["--noheader", "--states=all", "--format=%T", "--jobs", job_id]).unwrap_or_default()
    };
    // While it cleans up, which can take some seconds, Slurm does not say why. This waits up to 24 s.
    for attempt in 1..=15 {
        match state().lines().next() {
            Some("COMPLETING") if attempt == 4 => {
                messages::note(format!("waiting for Slurm to say how job {job_id} ended"));
            }
            Some("COMPLETING") => (),
            state => return matches!(state, Some("RUNNING" | "FAILED")),
        }
        std::thread::sleep(std::time::Duration::from_millis(200 * attempt));
    }
    false
}

pub fn cancel(job_id: &str) -> Result<(), String> {
    ask("scancel", &[job_id]).map(drop)
}

/// A command's output, or else its complaint.
pub fn ask(program: &str, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    // A user's own filters, such as SQUEUE_PARTITION, would hide the job.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SQUEUE_")) {
        command.env_remove(name);
    }
    let output = command
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("{program}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
