//! The rankscope command: its arguments, its YAML, and the launching and watching of jobs.

mod assemble;
mod cli;
mod commands;
pub mod config;
mod exit;
mod launch;
mod merge_tasks;
mod messages;
mod run_dir;
mod shell;
mod slurm;
mod sweep;
mod trials;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

/// Does what the process's arguments say.
pub fn main() -> ExitCode {
    let error = match cli::Cli::parse().command.execute() {
        Ok(exit) => return exit.leave(),
        Err(error) => error,
    };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    messages::error(&error);
    ExitCode::from(if error.is::<exit::Usage>() || error.is::<config::ConfigError>() { 2 } else { 1 })
}
