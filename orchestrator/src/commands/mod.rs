//! A module for each command, or for a few that belong together.

pub mod agent;
pub mod apart;
pub mod attach;
pub mod capture;
pub mod compare;
pub mod debug;
pub mod doctor;
pub mod export;
pub mod gpu_demo;
pub mod help_files;
pub mod history;
pub mod hotspots;
pub mod import;
pub mod job_file;
pub mod report;
pub mod run;
pub mod sql;
pub mod status;
mod stretch;
pub mod submit;
pub mod supervise;
pub mod sweep;
pub mod trial;
pub mod view;

use std::io::Write;

/// Writes to stdout, and fails where `print!` would panic.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(bytes.as_ref())?)
}
