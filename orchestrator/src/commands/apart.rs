//! The merges that a supervisor needs. Each is a process of its own, so that running out of memory or into a
//! limit costs a report, and not the job or its exit code.

use std::path::PathBuf;

use anyhow::Result;
use rankscope_trace::Timeline;

use super::print;
use crate::assemble;
use crate::launch::supervisor;
use crate::run_dir::RunDir;

#[derive(clap::Args)]
pub struct ConcludeArguments {
    run_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct StandstillArguments {
    run_dir: PathBuf,
    timeout_ns: i64,
}

pub fn conclude(ConcludeArguments { run_dir }: ConcludeArguments) -> Result<()> {
    let dir = RunDir::at(&run_dir)?;
    supervisor::show_report(&dir, assemble::conclude(&dir));
    Ok(())
}

/// Prints where the ranks of a running job are stuck, or nothing.
pub fn standstill(StandstillArguments { run_dir, timeout_ns }: StandstillArguments) -> Result<()> {
    let current = assemble::snapshot(&RunDir::at(&run_dir)?)?;
    let timeline = Timeline::open(&current.path)?;
    rankscope_analysis::standstill(&timeline, timeout_ns)?
        .map_or(Ok(()), |hang| print(rankscope_report::WordedFinding::of(&hang).text))
}
