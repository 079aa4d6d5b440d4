//! The batch script that wraps a job's own, and its way through `sbatch` and out again.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use tempfile::NamedTempFile;

use super::plan::Plan;
use crate::config::Job;
use crate::exit::refuse;
use crate::run_dir::RunDir;
use crate::shell;

/// It is for bash because dash, which is `sh` on Debian, would drop exported functions such as `module`.
const TEMPLATE: &str = include_str!("../../../slurm/batch.sh.in");
/// Slurm's own default limit.
pub const MAX_SCRIPT_BYTES: u64 = 4 << 20;
/// Where the output of a YAML job goes, under `logs`, unless it says otherwise.
pub const OUTPUT_FILES: [(&str, &str); 2] = [("output", "job.out"), ("error", "job.err")];

/// Wraps a YAML job.
pub fn for_job(job: &Job, plan: &Plan, dir: &RunDir) -> Result<Vec<u8>> {
    let mut options = vec![format!("--job-name={}", job.name)];
    if !job.slurm.iter().any(|option| option.name == "output") {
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
    // Slurm reads directives up to the first command, and a later one overrides an earlier one.
    let header = lines.iter().take_while(|line| line.trim_ascii().first().is_none_or(|&first| first == b'#'));
    let default_name = directive(&format!("--job-name={name}"));
    let directives = std::iter::once(default_name.as_bytes())
        .chain(header.copied().filter(|line| line.starts_with(b"#SBATCH")));
    wrap(&directives.collect::<Vec<_>>().join(&b'\n'), &lines.join(&b'\n'), dir)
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
    let binary = std::env::current_exe()?;
    let binary = shell::quote(binary.to_str().context("rankscope's own path is not UTF-8")?);
    let (head, tail) =
        TEMPLATE.split_once("{directives}").context("the template has no place for directives")?;
    let tail = tail.replacen("{run_dir}", &shell::quote(dir.text()), 1).replacen("{rankscope}", &binary, 1);
    Ok([head.as_bytes(), directives, tail.as_bytes(), script].concat())
}

/// The job's own script, from inside a wrapped one.
pub fn unwrap(wrapped: &[u8]) -> Result<&[u8]> {
    let marker = format!("\n{}\n", TEMPLATE.lines().last().unwrap_or_default());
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

/// Queues the script that was made from `source`, and returns the job's id. If Slurm refuses it, the run is discarded.
pub fn submit(
    wrapped: &[u8],
    source: &Path,
    options: &[OsString],
    arguments: &[OsString],
    dir: &RunDir,
) -> Result<String> {
    let job_id = sbatch(wrapped, source, options, arguments).inspect_err(|_| dir.discard())?;
    // The job is queued by now, so a failure here must not hide its id.
    let _ = std::fs::write(dir.job_id_file(), &job_id);
    Ok(job_id)
}

fn sbatch(wrapped: &[u8], source: &Path, options: &[OsString], arguments: &[OsString]) -> Result<String> {
    // Beside its source, since scripts find their own folder from the path that `scontrol show job` gives.
    let beside = NamedTempFile::new_in(std::path::absolute(source)?.with_file_name(""));
    let mut file = beside.or_else(|_| NamedTempFile::new()).context("cannot make a temporary file")?;
    file.write_all(wrapped)?;
    let mut sbatch = Command::new("sbatch");
    sbatch
        .arg("--parsable")
        .args(options)
        .arg(file.path())
        .args(arguments)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    let Ok(output) = sbatch.output() else {
        refuse!("sbatch was not found. Without Slurm, use `rankscope run`")
    };
    if !output.status.success() && output.stdout.is_empty() {
        refuse!("Slurm did not accept the job, for the reason above");
    }
    let text = String::from_utf8_lossy(&output.stdout);
    match job_id_in(&text) {
        Some(job_id) => Ok(job_id.into()),
        None => bail!("sbatch gave no job id, only: {}", text.trim()),
    }
}

/// The id in what `sbatch --parsable` printed. Some sites' filters print a banner first.
pub fn job_id_in(text: &str) -> Option<&str> {
    let is_id = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    text.lines().rev().filter_map(|line| line.trim().split(';').next()).find(is_id)
}
