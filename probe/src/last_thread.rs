//! Ends a process whose own threads have all left, as glibc would if ours were not there.

use std::fs;

/// How the names of our threads begin.
const OURS: &[u8] = b"rankscope";

/// For one of our threads, now and then. A program may end by `pthread_exit` in `main`, and not by `exit`.
pub fn exit_if_alone() {
    // The link is gone once the first thread is. Asking that takes no descriptor from the job.
    if fs::read_link("/proc/self/exe").is_ok() {
        return;
    }
    let Ok(mut threads) = fs::read_dir("/proc/self/task") else { return };
    let first = std::process::id().to_string();
    let is_no_worker = |thread: fs::DirEntry| {
        thread.file_name() == *first
            || fs::read(thread.path().join("comm")).is_ok_and(|it| it.starts_with(OURS))
    };
    let has_left =
        |stat: Vec<u8>| stat.rsplit(|&byte| byte == b')').next().is_some_and(|it| it.starts_with(b" Z"));
    if fs::read("/proc/self/stat").is_ok_and(has_left) && threads.all(|it| it.is_ok_and(is_no_worker)) {
        // SAFETY: no thread of the application's is left to be disturbed.
        unsafe { libc::exit(0) }
    }
}
