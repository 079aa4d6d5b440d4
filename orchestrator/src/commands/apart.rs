//! The merges that a supervisor needs. Each is a process of its own, so that running out of memory or into a
//! limit costs a report, and not the job or its exit code.

use std::path::Path;

use anyhow::Result;
use rankscope_report::WordedFinding;
use rankscope_trace::Timeline;

use super::print;
use crate::assemble;
use crate::launch::supervisor;
use crate::run_dir::RunDir;

pub fn conclude(run_dir: &Path) -> Result<()> {
    let dir = RunDir::at(run_dir)?;
    supervisor::show_report(&dir, assemble::conclude(&dir));
    Ok(())
}

/// Prints where the ranks of a running job are stuck, or nothing.
pub fn standstill(run_dir: &Path, timeout_ns: i64) -> Result<()> {
    let current = assemble::snapshot(&RunDir::at(run_dir)?)?;
    let timeline = Timeline::open(&current.path)?;
    rankscope_analysis::standstill(&timeline, timeout_ns)?.map_or(Ok(()), |hang| {
        let WordedFinding { text, debug_command, .. } = WordedFinding::of(&hang);
        print(debug_command.map_or(text.clone(), |command| format!("{text} To attach: {command}")))
    })
}
