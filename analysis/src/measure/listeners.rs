//! Finds the threads that are parked in MPI while their rank works. Their calls cost nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, RunTime, State, Timeline};

use crate::measure::polling::Polling;
use crate::measure::window::Window;

/// The share of its time that a parked thread spends in calls, or between polls that find nothing.
const PARKED: f64 = 0.95;
/// Another thread goes on meanwhile if it makes calls in so many of the window's 64 parts.
const LEAST_PARTS: u32 = 4;

/// One thread's calls.
struct Caller {
    first: RunTime,
    last: RunTime,
    parked_ns: i64,
    has_missed: bool,
    /// A bit for each part of the window in which it begins a call.
    parts: u64,
}

/// `main` is the thread that started MPI.
pub fn find(
    timeline: &Timeline,
    rank: &Rank,
    window: &Window,
    polling: &Polling,
    main: u32,
) -> Result<Vec<u32>> {
    if timeline.tracks(rank).iter().filter(|track| track.kind.is_message_passing()).count() < 2 {
        return Ok(Vec::new());
    }
    let part = |time| window.part(time, 64);
    let mut callers: BTreeMap<u32, Caller> = BTreeMap::new();
    let (mut calls, mut call) =
        (timeline.cursor(rank, |track| track.kind.is_message_passing()), Event::default());
    while let Some(track) = calls.read(&mut call)? {
        let (thread, Event { start, end, .. }) = (track.thread.unwrap_or_default(), &call);
        let fresh = Caller { first: *start, last: *start, parked_ns: 0, has_missed: false, parts: 0 };
        let caller = callers.entry(thread).or_insert(fresh);
        // A main thread has its rank's work to do between its polls.
        caller.parked_ns +=
            window.measure(if caller.has_missed && thread != main { caller.last } else { *start }, *end);
        (caller.last, caller.has_missed) = (*end, polling.miss(&track, &call).is_some());
        caller.parts |= 1 << part(*start);
    }
    let is_parked = |caller: &Caller| {
        let span_ns = window.measure(caller.first, caller.last);
        span_ns >= window.length_ns() / 4 && caller.parked_ns as f64 >= PARKED * span_ns as f64
    };
    let mut listeners = Vec::new();
    for (&thread, parked) in callers.iter().filter(|(_, caller)| is_parked(caller)) {
        let meanwhile = (u64::MAX << part(parked.first)) & (u64::MAX >> (63 - part(parked.last)));
        // The main thread of a rank that only waits is parked too, and still goes on from call to call.
        let goes_on = |(&other, caller): (&u32, &Caller)| {
            (caller.parts & meanwhile).count_ones() >= LEAST_PARTS
                && other != thread
                && (!is_parked(caller) || parked.parts.count_ones() < LEAST_PARTS)
        };
        if callers.iter().any(goes_on) || thread != main && works(timeline, rank, main, parked)? {
            listeners.push(thread);
        }
    }
    Ok(listeners)
}

/// Whether samples show a thread at work, and not waiting for another, for most of the time that one is parked.
fn works(timeline: &Timeline, rank: &Rank, thread: u32, parked: &Caller) -> Result<bool> {
    let mut working_ns = 0;
    for sample in timeline.samples_between(rank, parked.first, parked.last) {
        let sample = sample?;
        let has_timer = || timeline.frames(sample.stack).any(|frame| frame.function.ends_with("sleep"));
        if sample.thread == thread && (sample.state != State::Asleep || has_timer()) {
            working_ns += sample.weight_ns;
        }
    }
    Ok(working_ns > (parked.last - parked.first) / 2)
}
