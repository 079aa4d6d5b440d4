//! The variables that get the probe into a job's processes.

use std::ffi::CString;
use std::process::Command;

use rankscope_spool::preload::{self, ENTRY, INJECTIONS, LD_PRELOAD, PROBE_PATH};
use rankscope_spool::settings;
use rankscope_spool::unseen::{self, Obstacle};

use super::install::{Installed, PROBE};
use crate::config::GpuDetail;
use crate::run_dir::{Manifest, RunDir};
use crate::shell;

/// What to add to the current environment. Doing so again, for another run, replaces the first.
/// A job that the profiled one submits inherits all this, so `slurm_jobs` says which jobs are meant.
pub fn variables(
    dir: &RunDir,
    manifest: &Manifest,
    installed: &Installed,
    slurm_jobs: String,
) -> Vec<(&'static str, String)> {
    let current = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (profile, probe) = (&manifest.profile, installed.path(PROBE));
    let sources = [
        ("mpi", profile.mpi),
        ("gpu", profile.records_gpus()),
        (settings::ALL_GPU_WORK, profile.gpu == GpuDetail::All(true)),
        ("nccl", profile.nccl),
        ("gloo", profile.gloo),
        ("nvtx", profile.nvtx),
        ("openacc", profile.openacc),
        ("cpu", profile.cpu),
    ]
    .into_iter()
    .filter_map(|(name, on)| on.then_some(name));
    // A process has room for one tool of each kind, and the user's own comes first.
    let injection = |name| (name, current(name).filter(|it| !it.ends_with(PROBE)).unwrap_or(probe.clone()));
    let cancel_after_s = profile.hang_timeout_s.filter(|_| profile.cancel_on_hang);
    let mut variables = vec![
        // A launcher may trim a value, which would cut a final space from the name.
        (settings::RUN_DIR, format!("{}/", dir.text())),
        (settings::RUN_ID, manifest.id.clone()),
        (settings::SLURM_JOBS, slurm_jobs),
        (settings::BUFFER, profile.buffer_bytes.to_string()),
        (settings::BUDGET, profile.size_budget_bytes.map_or("default".into(), |bytes| bytes.to_string())),
        (settings::CAPTURE, serde_json::to_string(&profile.capture).unwrap_or_default()),
        (settings::CANCEL_AFTER, cancel_after_s.map_or("never".into(), |s| ((s * 1e9) as u64).to_string())),
        (settings::SOURCES, sources.chain(["ranks"]).collect::<Vec<_>>().join(",")),
        injection(INJECTIONS[0]),
        injection(INJECTIONS[1]),
    ];
    variables.extend(
        [settings::SPOOL_ROOT, "RANKSCOPE_CUPTI"].into_iter().filter_map(|name| Some((name, current(name)?))),
    );
    let (entry, theirs) = (installed.preload(), current(LD_PRELOAD).unwrap_or_default());
    let list =
        String::from_utf8_lossy(&preload::list(Some(entry.as_bytes()), theirs.as_bytes())).into_owned();
    variables.extend([(LD_PRELOAD, list), (ENTRY, entry), (PROBE_PATH, probe)]);
    let names: Vec<&str> = variables.iter().map(|(name, _)| *name).chain([settings::VARIABLES]).collect();
    variables.push((settings::VARIABLES, names.join(",")));
    variables
}

/// The probe does the same for every program but the first.
pub fn look_at_program(dir: &RunDir, job: &mut Command) -> Option<()> {
    let program = CString::new(shell::find(job.get_program())?.as_os_str().as_encoded_bytes()).ok()?;
    let obstacle = Obstacle::in_program(&program, None)?;
    if obstacle == Obstacle::OldGlibc {
        job.env(LD_PRELOAD, std::env::var_os(LD_PRELOAD).unwrap_or_default());
    }
    unseen::note(dir.text().as_bytes(), None, b"", obstacle, program.as_bytes())
}
