//! Gives each `cudaStreamWaitEvent` the details that say which event it waits for, where a trace has that.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::stream_wait::{EventUse, StreamWait, StreamWaitTracker};
use rankscope_trace::{Event, Kind, NodeTime, StringId, Track};
use rustc_hash::FxHashMap;

use super::database::Database;
use super::recording::Recording;

/// How many calls are held back for a PyTorch trace. Beyond it the oldest go without details.
const MOST_HELD: usize = 1 << 18;
/// How many waits are read from a database. Later ones go without details.
const MOST_LISTED: usize = 1 << 22;

/// A tracker, with the number of each of the details that it has given.
#[derive(Default)]
struct Tracker {
    waits: StreamWaitTracker,
    details: FxHashMap<StreamWait, StringId>,
}

impl Tracker {
    fn take(&mut self, correlation: u64, out: &mut Recording) -> Option<StringId> {
        let wait = self.waits.take(correlation)?;
        Some(*self.details.entry(wait).or_insert_with(|| out.details(&wait)))
    }
}

/// For a trace that is read once, in which a call may come long before what is said about it. PyTorch writes
/// that at the very end.
#[derive(Default)]
pub struct HeldCalls {
    tracker: Tracker,
    /// By correlation.
    calls: BTreeMap<u64, HeldCall>,
}

struct HeldCall {
    name: StringId,
    thread: u32,
    start: NodeTime,
    end: NodeTime,
}

/// The `cudaEventRecord` behind a wait.
pub struct Record {
    pub stream: u32,
    pub correlation: u64,
}

impl HeldCalls {
    pub fn add_call(&mut self, thread: u32, event: Event<NodeTime>, out: &mut Recording) -> Result<()> {
        let Event { name, start, end, correlation, .. } = event;
        let call = HeldCall { name, thread, start, end };
        if let Some(details) = self.tracker.take(correlation, out) {
            return call.add(correlation, details, out);
        }
        let displaced = self.calls.insert(correlation, call).map(|other| (correlation, other));
        let due = displaced.or_else(|| (self.calls.len() > MOST_HELD).then(|| self.calls.pop_first())?);
        due.map_or(Ok(()), |(correlation, call)| call.add(correlation, StringId(0), out))
    }

    pub fn add_wait(
        &mut self,
        stream: u32,
        correlation: u64,
        record: Option<Record>,
        out: &mut Recording,
    ) -> Result<()> {
        // The trace has found the record already, so each wait has an event of its own.
        let event = correlation;
        if let Some(Record { stream, correlation }) = record {
            self.tracker.waits.add_record(EventUse { event, stream, correlation });
        }
        self.tracker.waits.add_wait(EventUse { event, stream, correlation });
        let Some(call) = self.calls.remove(&correlation) else { return Ok(()) };
        call.add(correlation, self.tracker.take(correlation, out).unwrap_or_default(), out)
    }

    /// Adds the calls about which nothing was said.
    pub fn finish(&mut self, out: &mut Recording) -> Result<()> {
        let mut calls = std::mem::take(&mut self.calls).into_iter();
        calls.try_for_each(|(correlation, call)| call.add(correlation, StringId(0), out))
    }
}

impl HeldCall {
    fn add(self, correlation: u64, details: StringId, out: &mut Recording) -> Result<()> {
        let HeldCall { name, thread, start, end } = self;
        let event = Event { name, start, end, correlation, details, ..Event::default() };
        out.add(Track::on_thread(Kind::CudaApi, thread), event)
    }
}

/// The details of one process's waits in a database, in order of their calls' correlations.
pub struct ListedWaits(Vec<(u32, StringId)>);

impl ListedWaits {
    /// `select` makes the query for some columns of the process's rows in a table, and `event_column` is what the
    /// table of synchronisations calls the event.
    pub fn read(
        database: &Database,
        select: &dyn Fn(&str, &str) -> String,
        event_column: &str,
        out: &mut Recording,
    ) -> Result<ListedWaits> {
        let records = select("CUPTI_ACTIVITY_KIND_CUDA_EVENT", "correlationId streamId eventId");
        let waits =
            select("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", &format!("correlationId streamId {event_column}"));
        let query = format!(
            "SELECT correlationId & 0xffffffff, streamId, eventId, 0 FROM ({records})
             UNION ALL SELECT correlationId & 0xffffffff, streamId, {event_column}, 1 FROM ({waits}) ORDER BY 1"
        );
        let (mut tracker, mut listed) = (Tracker::default(), Vec::new());
        database.each(&query, |row| {
            let [correlation, stream, event, is_synchronisation] = [(); 4].map(|()| row.id());
            let used = EventUse { event: event.into(), stream, correlation: correlation.into() };
            // Releases number the types of synchronisation differently. Only a stream's wait has both of these.
            let is_wait = stream != u32::MAX && event != u32::MAX;
            if is_synchronisation == 0 {
                tracker.waits.add_record(used);
            } else if is_wait && correlation != 0 && listed.len() < MOST_LISTED {
                tracker.waits.add_wait(used);
                listed.extend(tracker.take(used.correlation, out).map(|details| (correlation, details)));
            }
            Ok(())
        })?;
        Ok(ListedWaits(listed))
    }

    /// Those of the call with this correlation. None unless it is a wait.
    #[inline]
    pub fn details(&self, correlation: u64) -> StringId {
        let found = self.0.binary_search_by_key(&correlation, |&(correlation, _)| correlation.into());
        found.map_or(StringId(0), |index| self.0[index].1)
    }
}
