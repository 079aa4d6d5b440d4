//! What a sweep asks of Slurm, and which of its refusals will pass.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::sbatch::job_in;
use super::{Cluster, Site, command};
use crate::messages;

/// How long Slurm may be out of reach before a sweep stops.
pub const PATIENCE: Duration = Duration::from_secs(3600);

/// Parts of Slurm's messages, in lower case, that speak of how many jobs are queued.
const FULL: &[&str] =
    &["maxsubmit", "grpsubmit", "queue full", "unable to create job record", "unable to accept job"];
/// The states of a task that will not run again.
#[rustfmt::skip]
const ENDED: &[&str] =
    &["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"];

/// Why `sbatch` gave no job id.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The controller did not answer. It may have queued the job even so.
    Passing(String),
    /// There are too many jobs in the queue.
    Full(String),
    Lasting(String),
}

impl Refusal {
    fn of(complaint: &str) -> Refusal {
        let lines = complaint
            .lines()
            .map(|line| line.trim().trim_start_matches("sbatch: ").trim_start_matches("error: "));
        let text = lines.filter(|line| !line.is_empty()).take(4).collect::<Vec<_>>().join("; ");
        let complaint = complaint.to_lowercase();
        match text.as_str() {
            "" => Refusal::Passing("the command ended without a word".into()),
            _ if FULL.iter().any(|part| complaint.contains(part)) => Refusal::Full(text),
            _ if command::may_pass(&complaint) => Refusal::Passing(text),
            _ => Refusal::Lasting(text),
        }
    }
}

/// Returns the job's id.
pub fn submit(cluster: &Cluster, arguments: &[String]) -> Result<String, Refusal> {
    let mut sbatch = cluster.command("sbatch").map_err(Refusal::Passing)?;
    // It tries again by itself for two minutes while the queue is full.
    let answer = command::output(sbatch.arg("--parsable").args(arguments), 5 * command::time_limit());
    let answer = answer.map_err(|complaint| Refusal::of(&complaint))?;
    // Under `--quiet` it prints nothing, and the next look finds the job by its name.
    job_in(&answer).map(|(id, _)| id.into()).ok_or_else(|| Refusal::Passing("sbatch gave no job id".into()))
}

/// Waits out a restart of the controller, during which a sweep would take the login node for a laptop.
pub fn await_controller() -> Result<()> {
    let began = Instant::now();
    for round in 0.. {
        let Err(why) = Site::ask() else { break };
        if began.elapsed() > PATIENCE {
            bail!("Slurm has not answered for an hour ({why}). To run without it, add --local");
        }
        if round == 0 {
            messages::note(format!("waiting for Slurm ({why}). To run without it, add --local"));
        }
        std::thread::sleep(pause(began.elapsed()));
    }
    Ok(())
}

/// The time between two questions for Slurm, which grows with how long they have been asked.
pub fn pause(so_far: Duration) -> Duration {
    (so_far / 10).clamp(Duration::from_secs(2), Duration::from_secs(60))
}

/// The most tasks in one array; zero where the site allows no arrays.
pub fn array_size(cluster: Option<&Cluster>) -> usize {
    let site = cluster.and_then(|cluster| cluster.site().ok());
    let setting = |key| site.as_ref().and_then(|site| site.get(key));
    let tasks = setting("SchedulerParameters").unwrap_or_default().split(',');
    let tasks = tasks.filter_map(|it| it.strip_prefix("max_array_tasks=")?.parse().ok());
    tasks.fold(setting("MaxArraySize").and_then(|it| it.parse().ok()).unwrap_or(1001), usize::min)
}

#[derive(Clone, Debug)]
pub struct Task {
    /// The array's.
    pub job_id: String,
    /// `None` for a job that is no array, or for several tasks in one line.
    pub index: Option<usize>,
    pub state: String,
    /// Why it is pending.
    pub reason: String,
}

impl Task {
    pub fn is_live(&self) -> bool {
        !ENDED.contains(&self.state.as_str())
    }
}

/// A night's tasks by their batch, with those that ended in the last few minutes.
#[derive(Default)]
pub struct Queue(pub BTreeMap<u32, Vec<Task>>);

impl Queue {
    /// One question, however many arrays there are. Jobs are found by name, which is known before their ids are.
    pub fn read(cluster: &Cluster, job_prefix: &str) -> Result<Queue, String> {
        let (jobs, mut queue) = (cluster.own_jobs("%j|%F|%K|%T|%r")?, Queue::default());
        for line in jobs.lines().filter_map(|line| line.strip_prefix(job_prefix)) {
            let [batch, job_id, index, state, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..] else {
                continue;
            };
            let task = Task {
                job_id: job_id.into(),
                index: index.parse().ok(),
                state: state.into(),
                reason: reason.into(),
            };
            batch.parse().into_iter().for_each(|batch| queue.0.entry(batch).or_default().push(task.clone()));
        }
        Ok(queue)
    }

    pub fn of_batch(&self, batch: u32) -> &[Task] {
        self.0.get(&batch).map_or(&[], Vec::as_slice)
    }

    /// What Slurm says of one task. Of a batch that was queued twice, a live copy counts.
    pub fn task(&self, batch: u32, index: usize) -> Option<&Task> {
        let tasks = self.of_batch(batch).iter().filter(|task| task.index.is_none_or(|it| it == index));
        tasks.max_by_key(|task| (task.is_live(), task.index.is_some(), task.state != "COMPLETED"))
    }

    pub fn live(&self) -> impl Iterator<Item = &Task> {
        self.0.values().flatten().filter(|task| task.is_live())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_told_apart() {
        let kind = |why: &str| match Refusal::of(&format!("sbatch: error: {why}\n")) {
            Refusal::Passing(_) => "passing",
            Refusal::Full(_) => "full",
            Refusal::Lasting(_) => "lasting",
        };
        let failed = |why: &str| kind(&format!("Batch job submission failed: {why}"));
        assert_eq!(failed("Socket timed out on send/recv operation"), "passing");
        assert_eq!(failed("Unable to contact slurm controller (connect failure)"), "passing");
        assert_eq!(failed("Slurm backup controller in standby mode"), "passing");
        assert_eq!(
            kind("QOSMaxSubmitJobPerUserLimit\nsbatch: error: Job violates accounting/QOS policy"),
            "full"
        );
        assert_eq!(
            kind("QOSMaxWallDurationPerJobLimit\nsbatch: error: Job violates accounting/QOS policy"),
            "lasting"
        );
        assert_eq!(failed("Protocol authentication error"), "passing");
        assert!(matches!(Refusal::of(""), Refusal::Passing(_)));
        assert_eq!(
            kind(
                "Name an account and try again\nsbatch: error: Batch job submission failed: Unspecified error"
            ),
            "lasting"
        );
        assert_eq!(failed("Requested node configuration is not available"), "lasting");
    }
}
