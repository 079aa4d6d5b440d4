//! What a YAML job comes to on this machine: a script, and whether it needs an allocation.

use anyhow::{Result, anyhow};

use crate::config::{Command, Job, Launcher};
use crate::exit::refuse;
use crate::shell;
use crate::slurm::{Allocation, Site};

pub struct Plan {
    /// For bash.
    pub script: String,
    /// The line of it that starts the ranks.
    pub launch: String,
    /// The command line of the launcher, which may be inside the job's own command.
    pub words: Vec<String>,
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

/// The words from the launcher on, if the command starts one itself. Starting that once for each rank
/// is never what is meant, so `cd x && time srun …` counts too.
fn own_launch(command: &Command) -> Option<Vec<String>> {
    const PREFIXES: [&str; 8] = ["time", "exec", "env", "nohup", "nice", "command", "then", "do"];
    let from_launcher = |words: Vec<String>| {
        let is_assignment =
            |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '-']));
        let is_prefix = |word: &String| is_assignment(word) || PREFIXES.contains(&shell::stem(word).as_str());
        Some(words.into_iter().skip_while(is_prefix).collect::<Vec<_>>())
            .filter(|words| launcher_of(words).is_some())
    };
    let text = match command {
        Command::Words(words) => return from_launcher(words.clone()),
        Command::Shell(text) => text.replace("\\\n", " "),
    };
    // A separator counts only if the quotes before it are closed.
    let separators = text.match_indices(['\n', ';', '&', '|']).map(|(at, _)| at).take(1000);
    let starts = separators.filter(|&at| shlex::split(&text[..at]).is_some()).map(|at| at + 1);
    std::iter::once(0)
        .chain(starts)
        .find_map(|start| from_launcher(shlex::Shlex::new(&text[start..]).collect()))
}

/// Whether a job runs in another way where there is Slurm.
pub fn may_want_slurm(job: &Job) -> bool {
    let own = own_launch(&job.command).and_then(|words| launcher_of(&words));
    !job.slurm.is_empty() || own.or(job.launcher).is_none_or(|launcher| launcher == Launcher::Srun)
}

fn site_exists() -> Result<bool> {
    Site::ask_patiently().map(|site| site.is_some()).map_err(|why| {
        anyhow!(
            "Slurm does not answer ({why}), so the job was not started. To run it on this machine, give it \
             `launcher: mpirun` or `none`, and no `slurm` options"
        )
    })
}

impl Plan {
    /// `for_sbatch` says that the job is to be queued, whether or not it has to be.
    pub fn of(job: &Job, for_sbatch: bool) -> Result<Plan> {
        let is_allocated = !for_sbatch && Allocation::current().is_some();
        Plan::given(job, is_allocated, for_sbatch || is_allocated || (may_want_slurm(job) && site_exists()?))
    }

    /// For a user who has asked that nothing be queued, whatever the controller would say.
    pub fn on_this_machine(job: &Job) -> Result<Plan> {
        let is_allocated = Allocation::current().is_some();
        Plan::given(job, is_allocated, is_allocated)
    }

    fn given(job: &Job, is_allocated: bool, has_slurm: bool) -> Result<Plan> {
        let own = own_launch(&job.command).and_then(|words| launcher_of(&words));
        let launcher = own.or(job.launcher).unwrap_or(match job.ranks {
            _ if has_slurm => Launcher::Srun,
            Some(_) => Launcher::Mpirun,
            None => Launcher::None,
        });
        if launcher == Launcher::None && job.ranks.is_some_and(|ranks| ranks > 1) {
            refuse!(
                "`launcher: none` starts one process, but `ranks` asks for more. Choose srun or mpirun, or drop `ranks`"
            );
        }
        if launcher == Launcher::Srun && !has_slurm {
            refuse!(
                "the job needs srun, but no Slurm answers here. Use `launcher: mpirun`, or leave `launcher` out"
            );
        }

        let mut notes = Vec::new();
        let wants_slurm = launcher == Launcher::Srun || !job.slurm.is_empty();
        if !job.slurm.is_empty() && (is_allocated || !has_slurm) {
            let why =
                if is_allocated { "this is already inside an allocation" } else { "no Slurm answers here" };
            notes.push(format!("the `slurm` options are not used, since {why}"));
        }
        if own.is_some() && !job.launcher_args.is_empty() {
            notes.push("`launcher_args` is not used, since `command` starts its own launcher".into());
        }

        let launch = launch_line(job, launcher, own.is_some());
        let mut sbatch_options: Vec<String> = job.slurm.iter().map(|option| option.argument()).collect();
        if launcher != Launcher::Torchrun && !job.slurm.iter().any(|option| option.name == "ntasks") {
            sbatch_options.extend(job.ranks.map(|ranks| format!("--ntasks={ranks}")));
        }
        Ok(Plan {
            script: script(job, &launch),
            words: own_launch(&job.command).or_else(|| shlex::split(&launch)).unwrap_or_default(),
            launch,
            is_bare: launcher == Launcher::None,
            needs_allocation: wants_slurm && !is_allocated && has_slurm,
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
        lines.push(shell::stop_at_failure("setup"));
        lines.extend(job.setup.iter().cloned().chain(["trap - ERR".into()]));
    }
    lines.push(format!("exec {launch}\n"));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_counts_wherever_a_shell_would_run_it() {
        let launcher = |text: &str| own_launch(&Command::Shell(text.into())).map(|words| words[0].clone());
        for text in [
            "srun ./a",
            "cd x && srun ./a",
            "mkdir -p out\nA=1 time srun ./a | tee log",
            "for i in 1 2; do srun ./a; done",
        ] {
            assert_eq!(launcher(text).as_deref(), Some("srun"), "{text}");
        }
        for text in ["./a --launcher srun", "echo 'first; srun later'", "./srun-like | sort"] {
            assert_eq!(launcher(text), None, "{text}");
        }
    }
}
