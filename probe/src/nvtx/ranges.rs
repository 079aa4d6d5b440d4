//! The path of every NVTX call. Once a thread has its lane, a range or a mark takes no lock, makes no
//! system call and allocates nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::nvtx::{Action, Record};
use rankscope_spool::{Definition, clock};

use super::SOURCE;
use super::kept::{Handle, Kept};
use super::text::Text;
use crate::contained;
use crate::cupti::capture;
use crate::recorder::lane::{self, Lane};

/// The started ranges that the capture window counts. A pipeline may have several open at once.
static COUNTED_IDS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];

/// Does something with this thread's lane, or counts so many events as lost.
#[inline(always)]
fn with_lane<T>(events: u64, work: impl FnOnce(&mut Lane) -> T) -> Option<T> {
    let recorder = SOURCE.recorder()?;
    lane::with(recorder, work).or_else(|| {
        recorder.spool.count_unrecorded(events);
        None
    })
}

#[inline(always)]
fn record_named(lane: &mut Lane, action: Action, time_ns: u64, number: u64, domain: Handle, name: Text) {
    let domain = domain.map_or(&[][..], Kept::bytes);
    name.read(|name| {
        let record = Record { action, start_ns: time_ns, end_ns: time_ns, number, name, domain };
        lane.ring.push_or_count(record.write(&mut lane.ranges.words), 1)
    });
}

/// Tells the capture window of a range that it counts. Opening it takes a while, which is no part of the range.
#[inline(always)]
fn count_begin(name: Text) -> bool {
    let wanted = SOURCE.recorder().and_then(capture::counted_range);
    let is_counted = wanted.is_some_and(|wanted| name.read(|name| capture::is_iteration(name, wanted)));
    if is_counted {
        capture::range_begins();
    }
    is_counted
}

pub fn push(domain: Handle, name: Text) {
    let on_close = count_begin(name).then_some(capture::range_ends as fn());
    with_lane(1, |lane| match lane.ranges.push(&mut lane.clock, domain, on_close) {
        Some(range) => record_named(lane, Action::Push, range.start_ns, range.depth, domain, name),
        None => _ = SOURCE.recorder().inspect(|recorder| recorder.spool.count_unrecorded(1)),
    });
}

pub fn pop(domain: Handle) {
    with_lane(0, |lane| lane.ranges.pop(&mut lane.ring, &mut lane.clock, domain));
}

/// Returns the range's id, which is its start.
pub fn start(domain: Handle, name: Text) -> u64 {
    static LATEST_NS: AtomicU64 = AtomicU64::new(0);
    let begin = |lane: &mut Lane| {
        // Another thread may end it, and two threads' quick clocks differ a little.
        let now_ns = clock::now_ns();
        let unique = |latest_ns: u64| now_ns.max(latest_ns + 1);
        let start_ns = LATEST_NS.fetch_update(Relaxed, Relaxed, |it| Some(unique(it))).map_or(now_ns, unique);
        record_named(lane, Action::Start, start_ns, 0, domain, name);
        start_ns
    };
    let is_counted = count_begin(name);
    let id = with_lane(1, begin).unwrap_or(0);
    if is_counted {
        let _ = COUNTED_IDS.iter().any(|slot| slot.compare_exchange(0, id, Relaxed, Relaxed).is_ok());
    }
    id
}

pub fn end(id: u64) {
    // Ids that were taken in the same nanosecond lie a little ahead of the clock.
    const LEEWAY_NS: u64 = 1_000_000;
    with_lane(0, |lane| {
        let now_ns = clock::now_ns();
        if (1..now_ns + LEEWAY_NS).contains(&id) {
            lane.ranges.record_closing(&mut lane.ring, Action::End, id, now_ns, 0);
            let take = |slot: &AtomicU64| slot.load(Relaxed) == id && slot.swap(0, Relaxed) == id;
            if COUNTED_IDS.iter().any(take) {
                capture::range_ends();
            }
        }
    });
}

pub fn mark(domain: Handle, name: Text) {
    with_lane(1, |lane| {
        let time_ns = lane.clock.now_ns();
        record_named(lane, Action::Mark, time_ns, 0, domain, name);
    });
}

/// Takes no lane, since NCCL's own threads use NVTX for nothing else and would each hold a ring for life.
pub fn name_thread(thread: u32, name: Text) {
    /// No budget applies to definitions, and a pool may name its thread after every task.
    const MAX_NAMINGS: u64 = 16_384;
    static NAMINGS: AtomicU64 = AtomicU64::new(0);
    let Some(recorder) = SOURCE.recorder().filter(|_| NAMINGS.fetch_add(1, Relaxed) < MAX_NAMINGS) else {
        return;
    };
    // NVTX asks for the kernel's number, but many programs give it half of `pthread_self`.
    // SAFETY: takes no arguments.
    let thread =
        if thread == unsafe { libc::pthread_self() } as u32 { crate::pool::thread_id() } else { thread };
    contained(|| {
        let name = name.read(|name| String::from_utf8_lossy(name).into());
        recorder.define(&Definition::ThreadName { thread, name });
    });
}
