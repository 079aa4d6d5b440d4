//! The library that runs inside the profiled application.
//!
//! It is preloaded into every process of a job, shells and launchers included, and sleeps until one
//! first uses a source. Nothing here may change what the job does: it installs no signal handler,
//! lets no panic out, never communicates, and never makes an MPI call wait for it.

mod allocator;
mod cupti;
mod errno;
mod gloo;
mod gmon;
mod identity;
mod inheritance;
mod linking;
mod loader;
mod mpi;
mod nccl;
mod nvtx;
mod open_mpi_launcher;
mod openacc;
mod pool;
#[cfg(all(
    target_env = "gnu",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod portability;
mod python;
mod quick_clock;
mod recorder;
mod source;
mod threads;
mod usage;

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::recorder::Recorder;

/// Runs our own code so that a bug in it costs a record and not the job.
#[inline(always)]
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Takes a lock, whether or not an earlier holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

// The rest of this file is what each source does at each point in the life of a process.

fn on_new_recorder(recorder: &Recorder) {
    nvtx::warn_if_displaced(recorder);
    cupti::absence::explain(recorder);
}

fn on_cuda_start() {
    contained(openacc::look_for_gcc);
    contained(nccl::offer_plugin);
}

fn before_lookup(name: &CStr) {
    gloo::before_lookup(name);
}

fn on_fork_in_child() {
    mpi::forget();
    gloo::forget();
    threads::forget();
    usage::forget();
}

fn before_last_save(recorder: &Recorder) {
    cupti::absence::explain(recorder);
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, *mut *const c_char) = {
    unsafe extern "C" fn on_load(count: c_int, arguments: *mut *const c_char) {
        errno::kept(|| {
            contained(linking::on_load);
            // SAFETY: glibc gives a constructor the arguments of `main`.
            contained(|| unsafe { inheritance::on_load(count as usize, arguments) });
            contained(recorder::on_load);
            contained(openacc::on_load);
            contained(python::on_load);
        });
    }
    on_load
};

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = {
    extern "C" fn on_exit() {
        // Usually done by now, but not if CUDA was started before `main`.
        cupti::on_exit();
        contained(inheritance::explain);
        contained(recorder::on_exit);
    }
    on_exit
};
