//! How a run's settings reach the probe and the agent: through the environment.

use std::env;
use std::path::PathBuf;

use crate::capture::Capture;

/// The run directory. Without it the probe does nothing.
pub const RUN_DIR: &str = "RANKSCOPE_RUN_DIR";
/// Letters and digits that keep this run's spools apart from other runs' on a node.
pub const RUN_ID: &str = "RANKSCOPE_RUN_ID";
/// Bytes in a full-sized ring.
pub const BUFFER: &str = "RANKSCOPE_BUFFER";
/// The size budget in bytes. Anything else means the default.
pub const BUDGET: &str = "RANKSCOPE_BUDGET";
/// The sources to record, separated by commas. All of them if unset.
pub const SOURCES: &str = "RANKSCOPE_SOURCES";
/// Without this source, `gpu` covers only the kernels that communicate.
pub const ALL_GPU_WORK: &str = "gpu_compute";
/// The [`Capture`] window, as JSON. Anything else means the whole run.
pub const CAPTURE: &str = "RANKSCOPE_CAPTURE";
/// Nanoseconds without progress after which the job is cancelled. Anything else means never.
pub const CANCEL_AFTER: &str = "RANKSCOPE_CANCEL_AFTER";
/// Where spools go, in place of `/dev/shm`.
pub const SPOOL_ROOT: &str = "RANKSCOPE_SPOOL_DIR";
/// The pid of a process whose children are ranks although no launcher started them.
pub const RANK_PARENT: &str = "RANKSCOPE_RANK_PARENT";
/// The names of the variables that must reach every rank, separated by commas.
pub const VARIABLES: &str = "RANKSCOPE_VARIABLES";

/// Where NVTX finds its tool.
pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

/// The Slurm jobs that the run covers, separated by commas. Any, if it is empty.
pub const SLURM_JOBS: &str = "RANKSCOPE_SLURM_JOBS";

/// Bytes in a full-sized ring unless [`BUFFER`] says otherwise.
pub const DEFAULT_BUFFER_BYTES: u64 = 8 << 20;

/// A run's settings, as one process sees them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// See [`RUN_DIR`].
    pub run_dir: PathBuf,
    /// See [`RUN_ID`].
    pub run_id: String,
    /// See [`BUFFER`].
    pub buffer_bytes: u64,
    /// See [`BUDGET`].
    pub budget_bytes: Option<u64>,
    /// See [`CAPTURE`].
    pub capture: Option<Capture>,
    /// See [`CANCEL_AFTER`].
    pub cancel_after_ns: Option<u64>,
    sources: Option<String>,
}

impl Settings {
    /// `None` outside a profiled run.
    pub fn from_env() -> Option<Settings> {
        let jobs =
            env::var(SLURM_JOBS).ok().filter(|jobs| !jobs.is_empty()).zip(env::var("SLURM_JOB_ID").ok());
        if jobs.is_some_and(|(jobs, own)| jobs.split(',').all(|job| job != own)) {
            return None;
        }
        Some(Settings {
            run_dir: env::var_os(RUN_DIR).filter(|dir| !dir.is_empty())?.into(),
            run_id: env::var(RUN_ID).unwrap_or_default(),
            buffer_bytes: env::var(BUFFER).ok().and_then(|v| v.parse().ok()).unwrap_or(DEFAULT_BUFFER_BYTES),
            budget_bytes: env::var(BUDGET).ok().and_then(|v| v.parse().ok()),
            capture: env::var(CAPTURE).ok().and_then(|json| serde_json::from_str(&json).ok()),
            cancel_after_ns: env::var(CANCEL_AFTER).ok().and_then(|v| v.parse().ok()),
            sources: env::var(SOURCES).ok(),
        })
    }

    /// Whether the user wants a source, such as `mpi` or `gpu`.
    pub fn records(&self, source: &str) -> bool {
        self.sources.as_ref().is_none_or(|list| list.split(',').any(|name| name == source))
    }
}

/// This node's name.
pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length passed leaves the final zero in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let length = name.iter().position(|&byte| byte == 0).unwrap_or(0);
    String::from_utf8_lossy(&name[..length]).into_owned()
}

/// `text` with everything replaced that does not belong in a file name.
pub fn file_name_part(text: &str) -> String {
    text.chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .collect()
}
