//! Unpacks the probe and its scripts from this binary to a folder that the nodes share.

use std::ffi::CString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use crate::run_dir::{self, RunDir};

/// Names the folder to use in place of the defaults.
pub const CACHE_DIR: &str = "RANKSCOPE_CACHE_DIR";

pub const PROBE: &str = "librankscope.so";
pub const TASK_PROLOG: &str = "task-prolog.sh";
pub const SRUN_PROLOG: &str = "srun-prolog.sh";

const FILES: [(&str, &[u8]); 4] = [
    (PROBE, include_bytes!(concat!(env!("OUT_DIR"), "/probe.so"))),
    (rankscope_spool::nccl::PLUGIN_FILE, include_bytes!(concat!(env!("OUT_DIR"), "/nccl.so"))),
    (TASK_PROLOG, include_bytes!("../../../slurm/task-prolog.sh")),
    (SRUN_PROLOG, include_bytes!("../../../slurm/srun-prolog.sh")),
];

/// A folder that is named by its content, so that versions never disturb each other's jobs.
pub struct Installed(String);

impl Installed {
    /// Uses the first place that will do: the user's cache, then the run directory.
    pub fn anywhere(run_dir: &RunDir) -> Result<Installed> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let places = match variable(CACHE_DIR) {
            Some(chosen) => vec![chosen],
            None => cache
                .map(|cache| cache.join("rankscope"))
                .into_iter()
                .chain([run_dir.file("probe")])
                .collect(),
        };
        let mut failures = Vec::new();
        let found = places.iter().find_map(|place| {
            Installed::under(place)
                .map_err(|error| failures.push(format!("{}: {error}", place.display())))
                .ok()
        });
        found.ok_or_else(|| {
            anyhow!(
                "there is nowhere to put the probe ({}). Set {CACHE_DIR} to a folder that all nodes see",
                failures.join("; ")
            )
        })
    }

    fn under(place: &Path) -> Result<Installed> {
        let mut hasher = DefaultHasher::new();
        FILES.hash(&mut hasher);
        let folder = std::path::absolute(place)?.join(format!("{:016x}", hasher.finish()));
        let is_separator = |c: char| c.is_whitespace() || ":$,".contains(c);
        let text = folder.to_str().filter(|text| !text.contains(is_separator));
        let text =
            text.ok_or(anyhow!("LD_PRELOAD cannot hold a path with a space, a colon, a comma or a `$`"))?;
        fs::create_dir_all(&folder)?;
        ensure!(allows_programs(&folder), "its file system is mounted noexec");
        for (name, content) in FILES {
            // Thousands of ranks may get here at once, so a file that is there is left alone.
            if !folder.join(name).metadata().is_ok_and(|it| it.len() == content.len() as u64) {
                let draft = run_dir::draft(&folder, content)?;
                draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
                draft.as_file().sync_all()?;
                draft.persist(folder.join(name))?;
            }
        }
        Ok(Installed(text.into()))
    }

    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.0)
    }
}

/// False on a file system that is mounted noexec.
pub fn allows_programs(folder: &Path) -> bool {
    let Ok(path) = CString::new(folder.as_os_str().as_encoded_bytes()) else { return false };
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: `status` is read only if the call has filled it.
    unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr()) != 0
            || status.assume_init().f_flag & libc::ST_NOEXEC == 0
    }
}
