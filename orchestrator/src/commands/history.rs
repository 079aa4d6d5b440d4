//! `rankscope history`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_history::statistics::Verdict;
use rankscope_history::{Assessment, History, PointAssessment};
use rankscope_report::sweep::{runs_csv, verdict_json};
use rankscope_report::words::counted;

use super::print;
use crate::exit::refuse;
use crate::{messages, sweep};

#[derive(clap::Args)]
pub struct Arguments {
    /// A sweep directory, or its history.db
    dir: PathBuf,
    /// One of the sweeps in it [default: all]
    #[arg(long, value_name = "NAME")]
    sweep: Option<String>,
    /// The night to show [default: the latest]
    #[arg(long, value_name = "N")]
    night: Option<u32>,
    /// Make the present level the baseline, of every point that has regressed, or of those with these values
    #[arg(long, value_name = "NAME=VALUE", num_args = 0.., conflicts_with_all = ["night", "csv"])]
    accept: Option<Vec<String>>,
    /// Print an array with each sweep as its verdict.json is
    #[arg(long)]
    json: bool,
    /// Print every run of every night as CSV
    #[arg(long, conflicts_with_all = ["json", "night"])]
    csv: bool,
}

pub fn execute(Arguments { dir, sweep, night, accept, json, csv }: Arguments) -> Result<()> {
    let dir = if dir.ends_with("history.db") { dir.with_file_name(".") } else { dir };
    let mut history = open(&dir)?;
    let mut names = history.sweeps()?;
    match sweep {
        Some(name) if names.contains(&name) => names = vec![name],
        Some(name) => refuse!("{} has no sweep `{name}`. It has: {}", dir.display(), names.join(", ")),
        None => {}
    }
    if csv {
        let mut out = BufWriter::new(std::io::stdout().lock());
        runs_csv(&history, &names, &mut out)?;
        return Ok(out.flush()?);
    }
    if let Some(conditions) = accept {
        let accepted = History::update(&dir, |history| accept_levels(history, &names, &conditions))?;
        messages::note(format!("accepted the present level of {}", counted(accepted, "point")));
        sweep::write_trends(&dir)?;
        history = open(&dir)?;
    }
    let assessments = assess(&history, &names, night)?;
    if json {
        return print(format!("{:#}\n", serde_json::Value::from_iter(assessments.iter().map(verdict_json))));
    }
    let texts: Vec<String> = assessments.iter().map(|it| sweep::text(it, &dir)).collect();
    print(texts.join("\n"))
}

fn open(dir: &Path) -> Result<History> {
    match History::open(dir)? {
        Some(history) => Ok(history),
        None if dir.join("nights").is_dir() => {
            refuse!(
                "{} has no finished night yet. If its sweep was interrupted, run that again",
                dir.display()
            )
        }
        None => {
            refuse!("{} has no history.db. Give the directory that `rankscope sweep` wrote to", dir.display())
        }
    }
}

fn assess(history: &History, names: &[String], number: Option<u32>) -> Result<Vec<Assessment>> {
    let (mut assessments, mut latest) = (Vec::new(), 0);
    for name in names {
        let nights = history.nights(name)?;
        latest = nights.last().map_or(latest, |night| night.number.max(latest));
        let night = nights.iter().rfind(|night| number.is_none_or(|number| night.number == number));
        assessments.extend(night.map(|night| Assessment::of(history, night)).transpose()?);
    }
    match number {
        Some(number) if assessments.is_empty() => {
            refuse!("there is no night {number}. The latest is {latest}")
        }
        _ => Ok(assessments),
    }
}

/// Returns how many points have a new baseline.
fn accept_levels(history: &History, names: &[String], conditions: &[String]) -> Result<usize> {
    let meets = |point: &PointAssessment, condition: &String| {
        let value = |(name, value): (&str, &str)| point.parameters.get(name).is_some_and(|it| it == value);
        *condition == point.label || condition.split_once('=').is_some_and(value)
    };
    let (mut matched, mut accepted) = (0, 0);
    for assessment in assess(history, names, None)? {
        for point in assessment.points.iter().filter(|point| conditions.iter().all(|it| meets(point, it))) {
            matched += 1;
            if !conditions.is_empty() || point.verdict == Verdict::Regressed {
                accepted += usize::from(history.accept(
                    &assessment.night,
                    point,
                    &jiff::Timestamp::now().to_string(),
                )?);
            }
        }
    }
    if matched == 0 {
        refuse!(
            "no point of the latest night has {}. `rankscope history` lists them",
            conditions.join(" and ")
        );
    }
    Ok(accepted)
}
