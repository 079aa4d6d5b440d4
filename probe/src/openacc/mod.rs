//! OpenACC, through its profiling interface.
//!
//! The standard's way in is `ACC_PROFLIB`, but that cannot be set for a whole job: libgomp loads what it
//! names into every OpenMP program, and a statically linked one crashes on that if the machine has
//! another glibc than its own. So we register with libgomp ourselves, and set the variable only within
//! a process that has NVHPC's runtime.

mod interface;
mod site;
mod thread;

use std::ffi::{OsString, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rankscope_spool::Module;
use rankscope_spool::settings::Settings;

use self::interface::{Event, EventInfo, ProfInfo, REGISTER, Register, STARTS};
use crate::recorder::lane;
use crate::source::Source;
use crate::{contained, loader};

const NAME: &str = "openacc";
const LIBRARIES: &str = "ACC_PROFLIB";

static SOURCE: Source = Source::new(NAME, || true);

/// For the probe's constructor.
pub fn on_load() {
    if !is_wanted() {
        return;
    }
    look_for_gcc();
    let modules = loader::modules();
    let has_nvhpc = modules.iter().any(|module| module.name().starts_with("libacchost"));
    if has_nvhpc && let Some(ours) = modules.iter().find(|module| module.holds(on_load as *const () as u64)) {
        let mut list: OsString = std::env::var_os(LIBRARIES).unwrap_or_default();
        if !list.to_string_lossy().split(';').any(|library| library == ours.path) {
            list.push(if list.is_empty() { "" } else { ";" });
            list.push(&ours.path);
            // SAFETY: the loader runs constructors before `main` can start a thread.
            unsafe { std::env::set_var(LIBRARIES, list) };
        }
    }
}

/// Registers with libgomp if it has been loaded. Python loads it late, but before CUDA starts.
pub fn look_for_gcc() {
    let has_libgomp = || loader::modules().iter().any(is_libgomp);
    let found = (is_wanted() && has_libgomp()).then(|| loader::next(c"acc_prof_register")).flatten();
    if let Some(register) = found.filter(|found| is_in_libgomp(found.addr().get())) {
        // SAFETY: that is the function's type, and it may be called at any time outside a callback.
        unsafe { register_with(std::mem::transmute::<*mut c_void, Register>(register.as_ptr())) };
    }
}

/// What a runtime calls in each library of `ACC_PROFLIB`, and may call in a preloaded one.
///
/// # Safety
/// The arguments are the runtime's own functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_register_library(register: Option<Register>, unregister: usize, lookup: usize) {
    static FORWARDED: AtomicBool = AtomicBool::new(false);
    let Some(register) = register else { return };
    let hidden = contained(|| {
        if is_wanted() {
            // SAFETY: by the caller's promise.
            unsafe { register_with(register) };
        }
        // We may stand in front of a tool that the user linked or preloaded. libgomp would not call that,
        // and a runtime calls those of `ACC_PROFLIB` itself.
        let is_due = !is_in_libgomp(register as usize) && !FORWARDED.swap(true, Relaxed);
        is_due.then(|| loader::lookup(libc::RTLD_NEXT, c"acc_register_library")).flatten()
    });
    if let Some(hidden) = hidden.flatten() {
        type Same = unsafe extern "C" fn(Register, usize, usize);
        // SAFETY: the function of the same name, with the same arguments.
        unsafe { std::mem::transmute::<*mut c_void, Same>(hidden.as_ptr())(register, unregister, lookup) };
    }
}

/// Every OpenMP program of GCC's gets this far, so recording starts only with the first event.
unsafe fn register_with(register: Register) {
    static DONE_WITH: AtomicUsize = AtomicUsize::new(0);
    if DONE_WITH.swap(register as usize, Relaxed) != register as usize {
        for event in STARTS.into_iter().flat_map(|(start, _)| [start, start + 1]) {
            // SAFETY: by the caller's promise. The probe is never unloaded.
            unsafe { register(event, on_event, REGISTER) };
        }
    }
}

unsafe extern "C" fn on_event(info: *const ProfInfo, event: *const EventInfo, _api: *const c_void) {
    contained(|| {
        // SAFETY: these are the callback's arguments.
        let event = unsafe { Event::read(info, event) }?;
        let recorder = SOURCE.recorder()?;
        let record = thread::observe(recorder, &event)?;
        lane::with(recorder, |lane| lane.ring.push_or_count(&record.to_words(), 1))
    });
}

fn is_wanted() -> bool {
    Settings::from_env().is_some_and(|settings| settings.records(NAME))
}

fn is_in_libgomp(address: usize) -> bool {
    loader::module_at(address as u64).as_ref().is_some_and(is_libgomp)
}

fn is_libgomp(module: &Module) -> bool {
    module.name().starts_with("libgomp")
}
