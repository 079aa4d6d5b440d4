//! The merge at a job's end. It is a process of its own, so that running out of memory or into a limit
//! costs the report and not the job's exit code.

use std::path::PathBuf;

use anyhow::Result;

use crate::assemble;
use crate::launch::supervisor;
use crate::run_dir::RunDir;

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
}

pub fn execute(Arguments { run_dir }: Arguments) -> Result<()> {
    let dir = RunDir::at(&run_dir)?;
    supervisor::show_report(&dir, assemble::conclude(&dir));
    Ok(())
}
