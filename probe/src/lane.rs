//! What a thread records NCCL and NVTX with. It gets a lane on its first call and hands it on when
//! it ends, so that programs which start many short threads do not run out of rings.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use rankscope_spool::Producer;
use rankscope_spool::record::{Header, Kind};

use crate::contained;
use crate::nvtx::Ranges;
use crate::quick_clock::QuickClock;
use crate::recorder::{self, Recorder, lock};

pub struct Lane {
    pub ring: Producer<'static>,
    pub clock: QuickClock,
    pub ranges: Ranges,
}

/// The lanes whose threads have ended.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a lane is reached through a pointer while its thread lives")]
pub struct SpareLanes(Mutex<Vec<Box<Lane>>>);

/// Has no destructor, so that calls from other destructors are safe.
struct Local {
    /// Whose lane it is. After a fork that is not the current recorder, and the ring is gone.
    recorder: Cell<*const Recorder>,
    /// Null if the spool had no room, and while the lane is in use: a signal handler may call NVTX.
    lane: Cell<*mut Lane>,
}

thread_local! {
    static LOCAL: Local = const { Local { recorder: Cell::new(std::ptr::null()), lane: Cell::new(std::ptr::null_mut()) } };
}

/// Does something with this thread's lane. `None` if it has none, or the work panics.
#[inline(always)]
pub fn with<T>(recorder: &'static Recorder, work: impl FnOnce(&mut Lane) -> T) -> Option<T> {
    LOCAL.with(|local| {
        if !std::ptr::eq(local.recorder.get(), recorder) {
            local.lane.take();
            local.recorder.set(recorder);
            local.lane.set(contained(|| claim(recorder)).flatten().unwrap_or_default());
        }
        let lane = local.lane.take();
        // SAFETY: it came from `Box::into_raw`, and taking it from the cell keeps it to this call.
        let result = unsafe { lane.as_mut() }.and_then(|lane| contained(|| work(lane)));
        local.lane.set(lane);
        result
    })
}

/// The kernel's number for this thread.
pub fn thread_id() -> u32 {
    // SAFETY: a system call without arguments. glibc has a wrapper only from 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

#[cold]
fn claim(recorder: &'static Recorder) -> Option<*mut Lane> {
    let announcement = [Header::new(Kind::Thread, 0, 2).0, thread_id().into()];
    let mut spare = lock(&recorder.spare_lanes.0);
    let lane = match spare.iter_mut().position(|lane| lane.ring.try_push(&announcement)) {
        Some(index) => spare.remove(index),
        None => {
            let mut ring = recorder.spool.add_ring()?;
            ring.try_push(&announcement);
            Box::new(Lane { ring, clock: QuickClock::new(), ranges: Ranges::default() })
        }
    };
    let lane = Box::into_raw(lane);
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let make_key = || {
        let mut key = 0;
        // SAFETY: `key` is a valid place to write.
        (unsafe { libc::pthread_key_create(&mut key, Some(release)) } == 0).then_some(key)
    };
    if let Some(key) = KEY.get_or_init(make_key) {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(*key, lane.cast()) };
    }
    Some(lane)
}

unsafe extern "C" fn release(_: *mut c_void) {
    let (owner, lane) = LOCAL.with(|local| (local.recorder.take(), local.lane.take()));
    let Some(recorder) = recorder::current().filter(|&it| std::ptr::eq(it, owner) && !lane.is_null()) else {
        return;
    };
    // SAFETY: it came from `Box::into_raw` in `claim`, and its thread has let go of it.
    let mut lane = unsafe { Box::from_raw(lane) };
    contained(|| {
        crate::nvtx::close_all(&mut lane);
        lock(&recorder.spare_lanes.0).push(lane);
    });
}
