//! What a batch script from `rankscope submit` runs, inside the job.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::exit::Exit;
use crate::launch::batch;
use crate::launch::install::{self, Installed};
use crate::launch::supervisor::{self, Launch};
use crate::messages;
use crate::run_dir::{Manifest, RunDir, Stage};

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    wrapped_script: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn execute(Arguments { run_dir, wrapped_script, arguments }: Arguments) -> Result<Exit> {
    let wrapped = std::fs::read(&wrapped_script)
        .with_context(|| format!("cannot read {}", wrapped_script.display()))?;
    let script = batch::unwrap(&wrapped)?;
    // Like Slurm's own copy, it is private to the job and has this name.
    let mut places = [std::env::temp_dir(), "/dev/shm".into(), run_dir.clone()];
    // A script may run itself as "$0".
    places.sort_by_key(|place| !install::allows_programs(place));
    let store = |place| {
        let folder = tempfile::tempdir_in(place).ok()?;
        let file =
            File::options().write(true).create_new(true).mode(0o700).open(folder.path().join("slurm_script"));
        file.and_then(|mut file| file.write_all(script)).ok().map(|()| folder)
    };
    let folder = places.into_iter().find_map(store).context("there is nowhere to put the job's script")?;
    let interpreter = batch::interpreter(script);
    let mut command = Command::new(&interpreter[0]);
    command.args(&interpreter[1..]).arg(folder.path().join("slurm_script")).args(arguments);

    match this_attempt(&run_dir) {
        Ok((dir, manifest, installed)) => {
            dir.open_log("rankscope.log").map(messages::divert).ok();
            supervisor::supervise(
                &dir,
                manifest,
                &installed,
                Launch { command, words: Vec::new(), is_batch: true },
            )
        }
        // The job has waited its turn, and comes first. It replaces us, so that its signals are its own.
        Err(error) => {
            messages::note(format!("running the job without profiling: {error:#}"));
            Ok(supervisor::become_job(&mut command))
        }
    }
}

/// An array's tasks and a requeued job's attempts share a script, so each gets a run of its own
/// inside the one that was submitted.
fn this_attempt(path: &Path) -> Result<(RunDir, Manifest, Installed)> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let mut dir = RunDir::at(path)?;
    let submitted = dir.manifest()?;
    let fresh = || Manifest {
        is_bare: submitted.is_bare,
        ..Manifest::new(&submitted.name, Stage::Queued, submitted.profile.clone())
    };
    if let Some(task) = number("SLURM_ARRAY_TASK_ID") {
        dir = dir.inner(&format!("task-{task}"));
        dir.claim(&fresh())?;
    }
    if dir.manifest()?.stage != Stage::Queued {
        let first = dir.clone();
        for restart in number("SLURM_RESTART_COUNT").unwrap_or(1).max(1).. {
            dir = first.inner(&format!("restart-{restart}"));
            if dir.claim(&fresh())? {
                break;
            }
        }
    }
    Ok((dir.clone(), dir.manifest()?, Installed::anywhere(&dir)?))
}
