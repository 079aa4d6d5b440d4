//! The probe's own threads, which take none of the application's signals and do not keep its process alive.

use std::fs;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// Never more than there are.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Returns whether it has started.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let counted = || {
        RUNNING.fetch_add(1, SeqCst);
        crate::contained(work);
        RUNNING.fetch_sub(1, SeqCst);
    };
    let started = std::thread::Builder::new().name(name.into()).spawn(counted).is_ok();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    started
}

/// For a forked child, which has none of them.
pub fn forget() {
    RUNNING.store(0, SeqCst);
}

/// For one of our threads, now and then. A program may end by `pthread_exit` in `main`, and glibc then ends
/// the process with its last thread.
pub fn exit_if_alone() {
    // The link is gone once the first thread is. Asking that takes no descriptor from the job.
    if fs::read_link("/proc/self/exe").is_ok() {
        return;
    }
    let ours = RUNNING.load(SeqCst);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    // The first thread is counted until the process ends.
    let is_alone = status.contains("\nState:\tZ") && status.contains(&format!("\nThreads:\t{}\n", ours + 1));
    if is_alone && RUNNING.load(SeqCst) == ours {
        // SAFETY: no thread of the application's is left to be disturbed.
        unsafe { libc::exit(0) }
    }
}
