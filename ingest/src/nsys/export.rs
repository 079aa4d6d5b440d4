//! Reports, whose format only `nsys` reads.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

/// Of `.nsys-rep`, and of `.qdrep` before it.
pub const SIGNATURE: &[u8] = b"NVIDIA Tegra Profiler Report";

/// Has `nsys` write a report's SQLite export into `folder`.
pub fn export(report: &Path, folder: &Path) -> Result<PathBuf> {
    let database = tempfile::tempdir_in(folder)?.keep().join("export.sqlite");
    let mut command = Command::new("nsys");
    command.args(["export", "--type", "sqlite", "--output"]).arg(&database).arg(std::path::absolute(report)?);
    let output = match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let quoted = |path: &Path| {
                let text = path.to_string_lossy();
                shlex::try_quote(&text).map(String::from).unwrap_or_default()
            };
            bail!(
                "it is an Nsight Systems report, which only `nsys` can read, and that is not on the path. \
                 Where it is, run this and import the result:\n  nsys export --type sqlite --output {} {}",
                quoted(&report.with_extension("sqlite")),
                quoted(report)
            )
        }
        output => output.context("cannot run `nsys export`")?,
    };
    let said =
        String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    ensure!(
        output.status.success() && database.is_file(),
        "`nsys export` wrote no database ({}): {}. It must be at least as new as the nsys that made the report",
        output.status,
        said.trim().lines().last().unwrap_or("it gave no reason").trim_end_matches('.')
    );
    Ok(database)
}
