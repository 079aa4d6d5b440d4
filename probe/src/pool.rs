//! Lanes that threads take on their first call and hand on when they end, so that programs which start
//! many short threads do not run out of rings.

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use rankscope_spool::record::{Header, Kind};
use rankscope_spool::{Producer, Spool};

use crate::lock;

/// A ring, and whatever else a thread records with.
pub trait Pooled {
    fn new(ring: Producer<'static>) -> Self;
    fn ring(&mut self) -> &mut Producer<'static>;
    /// Called when a thread that has claimed a lane ends.
    fn release();
}

/// The lanes whose threads have ended.
pub struct Pool<Lane> {
    spare: Mutex<Vec<Box<Lane>>>,
    /// Serves only for its destructor.
    key: OnceLock<Option<libc::pthread_key_t>>,
}

impl<Lane: Pooled> Pool<Lane> {
    pub const fn new() -> Pool<Lane> {
        Pool { spare: Mutex::new(Vec::new()), key: OnceLock::new() }
    }

    /// A lane for this thread, from `Box::into_raw`. `None` if the spool has no room for one.
    #[cold]
    pub fn claim(&self, spool: &'static Spool) -> Option<*mut Lane> {
        let announcement = [Header::new(Kind::Thread, 0, 2).0, thread_id().into()];
        let mut spare = lock(&self.spare);
        let lane = match spare.iter_mut().position(|lane| lane.ring().try_push(&announcement)) {
            Some(index) => spare.remove(index),
            None => {
                let mut ring = spool.add_ring()?;
                ring.try_push(&announcement);
                Box::new(Lane::new(ring))
            }
        };
        let lane = Box::into_raw(lane);
        if let Some(key) = self.key.get_or_init(make_key::<Lane>) {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(*key, lane.cast()) };
        }
        Some(lane)
    }

    pub fn hand_on(&self, lane: Box<Lane>) {
        lock(&self.spare).push(lane);
    }
}

fn make_key<Lane: Pooled>() -> Option<libc::pthread_key_t> {
    extern "C" fn on_end<Lane: Pooled>(_: *mut c_void) {
        crate::contained(Lane::release);
    }
    let mut key = 0;
    // SAFETY: `key` is a valid place to write.
    (unsafe { libc::pthread_key_create(&mut key, Some(on_end::<Lane>)) } == 0).then_some(key)
}

/// The kernel's number for this thread.
pub fn thread_id() -> u32 {
    // SAFETY: a system call without arguments. glibc has a wrapper only from 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}
