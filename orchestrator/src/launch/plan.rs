//! What a YAML job comes to on this machine: a script, and whether it needs an allocation.

use anyhow::Result;

use super::environment::PROBE_PATH;
use crate::config::{Command, Job, Launcher};
use crate::exit::refuse;
use crate::shell;
use crate::slurm::{Allocation, Site};

pub struct Plan {
    /// For bash.
    pub script: String,
    /// The line of it that starts the ranks.
    pub launch: String,
    /// Whether the script's own process becomes the only rank.
    pub is_bare: bool,
    /// Whether it must go through `sbatch`.
    pub needs_allocation: bool,
    pub sbatch_options: Vec<String>,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// The launcher that a command line starts with, if any.
pub fn launcher_of(words: &[impl AsRef<str>]) -> Option<Launcher> {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    match shell::stem(words.first()?).as_str() {
        "srun" => Some(Launcher::Srun),
        "mpirun" | "mpiexec" | "orterun" | "prterun" => Some(Launcher::Mpirun),
        "torchrun" => Some(Launcher::Torchrun),
        _ => matches!(words[1..], ["-m", "torch.distributed.run" | "torch.distributed.launch", ..])
            .then_some(Launcher::Torchrun),
    }
}

/// The command's words, as far as they can be told without running a shell.
pub fn words(command: &Command) -> Vec<String> {
    match command {
        Command::Words(words) => words.clone(),
        Command::Shell(text) => {
            let is_assignment =
                |word: &String| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '-']));
            shlex::Shlex::new(text).skip_while(is_assignment).collect()
        }
    }
}

impl Plan {
    /// `for_sbatch` says that the job is to be queued, whether or not it has to be.
    pub fn of(job: &Job, for_sbatch: bool) -> Result<Plan> {
        let own = launcher_of(&words(&job.command));
        let is_allocated = !for_sbatch && Allocation::current().is_some();
        let has_slurm = || for_sbatch || is_allocated || Site::here().is_some();
        let launcher = own.or(job.launcher).unwrap_or_else(|| match job.ranks {
            _ if has_slurm() => Launcher::Srun,
            Some(_) => Launcher::Mpirun,
            None => Launcher::None,
        });
        if launcher == Launcher::None && job.ranks.is_some_and(|ranks| ranks > 1) {
            refuse!(
                "`launcher: none` starts one process, but `ranks` asks for more. Choose srun or mpirun, or drop `ranks`"
            );
        }
        if launcher == Launcher::Srun && !has_slurm() {
            refuse!(
                "the job needs srun, but no Slurm answers here. Use `launcher: mpirun`, or leave `launcher` out"
            );
        }

        let mut notes = Vec::new();
        let wants_slurm = launcher == Launcher::Srun || !job.slurm.is_empty();
        if !job.slurm.is_empty() && (is_allocated || !has_slurm()) {
            let why =
                if is_allocated { "this is already inside an allocation" } else { "no Slurm answers here" };
            notes.push(format!("the `slurm` options are not used, since {why}"));
        }
        if own.is_some() && !job.launcher_args.is_empty() {
            notes.push("`launcher_args` is not used, since `command` starts with its own launcher".into());
        }
        if job.profile.cpu == Some(true) {
            notes.push("`profile.cpu` is not used: this version takes no CPU samples".into());
        }

        let launch = launch_line(job, launcher, own.is_some());
        let mut sbatch_options: Vec<String> = job.slurm.iter().map(|option| option.argument()).collect();
        if launcher != Launcher::Torchrun && !job.slurm.iter().any(|option| option.name == "ntasks") {
            sbatch_options.extend(job.ranks.map(|ranks| format!("--ntasks={ranks}")));
        }
        Ok(Plan {
            script: script(job, &launch),
            launch,
            is_bare: launcher == Launcher::None,
            needs_allocation: wants_slurm && !is_allocated && has_slurm(),
            sbatch_options,
            notes,
        })
    }
}

fn launch_line(job: &Job, launcher: Launcher, is_in_command: bool) -> String {
    let (program, count_option): (&[&str], _) = match launcher {
        _ if is_in_command => (&[], ""),
        Launcher::Srun => (&["srun"], "-n"),
        Launcher::Mpirun => (&["mpirun"], "-n"),
        Launcher::Torchrun => (&["torchrun", "--no-python"], "--nproc_per_node"),
        Launcher::None => (&[], ""),
    };
    let mut words: Vec<String> = program.iter().map(|word| word.to_string()).collect();
    if !words.is_empty() {
        words.extend(job.ranks.into_iter().flat_map(|ranks| [count_option.into(), ranks.to_string()]));
        words.extend(job.launcher_args.iter().cloned());
    }
    match &job.command {
        Command::Words(command) => words.extend(command.iter().cloned()),
        Command::Shell(text) => words.extend(["bash".into(), "-c".into(), text.clone()]),
    }
    shell::join(words)
}

fn script(job: &Job, launch: &str) -> String {
    let mut lines =
        vec!["#!/bin/bash".into(), format!("cd {} || exit", shell::quote(&job.folder.to_string_lossy()))];
    lines.extend(job.env.iter().map(|(name, value)| format!("export {name}={}", shell::quote(value))));
    if !job.setup.is_empty() {
        // Unlike `set -e`, this spares the insides of functions such as `module`.
        lines.push(
            r#"trap 'status=$?; echo "rankscope: setup failed at: $BASH_COMMAND" >&2; exit $status' ERR"#
                .into(),
        );
        lines.extend(job.setup.iter().cloned().chain(["trap - ERR".into()]));
    }
    if !job.setup.is_empty() || job.env.iter().any(|(name, _)| name == "LD_PRELOAD") {
        let probe = format!("${{{PROBE_PATH}:-}}");
        lines.push(format!(r#"[[ ${{LD_PRELOAD:-}} == *"{probe}"* ]] || export LD_PRELOAD="{probe}${{LD_PRELOAD:+:$LD_PRELOAD}}""#));
    }
    lines.push(format!("exec {launch}\n"));
    lines.join("\n")
}
