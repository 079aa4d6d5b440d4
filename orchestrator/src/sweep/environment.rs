//! What a sweep takes from its surroundings, and what it must not.

use std::path::Path;
use std::process::{Command, Stdio};

use rankscope_history::Commit;

use crate::messages;

/// The starts of the `SLURM_*` names that only a user or a site sets, and never Slurm for a job.
#[rustfmt::skip]
const KEPT: [&str; 9] = [
    "SLURM_CONF", "SLURM_JWT", "SLURM_SACK_", "SLURM_CLUSTERS", "SLURM_MPI_TYPE", "SLURM_HINT", "SLURM_PMIX_",
    "SLURM_TIME_FORMAT", "SLURM_KILL_BAD_EXIT",
];
/// The one among those that a step gets.
const OF_A_STEP: &str = "SLURM_PMIX_MAPPING_SERV";
/// They would override or add to what the sweep asks of `sbatch`.
const OF_SBATCH: [&str; 2] = ["SBATCH_ARRAY_INX", "SBATCH_WAIT"];
/// Besides `SLURM_*`, the starts of what a job has from its own allocation.
#[rustfmt::skip]
const OF_A_JOB: [&str; 8] =
    ["SRUN_", "PMI_", "PMIX_", "TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"];

/// Forgets the job that this process may be, as under `scrontab`. `sbatch` passes on its environment, where that
/// job's one CPU and little memory would become options of every `srun`. Call this before any thread starts.
pub fn leave_allocation() {
    let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    // Where Slurm has bound this process, it has put its own mask in SLURM_CPU_BIND, and set this as well.
    let is_bound = std::env::var_os("SLURM_CPU_BIND_TYPE").is_some();
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let starts_with = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        let is_users = (starts_with(&KEPT) && text != OF_A_STEP) || (text == "SLURM_CPU_BIND" && !is_bound);
        let is_jobs = starts_with(&["SLURM_", "SLURMD_"]) || starts_with(&OF_A_JOB);
        if OF_SBATCH.contains(&&*text) || (is_in_job && is_jobs && !is_users) {
            // SAFETY: no other thread exists yet that could read the environment.
            unsafe { std::env::remove_var(&name) };
        }
    }
}

/// What is checked out in `folder`; `None` outside a repository, or without git.
pub fn commit(folder: &Path) -> Option<Commit> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.arg("--no-optional-locks")
            .args(arguments)
            .current_dir(folder)
            .env("LC_ALL", "C")
            .stdin(Stdio::null());
        let output = git.output().ok()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() && !complaint.contains("not a git repository") {
            messages::note(format!(
                "the commit is not known: git says {}",
                complaint.lines().next().unwrap_or("nothing")
            ));
        }
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let id = git(&["rev-parse", "--verify", "HEAD"])?;
    Some(Commit {
        id,
        dirty: git(&["status", "--porcelain", "--untracked-files=no"]).is_some_and(|it| !it.is_empty()),
    })
}
