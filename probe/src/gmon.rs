//! Keeps each rank's `gmon.out`, which all ranks of a program built with `-pg` would write over.
//!
//! Setting `GMON_OUT_PREFIX` for the job would take the file from where the user's scripts expect it,
//! and pids repeat across nodes. So the file still ends up where it would have, and the run gets a copy.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use rankscope_spool::gmon;
use rankscope_spool::settings::{Settings, file_name_part, host_name};

use crate::inheritance::Variables;
use crate::{contained, loader};

const PREFIX: &str = "GMON_OUT_PREFIX";
const USUAL_NAME: &str = "gmon.out";
/// The innermost launcher comes first.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Stands in for glibc's function that writes the file, which only such programs call, at their exit.
#[unsafe(no_mangle)]
extern "C" fn _mcleanup() {
    let Some(next) = loader::next(c"_mcleanup") else { return };
    // SAFETY: that is its type in `sys/gmon.h`.
    let write = unsafe { std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn()>(next.as_ptr()) };
    let Some(plan) = contained(Plan::make).flatten() else { return write() };
    // SAFETY: the new list is whole and is never freed, so a thread that reads the environment meanwhile
    // is safe, as it would not be from `setenv`.
    unsafe {
        let usual = Variables::current();
        plan.environment.unwrap_or(usual).make_current();
        write();
        usual.make_current();
    }
    contained(|| plan.keep());
}

struct Plan {
    run_dir: PathBuf,
    /// Where glibc will write.
    written: PathBuf,
    /// What makes it write there, unless the user's own prefix does.
    environment: Option<Variables>,
}

impl Plan {
    fn make() -> Option<Plan> {
        let run_dir = Settings::from_env()?.run_dir;
        let with_pid = |prefix: &Path| {
            let mut name = prefix.as_os_str().to_owned();
            name.push(format!(".{}", process::id()));
            PathBuf::from(name)
        };
        if let Some(prefix) = env::var_os(PREFIX) {
            return Some(Plan { run_dir, written: with_pid(prefix.as_ref()), environment: None });
        }
        // Beside `gmon.out` if it can be, so that the user's file does not depend on room in the run.
        let _ = fs::create_dir(gmon::folder(&run_dir));
        let draft = format!(".draft-gmon.{}", file_name_part(&host_name()));
        let prefixes = [PathBuf::from(&draft), gmon::folder(&run_dir).join(&draft)];
        let prefix = prefixes.into_iter().find(|prefix| fs::File::create_new(with_pid(prefix)).is_ok())?;
        Some(Plan { run_dir, written: with_pid(&prefix), environment: Some(with_prefix(prefix)?) })
    }

    fn keep(&self) {
        let content = fs::read(&self.written).unwrap_or_default();
        if self.environment.is_some()
            && (content.is_empty() || fs::rename(&self.written, USUAL_NAME).is_err())
        {
            let _ = fs::remove_file(&self.written);
            let _ = (!content.is_empty()).then(|| fs::write(USUAL_NAME, &content));
        }
        if !content.is_empty() {
            let _ = self.copy(&content);
        }
    }

    fn copy(&self, content: &[u8]) -> std::io::Result<()> {
        let rank =
            RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse::<u32>().ok()).unwrap_or(0);
        let (host, pid, folder) = (host_name(), process::id(), gmon::folder(&self.run_dir));
        let name = format!("gmon.rank{rank}.{}.{pid}", file_name_part(&host));
        let _ = fs::create_dir(&folder);
        fs::write(folder.join(&name), content)?;
        let [to_file, to_executable] = gmon::links(&self.run_dir, &host, pid);
        symlink(fs::read_link("/proc/self/exe")?, to_executable)?;
        symlink(name, to_file)
    }
}

/// The environment with a prefix added.
fn with_prefix(prefix: PathBuf) -> Option<Variables> {
    let entry = CString::new([PREFIX.as_bytes(), b"=", &prefix.into_os_string().into_vec()].concat()).ok()?;
    let mut entries = vec![entry.into_raw().cast_const()];
    entries.extend(Variables::current().entries().map(CStr::as_ptr));
    entries.push(std::ptr::null());
    Some(Variables(entries.leak().as_mut_ptr().cast_const()))
}
