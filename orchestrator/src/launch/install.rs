//! Unpacks the probe and its scripts from this binary to a folder that the nodes share.

use std::ffi::CStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rankscope_spool::nccl::PLUGIN_FILE;
pub use rankscope_spool::preload::PROBE;
use rankscope_spool::preload::{PLATFORM, PROLOG_STARTER};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::run_dir::{self, RunDir};

/// Names the folder to use in place of the user's cache.
pub const CACHE_DIR: &str = "RANKSCOPE_CACHE_DIR";

pub const SRUN_PROLOG: &str = "srun-prolog.sh";
/// A 32-bit library with nothing in it.
const EMPTY: &str = "empty.so";

const FILES: [(&str, &[u8]); 6] = [
    (PROBE, include_bytes!(concat!(env!("OUT_DIR"), "/probe.so"))),
    (PLUGIN_FILE, include_bytes!(concat!(env!("OUT_DIR"), "/nccl.so"))),
    (EMPTY, include_bytes!(concat!(env!("OUT_DIR"), "/empty.so"))),
    (PROLOG_STARTER, include_bytes!(concat!(env!("OUT_DIR"), "/prolog-starter.so"))),
    ("task-prolog.sh", include_bytes!("../../../slurm/task-prolog.sh")),
    (SRUN_PROLOG, include_bytes!("../../../slurm/srun-prolog.sh")),
];

/// The folder through which the probe is preloaded. AddressSanitizer refuses to start unless the first
/// library's path holds its own name, and the option against that is the job's to replace. It must be a
/// link's folder, since the static runtime refuses to start if a mapped file has such a path.
const LINKS: &str = "libclang_rt.asan-may-follow";
/// What glibc's loader may put for `$PLATFORM`, in a program that can load the probe. The first is the kernel's
/// word, and the last is what a shell leaves of `$PLATFORM`.
const PLATFORMS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["x86_64", "haswell", "xeon_phi", ""] } else { &["aarch64", ""] };
const PLATFORM_OF_32_BITS: &str = "i686";

/// A folder that is named by its content, so that versions never disturb each other's jobs.
pub struct Installed {
    folder: String,
    /// The same files in the cache, if these are in the run directory.
    lender: Option<String>,
}

impl Installed {
    /// In the run directory if that will do, since a rank that cannot see it could not be recorded anyway, and
    /// nobody clears it while the job runs. The user's cache is the second choice, and lends its files to the first.
    pub fn anywhere(run_dir: &RunDir) -> Result<Installed> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = variable(CACHE_DIR).or_else(|| Some(caches()?.join("rankscope")));
        let cached =
            cache.ok_or(anyhow!("there is no home directory")).and_then(|it| Installed::under(&it, None));
        Installed::under(&run_dir.file("probe"), cached.as_ref().ok()).or_else(|first| {
            cached.map_err(|second| {
                anyhow!(
                    "there is nowhere to put the probe ({first}; {second}). Set {CACHE_DIR} to a folder that all \
                     nodes see"
                )
            })
        })
    }

    fn under(place: &Path, lender: Option<&Installed>) -> Result<Installed> {
        Installed::unpack(place, lender).map_err(|error| anyhow!("{}: {error}", place.display()))
    }

    fn unpack(place: &Path, lender: Option<&Installed>) -> Result<Installed> {
        let mut hasher = DefaultHasher::new();
        FILES.hash(&mut hasher);
        let folder = std::path::absolute(place)?.join(format!("{:016x}", hasher.finish()));
        let is_separator = |c: char| c.is_whitespace() || ":;$,".contains(c);
        let text = folder.to_str().filter(|text| !text.contains(is_separator));
        let text =
            text.ok_or(anyhow!("LD_PRELOAD cannot hold a path with a space, a `:`, `;`, `,` or `$`"))?;
        fs::create_dir_all(&folder)?;
        ensure!(allows_programs(&folder), "its file system is mounted noexec");
        for (name, content) in FILES {
            // Thousands of ranks may get here at once, so a file that is there is left alone.
            let is_there = || folder.join(name).metadata().is_ok_and(|it| it.len() == content.len() as u64);
            let borrow = |lender: &Installed| fs::hard_link(lender.path(name), folder.join(name)).is_ok();
            if !is_there() && !lender.is_some_and(borrow) && !is_there() {
                let draft = run_dir::draft(&folder, content)?;
                draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
                draft.as_file().sync_all()?;
                draft.persist(folder.join(name))?;
            }
        }
        for platform in PLATFORMS {
            link(&folder, platform, PROBE, PROBE)?;
            link(&folder, platform, PLUGIN_FILE, PLUGIN_FILE)?;
        }
        link(&folder, PLATFORM_OF_32_BITS, PROBE, EMPTY)?;
        Ok(Installed { folder: text.into(), lender: lender.map(|it| it.folder.clone()) })
    }

    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    /// Frees the room in the run directory, once the job has ended. A link to the cache takes the folder's
    /// place, since what the job has left running or queued may still name it.
    pub fn retire(&self) {
        if let Some(lender) = self.lender.as_ref().filter(|it| Path::new(it).join(PROBE).exists()) {
            let _ = fs::remove_dir_all(&self.folder).and_then(|()| symlink(lender, &self.folder));
        }
    }

    /// The probe's entry in `LD_PRELOAD`. glibc's loader expands it to the probe, or in a 32-bit program to an
    /// empty library, and so has nothing to complain of. musl's, which would fail on the probe, passes it over.
    pub fn preload(&self) -> String {
        // SAFETY: the kernel's answer is null or a string.
        let platform = unsafe { (libc::getauxval(libc::AT_PLATFORM) as *const libc::c_char).as_ref() }
            // SAFETY: as above.
            .map(|name| unsafe { CStr::from_ptr(name) }.to_bytes());
        let token = if platform == Some(PLATFORMS[0].as_bytes()) { PLATFORM } else { "" };
        self.path(&format!("{LINKS}/{token}{PROBE}"))
    }
}

fn link(folder: &Path, platform: &str, name: &str, file: &str) -> std::io::Result<()> {
    let (place, up) = (folder.join(LINKS).join(platform), if platform.is_empty() { ".." } else { "../.." });
    fs::create_dir_all(&place)?;
    symlink(format!("{up}/{file}"), place.join(name))
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

/// False on a file system that is mounted noexec.
pub fn allows_programs(folder: &Path) -> bool {
    !statvfs(folder).is_ok_and(|status| status.f_flag.contains(StatVfsMountFlags::NOEXEC))
}
