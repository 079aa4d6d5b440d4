//! `rankscope export`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_export::{
    ParquetExport, Selection, export_chrome, export_folded, export_perfetto, export_sqlite,
};
use rankscope_report::words::duration;
use rankscope_trace::Timeline;

use super::stretch::Stretch;
use crate::exit::refuse;
use crate::{assemble, run_dir};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write. Parquet goes in a folder, with a file for each table, unless this ends in .parquet
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The table for a single Parquet file [default: events]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Only this launch
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Only these ranks, as in 0-3,7
    #[arg(long, value_delimiter = ',', value_parser = ranks)]
    ranks: Option<Vec<RangeInclusive<u32>>>,
    #[command(flatten)]
    stretch: Stretch,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For ui.perfetto.dev
    Perfetto,
    /// The same as JSON, for chrome://tracing and scripts
    Chrome,
    /// Ordinary tables, for any SQLite client
    Sqlite,
    /// The same tables, for DuckDB or Spark
    Parquet,
    /// CPU time by stack, for flame-graph tools
    Folded,
}

pub fn execute(Arguments { run, format, output, table, step, ranks, stretch }: Arguments) -> Result<()> {
    let Stretch { from, to } = stretch;
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        refuse!("--from is later than --to");
    }
    if table.is_some() && !matches!(format, Format::Parquet) {
        refuse!("--table goes with --format parquet");
    }
    let current = assemble::current(&run)?;
    let timeline = Timeline::open(&current.path)?;
    let is_chosen = |rank: &rankscope_trace::timeline::Rank| {
        step.is_none_or(|step| step == rank.step)
            && ranks.as_ref().is_none_or(|all| all.iter().any(|range| range.contains(&rank.rank)))
    };
    if let Some(step) = step.filter(|&step| step as usize >= timeline.steps.len()) {
        refuse!("there is no step {step}: this run has {}, counted from 0", timeline.steps.len());
    }
    let Some(end) = timeline.ranks.iter().filter(|rank| is_chosen(rank)).map(|rank| rank.end_ns).max() else {
        refuse!("there is nothing to export: the run has no such rank");
    };
    if from.is_some_and(|from| from > end) {
        refuse!(
            "there is nothing to export: --from is past the end, at {}. A bare number is seconds",
            duration(end.0)
        );
    }
    if current.is_at(&output) {
        refuse!("{} is the run's own timeline. Choose another file with -o", output.display());
    }

    let selection = Selection { step, ranks, from, to };
    match format {
        Format::Perfetto => stream(&output, |out| export_perfetto(&timeline, &selection, out)),
        Format::Chrome => stream(&output, |out| export_chrome(&timeline, &selection, out)),
        Format::Folded => stream(&output, |out| export_folded(&timeline, &selection, out)),
        Format::Parquet => parquet(&ParquetExport::new(&current.path, &selection)?, table, &output),
        Format::Sqlite => write(&output, |_, path| {
            export_sqlite(&current.path, &selection, path.context("a database needs an ordinary file")?)
        }),
    }
}

fn parquet(export: &ParquetExport, table: Option<String>, output: &Path) -> Result<()> {
    let is_one_file =
        table.is_some() || output.extension().is_some_and(|it| it == "parquet") || is_special(output);
    if is_one_file && !output.is_dir() {
        let table = table.as_deref().unwrap_or("events");
        if !export.tables().contains(&table) {
            refuse!("there is no table `{table}`. Choose one of {}", export.tables().join(", "));
        }
        return stream(output, |out| export.write(table, out));
    }
    if table.is_some() {
        refuse!("{} is a folder. With --table, -o names a file", output.display());
    }
    std::fs::create_dir_all(output)
        .with_context(|| format!("cannot make the folder {}", output.display()))?;
    let write = |table| stream(&output.join(format!("{table}.parquet")), |out| export.write(table, out));
    export.tables().into_iter().try_for_each(write)
}

fn stream(output: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    write(output, |file, _| {
        let mut out = BufWriter::new(file);
        fill(&mut out)?;
        Ok(out.flush()?)
    })
}

/// An ordinary file is filled under another name, which `fill` gets, and appears whole or not at all.
fn write(output: &Path, fill: impl FnOnce(&File, Option<&Path>) -> Result<()>) -> Result<()> {
    let write = || {
        if is_special(output) {
            return fill(&File::options().write(true).open(output)?, None);
        }
        let draft = run_dir::draft(std::path::absolute(output)?.parent().unwrap_or(Path::new("/")), &[])?;
        fill(draft.as_file(), Some(draft.path()))?;
        Ok(draft.persist(output).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", output.display()))
}

/// Renaming onto /dev/stdout or a pipe would replace it.
fn is_special(output: &Path) -> bool {
    output.metadata().is_ok_and(|it| !it.is_file())
        || output.starts_with("/dev") && !output.starts_with("/dev/shm")
}

pub(super) fn ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(|(first, last)| first <= last);
    range.map(|(first, last)| first..=last).ok_or("write ranks as in 0-3,7")
}
