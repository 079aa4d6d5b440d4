//! The library that runs inside the profiled application.
//!
//! It is preloaded into every process of a job, shells and launchers included, and sleeps until one
//! first uses a source. Nothing here may change what the job does: it installs no signal handler,
//! lets no panic out, never communicates, and never makes an MPI call wait for it.

mod cupti;
mod gmon;
mod identity;
mod keeper;
mod lane;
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
mod quick_clock;
mod recorder;
mod source;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs our own code so that a bug in it costs a record and not the job.
#[inline(always)]
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        contained(recorder::on_load);
        contained(openacc::on_load);
    }
    on_load
};

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = {
    extern "C" fn on_exit() {
        // Usually done by now, but not if CUDA was started before `main`.
        cupti::on_exit();
        contained(recorder::on_exit);
    }
    on_exit
};
