//! Runs a night as Slurm job arrays.
//!
//! A run that completes says so in a file. Slurm is asked, seldom, only to learn of the runs that will not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rankscope_history::Disturbance;

use super::batches::{Ahead, Batch};
use super::complaint;
use super::folders::Attempts;
use super::outcome::{self, Ending, Outcome};
use super::pending::Prospect;
use super::schedule::{RunId, Schedule};
use super::tally::Tally;
use crate::messages;
use crate::slurm::queue::{self, Queue, Refusal, Task};
use crate::slurm::{JobState, SlurmJob};

/// How long a shared file system may take to show what another node wrote.
const FILE_DELAY: Duration = Duration::from_secs(90);
/// How long a task may be blocked while none of the night's tasks runs.
const LONGEST_BLOCK: Duration = Duration::from_secs(12 * 3600);

/// What follows from the end of a task whose run has not completed.
#[derive(Debug, PartialEq)]
enum Fate {
    Fail(String),
    Retry(String),
    /// It ran to its end, so this uses up none of the retries for interruptions.
    Repeat(Disturbance),
}

/// `state` is Slurm's, until it forgets the task; `ending` is the run's own, if it lived to write one;
/// and `log` has what the task printed before its run began.
fn fate(state: Option<&str>, ending: Option<Ending>, log: &Path) -> Fate {
    let retry = |what: &str| Fate::Retry(what.into());
    if let Some(Ending::Disturbed(disturbance)) = ending {
        return Fate::Repeat(disturbance);
    }
    match (state, ending.as_ref().and_then(Ending::failure)) {
        (_, Some(why)) if ending == Some(Ending::Hung) => Fate::Fail(why),
        _ if ending == Some(Ending::Preempted) => retry("it was pre-empted"),
        _ if ending == Some(Ending::Suspended) => retry("it was suspended for a while"),
        (Some("TIMEOUT" | "DEADLINE"), _) => Fate::Fail("it reached its time limit".into()),
        (Some("OUT_OF_MEMORY"), _) => Fate::Fail("it ran out of memory".into()),
        // These come before the run's own view, which is only that its ranks died.
        (Some("NODE_FAIL" | "BOOT_FAIL"), _) => retry("a node failed"),
        (Some("PREEMPTED"), _) => retry("it was pre-empted"),
        (Some("CANCELLED"), _) => retry("it was cancelled"),
        (_, Some(why)) => Fate::Fail(why),
        _ if ending.is_some() => retry("it was stopped by a signal"),
        _ if !log.exists() => retry("it left no log, as when the nodes cannot see the sweep's directory"),
        _ => Fate::Retry(complaint::after("it left no outcome", log)),
    }
}

/// One task of an array.
#[derive(Clone, Copy)]
struct TaskId {
    batch: u32,
    index: usize,
}

struct Driver<'a> {
    tally: Tally<'a>,
    batches: BTreeMap<u32, Batch>,
    /// For each run that is in a batch.
    tasks: BTreeMap<RunId, TaskId>,
    array_size: usize,
    /// Since when a task has been known to have ended well, with no outcome to be seen.
    awaited: BTreeMap<RunId, Instant>,
    /// The runs whose tasks were hopeless at the last look. One look is not enough, while a node reboots.
    doubted: BTreeSet<RunId>,
    /// Since when a run's task has been blocked, with no other running.
    blocked: BTreeMap<RunId, Instant>,
    /// What has been said once, and is not said again.
    said: BTreeSet<String>,
}

pub fn run(tally: Tally, wanted_size: Option<u32>) -> Result<()> {
    let array_size = tally.schedule.array_size(wanted_size);
    let mut driver = Driver {
        tally,
        batches: BTreeMap::new(),
        tasks: BTreeMap::new(),
        array_size,
        awaited: BTreeMap::new(),
        doubted: BTreeSet::new(),
        blocked: BTreeMap::new(),
        said: BTreeSet::new(),
    };
    Batch::read_all(driver.tally.night).into_iter().for_each(|(number, batch)| driver.add(number, batch));
    let began = Instant::now();
    let (mut next_look, mut last_success) = (began, began);
    loop {
        driver.tally.update()?;
        if !driver.tally.is_finished() && Instant::now() >= next_look {
            match driver.look()? {
                None => last_success = Instant::now(),
                Some(trouble) if last_success.elapsed() > queue::PATIENCE => {
                    bail!(
                        "Slurm has been of no use for an hour ({trouble}). Run the same command again to resume"
                    )
                }
                Some(trouble) => driver.say_once(format!("waiting for Slurm ({})", trouble.trim())),
            }
            next_look = Instant::now() + queue::pause(began.elapsed());
        }
        if driver.tally.is_finished() {
            return Ok(());
        }
        thread::sleep(queue::pause(began.elapsed()) / 10);
    }
}

