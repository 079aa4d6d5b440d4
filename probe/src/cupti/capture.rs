//! Says when the capture window is open.
//!
//! Its state is in atomics and not in the tracer, since ranges may begin before CUDA does.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rankscope_spool::capture::{Capture, Trigger};
use rankscope_spool::clock;
use rankscope_spool::gpu::Api;

use super::{Tracer, tracer};
use crate::{contained, recorder};

/// Every window is a gap that each later stage keeps in memory. After this many, the last stays open.
const MAX_WINDOWS: u64 = 1000;
/// The numbers of `cuProfilerStart` and `cudaProfilerStart`. The function that stops has the next.
const PROFILER_START: [(Api, u32); 2] = [(Api::Driver, 308), (Api::Runtime, 171)];

/// When a range or the program opened the window; zero while it is closed.
static OPENED_NS: AtomicU64 = AtomicU64::new(0);
static WINDOWS: AtomicU64 = AtomicU64::new(0);
static RANGES_BEGUN: AtomicU64 = AtomicU64::new(0);
static RANGES_ENDED: AtomicU64 = AtomicU64::new(0);

/// Whether the window is open at `now_ns`, and when the passing of time alone will change that.
pub fn state(capture: &Capture, now_ns: u64) -> (bool, Option<u64>) {
    let opens_ns = match (&capture.trigger, OPENED_NS.load(SeqCst)) {
        (Trigger::Delay(delay_ns), _) => recorder::loaded_ns().saturating_add(*delay_ns),
        (_, 0) => return (false, None),
        (_, opened_ns) => opened_ns.min(now_ns),
    };
    match capture.duration_ns.map(|duration_ns| opens_ns.saturating_add(duration_ns)) {
        _ if now_ns < opens_ns => (false, Some(opens_ns)),
        Some(closes_ns) if now_ns >= closes_ns => (false, None),
        closes_ns => (true, closes_ns),
    }
}

/// The name of the range whose iterations the window counts, if it counts any.
#[inline]
pub fn counted_range(recorder: &recorder::Recorder) -> Option<&str> {
    match &recorder.settings.capture.as_ref()?.trigger {
        Trigger::Range { name, .. } => Some(name),
        _ => None,
    }
}

/// Whether a range is the one wanted, whose name may have the iteration's number after it.
pub fn is_iteration(name: &[u8], wanted: &str) -> bool {
    let is_number =
        |rest: &[u8]| rest.last().is_none_or(u8::is_ascii_digit) && !rest.iter().any(u8::is_ascii_alphabetic);
    let ends_in_digit = wanted.ends_with(|it: char| it.is_ascii_digit());
    name.strip_prefix(wanted.as_bytes())
        .is_some_and(|rest| rest.is_empty() || !ends_in_digit && is_number(rest))
}

/// To be called as the [`counted_range`] begins, before it launches anything.
pub fn range_begins() {
    if iterations().is_some_and(|(skip, _)| RANGES_BEGUN.fetch_add(1, SeqCst) == skip) {
        set(clock::now_ns());
    }
}

/// To be called as the [`counted_range`] ends.
pub fn range_ends() {
    if let Some((skip, Some(count))) = iterations()
        && RANGES_ENDED.fetch_add(1, SeqCst) + 1 == skip.saturating_add(count)
    {
        set(0);
    }
}

fn iterations() -> Option<(u64, Option<u64>)> {
    match recorder::current()?.settings.capture.as_ref()?.trigger {
        Trigger::Range { skip, iterations, .. } => Some((skip, iterations)),
        _ => None,
    }
}

fn set(opened_ns: u64) {
    OPENED_NS.store(opened_ns, SeqCst);
    contained(|| tracer().map(Tracer::follow_window));
}

/// Has CUPTI report the calls that start and stop profiling, if the window goes by them. Unlike
/// preloading, this also sees a runtime that is linked statically.
pub(super) fn listen(tracer: &Tracer) {
    if tracer.recorder.settings.capture.as_ref().is_none_or(|it| it.trigger != Trigger::CudaProfiler) {
        return;
    }
    let calls = PROFILER_START.into_iter().flat_map(|(api, start)| [(api, start), (api, start + 1)]);
    if let Err(reason) = tracer.cupti.subscribe(on_profiler_call, calls) {
        tracer
            .recorder
            .warn(format!("cudaProfilerStart cannot be seen, so the whole run was captured: {reason}"));
        OPENED_NS.store(clock::now_ns(), SeqCst);
    }
}

/// Comes on entry and on return, and again for the driver's call within the runtime's.
extern "C" fn on_profiler_call(_user: *mut c_void, _domain: u32, id: u32, _call: *const c_void) {
    contained(|| {
        let tracer = tracer()?;
        let is_start = PROFILER_START.iter().any(|&(_, start)| start == id);
        match (is_start, OPENED_NS.load(SeqCst)) {
            (true, 0) => {
                if WINDOWS.fetch_add(1, SeqCst) + 1 == MAX_WINDOWS {
                    let text = format!("after {MAX_WINDOWS} capture windows, cudaProfilerStop was ignored");
                    tracer.recorder.warn(text);
                }
                set(clock::now_ns());
            }
            (false, 1..) if WINDOWS.load(SeqCst) < MAX_WINDOWS => set(0),
            _ => {}
        }
        Some(())
    });
}
