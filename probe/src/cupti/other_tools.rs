//! Steps aside for a tool within the process, such as `torch.profiler`.
//!
//! CUPTI serves whoever registered last, and tells neither party. So the probe exports the functions
//! by which a tool takes it over. Each first takes our records in and undoes our settings, and then
//! passes the call on. Our own calls go to CUPTI by its handle, and never come here.

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::{TRACER, tracer};
use crate::{contained, loader};

/// `CUPTI_ERROR_NOT_INITIALIZED`, for a caller that found our symbol in a process with no CUPTI.
const NO_CUPTI: u32 = 15;

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// Whether another tool has set CUPTI up.
pub fn has_come() -> bool {
    HAS_COME.load(SeqCst)
}

macro_rules! export {
    ($($name:ident: $symbol:literal => $step_aside:ident,)*) => {$(
        /// CUPTI's function of this name, which takes at most four integers or pointers.
        ///
        /// # Safety
        /// As for that function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize) -> u32 {
            type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
            contained($step_aside);
            contained(|| theirs($symbol)).flatten().map_or(NO_CUPTI, |function| {
                // SAFETY: the arguments are the caller's own, and spare registers are ignored.
                unsafe { std::mem::transmute::<NonNull<c_void>, Function>(function)(a, b, c, d) }
            })
        }
    )*};
}

export! {
    cuptiActivityRegisterCallbacks: c"cuptiActivityRegisterCallbacks" => step_aside,
    cuptiActivityRegisterCallbacks_v2: c"cuptiActivityRegisterCallbacks_v2" => step_aside,
    cuptiActivityRegisterTimestampCallback: c"cuptiActivityRegisterTimestampCallback" => step_aside,
    cuptiSetThreadIdType: c"cuptiSetThreadIdType" => step_aside,
    cuptiFinalize: c"cuptiFinalize" => step_aside,
    cuptiSubscribe: c"cuptiSubscribe" => free_subscription,
    cuptiSubscribe_v2: c"cuptiSubscribe_v2" => free_subscription,
}

fn step_aside() {
    HAS_COME.store(true, SeqCst);
    if let Some(tracer) = tracer() {
        tracer.hand_over();
    }
}

/// There is only one subscription. A tool that wants no more than that can run beside us, unless the
/// capture window has it.
fn free_subscription() {
    if tracer().is_some_and(|tracer| tracer.cupti.is_subscribed()) {
        step_aside();
    }
}

/// The definition that the tool would have reached without us. Where the process has a second copy of
/// CUPTI besides the one that we use, the tool is why.
fn theirs(name: &CStr) -> Option<NonNull<c_void>> {
    loader::lookup(libc::RTLD_NEXT, name).or_else(|| {
        let (ours, modules) = (TRACER.get().and_then(|tracer| tracer.cupti.symbol(name)), loader::modules());
        let holds =
            |module: &rankscope_spool::Module, at: usize| (module.start..module.end).contains(&(at as u64));
        let probe = modules.iter().position(|module| holds(module, theirs as *const () as usize))?;
        let another = modules[probe + 1..].iter().find_map(|module| {
            let path = CString::new(module.path.as_str()).ok()?;
            // SAFETY: with RTLD_NOLOAD this only takes another reference, which is given back. The
            // tool keeps its own.
            let found = unsafe {
                let library = NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
                let found = loader::lookup(library.as_ptr(), name);
                libc::dlclose(library.as_ptr());
                found
            };
            found.filter(|it| Some(*it) != ours && holds(module, it.addr().get()))
        });
        another.or(ours)
    })
}
