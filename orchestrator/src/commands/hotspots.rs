//! `rankscope hotspots`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use rankscope_analysis::hotspots;

use super::stretch::Stretch;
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
    /// Show the call tree, with the time that each path waits and its spread over the ranks
    #[arg(long, conflicts_with = "lines")]
    tree: bool,
    /// The launch to show [default: the longest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Only these ranks, as in 0-3,7
    #[arg(long, value_delimiter = ',', value_parser = super::export::ranks)]
    ranks: Option<Vec<std::ops::RangeInclusive<u32>>>,
    /// How many functions and lines to show [default: 15, 40 with --tree, and all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    stretch: Stretch,
}

pub fn execute(Arguments { run, json, lines, tree, step, ranks, top, stretch }: Arguments) -> Result<()> {
    let mut timeline = report::open(&run)?;
    stretch.apply(&mut timeline, step)?;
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
    if tree {
        let (mut tree, ranks) = (hotspots::tree(&timeline, &chosen)?, profile.cpu.map_or(0, |cpu| cpu.ranks));
        if !json {
            return print(rankscope_report::render_tree(&tree, ranks, top.unwrap_or(40)));
        }
        let mut totals = Vec::from_iter(tree.iter().map(|node| node.total_ns));
        totals.sort_unstable_by_key(|&ns| -ns);
        let first_left_out = top.and_then(|top| totals.get(top).copied());
        tree.retain(|node| Some(node.total_ns) > first_left_out);
        return print(serde_json::to_string_pretty(&tree)? + "\n");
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
