//! What a thread records NCCL and NVTX with.

use std::cell::Cell;

use rankscope_spool::Producer;

use super::{Recorder, current};
use crate::contained;
use crate::nvtx::stack::Ranges;
use crate::pool::Pooled;
use crate::quick_clock::QuickClock;

pub struct Lane {
    pub ring: Producer<'static>,
    pub clock: QuickClock,
    pub ranges: Ranges,
}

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
            local.lane.set(contained(|| recorder.lanes.claim(recorder.spool)).flatten().unwrap_or_default());
        }
        let lane = local.lane.take();
        // SAFETY: it came from `Box::into_raw`, and taking it from the cell keeps it to this call.
        let result = unsafe { lane.as_mut() }.and_then(|lane| contained(|| work(lane)));
        local.lane.set(lane);
        result
    })
}

impl Pooled for Lane {
    fn new(ring: Producer<'static>) -> Lane {
        Lane { ring, clock: QuickClock::new(), ranges: Ranges::default() }
    }

    fn ring(&mut self) -> &mut Producer<'static> {
        &mut self.ring
    }

    fn release() {
        let (owner, lane) = LOCAL.with(|local| (local.recorder.take(), local.lane.take()));
        if let Some(recorder) = current().filter(|&it| std::ptr::eq(it, owner) && !lane.is_null()) {
            // SAFETY: it came from the pool, and its thread has let go of it.
            let mut lane = unsafe { Box::from_raw(lane) };
            lane.ranges.close_all(&mut lane.ring, &mut lane.clock);
            recorder.lanes.hand_on(lane);
        }
    }
}
