//! Runs Slurm's commands, none of which may keep us waiting without end.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::{runtime, shell};

/// Holds [`time_limit`] in seconds.
const TIMEOUT: &str = "RANKSCOPE_SLURM_TIMEOUT";

/// Parts of Slurm's messages, in lower case, that speak of the controller and not of the job.
#[rustfmt::skip]
const PASSING: &[&str] = &[
    "timed out", "unable to contact", "connection refused", "connection reset", "connection failure", "standby mode",
    "zero bytes were transmitted", "transport endpoint", "communication", "send failure", "receive failure",
    "try again", "temporarily", "authentication", "unexpected message", "insane message", "i/o error writing",
];

/// How long Slurm gets for one answer, or to start the agents. The default is three times its `MessageTimeout`.
pub fn time_limit() -> Duration {
    let seconds = shell::number::<u32>(TIMEOUT);
    Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(30).into())
}

/// Whether a command that complained so may succeed another time.
pub fn may_pass(complaint: &str) -> bool {
    let complaint = complaint.to_lowercase();
    // What comes before Slurm's own verdict is the site's, whose "try again" means with another job.
    let verdict = complaint.rsplit("submission failed:").next().unwrap_or_default();
    complaint.trim().is_empty() || PASSING.iter().any(|part| verdict.contains(part))
}

/// The line of a complaint that has its verdict.
pub fn last_words(complaint: &str) -> &str {
    complaint.trim().lines().last().unwrap_or("it failed without a word")
}

/// A command that the user's own defaults do not redirect. `SQUEUE_PARTITION` would hide the job,
/// `SCANCEL_BATCH` spare its steps, and `SLURM_CLUSTERS` mean another job of the same number.
pub fn plain(program: &str) -> Command {
    let mut command = Command::new(program);
    let prefix = format!("{}_", program.to_uppercase());
    // Those of sbatch are part of how the user's jobs are queued.
    let is_default = |name: &str| program != "sbatch" && name.starts_with(&prefix);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_default(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env_remove("SLURM_CLUSTERS").env_remove("SBATCH_CLUSTERS");
    command
}

/// A command's output, or else its complaint. One that takes longer than `limit` is killed.
pub fn output(command: &mut Command, limit: Duration) -> Result<String, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failure = |error| format!("{program}: {error}");
    let runtime = runtime::get().map_err(failure)?;
    let answer = runtime::with_tokio(command, |command| {
        runtime.block_on(async {
            timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output()).await
        })
    });
    let timed_out = |_| format!("{program} timed out after {} s", limit.as_secs());
    let output = answer.map_err(timed_out)?.map_err(failure)?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Tries until it succeeds or [`time_limit`] has passed, and at least twice.
pub fn persist<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let (began, mut result) = (Instant::now(), attempt());
    let mut pause = Duration::from_millis(250);
    while result.is_err() {
        thread::sleep(pause.min(time_limit().saturating_sub(began.elapsed())));
        (result, pause) = (attempt(), pause * 2);
        if began.elapsed() >= time_limit() {
            break;
        }
    }
    result
}
