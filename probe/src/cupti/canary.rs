//! Tells an idle GPU from a CUPTI that another tool has taken without going through our exports, as one
//! does that uses `dlsym`. Both are silent, until we make a harmless call and see where its record goes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::gpu::Api;

use super::buffers::Buffers;
use super::driver::{Driver, GET_VERSION_CALL};
use super::library::Cupti;

pub struct Canary {
    driver: Option<Driver>,
    /// Silence means nothing until the call has been seen to leave a record.
    has_been_heard: AtomicBool,
}

impl Canary {
    pub fn new(driver: Option<Driver>) -> Canary {
        Canary { driver, has_been_heard: AtomicBool::new(false) }
    }

    /// Whether the call has yet to prove that it works here.
    pub fn is_untried(&self) -> bool {
        self.driver.is_some() && !self.has_been_heard.load(Relaxed)
    }

    /// True only if records are known to go elsewhere.
    pub fn is_silenced(&self, buffers: &Buffers) -> bool {
        // The record goes into a new buffer, or one that is still being filled.
        let state = || {
            let copies: Vec<_> = buffers.loans().into_iter().map(|loan| loan.copy()).collect();
            (copies, buffers.moved_ns())
        };
        let is_heard = || {
            let before = state();
            self.driver?.get_version().then(|| state() != before)
        };
        match is_heard() {
            Some(true) => self.has_been_heard.store(true, Relaxed),
            Some(false) => return self.has_been_heard.load(Relaxed) && is_heard() == Some(false),
            None => {}
        }
        false
    }

    /// Where CUPTI cannot trace one call alone, the canary is heard only while it traces all.
    pub fn enable(cupti: &Cupti, on: bool) {
        cupti.enable_call(Api::Driver, GET_VERSION_CALL, on);
    }
}
