//! `rankscope compare`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_history::{Comparison, RunFacts, Summary};
use rankscope_report::sweep;

use super::{print, report};
use crate::assemble::{self, stored_report};
use crate::exit::refuse;
use crate::run_dir::RunDir;
use crate::sweep::outcome::{self, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier run: a run directory, or its timeline.db
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(Arguments { before, after, json }: Arguments) -> Result<()> {
    let comparison = Comparison::of(read(&before)?, read(&after)?);
    print(if json {
        format!("{:#}\n", sweep::comparison_json(&comparison))
    } else {
        sweep::comparison(&comparison)
    })
}

fn read(run: &Path) -> Result<(RunFacts, Summary)> {
    // The first release kept no account, but a timeline gives one.
    let is_best = |summary: &Summary| {
        summary.account.is_some() || !RunDir::at(run).is_ok_and(|dir| dir.timeline().exists())
    };
    let (summary, ending) = match outcome::summary(run).filter(is_best) {
        // A sweep's run has its summary even after its timeline is pruned.
        Some(summary) => (summary, RunDir::open(run)?.manifest()?.outcome),
        None => {
            let current = assemble::current(run)?;
            let timeline = report::open_current(run, &current)?;
            let report = stored_report::load_or_analyse(&current.path)?;
            (Summary::of(&timeline, &report)?, report.job.outcome)
        }
    };
    if summary.wall_ns.is_none() {
        refuse!("{} has no ranks to compare. `rankscope report` says why", run.display());
    }
    let commit = Outcome::read(run).and_then(|outcome| outcome.commit);
    Ok((RunFacts::new(run.display().to_string(), commit, ending, &summary), summary))
}
