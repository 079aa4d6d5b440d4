//! The command line. Each public command's arguments are declared beside its code.

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::*;
use crate::exit::Exit;

/// Profiles every rank of a Slurm or MPI job, and says which one made the others wait
#[derive(Parser)]
#[command(name = "rankscope", version, after_help = "Start with: rankscope run -- mpirun -np 4 ./app")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Launch a job, wait for it, and print its report
    Run(run::Arguments),
    /// Queue a YAML job or an unchanged batch script with sbatch
    Submit(submit::Arguments),
    /// Wrap one rank, under any launcher
    Exec(attach::ExecArguments),
    /// Print the variables that profile whatever a shell starts
    Env(attach::EnvArguments),
    /// Build the timeline and the report from whatever a run directory holds
    Merge(report::MergeArguments),
    /// Print a run's report
    Report(report::ReportArguments),
    /// Show a running job's verdict, its trend, and where each rank is
    Status(status::Arguments),
    /// Record all GPU work for a while, in a job that runs in light mode
    Capture(capture::Arguments),
    /// Attach gdb or cuda-gdb to a rank of a running job
    Debug(debug::Arguments),
    /// Show CPU time by function and by line
    Hotspots(hotspots::Arguments),
    /// Serve the timeline and the report to a browser, with full detail
    View(view::Arguments),
    /// Query a run with read-only SQL
    Sql(sql::Arguments),
    /// Write a run in another tool's format
    Export(export::Arguments),
    /// Make a run from PyTorch profiler, Nsight Systems, nvprof or gprof files
    Import(import::Arguments),
    /// Run a matrix of jobs, add it to a history, and say what got slower and why
    Sweep(sweep::Arguments),
    /// Show the trends in a sweep directory, or accept a regression
    History(history::Arguments),
    /// Say what changed between two runs
    Compare(compare::Arguments),
    /// Write a starter YAML file
    Init(job_file::InitArguments),
    /// Validate a YAML file, and show what it would run
    Check(job_file::CheckArguments),
    /// Try what rankscope needs on this machine
    Doctor(doctor::Arguments),
    /// Be one rank of a small GPU job with a planted imbalance
    GpuDemo(gpu_demo::Arguments),
    /// Print a completion script
    Completions(help_files::CompletionsArguments),
    #[command(hide = true)]
    ManPages(help_files::ManArguments),
    #[command(hide = true)]
    Agent(agent::Arguments),
    #[command(hide = true)]
    Follow(crate::live::follow::Arguments),
    #[command(hide = true)]
    DebugHere(debug::AttachArguments),
    #[command(hide = true)]
    Conclude { run_dir: PathBuf },
    #[command(hide = true)]
    Standstill { run_dir: PathBuf, timeout_ns: i64 },
    #[command(hide = true)]
    MergeTask { folder: PathBuf },
    #[command(hide = true)]
    Supervise(supervise::Arguments),
    #[command(hide = true)]
    SweepRun(sweep::RunArguments),
    #[command(hide = true)]
    Trial(trial::Arguments),
}

impl Command {
    /// Whether what this process takes is taken from a job.
    pub fn stays_with_a_job(&self) -> bool {
        matches!(self, Command::Run(_) | Command::Exec(_) | Command::Supervise(_))
    }

    pub fn execute(self) -> Result<Exit> {
        let done = match self {
            Command::Run(arguments) => return run::execute(arguments),
            Command::Submit(arguments) => return submit::execute(arguments),
            Command::Exec(arguments) => return attach::exec(arguments),
            Command::Doctor(arguments) => return doctor::execute(arguments),
            Command::Supervise(arguments) => return supervise::execute(arguments),
            Command::Sweep(arguments) => return sweep::execute(arguments),
            Command::SweepRun(arguments) => return sweep::run(arguments),
            Command::Trial(arguments) => return trial::execute(arguments),
            Command::History(arguments) => history::execute(arguments),
            Command::Compare(arguments) => compare::execute(arguments),
            Command::Env(arguments) => attach::env(arguments),
            Command::Merge(arguments) => report::merge(arguments),
            Command::Conclude { run_dir } => apart::conclude(&run_dir),
            Command::Standstill { run_dir, timeout_ns } => apart::standstill(&run_dir, timeout_ns),
            Command::MergeTask { folder } => crate::merge_tasks::serve(&folder),
            Command::Report(arguments) => report::report(arguments),
            Command::Status(arguments) => status::execute(arguments),
            Command::Capture(arguments) => capture::execute(arguments),
            Command::Debug(arguments) => debug::execute(arguments),
            Command::DebugHere(arguments) => debug::attach(arguments),
            Command::Follow(arguments) => crate::live::follow::execute(arguments),
            Command::Hotspots(arguments) => hotspots::execute(arguments),
            Command::View(arguments) => view::execute(arguments),
            Command::Sql(arguments) => sql::execute(arguments),
            Command::Export(arguments) => export::execute(arguments),
            Command::Import(arguments) => import::execute(arguments),
            Command::Init(arguments) => job_file::init(arguments),
            Command::Check(arguments) => job_file::check(arguments),
            Command::Agent(arguments) => agent::execute(arguments),
            Command::GpuDemo(arguments) => gpu_demo::execute(arguments),
            Command::Completions(arguments) => help_files::completions(arguments, &Cli::command()),
            Command::ManPages(arguments) => help_files::man_pages(arguments, Cli::command()),
        };
        done.map(|()| Exit::SUCCESS)
    }
}
