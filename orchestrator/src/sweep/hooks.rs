//! The user's own commands: `build` before a night, and `on_regression` after it.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rankscope_history::Assessment;
use rankscope_history::statistics::Verdict;
use rankscope_report::printable;

use super::folders::{NightDir, SweepDir};
use super::outputs;
use crate::config::Sweep;
use crate::{messages, runtime, shell};

/// A notification that hangs would hold up every later night.
const LONGEST_NOTIFICATION: Duration = Duration::from_secs(300);

/// Stdout is the verdict's alone, so the command's goes to stderr.
fn bash(sweep: &Sweep, code: &str) -> Command {
    let mut bash = shell::bash(code);
    bash.current_dir(&sweep.folder).stdin(Stdio::null()).stdout(std::io::stderr());
    bash
}

pub fn build(sweep: &Sweep) -> Result<()> {
    for code in &sweep.builds {
        messages::note("building");
        let script = format!("{}\n{code}", shell::stop_at_failure("build"));
        let status = bash(sweep, &script).status().context("cannot run bash")?;
        ensure!(status.success(), "`sweep.build` failed with {status}, so nothing was run");
    }
    Ok(())
}

/// Its failure is reported, and changes neither the verdict nor the exit code.
pub fn on_regression(sweep: &Sweep, assessment: &Assessment, dir: &SweepDir, night: &NightDir) {
    let regressed: Vec<_> = assessment.with(Verdict::Regressed).collect();
    let Some(code) = sweep.settings.on_regression.as_ref().filter(|_| !regressed.is_empty()) else { return };
    let notify = || -> Result<()> {
        let mut text = tempfile::tempfile_in(night.path())?;
        text.write_all(outputs::text(assessment, dir.path()).as_bytes())?;
        text.rewind()?;
        let mut command = bash(sweep, code);
        let subject = format!("{}: {}", sweep.name, rankscope_report::sweep::headline(assessment));
        command.stdin(text).env("RANKSCOPE_SUBJECT", printable(&subject)).envs([
            ("RANKSCOPE_TRENDS", dir.path().join(outputs::TRENDS)),
            ("RANKSCOPE_JSON", night.file(outputs::JSON)),
            ("RANKSCOPE_MARKDOWN", night.file(outputs::MARKDOWN)),
        ]);
        runtime::get()?.block_on(async {
            let mut child = tokio::process::Command::from(command).spawn()?;
            let Ok(status) = tokio::time::timeout(LONGEST_NOTIFICATION, child.wait()).await else {
                child.kill().await?;
                bail!("it was stopped after five minutes")
            };
            let status = status?;
            ensure!(status.success(), "it ended with {status}");
            Ok(())
        })
    };
    if let Err(error) = notify() {
        messages::note(format!("`on_regression` failed: {error:#}"));
    }
}
