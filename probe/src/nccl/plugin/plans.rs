//! Records which kernels NCCL launches, and which calls it has put into each.
//!
//! NCCL tells of a plan and its tasks straight after its launch. But where the plan has work for the
//! network and is in a graph, or behind one, it does so from a host callback, on a thread of CUDA's. No
//! CUDA function may be called there.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::nccl::{COPY_ENGINES, Launch, Task};

use super::interface::Handle;
use crate::nccl::calls::unique;
use crate::recorder::{Recorder, lane};

/// Has no destructor, so that calls from other destructors are safe.
struct Local {
    /// The thread's latest launch, until a plan follows it.
    launch: Cell<Option<Launch>>,
    /// The plan that NCCL is telling of.
    plan: Cell<Option<u64>>,
}

thread_local! {
    static LOCAL: Local = const { Local { launch: Cell::new(None), plan: Cell::new(None) } };
}

pub fn launch(recorder: &'static Recorder, communicator: u64) {
    let launch = lane::with(recorder, |lane| {
        let launch = Launch { time_ns: unique(lane.clock.now_ns()), communicator };
        lane.ring.push_or_count(&launch.to_record(), 1);
        launch
    });
    LOCAL.with(|local| local.launch.set(launch));
}

pub fn begin(recorder: &'static Recorder, communicator: u64) {
    LOCAL.with(|local| {
        let launch = local.launch.take().filter(|launch| launch.communicator == communicator);
        let now = || lane::with(recorder, |lane| unique(lane.clock.now_ns()));
        local.plan.set(launch.map(|launch| launch.time_ns).or_else(now));
    });
}

pub fn task(recorder: &'static Recorder, call: Handle, peer: i32) {
    if let Some(plan) = LOCAL.with(|local| local.plan.get()).filter(|_| is_new(call)) {
        record_task(recorder, call, plan, peer);
    }
}

pub fn copy_engines(recorder: &'static Recorder, call: Handle) {
    record_task(recorder, call, COPY_ENGINES, 0);
}

/// One call may make thousands of tasks, and a graph repeats them at each launch. Only the first matters.
/// Calls that share a slot are merely recorded again.
fn is_new(call: Handle) -> bool {
    const SLOT_BITS: u32 = 14;
    static RECORDED: [AtomicUsize; 1 << SLOT_BITS] = [const { AtomicUsize::new(0) }; _];
    RECORDED[call.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS)].swap(call, Relaxed)
        != call
}

fn record_task(recorder: &'static Recorder, call: Handle, plan: u64, peer: i32) {
    lane::with(recorder, |lane| {
        let task = Task { time_ns: lane.clock.now_ns(), call: call as u64, plan, peer };
        lane.ring.push_or_count(&task.to_record(), 1)
    });
}
