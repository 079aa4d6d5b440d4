//! What a new finding sets off: `profile.on_finding`, and in light mode a capture.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rankscope_analysis::Finding;
use rankscope_node_agent::say;
use rankscope_report::{WordedFinding, printable};

use super::capture;
use crate::config::{GpuDetail, Profile};
use crate::launch::signals;
use crate::run_dir::{self, RunDir};
use crate::shell;

const LOG: &str = "on_finding.log";
/// A job whose findings keep changing must not send mail for ever.
const MOST_ALARMS: u32 = 100;
const LONGEST_COMMAND: Duration = Duration::from_secs(300);

pub struct Alarms {
    dir: RunDir,
    name: String,
    profile: Profile,
    count: u32,
}

impl Alarms {
    pub fn new(dir: &RunDir, name: &str, profile: &Profile) -> Alarms {
        Alarms { dir: dir.clone(), name: name.into(), profile: profile.clone(), count: 0 }
    }

    /// Does not wait for the command.
    pub fn raise(&mut self, finding: &Finding) {
        self.count += 1;
        if self.count <= MOST_ALARMS
            && let Err(error) = self.act(finding)
        {
            say(&format!("`on_finding` failed: {error:#}"));
        }
    }

    fn act(&self, finding: &Finding) -> Result<()> {
        let (worded, folder) = (WordedFinding::of(finding), self.dir.logs().join("findings"));
        let [json, text] =
            ["json", "txt"].map(|extension| folder.join(format!("{}.{extension}", self.count)));
        fs::create_dir_all(&folder)?;
        run_dir::write_json(&json, &worded)?;
        fs::write(&text, rankscope_report::render_finding(finding))?;
        if self.profile.gpu == GpuDetail::Light {
            capture::ask(&self.dir, capture::DEFAULT_SECONDS)?;
        }
        let Some(code) = &self.profile.on_finding else { return Ok(()) };

        let kind = rankscope_report::words::spelled(finding.kind);
        let ranks = Vec::from_iter(finding.ranks.iter().map(u32::to_string)).join(",");
        let subject = printable(&format!("{}: {}", self.name, rankscope_report::headline(finding)));
        let (mut command, log) = (shell::bash(code), self.dir.open_log(LOG)?);
        command.stdin(File::open(text)?).stdout(log.try_clone()?).stderr(log).process_group(0);
        command.env("RANKSCOPE_JSON", json).envs([
            ("RANKSCOPE_SUBJECT", subject),
            ("RANKSCOPE_KIND", kind),
            ("RANKSCOPE_RANKS", ranks),
            ("RANKSCOPE_NODES", finding.nodes.join(",")),
            ("RANKSCOPE_RUN", self.dir.text().into()),
        ]);
        let (mut child, began) = (signals::unshield(&mut command).spawn()?, Instant::now());
        let mut watch = move || {
            while child.try_wait()?.is_none() && began.elapsed() < LONGEST_COMMAND {
                std::thread::sleep(Duration::from_millis(500));
            }
            if child.try_wait()?.is_none() {
                rustix::process::kill_process_group(
                    rustix::process::Pid::from_child(&child),
                    rustix::process::Signal::KILL,
                )?;
            }
            let status = child.wait()?;
            ensure!(status.success(), "it ended with {status}. See logs/{LOG}");
            Ok(())
        };
        std::thread::Builder::new()
            .spawn(move || watch().unwrap_or_else(|error| say(&format!("`on_finding` failed: {error}"))))?;
        Ok(())
    }
}
