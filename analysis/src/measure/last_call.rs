//! The MPI call that a rank is in when its data ends, and whether the rank waits there.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Ending, Event, Loss, Peer, Role, RunTime, StackId, StringId, Timeline};
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::LEAST_HANG_NS;
use crate::measure::hotspots::{Wait, waiting};
use crate::measure::polling::Polling;

/// Polls that find nothing, with no more than this between them, are one wait.
const POLLING_PAUSE_NS: i64 = 100_000_000;
/// A call that other threads have worked beside for this long does not hold its rank up.
const LISTENER_NS: i64 = 500_000_000;

/// Follows a rank's MPI calls, in order of start.
#[derive(Default, Serialize, Deserialize)]
pub struct LastCall {
    unfinished: Option<Stay>,
    /// The latest unsuccessful poll.
    polling: Option<Stay>,
    /// The latest call that returned and was no such poll.
    pub returned: Option<(StringId, RunTime)>,
    /// The latest poll that the rank is known to have worked up to.
    pub worked_until: Option<RunTime>,
    /// Whether the latest came after a pause that is not known to be idle.
    may_have_worked: bool,
    /// The thread that made the first call.
    main_thread: Option<u32>,
    /// The one that made the latest that returned.
    latest_thread: Option<u32>,
    /// The longest that any call that returned took, apart from starting MPI.
    pub longest_ns: i64,
    /// The longest time between two of them.
    pub longest_pause_ns: i64,
}

/// A thread's time in one call, or in a run of polls.
#[derive(Serialize, Deserialize)]
struct Stay {
    call: Event,
    thread: Option<u32>,
    since: RunTime,
}

impl LastCall {
    #[inline]
    pub fn observe(&mut self, (rank, polling): (&Rank, &Polling), thread: Option<u32>, call: &Event) {
        self.main_thread = self.main_thread.or(thread);
        if (call.unfinished || call.operations.is_empty()) && polling.is_poll(call) {
            let last = self.polling.as_ref().map(|last| &last.call);
            let has_worked = last.is_some_and(|last| polling.works_between(last.site, call.site));
            self.may_have_worked = last.is_some_and(|last| !polling.idles_between(last.end, last.site, call));
            if let Some(last) = last.filter(|_| has_worked) {
                self.worked_until = Some(call.start);
                self.longest_pause_ns = self.longest_pause_ns.max(call.start - last.end);
            }
            let goes_on = |last: &Stay| call.start - last.call.end <= POLLING_PAUSE_NS && !has_worked;
            let since = self.polling.take().filter(goes_on).map_or(call.start, |last| last.since);
            self.polling = Some(Stay { call: call.clone(), thread, since });
        } else if call.unfinished {
            self.unfinished = Some(Stay { call: call.clone(), thread, since: call.start });
        } else {
            if let Some((_, end)) = self.returned {
                self.longest_ns = self.longest_ns.max(call.end - call.start);
                let is_seen = || {
                    rank.gaps
                        .iter()
                        .all(|gap| gap.cause != Loss::Thinned || gap.end <= end || gap.start >= call.start)
                };
                if call.start - end > self.longest_pause_ns && is_seen() {
                    self.longest_pause_ns = call.start - end;
                }
            }
            self.returned = self.returned.filter(|&(_, end)| end > call.end).or(Some((call.name, call.end)));
            self.latest_thread = thread;
            self.polling.take_if(|last| last.thread == thread);
        }
    }

    /// The call that the rank is in, and since when it has got nowhere. One thread may sit in a
    /// call for the whole run while the others carry on.
    pub fn inside(&self, rank: &Rank) -> Option<(&Event, RunTime)> {
        self.stays(rank).min_by_key(|stay| self.is_listener(stay)).map(|stay| self.dated(stay))
    }

    /// The same, unless the call is only a thread's that listens while the rank works.
    pub fn waiting_in(&self, timeline: &Timeline, rank: &Rank) -> Result<Option<(&Event, RunTime)>> {
        let Some(stay) = self.stays(rank).min_by_key(|stay| self.is_listener(stay)) else { return Ok(None) };
        let worker = self.latest_thread.filter(|&thread| Some(thread) != stay.thread).or(self.main_thread);
        let is_waiting = !self.is_listener(stay) || has_stopped(timeline, rank, worker)?;
        Ok(is_waiting.then(|| self.dated(stay)))
    }

    /// Whether the rank is polling, and nothing shows that it does no work between its polls.
    pub fn may_work_between_polls(&self) -> bool {
        self.polling.is_some() && self.unfinished.is_none() && self.may_have_worked
    }

    fn stays(&self, rank: &Rank) -> impl Iterator<Item = &Stay> {
        let is_current = |last: &&Stay| {
            last.call.unfinished
                || rank.ending != Ending::Exited && rank.end_ns - last.call.end <= POLLING_PAUSE_NS
        };
        self.unfinished.iter().chain(self.polling.as_ref().filter(is_current))
    }

    fn dated<'a>(&self, stay: &'a Stay) -> (&'a Event, RunTime) {
        (&stay.call, self.returned.map_or(stay.since, |(_, end)| stay.since.max(end)))
    }

    fn is_listener(&self, stay: &Stay) -> bool {
        let is_for_anyone =
            stay.call.operations.iter().any(|it| it.peer == Peer::Any && it.role != Role::Remote);
        is_for_anyone && stay.thread != self.main_thread
            || self.returned.is_some_and(|(_, end)| end - stay.since > LISTENER_NS)
    }
}

/// Whether samples show that a thread has ended, or only waits for the other threads of its rank.
fn has_stopped(timeline: &Timeline, rank: &Rank, thread: Option<u32>) -> Result<bool> {
    let (mut stack, mut seen, mut any_seen) = (StackId(0), None, None);
    for sample in timeline.samples(rank) {
        let sample = sample?;
        any_seen = any_seen.max(Some(sample.time));
        if Some(sample.thread) == thread {
            seen = Some(sample.time);
            stack = if sample.stack == StackId(0) { stack } else { sample.stack };
        }
    }
    let is_join = |function: &str| function.contains("thread") && function.contains("join");
    Ok(seen.zip(any_seen).is_some_and(|(seen, any_seen)| any_seen - seen > LEAST_HANG_NS)
        || waiting(timeline, stack) == Some(Wait::OpenMp)
        || timeline.frames(stack).any(|frame| is_join(frame.function)))
}
