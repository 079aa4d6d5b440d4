//! Which event a GPU stream waits for, as the `details` of the `cudaStreamWaitEvent` call keep it.
//!
//! An event's number is not kept, since PyTorch makes new events for ever and a rank has room for only
//! so many different details. Streams, and distances between calls, repeat from step to step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

/// How many records of events are remembered, and as many waits.
const REMEMBERED: usize = 1 << 17;
/// How many different waits of a rank keep their distance. As many again keep only their streams.
const DIFFERENT_WAITS: usize = 1 << 12;

/// Work that is put on a stream after this call starts only once an event has happened.
///
/// Streams go by the numbers of their tracks, which CUPTI keeps apart over all GPUs of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamWait {
    /// The stream that waits.
    pub waiting_stream: u32,
    /// The stream on which the event was last recorded, if that was seen.
    pub awaited_stream: Option<u32>,
    /// This call's correlation less that of the `cudaEventRecord`. The event happens once all that was
    /// put on the awaited stream before that call has ended.
    pub calls_since_record: Option<u64>,
}

/// What CUPTI says about a `cudaEventRecord` or a `cudaStreamWaitEvent`.
#[derive(Clone, Copy, Debug)]
pub struct EventUse {
    /// The event's number within its process.
    pub event: u64,
    /// The stream that it is recorded on, or that waits for it.
    pub stream: u32,
    /// That of the call.
    pub correlation: u64,
}

/// Ties one process's waits to the records of their events. Both may come in any order.
#[derive(Clone, Default)]
pub struct StreamWaitTracker {
    /// The stream of each record, by its event and then its correlation.
    records: BTreeMap<(u64, u64), u32>,
    /// Their correlations and events. Were a record forgotten before an older one of its event, that
    /// one would be taken for the last.
    oldest_first: BinaryHeap<Reverse<(u64, u64)>>,
    /// By correlation.
    waits: BTreeMap<u64, EventUse>,
    given: FxHashSet<StreamWait>,
}

impl StreamWaitTracker {
    /// An event is recorded on a stream.
    pub fn add_record(&mut self, EventUse { event, stream, correlation }: EventUse) {
        if self.records.insert((event, correlation), stream).is_none() {
            self.oldest_first.push(Reverse((correlation, event)));
        }
        if self.records.len() > REMEMBERED
            && let Some(Reverse((correlation, event))) = self.oldest_first.pop()
        {
            self.records.remove(&(event, correlation));
        }
    }

    /// A stream is made to wait for an event.
    pub fn add_wait(&mut self, wait: EventUse) {
        self.waits.insert(wait.correlation, wait);
        if self.waits.len() > REMEMBERED {
            self.waits.pop_first();
        }
    }

    /// What to store on the call with this correlation, if it is a wait. Ask as late as can be: another
    /// thread's record of the event may come after the wait, and until then an older one counts.
    pub fn take(&mut self, correlation: u64) -> Option<StreamWait> {
        let EventUse { event, stream, .. } = self.waits.remove(&correlation)?;
        let record = self.records.range((event, 0)..(event, correlation)).next_back();
        let exact = StreamWait {
            waiting_stream: stream,
            awaited_stream: record.map(|(_, &stream)| stream),
            calls_since_record: record.map(|(&(_, recorded), _)| correlation - recorded),
        };
        self.admit(exact, DIFFERENT_WAITS)
            .or_else(|| self.admit(StreamWait { calls_since_record: None, ..exact }, 2 * DIFFERENT_WAITS))
    }

    fn admit(&mut self, wait: StreamWait, room: usize) -> Option<StreamWait> {
        if self.given.len() < room {
            self.given.insert(wait);
        }
        self.given.get(&wait).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(stream: u32, event: u64, correlation: u64) -> EventUse {
        EventUse { event, stream, correlation }
    }

    fn stored(tracker: &mut StreamWaitTracker, correlation: u64) -> Option<String> {
        let wait = tracker.take(correlation)?;
        let json = crate::details::to_json(&wait)?;
        assert_eq!(serde_json::from_str(&json).ok(), Some(wait));
        Some(json)
    }

    #[test]
    fn a_wait_is_for_the_last_record_before_it_in_whatever_order_they_come() {
        let mut tracker = StreamWaitTracker::default();
        tracker.add_wait(on(20, 1, 30));
        tracker.add_wait(on(21, 2, 31));
        for record in [on(9, 1, 40), on(8, 1, 25), on(7, 1, 10), on(7, 2, 35), on(7, 0, 29)] {
            tracker.add_record(record);
        }
        let expected = r#"{"waiting_stream":20,"awaited_stream":8,"calls_since_record":5}"#;
        assert_eq!(stored(&mut tracker, 30).unwrap(), expected);
        assert_eq!(stored(&mut tracker, 31).unwrap(), r#"{"waiting_stream":21}"#);
        assert_eq!(stored(&mut tracker, 25), None);
        assert!(serde_json::from_str::<StreamWait>(r#"{"backtrace":true}"#).is_err());
    }

    #[test]
    fn new_events_distances_and_streams_without_end_take_bounded_room() {
        let (mut tracker, mut different) = (StreamWaitTracker::default(), FxHashSet::default());
        for round in 1..=REMEMBERED as u64 + 1000 {
            let (recorded, waited) = (round << 20, (round << 20) + round);
            tracker.add_record(on(7, round, recorded));
            tracker.add_wait(on(7, round, recorded + 1 + round));
            tracker.add_wait(on((round / 10) as u32, round, waited));
            let wait = tracker.take(waited);
            if round == 2 * DIFFERENT_WAITS as u64 {
                assert_eq!(wait.map(|it| (it.awaited_stream, it.calls_since_record)), Some((Some(7), None)));
            }
            different.extend(wait);
        }
        assert_eq!(different.len(), 2 * DIFFERENT_WAITS);
        assert_eq!([tracker.records.len(), tracker.oldest_first.len()], [REMEMBERED; 2]);
        assert!(tracker.waits.len() <= REMEMBERED);
    }
}
