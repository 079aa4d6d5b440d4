//! The batch script that wraps a job's own, and the way back to that.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};

use super::rehearsal;
use crate::config::Job;
use crate::exit::refuse;
use crate::launch::plan::Plan;
use crate::run_dir::{OUTPUT_FILES, RunDir};
use crate::shell;

/// What follows the directives. It is for any POSIX shell.
const TEMPLATE: &str = include_str!("../../../slurm/batch.sh.in");
/// Slurm's own default limit.
pub const MAX_SCRIPT_BYTES: u64 = 4 << 20;

pub fn writes_to_logs(job: &Job) -> bool {
    !job.slurm.iter().any(|option| option.name == "output")
}

/// Makes a YAML job's output files before it is queued. NFS would remember for up to a minute that they were missing.
pub fn prepare_output(dir: &RunDir) -> Result<()> {
    OUTPUT_FILES
        .iter()
        .try_for_each(|(_, name)| dir.open_log(name).map(drop))
        .context("cannot make the job's logs")
}

/// Wraps a YAML job.
pub fn for_job(job: &Job, plan: &Plan, dir: &RunDir) -> Result<Vec<u8>> {
    let mut options = vec![format!("--job-name={}", job.name)];
    if writes_to_logs(job) {
        if dir.text().contains('\\') {
            refuse!(
                "Slurm cannot write output to a path with a backslash. Choose another run directory with -o"
            );
        }
        let logs = format!("{}/logs", dir.text().replace('%', "%%"));
        options.extend(OUTPUT_FILES.map(|(option, file)| format!("--{option}={logs}/{file}")));
        options.push("--open-mode=append".into());
    }
    let directives: Vec<String> =
        options.iter().chain(&plan.sbatch_options).map(|option| directive(option)).collect();
    wrap(directives.join("\n").as_bytes(), plan.script.as_bytes(), dir)
}

/// Wraps a user's batch script, which is called `name`.
pub fn for_script(name: &str, script: &[u8], dir: &RunDir) -> Result<Vec<u8>> {
    // sbatch would refuse the script as it is, so it is run as the same text with Unix line ends.
    let script = script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script);
    let lines: Vec<&[u8]> =
        script.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
    if !script.starts_with(b"#!") {
        refuse!(
            "{name} is neither a YAML job nor a batch script: a batch script starts with a line like #!/bin/bash"
        );
    }
    // Slurm, its burst buffers and a site's filters read the comments up to the first command.
    let is_comment = |line: &&[u8]| line.trim_ascii().first().is_none_or(|&first| first == b'#');
    let header: Vec<&[u8]> = lines.iter().copied().take_while(is_comment).collect();
    if let Some(at) = header.iter().position(|line| line.contains(&b'\r')) {
        refuse!(
            "{name}:{}: a line ends in a carriage return alone, so Slurm would take all that follows for part of it. \
             Convert the file with `tr '\\r' '\\n'`",
            at + 1
        );
    }
    // A later directive overrides this one, unless it is another scheduler's, which sbatch translates first.
    let is_named = lines.iter().any(|line| names_the_job(line));
    let default_name = (!is_named).then(|| directive(&format!("--job-name={name}")));
    let comments = header[1..].iter().copied().filter(|&line| line != marker().as_bytes());
    let directives: Vec<&[u8]> = default_name.iter().map(String::as_bytes).chain(comments).collect();
    wrap(&directives.join(&b'\n'), &lines.join(&b'\n'), dir)
}

fn names_the_job(line: &[u8]) -> bool {
    let has = |option: &[u8]| line.split(u8::is_ascii_whitespace).any(|word| word.starts_with(option));
    (line.starts_with(b"#PBS") && has(b"-N")) || (line.starts_with(b"#BSUB") && has(b"-J"))
}

fn directive(option: &str) -> String {
    let escaped =
        |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace(char::is_control, " ");
    match option.split_once('=') {
        Some((name, value)) if shell::quote(value) != value => {
            format!("#SBATCH {name}=\"{}\"", escaped(value))
        }
        _ => format!("#SBATCH {option}"),
    }
}

fn wrap(directives: &[u8], script: &[u8], dir: &RunDir) -> Result<Vec<u8>> {
    let interpreter = shell::join(interpreter(script).iter().map(|word| word.to_string_lossy()));
    // The script's own shell is sure to be on the node. Otherwise it is bash, because dash, which is `sh` on
    // Debian, would drop exported functions such as `module`.
    let is_own_shell = ["/bin/sh", "/usr/bin/env bash"].contains(&interpreter.as_str());
    let first_line = format!("#!{}\n", if is_own_shell { &interpreter } else { "/bin/bash" });
    let arguments = format!(r#"{} "$0" -- "$@""#, shell::quote(dir.text()));
    let values = [
        ("{exec_if_able}\n", rehearsal::exec_if_able("supervise", &arguments)?),
        ("{interpreter}", interpreter),
    ];
    Ok([first_line.as_bytes(), directives, b"\n", rehearsal::fill(TEMPLATE, &values).as_bytes(), script]
        .concat())
}

/// The line after which the job's own script begins.
fn marker() -> &'static str {
    TEMPLATE.lines().last().unwrap_or_default()
}

/// The job's own script, from inside a wrapped one.
pub fn unwrap(wrapped: &[u8]) -> Result<&[u8]> {
    let marker = format!("\n{}\n", marker());
    let at = wrapped.windows(marker.len()).position(|window| window == marker.as_bytes());
    Ok(&wrapped[at.context("this is not a script that `rankscope submit` wrote")? + marker.len()..])
}

/// The interpreter that a script's first line names, with its one optional argument.
pub fn interpreter(script: &[u8]) -> Vec<OsString> {
    let line = script
        .split(|&byte| byte == b'\n')
        .next()
        .and_then(|line| line.strip_prefix(b"#!"))
        .unwrap_or(b"/bin/sh");
    let words = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
    words.map(|word| OsString::from_vec(word.trim_ascii().into())).collect()
}
