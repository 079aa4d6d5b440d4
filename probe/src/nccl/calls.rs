//! The two records of a call, whether the interposer or the plugin saw it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::nccl::Entry;

use crate::recorder::{Recorder, lane};

/// A call that has not returned.
#[derive(Clone, Copy)]
pub struct OpenCall {
    recorder: &'static Recorder,
    entry: Entry,
    is_recorded: bool,
}

/// Gives the entry its start, and records it.
#[inline]
pub fn enter(recorder: &'static Recorder, mut entry: Entry) -> OpenCall {
    let is_recorded = lane::with(recorder, |lane| {
        entry.start_ns = unique(lane.clock.now_ns());
        lane.ring.enter_other(entry.start_ns);
        lane.ring.push_or_count(&entry.to_record(), 1)
    });
    OpenCall { recorder, entry, is_recorded: is_recorded == Some(true) }
}

/// The time, or just after it if that has been given out. Records refer to a call or a plan by its time.
#[inline]
pub fn unique(now_ns: u64) -> u64 {
    static LATEST_NS: AtomicU64 = AtomicU64::new(0);
    let after = |latest_ns: u64| now_ns.max(latest_ns + 1);
    let (Ok(latest_ns) | Err(latest_ns)) = LATEST_NS.fetch_update(Relaxed, Relaxed, |ns| Some(after(ns)));
    after(latest_ns)
}

impl OpenCall {
    /// Zero if the thread has nowhere to record.
    pub fn start_ns(&self) -> u64 {
        self.entry.start_ns
    }

    #[inline]
    pub fn leave(self, result: i32) {
        let OpenCall { recorder, entry, is_recorded } = self;
        let leave = |lane: &mut lane::Lane| {
            let end_ns = lane.clock.now_ns().max(entry.start_ns);
            if is_recorded {
                lane.ring.push_or_count(&entry.to_return(end_ns, result), 1);
            }
            lane.ring.leave();
        };
        if lane::with(recorder, leave).is_none() {
            recorder.spool.count_unrecorded(1);
        }
    }
}
