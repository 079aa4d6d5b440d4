//! Adds what a rank that was built with `-pg` counted to its database.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rankscope_spool::gmon::links;
use rankscope_trace::{ProcessInfo, RankWriter};

use crate::gmon::{Gmon, Program};

/// Its histogram is used only if nothing else has sampled it.
pub fn add(run_dir: &Path, writer: &mut RankWriter, info: &mut ProcessInfo) {
    let [file, executable] = links(run_dir, &info.host, info.pid);
    let Ok(bytes) = fs::read(file) else { return };
    let mut add = || -> Result<()> {
        let executable = fs::read_link(&executable).context("its executable is not known")?;
        let (gmon, program) = (Gmon::parse(&bytes)?, Program::open(&executable)?);
        program.write_calls(&gmon, writer)?;
        if writer.sampling().method.is_none() {
            program.write_samples(&gmon, writer, info.pid, info.start)?;
        }
        Ok(())
    };
    if let Err(error) = add() {
        info.warnings.push(format!("the calls in gmon.out are left out: {error:#}"));
    }
}
