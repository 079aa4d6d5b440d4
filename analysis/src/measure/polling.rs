//! Tells a loop that only polls, which is waiting, from one that works between its polls.

use anyhow::Result;
use rankscope_trace::mpi_call::POLLS;
use rankscope_trace::timeline::{Bounds, Cursor, Rank};
use rankscope_trace::{Event, RunTime, State, StringId, Timeline, Track};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::measure::window_polls;

/// A loop that is mostly back within this time does no work between its polls.
const QUICK_NS: i64 = 10_000;

/// How one rank polls.
#[derive(Default, Serialize, Deserialize)]
pub struct Polling {
    names: SmallVec<[StringId; 8]>,
    /// The sites of its loops that watch a window. Each call there counts as a poll that found nothing.
    window_sites: Vec<StringId>,
    /// The pairs of sites between which a loop does no work.
    idle: Vec<(StringId, StringId)>,
    /// Those between which samples show it working for most of the time.
    busy: Vec<(StringId, StringId)>,
}

/// The gaps from a miss at one site to the next poll, at the same site or another.
#[derive(Default)]
struct Loop {
    quick: u64,
    slow: u64,
    /// The time in the polls and the gaps.
    all_ns: i64,
    /// The time for which samples show it running in the slow gaps. A sample itself makes a gap slow.
    working_ns: i64,
    /// The samples in the slow ones, by state.
    weights: [i64; State::ALL.len()],
}

impl Loop {
    /// Either it sleeps, or its few slow gaps are interruptions and no work.
    fn is_idle(&self) -> bool {
        let asleep = self.weights[State::Asleep as usize];
        let all: i64 = self.weights.iter().sum();
        2 * asleep > all - self.weights[State::Runnable as usize]
            || self.quick >= 4 * self.slow && 5 * self.working_ns <= self.all_ns
    }
}

/// A poll that found nothing.
#[derive(Clone, Copy)]
pub struct Miss {
    start: RunTime,
    pub end: RunTime,
    thread: Option<u32>,
    site: StringId,
    repeats: u64,
}

impl Polling {
    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<Polling> {
        let names = POLLS.iter().filter_map(|name| timeline.find_string(name)).collect();
        let mut polling =
            Polling { names, window_sites: window_polls::sites(timeline, rank)?, ..Polling::default() };
        if polling.names.is_empty() && polling.window_sites.is_empty() {
            return Ok(polling);
        }
        let (mut loops, mut last) = (FxHashMap::<(StringId, StringId), Loop>::default(), None::<Miss>);
        let mut samples = timeline.samples(rank).peekable();
        let (mut calls, mut call) =
            (timeline.cursor(rank, |track| track.kind.is_message_passing()), Event::default());
        while let Some(track) = calls.read(&mut call)? {
            let miss = std::mem::replace(&mut last, polling.miss(&track, &call));
            let Some(miss) = miss.filter(|miss| polling.is_again(miss, &track, &call)) else { continue };
            let (sums, gap_ns) = (loops.entry((miss.site, call.site)).or_default(), call.start - miss.end);
            sums.all_ns += call.start - miss.start;
            sums.quick += miss.repeats + u64::from(gap_ns <= QUICK_NS);
            if gap_ns <= QUICK_NS {
                continue;
            }
            sums.slow += 1;
            while let Some(sample) = samples.next_if(|it| it.as_ref().map_or(true, |it| it.time < call.start))
            {
                let sample = sample?;
                if sample.time >= miss.end && miss.thread == Some(sample.thread) {
                    sums.weights[sample.state as usize] += sample.weight_ns;
                    sums.working_ns +=
                        if sample.state == State::Running { sample.weight_ns.min(gap_ns) } else { 0 };
                }
            }
        }
        // A gap is part of a loop only if misses also lead away from its end and up to its beginning.
        let is_in_loop = |&(from, to): &(StringId, StringId)| {
            let others = || loops.keys().filter(|it| it.0 != it.1);
            from == to || others().any(|it| it.0 == to) && others().any(|it| it.1 == from)
        };
        polling.idle =
            loops.iter().filter(|(_, it)| it.is_idle()).map(|(&sites, _)| sites).filter(is_in_loop).collect();
        let is_busy = |sums: &Loop| 2 * sums.working_ns > sums.all_ns;
        polling.busy = loops.iter().filter(|(_, sums)| is_busy(sums)).map(|(&sites, _)| sites).collect();
        Ok(polling)
    }

    /// Whether the rank is known to work between a poll at one site and the next.
    pub fn works_between(&self, from: StringId, to: StringId) -> bool {
        self.busy.contains(&(from, to))
    }

    #[inline]
    pub fn is_poll(&self, call: &Event) -> bool {
        self.names.contains(&call.name)
    }

    #[inline]
    pub fn watches_window(&self, call: &Event) -> bool {
        self.window_sites.contains(&call.site)
    }

    #[inline]
    pub fn miss(&self, track: &Track, call: &Event) -> Option<Miss> {
        (call.operations.is_empty() && self.is_poll(call) || self.watches_window(call)).then_some(Miss {
            start: call.start,
            end: call.end,
            thread: track.thread,
            site: call.site,
            repeats: call.repeats,
        })
    }

    /// Whether the time from a miss to the next call is waiting.
    #[inline]
    pub fn bridges(&self, miss: &Miss, track: &Track, next: &Event) -> bool {
        self.is_again(miss, track, next) && self.idles_between(miss.end, miss.site, next)
    }

    /// Whether the rank is known to do no work from the end of a poll at some site to the next.
    #[inline]
    pub fn idles_between(&self, end: RunTime, site: StringId, next: &Event) -> bool {
        next.start - end <= QUICK_NS || self.idle.contains(&(site, next.site))
    }

    fn is_again(&self, miss: &Miss, track: &Track, next: &Event) -> bool {
        miss.thread == track.thread && (self.is_poll(next) || self.watches_window(next))
    }

    /// A rank's MPI calls, with each run of misses made part of the poll that ends it.
    pub fn calls<'a>(&'a self, timeline: &Timeline, rank: &Rank, bounds: Bounds) -> Calls<'a> {
        Calls {
            polling: self,
            events: timeline.cursor_within(rank, bounds, |track| track.kind.is_message_passing()),
            next: None,
        }
    }
}

pub struct Calls<'a> {
    pub polling: &'a Polling,
    pub events: Cursor,
    /// A call that was read, and turned out not to end a run of misses.
    next: Option<(Track, Event)>,
}

impl Calls<'_> {
    /// When the next starts.
    #[inline]
    pub fn start(&mut self) -> Result<Option<RunTime>> {
        match &self.next {
            Some((_, next)) => Ok(Some(next.start)),
            None => self.events.start(),
        }
    }

    /// Replaces `call` with the next, and returns its track.
    #[inline]
    pub fn read(&mut self, call: &mut Event) -> Result<Option<Track>> {
        let track = if self.next.is_none() { self.events.read(call)? } else { self.take_next(call) };
        let Some(track) = track else { return Ok(None) };
        let start = call.start;
        while let Some(miss) = self.polling.miss(&track, call) {
            let mut next = Event::default();
            self.next = self.events.read(&mut next)?.map(|track| (track, next));
            if !self.next.as_ref().is_some_and(|(track, next)| self.polling.bridges(&miss, track, next)) {
                break;
            }
            self.take_next(call);
        }
        call.start = start;
        Ok(Some(track))
    }

    fn take_next(&mut self, call: &mut Event) -> Option<Track> {
        let (track, next) = self.next.take()?;
        *call = next;
        Some(track)
    }
}
