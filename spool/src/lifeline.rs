//! Tells the agent of the instant at which a process begins to die, with no signal handler.
//!
//! It is a robust futex in the spool. The kernel marks it and wakes its waiter as the thread that holds it
//! exits, which is before the process's memory is freed, its sockets are closed and its parent is told.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use libc::{FUTEX_OWNER_DIED, FUTEX_WAITERS};

use crate::Spool;

/// The kernel's `robust_list_head`, and then the one entry of its list.
#[repr(C)]
struct RobustList {
    first: *mut c_void,
    futex_offset: isize,
    pending: *mut c_void,
    entry: *mut c_void,
}

impl Spool {
    /// Makes the calling thread hold the lifeline until it exits. The thread must be the probe's own,
    /// since the C library's robust mutexes no longer work on it.
    pub fn hold_lifeline(&'static self) {
        let empty = RobustList { first: null_mut(), futex_offset: 0, pending: null_mut(), entry: null_mut() };
        let list = Box::into_raw(Box::new(empty));
        // SAFETY: the list and the spool are never freed, so the kernel may read them when the thread exits.
        unsafe {
            let entry = &raw mut (*list).entry;
            (*list).futex_offset = (self.lifeline().as_ptr() as isize).wrapping_sub(entry as isize);
            ((*list).first, *entry) = (entry.cast(), list.cast());
            if libc::syscall(libc::SYS_set_robust_list, list, std::mem::offset_of!(RobustList, entry)) == 0 {
                self.lifeline().store(libc::syscall(libc::SYS_gettid) as u32, SeqCst);
            }
        }
        self.call_agent();
    }

    /// Whether a thread holds the lifeline, or has died with it.
    pub fn has_lifeline(&self) -> bool {
        self.lifeline().load(SeqCst) != 0
    }

    /// Whether the thread that held the lifeline has exited.
    pub fn has_lost_lifeline(&self) -> bool {
        self.lifeline().load(SeqCst) & FUTEX_OWNER_DIED != 0
    }

    /// Sleeps until the thread that holds the lifeline exits.
    pub fn await_lifeline(&self) {
        loop {
            let value = self.lifeline().fetch_or(FUTEX_WAITERS, SeqCst) | FUTEX_WAITERS;
            if value & FUTEX_OWNER_DIED != 0 || !self.owner_is_alive() {
                return;
            }
            // For sandboxes that accept a robust list and then ignore it.
            let patience = libc::timespec { tv_sec: 5, tv_nsec: 0 };
            let (word, unused) = (self.lifeline().as_ptr(), null::<u32>());
            // SAFETY: the word and the timeout outlive the call.
            unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, value, &patience, unused, 0) };
        }
    }

    fn lifeline(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, and is only ever reached at this size.
        unsafe { AtomicU32::from_ptr(self.lifeline_word().as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;
    use crate::Geometry;

    #[test]
    fn a_waiter_wakes_when_the_holder_exits_and_not_before() {
        let spool: &Spool = Box::leak(Box::new(Spool::private(Geometry::DORMANT).unwrap()));
        let ((exit, told), (woke, woken)) = (mpsc::channel::<()>(), mpsc::channel());
        std::thread::spawn(move || {
            spool.hold_lifeline();
            std::thread::spawn(move || {
                spool.await_lifeline();
                woke.send(())
            });
            told.recv()
        });
        assert!(woken.recv_timeout(Duration::from_millis(100)).is_err());
        drop(exit);
        woken.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
