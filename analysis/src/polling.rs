//! Tells a loop that only polls, which is waiting, from one that works between its polls.

use std::iter::Peekable;

use anyhow::Result;
use rankscope_trace::timeline::{Events, Rank};
use rankscope_trace::{Event, Kind, RunTime, State, StringId, Timeline, Track};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The probe folds polls that are no further apart than this.
const SHORT_GAP_NS: i64 = 2_000;
/// A loop that has polled this often without a pause does not work between polls: it was interrupted.
const TIGHT_LOOP: u64 = 16;

const POLLS: [&str; 8] = [
    "MPI_Test",
    "MPI_Testall",
    "MPI_Testany",
    "MPI_Testsome",
    "MPI_Iprobe",
    "MPI_Improbe",
    "MPI_Request_get_status",
    "MPI_Win_test",
];

/// How one rank polls.
#[derive(Default)]
pub struct Polling {
    names: SmallVec<[StringId; 8]>,
    /// The sites of loops that samples show to be asleep between polls.
    sleepy: Vec<StringId>,
}

/// A poll that found nothing.
#[derive(Clone, Copy)]
pub struct Miss {
    pub end: RunTime,
    thread: Option<u32>,
    site: StringId,
    is_tight: bool,
}

impl Polling {
    fn names(timeline: &Timeline) -> SmallVec<[StringId; 8]> {
        POLLS.iter().filter_map(|name| timeline.find_string(name)).collect()
    }

    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<Polling> {
        let mut polling = Polling { names: Polling::names(timeline), sleepy: Vec::new() };
        let mut samples = timeline.samples(rank).peekable();
        if polling.names.is_empty() || samples.peek().is_none() {
            return Ok(polling);
        }
        // By site, the weight of the samples between polls, and of those that are asleep.
        let (mut gaps, mut last) = (FxHashMap::<StringId, (i64, i64)>::default(), None::<Miss>);
        for call in timeline.events(rank, |track| track.kind == Kind::Mpi) {
            let (track, call) = call?;
            let miss = last.filter(|miss| polling.is_again(miss, &track, &call));
            while let Some(sample) = samples.next_if(|it| it.as_ref().is_ok_and(|it| it.time < call.start)) {
                let sample = sample?;
                if miss.is_some_and(|miss| sample.time >= miss.end && miss.thread == Some(sample.thread)) {
                    let (all, asleep) = gaps.entry(call.site).or_default();
                    *all += if sample.state == State::Runnable { 0 } else { sample.weight_ns };
                    *asleep += if sample.state == State::Asleep { sample.weight_ns } else { 0 };
                }
            }
            last = polling.miss(&track, &call);
        }
        polling.sleepy =
            gaps.into_iter().filter(|(_, (all, asleep))| 2 * asleep > *all).map(|(site, _)| site).collect();
        Ok(polling)
    }

    #[inline]
    pub fn miss(&self, track: &Track, call: &Event) -> Option<Miss> {
        (call.operations.is_empty() && self.names.contains(&call.name)).then_some(Miss {
            end: call.end,
            thread: track.thread,
            site: call.site,
            is_tight: call.count() >= TIGHT_LOOP,
        })
    }

    /// Whether the time from a miss to the next call is waiting.
    #[inline]
    pub fn bridges(&self, miss: &Miss, track: &Track, next: &Event) -> bool {
        let is_short = || next.start - miss.end <= SHORT_GAP_NS && miss.thread == track.thread;
        self.names.contains(&next.name) && is_short()
            || self.is_again(miss, track, next) && (miss.is_tight || self.sleepy.contains(&miss.site))
    }

    fn is_again(&self, miss: &Miss, track: &Track, next: &Event) -> bool {
        miss.thread == track.thread && miss.site == next.site && self.names.contains(&next.name)
    }

    /// A rank's MPI calls, with each run of misses made part of the poll that ends it.
    pub fn calls<'a>(&'a self, timeline: &Timeline, rank: &Rank) -> Calls<'a> {
        Calls { polling: self, events: timeline.events(rank, |track| track.kind == Kind::Mpi).peekable() }
    }
}

pub struct Calls<'a> {
    polling: &'a Polling,
    events: Peekable<Events>,
}

impl Iterator for Calls<'_> {
    type Item = Result<(Track, Event)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (track, mut call) = match self.events.next()? {
            Ok(call) => call,
            error => return Some(error),
        };
        let start = call.start;
        while let Some(miss) = self.polling.miss(&track, &call) {
            let goes_on = |it: &Result<(Track, Event)>| {
                it.as_ref().is_ok_and(|(track, next)| self.polling.bridges(&miss, track, next))
            };
            let Some(Ok((_, next))) = self.events.next_if(goes_on) else { break };
            call = next;
        }
        Some(Ok((track, Event { start, ..call })))
    }
}
