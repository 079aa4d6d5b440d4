//! A night's job arrays, and how they share one limit on the runs at once.
//!
//! Slurm limits only each array by itself. So the limit is divided among lanes, and the arrays of a lane wait
//! for each other. That holds with nobody watching, as after a lost login.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folders::{self, NightDir};
use super::schedule::{RunId, Schedule};
use crate::{run_dir, shell};

/// One array. It is written down before `sbatch` is called, so that none is ever queued and forgotten.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub lane: usize,
    /// How many of its tasks may run at once.
    pub width: u32,
    /// By the index of their task. All have the same options for `sbatch`.
    pub runs: Vec<RunId>,
    /// Whether Slurm is known to have taken it.
    pub is_queued: bool,
}

impl Batch {
    pub fn read(night: &NightDir, number: u32) -> Option<Batch> {
        folders::read_json(&night.file(&format!("batches/{number}.json")))
    }

    pub fn read_all(night: &NightDir) -> BTreeMap<u32, Batch> {
        let numbers =
            folders::names(&night.file("batches")).filter_map(|it| it.strip_suffix(".json")?.parse().ok());
        numbers.filter_map(|number| Some((number, Batch::read(night, number)?))).collect()
    }

    pub fn save(&self, night: &NightDir, number: u32) -> Result<()> {
        folders::write_json(&night.file(&format!("batches/{number}.json")), self)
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
        let chunks = groups
            .iter()
            .flat_map(|(&(_, shape), runs)| runs.chunks(size.max(1)).map(move |it| (shape % lanes, it)));
        let batch = |(lane, runs): (usize, &[RunId])| Batch {
            lane,
            width: (limit / lanes + usize::from(lane < limit % lanes)) as u32,
            runs: runs.into(),
            is_queued: false,
        };
        chunks.map(batch).collect()
    }

    /// Writes its script, and returns the arguments for `sbatch`. It is to start after the jobs in `after`.
    pub fn prepare(
        &self,
        night: &NightDir,
        schedule: &Schedule,
        number: u32,
        after: &[String],
    ) -> Result<Vec<String>> {
        let program = std::env::current_exe()?;
        // The kernel marks the path when an upgrade has replaced the file.
        let program =
            program.to_str().context("rankscope's own path is not UTF-8")?.trim_end_matches(" (deleted)");
        let folder = night.path().to_string_lossy();
        let line = shell::join([program, "sweep-run", &folder, "--batch", &number.to_string()]);
        let script = night.file(&format!("batches/{number}.sh"));
        run_dir::replace(&script, format!("#!/bin/sh\nexec {line}\n").as_bytes())?;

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
        let log = format!("{}/batches/{number}.%j.log", folder.replace('%', "%%"));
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
