//! Steps aside for a tool within the process, such as `torch.profiler`.
//!
//! CUPTI serves whoever registered last, and tells neither tool. So the probe exports the functions
//! by which a tool takes it over. Each first takes our records in and undoes our settings, and then
//! passes the call on. Our own calls go to CUPTI by its handle, and never come here.
//!
//! The tool may have a copy of CUPTI of its own. The driver takes only one, so ours then leaves it.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rankscope_spool::gpu::Api;

use super::driver::GET_VERSION_CALL;
use super::{TRACER, Tracer, tracer};
use crate::mpi::call_site;
use crate::{contained, loader};

/// `CUPTI_ERROR_NOT_INITIALIZED`, for a caller that found our symbol in a process with no CUPTI.
const NO_CUPTI: u32 = 15;
/// `CUPTI_API_EXIT`, which is the first field of what a callback is given.
const RETURNING: c_int = 1;

static HAS_COME: AtomicBool = AtomicBool::new(false);
static HAS_LEFT_DRIVER: AtomicBool = AtomicBool::new(false);

/// What a call takes from us, if it goes to the copy that we use.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Records,
    /// There is only one. A tool that wants no more can run beside us, unless the capture window has it.
    Subscription,
    Nothing,
}

/// Whether another tool has set CUPTI up.
pub fn has_come() -> bool {
    HAS_COME.load(SeqCst)
}

macro_rules! export {
    ($($name:ident: $symbol:literal => $takes:ident,)*) => {$(
        /// CUPTI's function of this name, which takes at most four integers or pointers.
        ///
        /// # Safety
        /// As for that function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize) -> u32 {
            type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
            let site = call_site();
            contained(|| prepare($symbol, site, Takes::$takes)).flatten().map_or(NO_CUPTI, |function| {
                // SAFETY: the arguments are the caller's own, and spare registers are ignored.
                unsafe { std::mem::transmute::<NonNull<c_void>, Function>(function)(a, b, c, d) }
            })
        }
    )*};
}

export! {
    cuptiActivityRegisterCallbacks: c"cuptiActivityRegisterCallbacks" => Records,
    cuptiActivityRegisterCallbacks_v2: c"cuptiActivityRegisterCallbacks_v2" => Records,
    cuptiActivityRegisterTimestampCallback: c"cuptiActivityRegisterTimestampCallback" => Records,
    cuptiSetThreadIdType: c"cuptiSetThreadIdType" => Records,
    cuptiFinalize: c"cuptiFinalize" => Records,
    cuptiSubscribe: c"cuptiSubscribe" => Subscription,
    cuptiSubscribe_v2: c"cuptiSubscribe_v2" => Subscription,
    cuptiActivityEnable: c"cuptiActivityEnable" => Nothing,
    cuptiActivitySetAttribute: c"cuptiActivitySetAttribute" => Nothing,
}

/// Makes way for a call from `site`, and returns where it goes on to.
fn prepare(name: &CStr, site: u64, takes: Takes) -> Option<NonNull<c_void>> {
    let function = theirs(name, site)?;
    HAS_COME.fetch_or(takes == Takes::Records, SeqCst);
    if let Some(tracer) = tracer() {
        let is_another_copy = tracer.cupti.symbol(name) != Some(function);
        let is_in_the_way =
            takes == Takes::Records || takes == Takes::Subscription && tracer.cupti.is_subscribed();
        let has_handed_over = (is_another_copy || is_in_the_way) && tracer.hand_over();
        if has_handed_over && is_another_copy {
            leave_driver(tracer);
        }
    }
    Some(function)
}

/// The definition that the caller would have reached without us, and so the copy that its other calls
/// reach. Where that cannot be told, a copy besides ours is there because the tool brought it.
fn theirs(name: &CStr, site: u64) -> Option<NonNull<c_void>> {
    let caller = loader::module_at(site).map(|module| module.path);
    let ours = TRACER.get().map(|tracer| tracer.cupti.path.as_str());
    loader::lookup(libc::RTLD_NEXT, name)
        .or_else(|| loader::in_library(name, |path| Some(path) == caller.as_deref()))
        .or_else(|| loader::in_library(name, |path| Some(path) != ours))
        .or_else(|| loader::in_library(name, |_| true))
}

/// CUPTI's documentation asks for this to be done as a call to the driver returns, so we make one.
fn leave_driver(tracer: &Tracer) {
    extern "C" fn on_call(_user: *mut c_void, _domain: u32, _id: u32, call: *const c_void) {
        // SAFETY: CUPTI passes a `CUpti_CallbackData`.
        if unsafe { *call.cast::<c_int>() } == RETURNING {
            contained(finalize);
        }
    }
    fn finalize() {
        if let Some(tracer) = super::tracer().filter(|_| !HAS_LEFT_DRIVER.swap(true, SeqCst)) {
            tracer.cupti.finalize();
        }
    }
    tracer.flusher.await_end();
    if let Some(driver) = tracer.driver
        && tracer.cupti.subscribe(on_call, std::iter::once((Api::Driver, GET_VERSION_CALL))).is_ok()
    {
        driver.get_version();
    }
    // Where no callback came.
    finalize();
}
