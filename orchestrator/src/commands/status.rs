//! `rankscope status`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rankscope_analysis::windows::Status;
use rankscope_analysis::{Warning, hotspots};
use rankscope_report::status::{self, Shown};
use rankscope_spool::clock::wall_ns;
use rankscope_trace::timeline::Outcome;

use super::{print, report};
use crate::assemble::Life;
use crate::live::{Bulletin, Folder};
use crate::run_dir::{RunDir, Stage};

const WATCH_PERIOD: Duration = Duration::from_secs(2);
/// While a verdict is younger than this, `--watch` does not ask Slurm whether the job still runs.
const FRESH_NS: i64 = 30_000_000_000;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory
    dir: PathBuf,
    /// Print it as report.json is
    #[arg(long)]
    json: bool,
    /// Print it as metrics, in Prometheus's text format
    #[arg(long, conflicts_with_all = ["json", "stacks"])]
    prometheus: bool,
    /// Show it again whenever it changes, until the job has ended
    #[arg(long)]
    watch: bool,
    /// Add every rank's stack, with identical ones merged
    #[arg(long)]
    stacks: bool,
    /// The launch to show [default: the latest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let (mut shown_wall_ns, clears) = (None, std::io::stdout().is_terminal() && !arguments.json);
    loop {
        let began = std::time::Instant::now();
        let live = live(&arguments, shown_wall_ns.is_some());
        let is_live = live.is_some();
        let bulletin = live.map_or_else(|| merged(&arguments.dir, &arguments), Ok)?;
        let (is_running, wall_ns) =
            (bulletin.status.so_far.job.outcome == Outcome::Running, bulletin.wall_ns);
        if shown_wall_ns.replace(wall_ns) != Some(wall_ns) || clears || !is_running {
            let start = if arguments.watch && clears { CLEAR_SCREEN } else { "" };
            print(format!("{start}{}", text(&arguments, bulletin, is_live)?))?;
        }
        if !arguments.watch || !is_running {
            return Ok(());
        }
        // Merging a run again takes a tenth of this machine's time at most.
        std::thread::sleep(WATCH_PERIOD.max(9 * began.elapsed()));
    }
}

/// What the judge last wrote, if the job still runs.
fn live(Arguments { dir, step, .. }: &Arguments, trusts_fresh: bool) -> Option<Bulletin> {
    let dir = RunDir::open(dir).ok()?;
    let manifest = dir.manifest().ok().filter(|manifest| manifest.stage == Stage::Running)?;
    let mut bulletin =
        Folder::of(&dir).bulletin().filter(|it| step.is_none() || *step == it.status.so_far.step)?;
    if trusts_fresh && wall_ns() as i64 - bulletin.wall_ns < FRESH_NS {
        return Some(bulletin);
    }
    let life = Life::of(&dir, &manifest);
    let warnings = manifest.warnings.into_iter().chain(life.warning());
    bulletin.status.so_far.trust.warnings.extend(warnings.map(Warning::Recorded));
    life.seems_running().then_some(bulletin)
}

/// The same from all of the run's data, as one window.
fn merged(run: &Path, &Arguments { step, stacks, .. }: &Arguments) -> Result<Bulletin> {
    let timeline = report::open(run)?;
    let latest = timeline.steps.iter().max_by_key(|step| step.end_ns);
    let running = latest.filter(|_| timeline.job.outcome == Outcome::Running);
    let so_far = report::analyse_step(&timeline, step.or(running.map(|step| step.step)))?;
    let ranks = if stacks { hotspots::ranks_of(&timeline, so_far.step)? } else { &[] };
    let stacks = hotspots::latest_stacks(&timeline, ranks)?;
    Ok(Bulletin {
        wall_ns: latest.map_or(wall_ns() as i64, |step| timeline.job.start_wall_ns + step.end_ns.0),
        stacks: (rankscope_report::render_stacks(&stacks), serde_json::to_value(stacks)?),
        status: Status { latest: so_far.clone(), since_ns: so_far.window_start_ns.unwrap_or(0), so_far },
    })
}

fn text(
    arguments: &Arguments,
    Bulletin { status, wall_ns: then_ns, stacks }: Bulletin,
    is_live: bool,
) -> Result<String> {
    let shown = Shown { status: &status, age_ns: (wall_ns() as i64 - then_ns).max(0) };
    if arguments.prometheus {
        return Ok(status::metrics(shown));
    } else if !arguments.json {
        let text = if is_live { status::render(shown) } else { rankscope_report::render(&status.so_far) };
        return Ok(if arguments.stacks { format!("{text}\n{}", stacks.0) } else { text });
    }
    let mut all = status::json(shown)?;
    if arguments.stacks {
        all["stacks"] = stacks.1;
    }
    Ok(if arguments.watch { serde_json::to_string(&all)? } else { serde_json::to_string_pretty(&all)? }
        + "\n")
}
