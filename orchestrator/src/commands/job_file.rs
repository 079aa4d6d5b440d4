//! `rankscope init` and `check`.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rankscope_report::printable;

use super::print;
use crate::exit::refuse;
use crate::launch::plan::Plan;
use crate::{config, messages, shell};

#[derive(clap::Args)]
pub struct InitArguments {
    /// The file to write
    #[arg(default_value = "job.yaml")]
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct CheckArguments {
    /// A YAML job
    file: PathBuf,
}

pub fn init(InitArguments { file }: InitArguments) -> Result<()> {
    let written = std::fs::File::create_new(&file)
        .and_then(|mut out| out.write_all(include_bytes!("../../../configs/starter.yaml")));
    if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        refuse!("{} exists already. Give another name", file.display());
    }
    written.with_context(|| format!("cannot write {}", file.display()))?;
    messages::note(format!(
        "wrote {0}. Put your program in it, then: rankscope run {0}",
        shell::quote(&file.to_string_lossy())
    ));
    Ok(())
}

/// A file may be meant for another machine, so it is valid even if it cannot run on this one.
pub fn check(CheckArguments { file }: CheckArguments) -> Result<()> {
    let job = config::load(&file)?;
    let plan = Plan::of(&job, false)
        .or_else(|here| Plan::of(&job, true).inspect(|_| messages::note(format!("{here:#}"))))?;
    plan.notes.iter().for_each(messages::note);
    let mut lines = vec![format!("{} is valid.", file.display())];
    lines.extend(
        plan.needs_allocation.then(|| format!("  queues: sbatch {}", shell::join(&plan.sbatch_options))),
    );
    lines.extend([format!("  runs:   {}", plan.launch), format!("  in:     {}", job.folder.display())]);
    if config::has_sweep(&file)? {
        let sweep = config::load_sweep(&file)?;
        let points = rankscope_report::words::counted(sweep.points.len(), "point");
        lines.push(format!(
            "  sweep:  {points}, of which this is the first. `rankscope sweep --dry-run` lists them"
        ));
    }
    print(lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}
