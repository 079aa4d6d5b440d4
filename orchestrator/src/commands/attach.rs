//! `rankscope exec` and `rankscope env`, for jobs that the user launches. Nobody watches such a job,
//! so each rank saves its own data, and `merge` or `report` puts it together.

use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rankscope_spool::settings;

use crate::config::Profile;
use crate::exit::{Exit, Usage};
use crate::launch::install::Installed;
use crate::launch::{environment, supervisor};
use crate::run_dir::{Manifest, RunDir, Stage};
use crate::{messages, shell};

#[derive(clap::Args)]
pub struct ExecArguments {
    /// The run directory, the same for every rank
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The program, with its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct EnvArguments {
    /// The run directory [default: rankscope-runs/shell-TIME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn exec(ExecArguments { output, command: words }: ExecArguments) -> Result<Exit> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    match RunDir::at(&output).and_then(|dir| join(&dir, &shell::stem(&words[0]))) {
        Ok(variables) => drop(command.envs(variables).env(settings::RANK_PARENT, parent_id().to_string())),
        Err(error) if error.is::<Usage>() => return Err(error),
        // The other ranks would wait for this one for ever.
        Err(error) => messages::note(format!("running this rank without profiling: {error:#}")),
    }
    Ok(supervisor::become_job(&mut command))
}

pub fn env(EnvArguments { output }: EnvArguments) -> Result<()> {
    let dir = output.as_deref().map_or_else(|| RunDir::choose(None, "shell"), RunDir::at)?;
    let name = Path::new(dir.text()).file_name().unwrap_or_default().to_string_lossy();
    let line = |(name, value): (&str, String)| format!("export {name}={}\n", shell::quote(&value));
    super::print(join(&dir, &name)?.into_iter().map(line).collect::<String>())?;
    messages::note(format!("afterwards: rankscope report {}", dir.quoted()));
    Ok(())
}

/// Makes the run, or joins it as one more rank or step. Nothing that is there is replaced.
fn join(dir: &RunDir, name: &str) -> Result<Vec<(&'static str, String)>> {
    if !dir.is_taken() {
        dir.claim(&Manifest::new(name, Stage::Open, Profile::default()))?;
    }
    let manifest =
        dir.manifest().ok().filter(|manifest| manifest.stage == Stage::Open).ok_or_else(|| dir.taken())?;
    Ok(environment::variables(dir, &manifest, &Installed::anywhere(dir)?, String::new()))
}
