//! The rankscope command: its arguments, its YAML, and the launching and watching of jobs.

mod assemble;
mod cli;
mod commands;
pub mod config;
mod exit;
mod launch;
mod live;
mod merge_tasks;
mod messages;
mod run_dir;
mod runtime;
mod shell;
mod slurm;
mod sweep;
mod trials;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, getrlimit};

const STACK_BYTES: usize = 2 << 20;

/// Does what the process's arguments say.
pub fn main() -> ExitCode {
    launch::inheritance::set_aside();
    // `ulimit -s` is the job's to choose, and binds only the first thread.
    let is_cramped = getrlimit(Resource::Stack).current.is_some_and(|bytes| bytes < STACK_BYTES as u64);
    match is_cramped.then(|| std::thread::Builder::new().stack_size(STACK_BYTES).spawn(execute)) {
        Some(Ok(thread)) => thread.join().unwrap_or(ExitCode::FAILURE),
        _ => execute(),
    }
}

fn execute() -> ExitCode {
    let command = cli::Cli::parse().command;
    if !command.stays_with_a_job() {
        fit_threads_to_limits();
    }
    let error = match command.execute() {
        Ok(exit) => return exit.leave(),
        Err(error) => error,
    };
    // A reader such as `head` has seen all that it wants.
    if exit::is_broken_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    messages::error(&error);
    ExitCode::from(if error.is::<exit::Usage>() || error.is::<config::ConfigError>() { 2 } else { 1 })
}

/// A thread for each core of a large node can be more than `ulimit -v` or `ulimit -u` allows.
fn fit_threads_to_limits() {
    let asked = shell::number("RAYON_NUM_THREADS");
    let most = rankscope_spool::limits::most_threads();
    if asked.or_else(|| Some(std::thread::available_parallelism().ok()?.get())) > Some(most) {
        let _ = rayon::ThreadPoolBuilder::new().num_threads(most).use_current_thread().build_global();
    }
}
