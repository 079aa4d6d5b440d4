//! `rankscope hotspots`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use rankscope_analysis::hotspots;

use super::{print, report};
use crate::exit::{Usage, refuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// Print an array of all functions, the hottest first
    #[arg(long)]
    json: bool,
    /// With --json, print lines in place of functions
    #[arg(long, requires = "json")]
    lines: bool,
    /// The launch to show [default: the longest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Only these ranks, as in 0-3,7
    #[arg(long, value_delimiter = ',', value_parser = super::export::ranks)]
    ranks: Option<Vec<std::ops::RangeInclusive<u32>>>,
    /// How many functions and lines to show [default: 15, and all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

pub fn execute(Arguments { run, json, lines, step, ranks, top }: Arguments) -> Result<()> {
    let timeline = report::open(&run)?;
    let mut chosen = hotspots::ranks_of(&timeline, step).map_err(|error| Usage(error.to_string()))?.to_vec();
    chosen
        .retain(|it| ranks.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&it.rank))));
    if chosen.is_empty() && ranks.is_some() {
        refuse!("none of the chosen ranks was captured");
    }
    let mut profile = hotspots::profile(&timeline, &chosen)?;
    match (&profile.cpu, rankscope_report::sampling_notes(&profile).first()) {
        (Some(_), _) => {}
        (None, Some(why)) => bail!("{why}"),
        (None, None) if chosen.is_empty() => bail!("no CPU samples: no rank was captured"),
        (None, None) => {
            bail!("no CPU samples: the run was made with profile.cpu off, or by a tool that takes none")
        }
    }
    if !json {
        return print(rankscope_report::render_hotspots(&profile, top.unwrap_or(15)));
    }
    profile.hotspots.truncate(top.unwrap_or(usize::MAX));
    profile.hot_lines.truncate(top.unwrap_or(usize::MAX));
    let text = match lines {
        true => serde_json::to_string_pretty(&profile.hot_lines),
        false => serde_json::to_string_pretty(&profile.hotspots),
    };
    print(text? + "\n")
}
