//! A night's job arrays, and how they share one limit on the runs at once.
//!
//! Slurm limits only each array by itself. So the limit is divided among lanes, and an array waits for
//! those in its lane that leave no room for it. That holds with nobody watching, as after a lost login.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::folders::NightDir;
use super::schedule::{RunId, Schedule};
use crate::slurm::rehearsal;
use crate::{run_dir, shell};

const TEMPLATE: &str = include_str!("../../../slurm/sweep-task.sh.in");
/// An array waits for this many earlier ones at least, in case some of them are cancelled.
const LEAST_AWAITED: usize = 8;

/// One array. It is written down before `sbatch` is called, so that none is ever queued and forgotten.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub lane: usize,
    /// How many of its tasks may run at once.
    pub width: u32,
    /// By the index of their task. All have the same options for `sbatch`.
    pub runs: Vec<RunId>,
    /// Whether Slurm is known to have taken it.
    pub is_queued: bool,
}

/// An array that is in the queue, as a later one in its lane sees it.
pub struct Ahead {
    job_id: String,
    /// How many runs it can have going at once.
    places: u32,
    is_warmup: bool,
}

impl Batch {
    pub fn file(night: &NightDir, number: u32) -> PathBuf {
        night.file(&format!("batches/{number}.json"))
    }

    pub fn read(night: &NightDir, number: u32) -> Option<Batch> {
        run_dir::read_json(&Batch::file(night, number))
    }

    pub fn read_all(night: &NightDir) -> BTreeMap<u32, Batch> {
        let numbers =
            run_dir::names(&night.file("batches")).filter_map(|it| it.strip_suffix(".json")?.parse().ok());
        numbers.filter_map(|number| Some((number, Batch::read(night, number)?))).collect()
    }

    pub fn save(&self, night: &NightDir, number: u32) -> Result<()> {
        run_dir::write_json(&Batch::file(night, number), self)
    }

    /// Arrays of at most `size` tasks for `runs`, in the order in which to queue them. Warm-up runs have their own.
    pub fn group(schedule: &Schedule, runs: &[RunId], size: usize) -> Vec<Batch> {
        let mut shapes: BTreeMap<&[String], usize> = BTreeMap::new();
        for run in &schedule.order {
            let next = shapes.len();
            shapes.entry(&schedule.points[run.point].sbatch_options).or_insert(next);
        }
        let mut groups: BTreeMap<(bool, usize), Vec<RunId>> = BTreeMap::new();
        for &run in runs {
            let shape = shapes[&schedule.points[run.point].sbatch_options[..]];
            groups.entry((!run.is_warmup, shape)).or_default().push(run);
        }
        let limit = schedule.parallel as usize;
        let lanes = shapes.len().min(limit);
        // The shapes take turns, so that under a limit on queued jobs the first does not keep out the rest.
        let mut chunks: BTreeMap<(bool, usize, usize), (usize, &[RunId])> = BTreeMap::new();
        for (&(is_measured, shape), runs) in &groups {
            let own = runs.chunks(size.max(1)).enumerate();
            chunks.extend(own.map(|(turn, runs)| ((is_measured, turn, shape), (shape % lanes, runs))));
        }
        let batch = |(lane, runs): (usize, &[RunId])| Batch {
            lane,
            width: (limit / lanes + usize::from(lane < limit % lanes)) as u32,
            runs: runs.into(),
            is_queued: false,
        };
        chunks.into_values().map(batch).collect()
    }

    pub fn ahead(&self, job_id: &str) -> Ahead {
        Ahead { job_id: job_id.into(), places: self.places(), is_warmup: self.runs[0].is_warmup }
    }

    fn places(&self) -> u32 {
        self.width.min(self.runs.len() as u32)
    }

