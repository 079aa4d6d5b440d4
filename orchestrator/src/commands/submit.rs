//! `rankscope submit`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::print;
use crate::config::{self, Job, Profile, ProfileOptions};
use crate::exit::{Exit, refuse};
use crate::launch::plan::Plan;
use crate::run_dir::{Manifest, RunDir};
use crate::slurm::batch::{self, MAX_SCRIPT_BYTES};
use crate::slurm::{follow, sbatch};
use crate::{messages, shell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML job, or a batch script as you would give it to sbatch
    file: PathBuf,
    /// The script's arguments; put -- before any that start with a dash
    arguments: Vec<OsString>,
    /// The run directory [default: rankscope-runs/NAME-TIME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Wait for the job, print its report and exit with its code
    #[arg(long)]
    wait: bool,
    /// Print the batch script that would be queued, and do nothing else
    #[arg(long)]
    dry_run: bool,
    /// An option for sbatch's command line, as in --sbatch=--time=30; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<OsString>,
    #[command(flatten)]
    profile: ProfileOptions,
}

enum Source {
    Yaml(Box<Job>, Plan),
    Script(String, Vec<u8>),
}

pub fn execute(arguments: Arguments) -> Result<Exit> {
    let source = Source::read(&arguments.file)?;
    let options = &arguments.profile;
    let manifest = match &source {
        Source::Yaml(..) if !arguments.arguments.is_empty() => {
            refuse!("a YAML job takes no arguments; put them in its `command`")
        }
        Source::Yaml(job, plan) => Manifest::queued(&job.name, options.apply(&job.profile), plan.is_bare),
        Source::Script(name, _) => {
            Manifest::queued(&shell::stem(name), options.apply(&Profile::default()), false)
        }
    };
    let script_for = |dir: &RunDir| match &source {
        Source::Yaml(job, plan) => batch::for_job(job, plan, dir),
        Source::Script(name, script) => batch::for_script(name, script, dir),
    };
    if arguments.dry_run {
        print(script_for(&RunDir::choose(arguments.output.as_deref(), &manifest.name)?)?)?;
        return Ok(Exit::SUCCESS);
    }

    let dir = RunDir::create(arguments.output.as_deref(), &manifest)?;
    let script = script_for(&dir).inspect_err(|_| dir.discard())?;
    let submitted = sbatch::submit(&script, &arguments.file, &arguments.sbatch, &arguments.arguments, &dir)?;
    let is_parsable = arguments.sbatch.iter().any(|option| option == "--parsable");
    print(submitted.announcement(is_parsable) + "\n")?;
    if arguments.wait {
        return follow::follow(&submitted.job, &dir, None);
    }
    messages::note(format!(
        "while it runs: rankscope status {0}; afterwards: rankscope report {0}",
        dir.quoted()
    ));
    Ok(Exit::SUCCESS)
}

impl Source {
    fn read(path: &Path) -> Result<Source> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension == "yaml" || extension == "yml" {
            let job = config::load(path)?;
            let plan = Plan::of(&job, true)?;
            plan.notes.iter().for_each(messages::note);
            return Ok(Source::Yaml(job.into(), plan));
        }
        let mut script = Vec::new();
        if let Err(error) =
            File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script))
        {
            refuse!("cannot read {}: {error}", path.display());
        }
        if script.len() as u64 > MAX_SCRIPT_BYTES {
            refuse!(
                "{} is larger than a batch script may be, which is {} MiB",
                path.display(),
                MAX_SCRIPT_BYTES >> 20
            );
        }
        Ok(Source::Script(path.file_name().unwrap_or_default().to_string_lossy().into(), script))
    }
}
