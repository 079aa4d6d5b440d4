//! What a batch script from `rankscope submit` runs, inside the job.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use crate::exit::Exit;
use crate::launch::install::{self, Installed};
use crate::launch::supervisor::{self, Launch};
use crate::run_dir::{Manifest, RunDir, Stage};
use crate::slurm::{batch, rehearsal};
use crate::{messages, shell};

/// The name of Slurm's own copy of a script.
const SCRIPT: &str = "slurm_script";

#[derive(clap::Args)]
pub struct Arguments {
    /// Only find out whether the job could be supervised here.
    #[arg(long)]
    rehearse: bool,
    run_dir: PathBuf,
    wrapped_script: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn execute(Arguments { rehearse, run_dir, wrapped_script, arguments }: Arguments) -> Result<Exit> {
    let wrapped = std::fs::read(&wrapped_script)
        .with_context(|| format!("cannot read {}", wrapped_script.display()))?;
    let script = batch::unwrap(&wrapped)?;
    let folder = store(script, &run_dir)?;
    if rehearse {
        let dir = RunDir::at(&run_dir)?;
        dir.manifest().and_then(|_| Installed::anywhere(&dir))?;
        return rehearsal::pass();
    }
    let interpreter = batch::interpreter(script);
    let command = || {
        let mut command = Command::new(&interpreter[0]);
        command.args(&interpreter[1..]).arg(folder.path().join(SCRIPT)).args(&arguments);
        command
    };
    // The job has waited its turn, and comes first. It replaces us, so that its signals are its own.
    supervise(&run_dir, command()).unwrap_or_else(|error| {
        messages::tell_owner(&format!("running the job without profiling: {error:#}"));
        Ok(supervisor::become_job(&mut command()))
    })
}

/// Like Slurm's own copy, it is private to the job.
fn store(script: &[u8], run_dir: &Path) -> Result<TempDir> {
    let mut places = [std::env::temp_dir(), "/dev/shm".into(), run_dir.into()];
    // A script may run itself as "$0".
    places.sort_by_key(|place| !install::allows_programs(place));
    let store = |place| {
        let folder = tempfile::tempdir_in(place).ok()?;
        let file = File::options().write(true).create_new(true).mode(0o700).open(folder.path().join(SCRIPT));
        file.and_then(|mut file| file.write_all(script)).ok().map(|()| folder)
    };
    places.into_iter().find_map(store).context("there is nowhere to put the job's script")
}

/// The outer error is one that came before the script was started, so that it has yet to run.
fn supervise(run_dir: &Path, mut command: Command) -> Result<Result<Exit>> {
    let (mut started, starting) = std::io::pipe()?;
    // SAFETY: a write to a pipe may be made between fork and exec.
    unsafe { command.pre_exec(move || (&starting).write_all(&[0])) };
    let attempt = || {
        let (dir, manifest, installed) = this_attempt(run_dir)?;
        dir.open_log("rankscope.log").map(messages::divert).ok();
        let launch = Launch { command, words: Vec::new(), is_batch: true, may_replace_us: true };
        supervisor::supervise(&dir, manifest, &installed, launch)
    };
    match catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| Err(anyhow!("rankscope has crashed"))) {
        Err(error) if started.read_exact(&mut [0]).is_err() => Err(error),
        ended => Ok(ended),
    }
}

/// An array's tasks and a requeued job's attempts share a script, so each gets a run of its own
/// inside the one that was submitted.
fn this_attempt(path: &Path) -> Result<(RunDir, Manifest, Installed)> {
    let mut dir = RunDir::at(path)?;
    let submitted = dir.manifest()?;
    let fresh = || Manifest::queued(&submitted.name, submitted.profile.clone(), submitted.is_bare);
    if let Some(task) = shell::number::<u32>("SLURM_ARRAY_TASK_ID") {
        dir = dir.inner(&format!("task-{task}"));
        dir.claim(&fresh())?;
    }
    if dir.manifest()?.stage != Stage::Queued {
        let first = dir.clone();
        for restart in shell::number::<u32>("SLURM_RESTART_COUNT").unwrap_or(1).max(1).. {
            dir = first.inner(&format!("restart-{restart}"));
            if dir.claim(&fresh())? {
                break;
            }
        }
    }
    Ok((dir.clone(), dir.manifest()?, Installed::anywhere(&dir)?))
}