    /// The jobs that must end before it starts, of those in its lane, which are oldest first. It may run beside
    /// the latest as far as the lane's width goes, so that small arrays still fill the lane.
    pub fn waits_for<'a>(&self, lane: &'a [Ahead]) -> Vec<&'a str> {
        let (mut earlier, mut taken) = (lane.iter().rev().peekable(), self.places());
        while let Some(beside) =
            earlier.next_if(|it| it.places <= self.width - taken && (self.runs[0].is_warmup || !it.is_warmup))
        {
            taken += beside.places;
        }
        // Those beyond a lane's width have ended before the first of these could start.
        let (mut awaited, mut covered) = (Vec::new(), 0);
        while let Some(it) = earlier.next_if(|_| awaited.len() < LEAST_AWAITED || covered < self.width) {
            awaited.push(it.job_id.as_str());
            covered += it.places;
        }
        awaited
    }

    /// What a task printed, apart from its run.
    pub fn log(night: &NightDir, number: u32, index: usize) -> PathBuf {
        night.file(&format!("batches/{number}.{index}.log"))
    }

    /// What kept rankscope from a task's node, if the task ran its job without it.
    pub fn why_unprofiled(night: &NightDir, number: u32, index: usize) -> Option<String> {
        run_dir::look_afresh(&night.file("batches"));
        let text =
            std::fs::read_to_string(night.file(&format!("batches/{number}.{index}.unprofiled"))).ok()?;
        Some(text.trim().into())
    }

    /// Returns the path of the one for `sbatch`. The jobs' own lines are in another, since Slurm limits its size.
    fn write_scripts(&self, night: &NightDir, schedule: &Schedule, number: u32) -> Result<PathBuf> {
        let mut tasks: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        (0..)
            .zip(&self.runs)
            .for_each(|(index, run): (u32, _)| tasks.entry(run.point).or_default().push(index.to_string()));
        let case = |(&point, tasks): (&usize, &Vec<String>)| {
            let script = shell::quote(&schedule.points[point].script);
            format!("{}) exec bash -c {script} rankscope ;;\n", tasks.join("|"))
        };
        let stem = night.file(&format!("batches/{number}"));
        let cases = format!("case $rankscope_task in\n{}esac\n", tasks.iter().map(case).collect::<String>());
        run_dir::replace(&stem.with_extension("jobs.sh"), cases.as_bytes())?;

        let arguments = shell::join([&night.path().to_string_lossy(), "--batch", &number.to_string()]);
        let values = [
            ("{exec_if_able}\n", rehearsal::exec_if_able("sweep-run", &arguments)?),
            ("{stem}", shell::quote(&stem.to_string_lossy())),
        ];
        let script = stem.with_extension("sh");
        run_dir::replace(&script, rehearsal::fill(TEMPLATE, &values).as_bytes()).map(|()| script)
    }

    /// Writes its script, and returns the arguments for `sbatch`. It is to start after the jobs in `after`.
    pub fn prepare(
        &self,
        night: &NightDir,
        schedule: &Schedule,
        number: u32,
        after: &[&str],
    ) -> Result<Vec<String>> {
        let folder = night.path().to_string_lossy();
        let script = self.write_scripts(night, schedule, number)?;

        let options = &schedule.points[self.runs[0].point].sbatch_options;
        let (own, mut arguments): (Vec<String>, Vec<String>) =
            options.iter().cloned().partition(|option| option.starts_with("--dependency="));
        let own = own.iter().map(|option| option["--dependency=".len()..].to_owned());
        let conditions: Vec<String> =
            own.chain((!after.is_empty()).then(|| format!("afterany:{}", after.join(":")))).collect();
        arguments.extend((!conditions.is_empty()).then(|| format!("--dependency={}", conditions.join(","))));
        arguments.extend(
            (self.runs.len() > 1).then(|| format!("--array=0-{}%{}", self.runs.len() - 1, self.width)),
        );
        let index = if self.runs.len() > 1 { "%a" } else { "0" };
        let log = format!("{}/batches/{number}.{index}.log", folder.replace('%', "%%"));
        arguments.extend([
            format!("--job-name={}{number}", schedule.job_prefix),
            format!("--output={log}"),
            format!("--error={log}"),
            "--open-mode=append".into(),
            script.to_string_lossy().into(),
        ]);
        Ok(arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an array waits for in a lane of four, behind those named 0, 1 and so on. A size below zero is a warm-up's.
    fn awaited(earlier: &[i32], size: i32) -> String {
        let batch = |size: i32| {
            let run = RunId { point: 0, is_warmup: size < 0, repeat: 1 };
            Batch { lane: 0, width: 4, runs: vec![run; size.unsigned_abs() as usize], is_queued: true }
        };
        let lane: Vec<Ahead> =
            earlier.iter().enumerate().map(|(at, &size)| batch(size).ahead(&at.to_string())).collect();
        batch(size).waits_for(&lane).join(" ")
    }

    #[test]
    fn small_arrays_run_side_by_side_as_far_as_the_limit_goes() {
        assert_eq!(awaited(&[1, 1, 1], 1), "");
        assert_eq!(awaited(&[1, 1, 1, 1, 1], 1), "1 0");
        assert_eq!(awaited(&[2, 2], 2), "0");
        assert_eq!(awaited(&[1, 9], 1), "1 0");
        assert_eq!(awaited(&[1], 9), "0");
        assert_eq!((awaited(&[-1], -1), awaited(&[-1, 1], 1)), ("".into(), "0".into()));
    }
}
