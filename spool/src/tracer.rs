//! Lets the agent read a process's memory where `kernel.yama.ptrace_scope` is 1, which otherwise only an ancestor may.
//!
//! The agent writes who it is into the file that it keeps locked. A process that finds the file locked, and shares the
//! agent's pids, names that one pid to the kernel.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};

use rustix::fs::{Mode, OFlags};

use crate::mapping::is_locked;

pub(crate) fn introduce(mut lock: &File) -> io::Result<()> {
    lock.write_all([std::process::id().into(), namespace()].map(u64::to_ne_bytes).as_flattened())
}

/// `lock` is [`SpoolDirectory::lock_path`](crate::SpoolDirectory::lock_path). This allocates nothing, so a forked
/// child may call it.
pub fn admit_agent(lock: &CStr) -> Option<()> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let (file, mut words) = (File::from(rustix::fs::open(lock, flags, Mode::empty()).ok()?), [[0; 8]; 2]);
    std::os::unix::fs::FileExt::read_exact_at(&file, words.as_flattened_mut(), 0).ok()?;
    let [pid, its_namespace] = words.map(u64::from_ne_bytes);
    let is_ours = rustix::fs::fstat(&file).ok()?.st_uid == rustix::process::geteuid().as_raw();
    // The highest numbers mean "any process".
    let is_agent = is_ours && is_locked(&file) && its_namespace == namespace() && pid <= i32::MAX as u64;
    // SAFETY: takes only numbers.
    is_agent.then(|| _ = unsafe { libc::prctl(libc::PR_SET_PTRACER, pid, 0, 0, 0) })
}

fn namespace() -> u64 {
    rustix::fs::stat(c"/proc/self/ns/pid").map_or(0, |it| it.st_ino)
}
