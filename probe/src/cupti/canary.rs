//! Tells an idle GPU from a CUPTI that another tool has taken without going through our exports, as one
//! does that uses `dlsym`. Both are silent, until we make a harmless call and see where its record goes.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::gpu::Api;

use super::buffers::Buffers;
use super::library::Cupti;
use crate::loader;

/// CUPTI's number for `cuDriverGetVersion`.
const CALL: u32 = 2;

type GetVersion = unsafe extern "C" fn(*mut c_int) -> u32;

pub struct Canary {
    call: Option<GetVersion>,
    /// Silence means nothing until the call has been seen to leave a record.
    has_been_heard: AtomicBool,
}

impl Canary {
    pub fn new() -> Canary {
        // SAFETY: with RTLD_NOLOAD this only takes another reference to a loaded library.
        let driver = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // A miss leaves a message that the application would take for its own.
        // SAFETY: takes nothing.
        unsafe { libc::dlerror() };
        let call = NonNull::new(driver).and_then(|it| loader::lookup(it.as_ptr(), c"cuDriverGetVersion"));
        let call = call.map(|address| {
            // SAFETY: this is the function's type.
            unsafe { std::mem::transmute::<NonNull<c_void>, GetVersion>(address) }
        });
        Canary { call, has_been_heard: AtomicBool::new(false) }
    }

    /// Whether the call has yet to prove that it works here.
    pub fn is_untried(&self) -> bool {
        self.call.is_some() && !self.has_been_heard.load(Relaxed)
    }

    /// True only if records are known to go elsewhere.
    pub fn is_silenced(&self, buffers: &Buffers) -> bool {
        let is_heard = || {
            let (call, before) = (self.call?, buffers.fingerprint()?);
            // SAFETY: the argument is a valid place to write.
            (unsafe { call(&mut 0) } == 0).then_some(buffers.fingerprint()? != before)
        };
        match is_heard() {
            Some(true) => self.has_been_heard.store(true, Relaxed),
            Some(false) => return self.has_been_heard.load(Relaxed) && is_heard() == Some(false),
            None => {}
        }
        false
    }

    /// Where CUPTI cannot trace one call alone, the canary is never heard.
    pub fn enable(&self, cupti: &Cupti) {
        cupti.enable_call(Api::Driver, CALL, true);
    }

    pub fn disable(&self, cupti: &Cupti) {
        cupti.enable_call(Api::Driver, CALL, false);
    }
}
