//! How a batch script finds out whether rankscope can run on its node, before it hands the job over.
//!
//! The script must `exec` rankscope, since Slurm sends the job's signals to its process, and after that nobody is
//! left to run the job in our place. So it first runs the same command as a child, with `--rehearse`.

use anyhow::{Context, Result};

use super::command;
use crate::exit::Exit;
use crate::shell;

const TEMPLATE: &str = include_str!("../../../slurm/rehearsal.sh.in");
/// An exit code proves nothing: a shell runs an empty file with success.
const READY: &str = "rankscope is ready";

/// Shell lines that become `rankscope SUBCOMMAND ARGUMENTS` if that can run. If not, they say so and go on, with
/// the reason in `$rankscope_trouble`. `arguments` is shell text.
pub fn exec_if_able(subcommand: &str, arguments: &str) -> Result<String> {
    let program = std::env::current_exe()?;
    // The kernel marks the path when an upgrade has replaced the file.
    let program =
        program.to_str().context("rankscope's own path is not UTF-8")?.trim_end_matches(" (deleted)");
    let values = [
        ("{command}", format!("{} {subcommand}", shell::quote(program))),
        ("{arguments}", arguments.into()),
        ("{seconds}", (2 * command::time_limit()).as_secs().to_string()),
        ("{ready}", READY.into()),
    ];
    Ok(fill(TEMPLATE, &values))
}

/// Ends a rehearsal that went well.
pub fn pass() -> Result<Exit> {
    println!("{READY}");
    Ok(Exit::SUCCESS)
}

/// In one pass, since a value may itself hold what looks like a placeholder.
pub fn fill(template: &str, values: &[(&str, String)]) -> String {
    let places = values.iter().filter_map(|(name, value)| Some((template.split_once(name)?, value)));
    match places.min_by_key(|((before, _), _)| before.len()) {
        Some(((before, after), value)) => format!("{before}{value}{}", fill(after, values)),
        None => template.into(),
    }
}
