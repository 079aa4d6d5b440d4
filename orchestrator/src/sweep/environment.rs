//! What a sweep takes from its surroundings, and what it must not.

use std::path::Path;
use std::process::{Command, Stdio};

use rankscope_history::Commit;

use crate::messages;

/// These say how to reach Slurm or which MPI the site has, and nothing of any job.
const KEPT: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE"];
/// They would override or add to what the sweep asks of `sbatch`.
const OF_SBATCH: [&str; 3] = ["SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS"];
/// Besides `SLURM_*`, the starts of what a job has from its own allocation.
#[rustfmt::skip]
const OF_A_JOB: [&str; 8] =
    ["SRUN_", "PMI_", "PMIX_", "TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"];

/// Forgets the job that this process may be, as under `scrontab`. `sbatch` passes on its environment, where that
/// job's one CPU and little memory would become options of every `srun`. Call this before any thread starts.
pub fn leave_allocation() {
    let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_slurms =
            (text.starts_with("SLURM_") || text.starts_with("SLURMD_")) && !KEPT.contains(&&*text);
        if is_slurms
            || OF_SBATCH.contains(&&*text)
            || (is_in_job && OF_A_JOB.iter().any(|it| text.starts_with(it)))
        {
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
