//! `rankscope debug`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use rankscope_ingest::journal::{Removal, convert_all};
use rankscope_report::words::counted;
use rankscope_spool::ProcessKey;
use rankscope_spool::settings::host_name;
use rankscope_trace::slices::Joiner;
use rankscope_trace::{Ending, RankFile, merge};

use crate::assemble::Life;
use crate::exit::refuse;
use crate::live::Folder;
use crate::messages::note;
use crate::run_dir::{self, RunDir};
use crate::shell;
use crate::slurm::step_environment;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run directory of a running job
    dir: PathBuf,
    /// The rank to attach to
    #[arg(long, value_name = "N")]
    rank: u32,
    /// Its launch [default: the latest that runs]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// The debugger [default: cuda-gdb for a rank with a GPU if its node has that, and otherwise gdb]
    #[arg(long, value_name = "PROGRAM")]
    debugger: Option<String>,
    /// More arguments for the debugger, as in `-- -batch -ex bt`
    #[arg(last = true, value_name = "ARGUMENT")]
    more: Vec<String>,
}

/// Those of the part that runs on the rank's node.
#[derive(clap::Args)]
pub struct AttachArguments {
    pid: u32,
    created_ns: u64,
    /// Of these, the first that is found.
    #[arg(long)]
    debugger: Vec<String>,
    #[arg(last = true)]
    more: Vec<OsString>,
}

pub fn execute(Arguments { dir, rank, step, debugger, more }: Arguments) -> Result<()> {
    let dir = RunDir::open(&dir)?;
    let manifest = dir.manifest()?;
    if !Life::of(&dir, &manifest).seems_running() {
        refuse!(
            "the job of {} is not running. `rankscope status --stacks` shows where its ranks last were",
            dir.shown()
        );
    }
    let RankFile { path, process } = find(&dir, step, rank)?;
    let created_ns = path.to_string_lossy().rsplit('.').nth(1).unwrap_or_default().to_owned();
    let usual = ["cuda-gdb", "gdb"].into_iter().skip(process.gpus.is_empty().into()).map(String::from);
    let mut words = vec!["debug-here".into(), process.pid.to_string(), created_ns];
    words.extend(
        debugger.map_or_else(|| usual.collect(), |it| vec![it]).iter().map(|it| format!("--debugger={it}")),
    );
    words.extend(["--".into()].into_iter().chain(more));

    let (binary, is_terminal) = (std::env::current_exe()?, std::io::stdin().is_terminal());
    let mut command = match dir.slurm_job(&manifest) {
        _ if process.host == host_name() => Command::new(&binary),
        Some(job) => {
            job.task_on(&process.host, &process.launcher, is_terminal).map_err(anyhow::Error::msg)?
        }
        None => {
            let mut ssh = Command::new("ssh");
            ssh.args(is_terminal.then_some("-t")).args(["--", &process.host]);
            words = vec![shell::join([binary.to_string_lossy().into_owned()].iter().chain(&words))];
            ssh
        }
    };
    if command.get_program() == "srun" {
        command.arg(&binary);
    }
    note(format!(
        "attaching to rank {rank} on {}. The rank is stopped until you continue or quit",
        process.host
    ));
    let error = command.args(words).exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn find(dir: &RunDir, step: Option<usize>, rank: u32) -> Result<RankFile> {
    let described = |folder: &Path| {
        let paths = run_dir::names(folder).filter(|name| name.ends_with(".db")).map(|name| folder.join(name));
        merge::steps(
            paths
                .filter_map(|path| Some(RankFile { process: Joiner::describe(&path).ok()?, path }))
                .collect(),
        )
    };
    // The heads may be a few seconds old, and a job that has just begun has none.
    choose(described(&Folder::of(dir).heads()), step, rank).or_else(|_| {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        convert_all(dir.path(), scratch.path(), Removal::Never, &|_| ());
        let steps = described(&rankscope_ingest::ranks_folder(scratch.path()));
        choose(if steps.is_empty() { described(&Folder::of(dir).heads()) } else { steps }, step, rank)
    })
}

fn choose(mut steps: Vec<Vec<RankFile>>, step: Option<usize>, rank: u32) -> Result<RankFile> {
    let runs = |file: &RankFile| file.process.ending == Ending::Open;
    let order =
        |&step: &usize| (steps[step].iter().any(runs), steps[step].iter().any(|it| it.process.active));
    let number = match (step, (0..steps.len()).max_by_key(order)) {
        (_, None) => refuse!("no rank has started yet"),
        (Some(step), _) if step >= steps.len() => {
            refuse!("there is no step {step}: this run has {}", counted(steps.len(), "step"))
        }
        (step, Some(latest)) => step.unwrap_or(latest),
    };
    let size = steps[number][0].process.ranks;
    match steps.swap_remove(number).into_iter().find(|file| file.process.rank == rank) {
        Some(file) if runs(&file) => Ok(file),
        Some(_) => refuse!("rank {rank} has ended"),
        None if rank >= size => refuse!("there is no rank {rank}: the step has {}", counted(size, "rank")),
        None => refuse!("rank {rank} has not been seen, so it is not known where it runs"),
    }
}

/// Becomes the debugger.
pub fn attach(AttachArguments { pid, created_ns, debugger, more }: AttachArguments) -> Result<()> {
    step_environment::restore();
    // A rank in a container has another pid out here. One that has no agent has no spool to tell by.
    let is_profiled = || {
        std::fs::read(format!("/proc/{pid}/maps"))
            .is_ok_and(|maps| String::from_utf8_lossy(&maps).contains(crate::launch::install::PROBE))
    };
    let Some(pid) = rankscope_node_agent::pid_of_owner(ProcessKey { created_ns, pid })
        .or_else(|| is_profiled().then_some(pid))
    else {
        bail!("the rank is no longer on {}, or belongs to another user", host_name());
    };
    let Some(program) = debugger.iter().find_map(shell::find) else {
        refuse!(
            "{} has no {} on its PATH. Load its module first, or name one with --debugger",
            host_name(),
            debugger.join(" or ")
        );
    };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if !matches!(scope.trim(), "" | "0") && !rustix::process::geteuid().is_root() {
        note(
            "this node's kernel.yama.ptrace_scope may forbid attaching. `rankscope status --stacks` works without",
        );
    }
    let error = Command::new(&program).args(["-p", &pid.to_string()]).args(more).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
