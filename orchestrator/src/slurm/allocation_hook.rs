//! Learns the allocation that an `srun` makes for itself, and holds its tasks back until the agents
//! are there. `slurm/srun-prolog.sh` is the other half.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tempfile::TempDir;

use super::{Allocation, Site, command};
use crate::launch::install::{Installed, SRUN_PROLOG};
use crate::run_dir::RunDir;

/// srun copies the command for a prolog into an array of 1,024 words, and crashes beyond that.
const MAX_WORDS: usize = 1000;
const NEXT_PROLOG: &str = "RANKSCOPE_NEXT_SRUN_PROLOG";

pub struct AllocationHook(TempDir);

impl AllocationHook {
    pub fn install(job: &mut Command, installed: &Installed, dir: &RunDir) -> Result<AllocationHook> {
        ensure!(job.get_args().len() <= MAX_WORDS, "srun cannot run a prolog for a command of so many words");
        let folder = tempfile::tempdir().or_else(|_| tempfile::tempdir_in(dir.path()))?;
        job.env(
            NEXT_PROLOG,
            displaced_prolog()?.filter(|it| !it.eq_ignore_ascii_case("none")).unwrap_or_default(),
        );
        job.env("RANKSCOPE_HOOK_SECONDS", (5 * command::time_limit()).as_secs().to_string());
        job.env("SLURM_PROLOG", installed.path(SRUN_PROLOG)).env("RANKSCOPE_ALLOCATION_HOOK", folder.path());
        job.env("RANKSCOPE_SUPERVISOR", std::process::id().to_string());
        Ok(AllocationHook(folder))
    }

    /// Waits until srun has one. Dropping the hook then lets the tasks start.
    pub async fn allocation(&self) -> Option<Allocation> {
        loop {
            if let Ok(text) = fs::read_to_string(self.0.path().join("allocation")) {
                return Allocation::described_by(|name| {
                    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
                });
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// srun runs only one prolog, so ours runs the one that it displaces. If that is not known, ours stays out.
fn displaced_prolog() -> Result<Option<String>> {
    let variable = |name| std::env::var(name).ok();
    // Within another profiled job, the present one is ours.
    let own = variable("SLURM_PROLOG")
        .map(|prolog| variable(NEXT_PROLOG).filter(|_| prolog.ends_with(SRUN_PROLOG)).unwrap_or(prolog));
    if own.is_some() {
        return Ok(own);
    }
    let site = Site::ask_patiently().map_err(|why| anyhow!("Slurm did not answer ({why})"))?;
    Ok(site.and_then(|site| Some(site.get("SrunProlog")?.into())))
}
