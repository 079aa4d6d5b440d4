//! `rankscope run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::config::{self, Profile, ProfileOptions};
use crate::exit::{Exit, Usage, refuse};
use crate::launch::install::Installed;
use crate::launch::plan::{self, Plan};
use crate::launch::supervisor::{self, Launch};
use crate::run_dir::{Manifest, RunDir};
use crate::slurm::follow::Output;
use crate::slurm::{Allocation, batch, follow, sbatch};
use crate::{messages, shell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML file that describes the job
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// The run directory [default: rankscope-runs/NAME-TIME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// In place of a file: srun, mpirun, torchrun or a program, with its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    profile: ProfileOptions,
}

pub fn execute(Arguments { file, output, command, profile }: Arguments) -> Result<Exit> {
    match file {
        Some(file) => run_file(&file, output.as_deref(), &profile),
        None => run_command(&command, output.as_deref(), &profile),
    }
}

fn run_file(file: &Path, output: Option<&Path>, options: &ProfileOptions) -> Result<Exit> {
    if file.extension().is_none() && shell::find(file).is_some() {
        refuse!("{0} is a program and not a YAML file. To profile it: rankscope run -- {0}", file.display());
    }
    let job = config::load(file)?;
    let plan = Plan::of(&job, false)?;
    plan.notes.iter().for_each(messages::note);
    let manifest = Manifest::queued(&job.name, options.apply(&job.profile), plan.is_bare);
    if plan.needs_allocation {
        let dir = RunDir::create(output, &manifest)?;
        let script = batch::for_job(&job, &plan, &dir).inspect_err(|_| dir.discard())?;
        let output = if batch::writes_to_logs(&job) { Output::Shown } else { Output::Elsewhere };
        if output == Output::Shown {
            batch::prepare_output(&dir).inspect_err(|_| dir.discard())?;
        }
        return follow::follow(&sbatch::submit(&script, file, &[], &[], &dir)?.job, &dir, Some(output));
    }
    let command = shell::bash(&plan.script);
    start(output, manifest, Launch { command, words: plan.words, is_batch: false, may_replace_us: true })
}

fn run_command(arguments: &[OsString], output: Option<&Path>, options: &ProfileOptions) -> Result<Exit> {
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]);
    if shell::find(&arguments[0]).is_none() {
        let is_there = arguments[0].as_encoded_bytes().contains(&b'/') && Path::new(&arguments[0]).exists();
        let code = if is_there { libc::EACCES } else { libc::ENOENT };
        return Ok(supervisor::cannot_start(&command, &std::io::Error::from_raw_os_error(code)));
    }
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let is_bare = plan::launcher_of(&words).is_none();
    let program = words
        .iter()
        .skip(usize::from(!is_bare))
        .find(|word| shell::find(word).is_some())
        .unwrap_or(&words[0]);
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let manifest = Manifest::queued(&name, options.apply(&Profile::default()), is_bare);
    start(output, manifest, Launch { command, words, is_batch: false, may_replace_us: true })
}

/// Only a mistake in the command keeps the job from running, and not even that once it has waited for its nodes.
fn start(output: Option<&Path>, manifest: Manifest, mut launch: Launch) -> Result<Exit> {
    use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
    let error = match prepare(output, &manifest) {
        Ok((dir, installed)) => return supervisor::supervise(&dir, manifest, &installed, launch),
        Err(error) => error,
    };
    let is_wrong_path = error.downcast_ref::<std::io::Error>().is_some_and(|error| {
        [AlreadyExists, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem].contains(&error.kind())
    });
    if error.is::<Usage>() || is_wrong_path && output.is_some() && Allocation::current().is_none() {
        return Err(error);
    }
    messages::note(format!("running the job without profiling: {error:#}"));
    Ok(supervisor::become_job(&mut launch.command))
}

fn prepare(output: Option<&Path>, manifest: &Manifest) -> Result<(RunDir, Installed)> {
    let dir = RunDir::create(output, manifest)?;
    let installed = Installed::anywhere(&dir).inspect_err(|_| dir.discard())?;
    Ok((dir, installed))
}
