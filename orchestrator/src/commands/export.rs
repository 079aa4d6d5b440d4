//! `rankscope export`.

use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_formats::{Selection, export_folded, export_perfetto, export_sqlite};
use rankscope_trace::{RunTime, Timeline};

use crate::exit::refuse;
use crate::{assemble, run_dir};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only this launch
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Only these ranks, as in 0-3,7
    #[arg(long, value_delimiter = ',', value_parser = ranks)]
    ranks: Option<Vec<RangeInclusive<u32>>>,
    /// Only from this long into the run, as in 1.5s or 200ms; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<RunTime>,
    /// Only until this long into the run
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<RunTime>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For ui.perfetto.dev
    Perfetto,
    /// Ordinary tables, for any SQLite client
    Sqlite,
    /// CPU time by stack, for flame-graph tools
    Folded,
}

pub fn execute(Arguments { run, format, output, step, ranks, from, to }: Arguments) -> Result<()> {
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        refuse!("--from is later than --to");
    }
    let current = assemble::current(&run)?;
    let timeline = Timeline::open(&current.path)?;
    let is_chosen = |rank: &rankscope_trace::timeline::Rank| {
        step.is_none_or(|step| step == rank.step)
            && ranks.as_ref().is_none_or(|all| all.iter().any(|range| range.contains(&rank.rank)))
    };
    if !timeline.ranks.iter().any(is_chosen) {
        refuse!("there is nothing to export: the run has no such rank");
    }
    if output.canonicalize().is_ok_and(|output| current.path.canonicalize().is_ok_and(|own| own == output)) {
        refuse!("{} is the run's own timeline. Choose another file with -o", output.display());
    }

    let selection = Selection { step, ranks, from, to };
    let write = || -> Result<()> {
        let to_stream = |file: &std::fs::File| -> Result<()> {
            let mut out = BufWriter::new(file);
            match format {
                Format::Folded => export_folded(&timeline, &selection, &mut out)?,
                _ => export_perfetto(&timeline, &selection, &mut out)?,
            }
            Ok(out.flush()?)
        };
        // Renaming onto /dev/stdout or a pipe would replace it.
        if output.metadata().is_ok_and(|it| !it.is_file())
            || output.starts_with("/dev") && !output.starts_with("/dev/shm")
        {
            anyhow::ensure!(!matches!(format, Format::Sqlite), "a database needs an ordinary file");
            return to_stream(&std::fs::File::options().write(true).open(&output)?);
        }
        let draft = run_dir::draft(std::path::absolute(&output)?.parent().unwrap_or(Path::new("/")), &[])?;
        match format {
            Format::Perfetto | Format::Folded => to_stream(draft.as_file())?,
            Format::Sqlite => export_sqlite(&current.path, &selection, draft.path())?,
        }
        Ok(draft.persist(&output).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", output.display()))
}

pub(super) fn ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(|(first, last)| first <= last);
    range.map(|(first, last)| first..=last).ok_or("write ranks as in 0-3,7")
}

fn time(text: &str) -> Result<RunTime, &'static str> {
    let units = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("m", 60e9),
        ("h", 3600e9),
        ("", 1e9),
    ];
    let ns =
        units.iter().find_map(|(unit, ns)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * ns));
    ns.filter(|ns| (0.0..9e18).contains(ns))
        .map(|ns| RunTime(ns.round() as i64))
        .ok_or("write a time as in 1.5s, 200ms or 30us")
}
