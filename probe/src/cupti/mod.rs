//! Kernels, copies and CUDA calls, from CUPTI's activity records.
//!
//! The CUDA driver calls [`InitializeInjection`] while it starts. From then on CUPTI fills buffers
//! that we lend it, and hands them back on its own thread or ours, never within a launch.

mod buffers;
mod calls;
mod decode;
mod flusher;
mod library;
mod search;
mod sink;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use rankscope_spool::clock;

use self::buffers::Buffers;
use self::calls::Calls;
use self::flusher::Flusher;
use self::library::{Cupti, kind};
use self::sink::Sink;
use crate::contained;
use crate::recorder::{self, Recorder};

static TRACER: OnceLock<Tracer> = OnceLock::new();

/// What CUPTI's callbacks work with, since they take no argument of ours.
struct Tracer {
    recorder: &'static Recorder,
    cupti: Cupti,
    calls: Calls,
    buffers: Buffers,
    sink: Mutex<Sink>,
    flusher: Flusher,
}

/// The entry point for `CUDA_INJECTION64_PATH`. It always reports success, so that CUDA starts as it
/// would without us.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static CALLED: AtomicBool = AtomicBool::new(false);
    contained(crate::openacc::look_for_gcc);
    contained(|| {
        if !CALLED.swap(true, Relaxed)
            && let Some(recorder) = recorder::wake("gpu")
            && let Err(reason) = start(recorder)
        {
            recorder.warn(format!("GPU work was not recorded: {reason}"));
        }
    });
    1
}

/// Takes in what CUPTI still holds. Later calls do nothing.
pub extern "C" fn on_exit() {
    contained(|| tracer().map(flusher::finish));
}

/// `None` in a forked child too, which has neither our ring nor CUPTI's threads.
fn tracer() -> Option<&'static Tracer> {
    TRACER.get().filter(|tracer| recorder::current().is_some_and(|it| std::ptr::eq(it, tracer.recorder)))
}

fn start(recorder: &'static Recorder) -> Result<(), String> {
    extern "C" fn now_ns() -> u64 {
        clock::now_ns()
    }
    let cupti = search::load()?;
    let ring = recorder.spool.add_ring().ok_or("the spool has no room for its records")?;
    // Records of a kind that was enabled before this would stay on the wall clock.
    cupti.use_clock(now_ns)?;
    if let Err(reason) = cupti.use_kernel_thread_ids() {
        recorder.warn(format!("the thread numbers of CUDA calls are not the kernel's: {reason}"));
    }
    let tracer = TRACER.get_or_init(|| Tracer {
        recorder,
        calls: Calls::of(&cupti),
        cupti,
        buffers: Buffers::default(),
        sink: Mutex::new(Sink::new(recorder, ring)),
        flusher: Flusher::default(),
    });
    tracer.cupti.use_buffers(buffers::lend, buffers::take_back)?;
    tracer.enable()?;
    flusher::start(tracer);
    // Exit handlers run last to first, so this one runs while CUPTI and the driver are still whole.
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(on_exit) };
    Ok(())
}

impl Tracer {
    fn enable(&self) -> Result<(), String> {
        // Copies without the kernels between them would show a busy GPU as idle.
        self.cupti.enable(kind::DEVICE)?;
        self.cupti.enable(kind::CONCURRENT_KERNEL)?;
        for (what, outcome) in [
            ("GPU copies", self.cupti.enable(kind::MEMCPY)),
            ("copies between GPUs", self.cupti.enable(kind::PEER_MEMCPY)),
            ("GPU memsets", self.cupti.enable(kind::MEMSET)),
            ("CUDA calls", self.calls.enable(&self.cupti)),
        ] {
            if let Err(reason) = outcome {
                self.recorder.warn(format!("{what} were not recorded: {reason}"));
            }
        }
        Ok(())
    }
}
