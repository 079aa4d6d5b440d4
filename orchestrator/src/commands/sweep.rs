//! `rankscope sweep`, and what each of its runs starts with.

use std::path::PathBuf;

use anyhow::Result;
use rankscope_history::statistics::Verdict;

use super::print;
use crate::config;
use crate::exit::Exit;
use crate::sweep::{self, Outputs, Request, Schedule, SweepDir};

const REGRESSION: Exit = Exit::Code(3);

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 3 if a point has regressed, else with 1 if a run failed. If it is interrupted, \
                        the same command resumes it."
)]
pub struct Arguments {
    /// A YAML job with a `sweep` section
    file: PathBuf,
    /// The directory of the history and the runs; the same every night [default: rankscope-sweeps/NAME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// List the points and their node-hours, and do nothing else
    #[arg(long)]
    dry_run: bool,
    /// Run here, or in the present allocation, and queue nothing
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
pub struct RunArguments {
    /// Only find out whether the run could be supervised here.
    #[arg(long)]
    rehearse: bool,
    night: PathBuf,
    /// The array that this process is a task of.
    #[arg(long, required_unless_present = "place")]
    batch: Option<u32>,
    /// The run's place in the schedule's order.
    #[arg(long)]
    place: Option<usize>,
}

pub fn execute(Arguments { file, output, dry_run, local, outputs }: Arguments) -> Result<Exit> {
    let sweep = config::load_sweep(&file)?;
    if !local {
        sweep::leave_allocation();
    }
    let dir = SweepDir::of(output.as_deref(), &sweep.name)?;
    if dry_run {
        let schedule = Schedule::draft(&sweep, local, true)?;
        return print(sweep::dry_run(&sweep, &schedule, &dir)?).map(|()| Exit::SUCCESS);
    }
    let assessment = sweep::conduct(Request::new(&file, sweep, local)?, &dir, &outputs)?;
    Ok(match assessment.with(Verdict::Regressed).next() {
        Some(_) => REGRESSION,
        None => Exit::Code((assessment.failed_runs() > 0).into()),
    })
}

pub fn run(RunArguments { rehearse, night, batch, place }: RunArguments) -> Result<Exit> {
    match batch {
        _ if rehearse => sweep::attempt::rehearse(&night),
        Some(batch) => sweep::attempt::as_task(&night, batch),
        None => sweep::attempt::here(&night, place.unwrap_or(0)),
    }
}
