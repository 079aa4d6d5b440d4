//! `rankscope compare`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_analysis::JobReport;
use rankscope_history::{Comparison, RunFacts, Summary};
use rankscope_report::sweep;

use super::{print, report};
use crate::assemble::{self, stored_report};
use crate::exit::refuse;
use crate::run_dir::{self, RunDir};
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
    /// Also write it as a web page
    #[arg(short, long, visible_alias = "html", value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn execute(Arguments { before, after, json, output }: Arguments) -> Result<()> {
    let comparison = Comparison::of(read(&before)?, read(&after)?);
    if let Some(output) = output {
        let is_page = output.extension().is_some_and(|it| it == "html" || it == "htm")
            && !output.ends_with("report.html");
        if output.exists() && !(is_page && output.is_file()) {
            refuse!(
                "{} exists, and is a run's report or no web page. Choose another with -o",
                output.display()
            );
        }
        write_page(&comparison, [&before, &after], None, &output)?;
    }
    print(if json {
        format!("{:#}\n", sweep::comparison_json(&comparison))
    } else {
        sweep::comparison(&comparison)
    })
}

/// `verdict` is a sweep's.
pub fn write_page(
    comparison: &Comparison,
    runs: [&Path; 2],
    verdict: Option<&str>,
    page: &Path,
) -> Result<()> {
    let page = std::path::absolute(page)?;
    let report = |run: &Path| {
        let run = if run.is_file() { run.parent()? } else { run };
        let (report, folder) =
            (run.join("report.html").canonicalize().ok()?, page.parent()?.canonicalize().ok()?);
        pathdiff::diff_paths(report, folder)?.into_os_string().into_string().ok()
    };
    run_dir::replace(&page, sweep::comparison_page(comparison, runs.map(report), verdict).as_bytes())
}

/// As much of `report.json` as says which run it is.
#[derive(serde::Deserialize)]
struct Identity {
    job: JobReport,
}

pub fn read(run: &Path) -> Result<(RunFacts, Summary)> {
    // The first release kept no account, but a timeline gives one.
    let is_best = |summary: &Summary| {
        summary.account.is_some() || !RunDir::at(run).is_ok_and(|dir| dir.timeline().exists())
    };
    let (summary, ending, job) = match outcome::summary(run).filter(is_best) {
        // A sweep's run has its summary even after its timeline is pruned.
        Some(summary) => {
            let identity: Option<Identity> = run_dir::read_json(&run.join("report.json"));
            (summary, RunDir::open(run)?.manifest()?.outcome, identity.map(|it| it.job))
        }
        None => {
            let current = assemble::current(run)?;
            let timeline = report::open_current(run, &current)?;
            let report = stored_report::load_or_analyse(&current.path)?;
            (Summary::of(&timeline, &report)?, report.job.outcome, Some(report.job))
        }
    };
    if summary.wall_ns.is_none() {
        refuse!("{} has no ranks to compare. `rankscope report` says why", run.display());
    }
    let commit = Outcome::read(run).and_then(|outcome| outcome.commit);
    Ok((RunFacts { job, ..RunFacts::new(run.display().to_string(), commit, ending, &summary) }, summary))
}