/// Takes a night's jobs out of the queue.
pub fn cancel(schedule: &Schedule) -> Result<()> {
    let failure =
        |why: String| anyhow!("cannot cancel the jobs of night {}: {}", schedule.night.number, why.trim());
    let queue = Queue::read(&schedule.cluster, &schedule.job_prefix).map_err(failure)?;
    // The last first, so that none is freed to start by the end of the one that it waits for.
    let ids: BTreeSet<(usize, &String)> =
        queue.live().map(|task| (task.job_id.len(), &task.job_id)).collect();
    ids.into_iter().rev().try_for_each(|(_, id)| cancel_job(schedule, id.clone())).map_err(failure)
}

fn cancel_job(schedule: &Schedule, id: String) -> Result<(), String> {
    SlurmJob { id, cluster: schedule.cluster.clone() }.cancel()
}

impl Driver<'_> {
    fn add(&mut self, number: u32, batch: Batch) {
        let task = |(index, &run)| (run, TaskId { batch: number, index });
        self.tasks.extend(batch.runs.iter().enumerate().map(task));
        self.batches.insert(number, batch);
    }

    /// Asks Slurm once, deals with the tasks that have ended, and queues what is not queued. Returns the
    /// trouble, if there is any that may pass.
    fn look(&mut self) -> Result<Option<String>> {
        let queue = match Queue::read(&self.tally.schedule.cluster, &self.tally.schedule.job_prefix) {
            Ok(queue) => queue,
            Err(trouble) => return Ok(Some(trouble)),
        };
        // After the queue, so that a task that was gone from it has written all that it will.
        let attempts = self.tally.update()?;
        for (&number, batch) in self.batches.iter_mut().filter(|(_, batch)| !batch.is_queued) {
            let has_run = batch.runs.iter().any(|&run| attempts.of(run).any(|attempt| attempt.0 == number));
            if has_run || !queue.of_batch(number).is_empty() {
                batch.is_queued = true;
                batch.save(self.tally.night, number)?;
            }
        }
        // The night's own tasks may be what fills a limit.
        if queue.live().any(|task| !JobState::is_queued(&task.state)) {
            self.blocked.clear();
        }
        for (_, run) in self.tally.open() {
            let Some(&id) = self.tasks.get(&run).filter(|id| self.batches[&id.batch].is_queued) else {
                continue;
            };
            match queue.task(id.batch, id.index) {
                Some(task) if task.is_live() => self.check_live(run, task)?,
                task => self.conclude(run, id, task.map(|task| task.state.as_str()), &attempts)?,
            }
        }
        self.submit(&queue)
    }

    fn check_live(&mut self, run: RunId, task: &Task) -> Result<()> {
        let prospect =
            if JobState::is_queued(&task.state) { Prospect::of(&task.reason) } else { Prospect::Turn };
        if prospect == Prospect::Turn {
            self.blocked.remove(&run);
        } else if prospect == Prospect::Blocked && self.said.len() < 10 {
            self.say_once(format!("job {} is pending: {}", task.job_id, task.reason));
        }
        let verdict = match prospect {
            Prospect::NodeFault => Fate::Retry("its node could not start it".into()),
            Prospect::Never => Fate::Fail(format!("Slurm would never start it ({})", task.reason)),
            Prospect::Blocked
                if self.blocked.entry(run).or_insert_with(Instant::now).elapsed() > LONGEST_BLOCK =>
            {
                Fate::Fail(format!("Slurm did not start it in 12 hours ({})", task.reason))
            }
            Prospect::Blocked | Prospect::Turn => {
                self.doubted.remove(&run);
                return Ok(());
            }
        };
        let id = task.index.map_or(task.job_id.clone(), |index| format!("{}_{index}", task.job_id));
        if self.doubted.insert(run) || cancel_job(self.tally.schedule, id).is_err() {
            return Ok(());
        }
        self.settle(run, verdict)
    }

    /// For a run whose task is no more.
    fn settle(&mut self, run: RunId, fate: Fate) -> Result<()> {
        self.doubted.remove(&run);
        self.blocked.remove(&run);
        self.awaited.remove(&run);
        self.tasks.remove(&run);
        match fate {
            Fate::Fail(why) => self.tally.fail(run, &why),
            Fate::Retry(what) => self.tally.interrupt(run, &what),
            Fate::Repeat(disturbance) => {
                self.tally.repeat(run, &disturbance);
                Ok(())
            }
        }
    }

    fn conclude(&mut self, run: RunId, id: TaskId, state: Option<&str>, attempts: &Attempts) -> Result<()> {
        let TaskId { batch, index } = id;
        let attempt = attempts.of(run).rfind(|&(number, _)| number == batch);
        let ending = attempt.and_then(|(_, path)| Outcome::read(path)).map(|outcome| outcome.ending);
        if let Some(why) = Batch::why_unprofiled(self.tally.night, batch, index).filter(|_| ending.is_none())
        {
            let why = format!("it ran without profiling, and so was not measured ({why})");
            return self.settle(run, Fate::Fail(why));
        }
        let is_on_its_way = state == Some("COMPLETED") && ending.is_none();
        // The outcome may have come into view since the tally looked.
        if ending == Some(Ending::Completed)
            || outcome::completed(self.tally.schedule, run, attempts).is_some()
            || (is_on_its_way && self.awaited.entry(run).or_insert_with(Instant::now).elapsed() < FILE_DELAY)
        {
            return Ok(());
        }
        self.settle(run, fate(state, ending, &Batch::log(self.tally.night, batch, index)))
    }

    fn submit(&mut self, queue: &Queue) -> Result<Option<String>> {
        let (night, schedule) = (self.tally.night, self.tally.schedule);
        let mut lanes: BTreeMap<usize, Vec<Ahead>> = BTreeMap::new();
        for (&number, batch) in &self.batches {
            let ids: BTreeSet<&String> =
                queue.of_batch(number).iter().filter(|it| it.is_live()).map(|it| &it.job_id).collect();
            lanes.entry(batch.lane).or_default().extend(ids.into_iter().map(|id| batch.ahead(id)));
        }
        // One whose fate is unknown is queued again as it is: its tasks cannot run twice.
        let unsure = self.batches.iter().filter(|(_, batch)| !batch.is_queued);
        let unsure: Vec<_> = unsure.map(|(&number, batch)| (Some(number), batch.clone())).collect();
        let open = self.tally.open().into_iter().map(|(_, run)| run);
        let unplaced: Vec<RunId> = open.filter(|run| !self.tasks.contains_key(run)).collect();
        let fresh = Batch::group(schedule, &unplaced, self.array_size).into_iter().map(|batch| (None, batch));

        for (number, mut batch) in unsure.into_iter().chain(fresh) {
            let number = number.unwrap_or(self.batches.keys().next_back().map_or(1, |last| last + 1));
            batch.save(night, number)?;
            let lane = lanes.entry(batch.lane).or_default();
            let arguments = batch.prepare(night, schedule, number, &batch.waits_for(lane))?;
            let mut trouble = None;
            match queue::submit(&schedule.cluster, &arguments) {
                Ok(job_id) => lane.push(batch.ahead(&job_id)),
                Err(Refusal::Passing(why)) => trouble = Some(why),
                Err(Refusal::Lasting(why)) => {
                    let why = format!("Slurm refused it ({why})");
                    batch.runs.iter().try_for_each(|&run| self.tally.fail(run, &why))?;
                }
                Err(Refusal::Full(why)) => {
                    batch.runs.iter().for_each(|run| _ = self.tasks.remove(run));
                    self.batches.remove(&number);
                    std::fs::remove_file(Batch::file(night, number))?;
                    // Our own jobs will make room as they end.
                    if lanes.values().any(|lane| !lane.is_empty()) {
                        return Ok(None);
                    }
                    self.array_size = batch.runs.len().div_ceil(2);
                    return Ok(Some(why));
                }
            }
            batch.is_queued = trouble.is_none();
            batch.save(night, number)?;
            self.add(number, batch);
            if trouble.is_some() {
                return Ok(trouble);
            }
        }
        Ok(None)
    }

    fn say_once(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            messages::note(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_not_the_runs_own_fault_is_retried() {
        let is_retried = |state, ending| matches!(fate(state, ending, Path::new("")), Fate::Retry(_));
        let crashed = || Some(Ending::Failed("exit code 1".into()));
        for state in ["NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "CANCELLED"] {
            assert!(
                [None, crashed(), Some(Ending::Interrupted)]
                    .into_iter()
                    .all(|it| is_retried(Some(state), it))
            );
            assert!(!is_retried(Some(state), Some(Ending::Hung)));
        }
        for state in ["TIMEOUT", "OUT_OF_MEMORY"] {
            assert!(!is_retried(Some(state), Some(Ending::Interrupted)) && !is_retried(Some(state), None));
        }
        for state in ["COMPLETED", "FAILED", "TIMEOUT"] {
            assert!(
                [Ending::Preempted, Ending::Suspended]
                    .into_iter()
                    .all(|it| is_retried(Some(state), Some(it)))
            );
        }
        let paused = Disturbance::Paused { paused_ns: 1 };
        for state in [Some("COMPLETED"), Some("TIMEOUT"), None] {
            assert_eq!(fate(state, Some(Ending::Disturbed(paused)), Path::new("")), Fate::Repeat(paused));
        }
        assert!(!is_retried(Some("FAILED"), crashed()) && !is_retried(None, crashed()));
        assert!(is_retried(None, None) && is_retried(None, Some(Ending::Interrupted)));
    }
}
