//! Registered strings and the names of domains. A handle points to our copy of the text.
//!
//! NVTX never frees one, and the `nvtx` Python package registers every name that it is given. So
//! equal texts share a copy, and past a limit a text is kept without its numbers. There is no lock,
//! which a forked child could find taken.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use rankscope_spool::nvtx::without_numbers;

const MAX_WHOLE: usize = 100_000;
const MAX_KEPT: usize = MAX_WHOLE + 10_000;

pub struct Kept(&'static [u8]);

/// As NVTX passes it. `None` is the default domain.
pub type Handle = Option<&'static Kept>;

static SLOTS: [AtomicPtr<Kept>; 1 << 17] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
pub static TOO_MANY: Kept = Kept(b"(other)");

impl Kept {
    #[inline]
    pub fn bytes(&self) -> &'static [u8] {
        self.0
    }
}

/// `None` if there is no more room.
pub fn keep(text: &[u8]) -> Handle {
    find_or_add(text, MAX_WHOLE).or_else(|| find_or_add(&without_numbers(text), MAX_KEPT))
}

/// `None` if the text is new and `limit` are kept.
fn find_or_add(text: &[u8], limit: usize) -> Handle {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text) as usize;
    (0..SLOTS.len()).map(|step| &SLOTS[hash.wrapping_add(step) % SLOTS.len()]).find_map(|slot| {
        if slot.load(Acquire).is_null() {
            if COUNT.load(Relaxed) >= limit {
                return Some(None);
            }
            // The copy of a thread that loses the race is never freed either, and counts.
            COUNT.fetch_add(1, Relaxed);
            let copy = Box::leak(Box::new(Kept(Box::leak(text.into()))));
            let _ = slot.compare_exchange(std::ptr::null_mut(), copy, AcqRel, Acquire);
        }
        // SAFETY: the slot is filled by now, from `Box::leak`.
        let kept = unsafe { &*slot.load(Acquire) };
        (kept.0 == text).then_some(Some(kept))
    })?
}
