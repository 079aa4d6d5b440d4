//! Where a night's verdict goes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_history::statistics::Verdict;
use rankscope_history::{Assessment, Comparison, History, Lease, PointAssessment};
use rankscope_report::{printable, sweep as render};

use super::folders::{NightDir, SweepDir};
use crate::commands::{compare, print};
use crate::exit::{is_broken_pipe, refuse};
use crate::{run_dir, shell};

pub const TRENDS: &str = "trends.html";
pub const JSON: &str = "verdict.json";
pub const MARKDOWN: &str = "verdict.md";

type Format = fn(&Assessment) -> String;

/// The copies that are wanted, besides those in the night's folder.
#[derive(clap::Args)]
#[command(next_help_heading = "Outputs")]
pub struct Outputs {
    /// Also write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write them as Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write them as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Print them as JSON, in place of the table
    #[arg(long)]
    json: bool,
}

impl Outputs {
    fn files(&self) -> impl Iterator<Item = (&PathBuf, Format)> {
        let all: [(_, Format); 3] = [
            (&self.junit, render::junit),
            (&self.markdown, render::markdown),
            (&self.csv, render::verdicts_csv),
        ];
        all.into_iter().filter_map(|(path, format)| Some((path.as_ref()?, format)))
    }

    /// Finds out now, and not in the morning, whether the files can be written.
    pub fn prepare(&self) -> Result<()> {
        for (path, _) in self.files() {
            let is_new = !path.exists();
            let made = path.parent().map_or(Ok(()), fs::create_dir_all);
            if let Err(error) = made.and_then(|()| fs::File::options().create(true).append(true).open(path)) {
                refuse!("cannot write {}: {error}", path.display());
            }
            if is_new {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn deliver(&self, assessment: &Assessment, dir: &SweepDir) -> Result<()> {
        let written = self.files().try_for_each(|(path, format)| {
            fs::write(path, format(assessment)).with_context(|| format!("cannot write {}", path.display()))
        });
        match print(if self.json { json(assessment) } else { text(assessment, &dir.shown()) }) {
            // A reader that has gone away must not turn the exit code of a regression into success.
            Err(error) if is_broken_pipe(&error) => written,
            printed => printed.and(written),
        }
    }
}

/// The verdict for a terminal, with what to do next.
pub fn text(assessment: &Assessment, dir: &Path) -> String {
    let typed = shell::quote(&dir.to_string_lossy());
    let mut lines = vec![format!("  Trends: {}", dir.join(TRENDS).display())];
    if assessment.with(Verdict::Regressed).next().is_some() {
        let sweep = shell::quote(&assessment.night.sweep);
        lines.push(format!("  If the change is meant: rankscope history {typed} --sweep {sweep} --accept"));
    }
    render::terminal(assessment, &typed)
        + "\n"
        + &lines.iter().map(|line| printable(line) + "\n").collect::<String>()
}

fn json(assessment: &Assessment) -> String {
    format!("{:#}\n", render::verdict_json(assessment))
}

/// Writes every format into the night's folder, and the trend page.
pub fn save(assessment: &Assessment, dir: &SweepDir, night: &NightDir) -> Result<()> {
    let formats: [(_, Format); 4] = [
        (JSON, json),
        (MARKDOWN, render::markdown),
        ("verdict.csv", render::verdicts_csv),
        ("junit.xml", render::junit),
    ];
    formats
        .into_iter()
        .try_for_each(|(name, format)| run_dir::replace(&night.file(name), format(assessment).as_bytes()))?;
    write_trends(dir.path())
}

pub fn write_trends(dir: &Path) -> Result<()> {
    // So that of two sweeps, the one that read the history later also writes later.
    let _lease = Lease::acquire(&dir.join(".locks/trends"), |_| ())?;
    let history = History::open(dir)?.context("the history is gone")?;
    let sweeps = Assessment::latest(&history)?;
    let points = sweeps.iter().flat_map(|assessment| &assessment.points);
    let compared = Vec::from_iter(points.filter_map(|point| write_comparison(dir, point)));
    run_dir::replace(&dir.join(TRENDS), render::html(&sweeps, &compared).as_bytes())
}

/// Sets a point's typical run beside one of its baseline, and returns the first. `None` if the point has not changed,
/// or its owner has removed either run.
fn write_comparison<'a>(dir: &Path, point: &'a PointAssessment) -> Option<&'a str> {
    let (before, after) = (point.baseline_run.as_deref()?, point.run.as_deref()?);
    let read = |run: &str| {
        let (mut facts, summary) = compare::read(&dir.join(run)).ok()?;
        facts.run = run.into();
        Some((facts, summary))
    };
    let (comparison, runs) =
        (Comparison::of(read(before)?, read(after)?), [before, after].map(|run| dir.join(run)));
    let page = runs[1].join(render::COMPARISON_PAGE);
    compare::write_page(&comparison, [&runs[0], &runs[1]], render::explanation(point).as_deref(), &page)
        .ok()?;
    Some(after)
}
