//! The variables that get the probe into a job's processes.

use rankscope_spool::settings;

use super::install::{Installed, PROBE, TASK_PROLOG};
use crate::config::GpuDetail;
use crate::run_dir::{Manifest, RunDir};

/// The probe's path. The task prolog and a YAML job's script put it back into `LD_PRELOAD` from here.
pub const PROBE_PATH: &str = "SLURM_RANKSCOPE_PROBE";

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
        // The task prolog's output is trimmed, which would cut a final space from the name.
        (settings::RUN_DIR, format!("{}/", dir.text())),
        (settings::RUN_ID, manifest.id.clone()),
        (settings::SLURM_JOBS, slurm_jobs),
        (settings::BUFFER, profile.buffer_bytes.to_string()),
        (settings::BUDGET, profile.size_budget_bytes.map_or("default".into(), |bytes| bytes.to_string())),
        (settings::CAPTURE, serde_json::to_string(&profile.capture).unwrap_or_default()),
        (settings::CANCEL_AFTER, cancel_after_s.map_or("never".into(), |s| ((s * 1e9) as u64).to_string())),
        (settings::SOURCES, sources.chain(["ranks"]).collect::<Vec<_>>().join(",")),
        injection("CUDA_INJECTION64_PATH"),
        injection(settings::NVTX_INJECTION),
        // AddressSanitizer otherwise refuses to run behind any preloaded library.
        (
            "ASAN_OPTIONS",
            joined("verify_asan_link_order=0", current("ASAN_OPTIONS"), ':', "verify_asan_link_order=0"),
        ),
    ];
    variables.extend(
        [settings::SPOOL_ROOT, "RANKSCOPE_CUPTI"].into_iter().filter_map(|name| Some((name, current(name)?))),
    );

    let exports: Vec<String> =
        variables.iter().map(|(name, value)| format!("export {name}={value}")).collect();
    let user_prolog =
        current("SLURM_TASK_PROLOG").filter(|it| !it.ends_with(TASK_PROLOG) || current(PROBE_PATH).is_none());
    variables.extend(user_prolog.map(|prolog| ("SLURM_RANKSCOPE_USER_PROLOG", prolog)));
    variables.extend([
        ("SLURM_TASK_PROLOG", installed.path(TASK_PROLOG)),
        ("SLURM_RANKSCOPE_EXPORTS", exports.join("\n")),
        ("LD_PRELOAD", joined(&probe, current("LD_PRELOAD").map(|it| it.replace(' ', ":")), ':', PROBE)),
        (PROBE_PATH, probe),
    ]);
    let names: Vec<&str> = variables.iter().map(|(name, _)| *name).chain([settings::VARIABLES]).collect();
    variables.push((settings::VARIABLES, names.join(",")));
    variables
}

/// Ours, then the user's entries without any earlier one of ours.
fn joined(ours: &str, theirs: Option<String>, separator: char, our_ending: &str) -> String {
    let theirs = theirs
        .iter()
        .flat_map(|list| list.split(separator))
        .filter(|it| !it.is_empty() && !it.ends_with(our_ending));
    std::iter::once(ours).chain(theirs).collect::<Vec<_>>().join(&separator.to_string())
}
