//! Kernels, copies and CUDA calls, from CUPTI's activity records.
//!
//! The CUDA driver calls [`InitializeInjection`] while it starts. From then on CUPTI fills buffers
//! that we lend it, and hands them back on its own thread or ours, never within a launch.

pub mod absence;
mod buffer_pool;
mod buffers;
mod calls;
mod canary;
pub mod capture;
// The one classifier. The probe cannot depend on its package, which brings SQLite.
#[allow(dead_code, reason = "the probe only asks whether a kernel communicates")]
#[path = "../../../trace/src/communicating_kernel.rs"]
mod communicating_kernel;
mod decode;
mod driver;
mod flusher;
mod held;
mod library;
pub mod light;
mod memory;
mod notice;
mod on_demand;
mod other_tools;
mod python;
mod search;
mod sink;
mod soname;
mod switch;

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use rankscope_spool::Definition;

use self::buffers::Buffers;
use self::calls::Calls;
use self::canary::Canary;
use self::driver::Driver;
use self::flusher::Flusher;
use self::library::{Cupti, kind};
use self::sink::Sink;
use self::switch::Switch;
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
    switch: Switch,
    canary: Canary,
    driver: Option<Driver>,
}

/// The entry point for `CUDA_INJECTION64_PATH`. It always reports success, so that CUDA starts as it
/// would without us.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static CALLED: AtomicBool = AtomicBool::new(false);
    crate::on_cuda_start();
    contained(|| {
        if CALLED.swap(true, Relaxed) || recorder::settings_for("gpu").is_none() {
            return;
        }
        if let Err(reason) = start() {
            notice::give(format!("GPU work was not recorded: {reason}"));
        }
        // Exit handlers run last to first, so this one runs while CUPTI and the driver are still whole.
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
    });
    1
}

/// Takes in what CUPTI still holds. Later calls do nothing.
pub extern "C" fn on_exit() {
    contained(|| tracer().map(flusher::finish));
    contained(notice::review);
}

/// CUPTI's number for a graph. It is asked only while it is ours, since any call would start one that is
/// switched off, or that another tool has shut down.
///
/// # Safety
/// `graph` is a `CUgraph`.
pub unsafe fn graph_id(graph: *mut c_void) -> Option<u32> {
    type GraphId = unsafe extern "C" fn(*mut c_void, *mut u32) -> c_int;
    let tracer = tracer().filter(|tracer| !tracer.switch.is_given_up())?;
    let (function, mut id) = (tracer.cupti.symbol(c"cuptiGetGraphId")?, 0);
    // SAFETY: the type follows the declaration in cupti_activity.h, and `id` is a valid place to write.
    let status = unsafe { std::mem::transmute::<NonNull<c_void>, GraphId>(function)(graph, &mut id) };
    (status == 0 && id != 0).then_some(id)
}

/// `None` in a forked child too, which has neither our ring nor CUPTI's threads.
fn tracer() -> Option<&'static Tracer> {
    TRACER.get().filter(|tracer| recorder::current().is_some_and(|it| std::ptr::eq(it, tracer.recorder)))
}

fn start() -> Result<(), String> {
    if other_tools::has_come() {
        return Err("another tool, such as torch.profiler, took CUPTI first".into());
    }
    let cupti = search::load()?;
    // Records of a kind that was enabled before this would stay on the wall clock. It fails where there is
    // no GPU, and the probe then sleeps on.
    cupti.use_raw_clock()?;
    let recorder = recorder::wake("gpu").ok_or("the probe has no memory for its records")?;
    cupti.doubt().into_iter().for_each(notice::give);
    let ring = recorder.spool.add_ring().ok_or("the spool has no room for its records")?;
    if let Err(reason) = cupti.use_kernel_thread_ids() {
        notice::give(format!("the thread numbers of CUDA calls are not the kernel's: {reason}"));
    }
    let driver = Driver::find();
    let tracer = TRACER.get_or_init(|| Tracer {
        recorder,
        calls: Calls::of(&cupti),
        canary: Canary::new(driver),
        driver,
        cupti,
        switch: Switch::default(),
        buffers: Buffers::default(),
        sink: Mutex::new(Sink::new(recorder, ring)),
        flusher: Flusher::default(),
    });
    if recorder.is_gpu_light {
        recorder.define(&Definition::GpuLight);
    }
    tracer.cupti.save_effort(true);
    tracer.cupti.use_buffers(buffers::lend, buffers::take_back)?;
    tracer.cupti.enable(kind::DEVICE)?;
    Canary::enable(&tracer.cupti, true);
    capture::listen(tracer);
    tracer.follow_window();
    flusher::start(tracer);
    Ok(())
}
