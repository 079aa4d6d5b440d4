//! The environment of a step of our own.
//!
//! `srun` and a site's plugins take options from variables of any name, such as `PYXIS_CONTAINER_IMAGE`. So they
//! see only those that we know to be harmless. The others travel under another name, and our task puts them back.

use std::ffi::OsString;
use std::process::Command;

/// The starts of the names that say how to reach Slurm and which cluster, and nothing about how to start tasks.
#[rustfmt::skip]
const OF_THE_CLUSTER: [&str; 5] =
    ["SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_JWT", "SLURM_SACK_", "SLURM_WORKING_CLUSTER"];
/// What any program needs to start, to say who runs it and to print.
#[rustfmt::skip]
const ORDINARY: [&str; 10] =
    ["PATH", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "LANG", "TZ", "KRB5CCNAME"];
/// The starts of the names that are options for the job's own steps, or describe one.
const OF_STEPS: [&str; 6] = ["SLURM_", "SLURMD_", "SRUN_", "_SLURM_SPANK_", "SPANK_", "PYXIS_"];
const RENAMED: &str = "RANKSCOPE_FOR_TASK_";

/// How much of the environment `srun` sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Exposure {
    Least,
    /// All but what is known to be options, for a site whose `srun` needs a variable of its own.
    Most,
}

pub fn set(srun: &mut Command, exposure: Exposure) {
    srun.env_clear();
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != "LD_PRELOAD") {
        let text = name.to_string_lossy();
        let starts_with = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        if starts_with(&OF_STEPS) && !starts_with(&OF_THE_CLUSTER) {
            continue;
        }
        let is_harmless =
            starts_with(&OF_THE_CLUSTER) || starts_with(&["RANKSCOPE_"]) || ORDINARY.contains(&&*text);
        let mut passed = OsString::from(if is_harmless || exposure == Exposure::Most { "" } else { RENAMED });
        passed.push(&name);
        srun.env(passed, value);
    }
}

/// Gives a task its variables back, except those that Slurm has set for it. Call this before any thread starts.
pub fn restore() {
    for (passed, value) in std::env::vars_os() {
        let name = passed.to_str().and_then(|passed| passed.strip_prefix(RENAMED));
        if let Some(name) = name.filter(|name| !name.is_empty() && std::env::var_os(name).is_none()) {
            // SAFETY: no other thread exists yet that could read the environment.
            unsafe { std::env::set_var(name, value) };
        }
    }
}
