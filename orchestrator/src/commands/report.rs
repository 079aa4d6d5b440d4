//! `rankscope merge` and `report`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rankscope_analysis::{Report, analyse};
use rankscope_trace::Timeline;

use super::print;
use super::stretch::Stretch;
use crate::assemble::{self, Current, stored_report};
use crate::exit::Usage;
use crate::merge_tasks::Tasks;
use crate::run_dir::RunDir;

#[derive(clap::Args)]
pub struct MergeArguments {
    /// A run directory
    dir: PathBuf,
    /// Share the work that splits by rank among the nodes of this Slurm allocation
    #[arg(long)]
    slurm: bool,
}

#[derive(clap::Args)]
pub struct ReportArguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// Print it as report.json is
    #[arg(long)]
    json: bool,
    /// The launch to report on [default: the longest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    #[command(flatten)]
    stretch: Stretch,
}

pub fn merge(MergeArguments { dir, slurm }: MergeArguments) -> Result<()> {
    let dir = if dir.is_file() && dir.ends_with("timeline.db") { dir.with_file_name(".") } else { dir };
    let dir = RunDir::open(&dir)?;
    let tasks = slurm.then(|| Tasks::of_this_allocation(&dir)).transpose()?;
    show(&assemble::finish(&dir, tasks.as_ref())?, false)
}

pub fn report(ReportArguments { run, json, step, stretch }: ReportArguments) -> Result<()> {
    let current = assemble::current(&run)?;
    if let Some(report) = stored_report::load(&current.path, step).filter(|_| !stretch.is_given()) {
        return show(&report, json);
    }
    let mut timeline = open_current(&run, &current)?;
    stretch.apply(&mut timeline, step)?;
    show(&analyse_step(&timeline, step)?, json)
}

/// An open timeline stays readable after a temporary file's name is gone.
pub fn open(run: &Path) -> Result<Timeline> {
    open_current(run, &assemble::current(run)?)
}

pub fn open_current(run: &Path, current: &Current) -> Result<Timeline> {
    let remedy = |error| anyhow!("{error:#}. `rankscope merge` makes it again from the rank databases");
    Timeline::open(&current.path).map_err(|error| if run.is_dir() { remedy(error) } else { error })
}

pub fn analyse_step(timeline: &Timeline, step: Option<u32>) -> Result<Report> {
    let is_unknown = step.is_some_and(|step| step as usize >= timeline.steps.len());
    analyse(timeline, step).map_err(|error| if is_unknown { Usage(error.to_string()).into() } else { error })
}

fn show(report: &Report, json: bool) -> Result<()> {
    print(if json { rankscope_report::json_text(report)? } else { rankscope_report::render(report) })
}
