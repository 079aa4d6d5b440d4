//! What the probe read from buffers that CUPTI never handed back, because the process was killed first
//! or is still running.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_spool::gpu::{Activity, Held, Record, Work};
use rankscope_trace::{NodeTime, RankWriter};
use rustc_hash::FxHashMap;

use super::GpuEvents;
use super::stalls::{End, Stall};

#[derive(Clone, Default)]
pub struct Copies {
    /// By buffer and place.
    records: BTreeMap<(u32, u32), Record>,
    /// By device and stream.
    streams: FxHashMap<(u32, u32), Stream>,
    /// Whether this CUPTI has been seen to give work its times while the buffer is held. Only then is work
    /// without them known not to have ended.
    shows_times: bool,
}

/// Work has ended once work that was launched later on its stream has started.
#[derive(Clone, Default)]
struct Stream {
    /// The last to be launched of the work that has its times.
    latest: Option<Started>,
    /// The last launch without times, by buffer, until it has been passed.
    waiting: BTreeMap<u32, u32>,
    /// What passed it, by buffer.
    passed_by: BTreeMap<u32, Started>,
}

#[derive(Clone, Copy)]
struct Started {
    correlation: u32,
    time: NodeTime,
}

impl Copies {
    pub fn add(&mut self, held: Held) {
        match held {
            Held::Copy { buffer, index, record } => {
                self.shows_times |= matches!(record.activity, Activity::Work(_));
                if let Activity::Running(work) = record.activity {
                    let stream = self.streams.entry((work.device, work.stream)).or_default();
                    stream.waiting.insert(buffer, work.correlation);
                    stream.pass();
                }
                self.records.insert((buffer, index), record);
            }
            Held::Returned { buffer } => {
                self.records.retain(|&(number, _), _| number != buffer);
                for stream in self.streams.values_mut() {
                    stream.waiting.remove(&buffer);
                    stream.passed_by.remove(&buffer);
                }
            }
        }
    }

    /// Notes work that has its times.
    pub fn note_work(&mut self, work: &Work, start: NodeTime) {
        let stream = self.streams.entry((work.device, work.stream)).or_default();
        if stream.latest.is_none_or(|latest| latest.correlation < work.correlation) {
            stream.latest = Some(Started { correlation: work.correlation, time: start });
            stream.pass();
        }
    }

    /// When the first record of a buffer that has not come back begins.
    pub fn since(&self) -> Option<NodeTime> {
        self.records.values().map(|record| NodeTime::from_ns(record.start_ns)).min()
    }

    /// Records are missing, and one may have said that a buffer came back.
    pub fn forget(&mut self) {
        self.records.clear();
        self.streams.clear();
    }

    /// A time by which later work on its stream shows it to have ended.
    fn ended_by(&self, buffer: u32, work: &Work) -> Option<NodeTime> {
        let stream = self.streams.get(&(work.device, work.stream))?;
        let mut later = stream.passed_by.get(&buffer).into_iter().chain(&stream.latest);
        later.find(|it| it.correlation > work.correlation).map(|it| it.time)
    }
}

impl Stream {
    fn pass(&mut self) {
        let Some(latest) = self.latest else { return };
        self.waiting.retain(|&buffer, &mut correlation| {
            let is_passed = correlation < latest.correlation;
            self.passed_by.extend(is_passed.then_some((buffer, latest)));
            !is_passed
        });
    }
}

impl GpuEvents {
    /// Takes the copies for the buffers themselves. `end` is that of the data.
    pub(super) fn add_copies(&mut self, writer: &mut RankWriter, end: NodeTime) -> Result<()> {
        let mut untimed: Vec<(u32, Work, NodeTime)> = Vec::new();
        for ((buffer, _), record) in std::mem::take(&mut self.copies.records) {
            match record.activity {
                Activity::Running(work) => untimed.push((buffer, work, NodeTime::from_ns(record.start_ns))),
                _ => self.add_record(writer, record)?,
            }
        }
        // A call that waited for the whole GPU does not say which one.
        let devices: BTreeSet<u32> =
            untimed.iter().map(|(_, work, _)| work.device).chain(self.stalls.devices()).collect();
        let device_wait = self.last_device_wait.filter(|_| devices.len() == 1);
        // By buffer and device.
        let mut ended: BTreeMap<(u32, u32), (Stall, NodeTime)> = BTreeMap::new();
        for (buffer, work, since) in untimed {
            let waited_for =
                device_wait.filter(|wait| work.correlation < wait.correlation).map(|wait| wait.end);
            match self.copies.ended_by(buffer, &work).into_iter().chain(waited_for).min() {
                Some(time) => {
                    let (stall, by) =
                        ended.entry((buffer, work.device)).or_insert((Stall::new(since, time), time));
                    stall.add(work, since);
                    *by = time.max(*by);
                }
                None => self.stalls.add(work, since, end).may_have_ended |= !self.copies.shows_times,
            }
        }
        ended
            .into_values()
            .try_for_each(|(stall, time)| self.add_passed(writer, stall, End { time, is_exact: false }))
    }
}
