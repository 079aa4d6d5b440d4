//! Learns the allocation that an `srun` makes for itself, and holds its tasks back until the agents
//! are there. `slurm/srun-prolog.sh` is the other half.

use std::fs;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::install::{Installed, SRUN_PROLOG};
use crate::run_dir::RunDir;
use crate::slurm::{Allocation, Site};

pub struct AllocationHook(TempDir);

impl AllocationHook {
    pub fn install(job: &mut Command, installed: &Installed, dir: &RunDir) -> Result<AllocationHook> {
        let folder = tempfile::tempdir().or_else(|_| tempfile::tempdir_in(dir.path()))?;
        // srun runs only one prolog, so ours runs the one that it displaces.
        let displaced =
            std::env::var("SLURM_PROLOG").ok().or_else(|| Some(Site::here()?.get("SrunProlog")?.into()));
        job.env("RANKSCOPE_NEXT_SRUN_PROLOG", displaced.filter(|it| it != "none").unwrap_or_default());
        job.env("SLURM_PROLOG", installed.path(SRUN_PROLOG)).env("RANKSCOPE_ALLOCATION_HOOK", folder.path());
        job.env("RANKSCOPE_SUPERVISOR", std::process::id().to_string());
        Ok(AllocationHook(folder))
    }

    /// `None` until there is one. Dropping the hook then lets the tasks start.
    pub fn allocation(&self) -> Option<Option<Allocation>> {
        let text = fs::read_to_string(self.0.path().join("allocation")).ok()?;
        Some(Allocation::described_by(|name| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
        }))
    }
}
