//! Turns GPU records into events.

mod captures;
mod details;
mod held;
mod nesting;
mod pauses;
mod stalls;
#[cfg(test)]
mod tests;
mod untimed;

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_spool::GpuDevice;
use rankscope_spool::gpu::{Activity, Held, Record, Task, Work};
use rankscope_symbols::cuda_names as names;
use rankscope_trace::details::WorkDetails;
use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::stream_wait::{EventUse, StreamWaitTracker};
use rankscope_trace::{Event, Gap, Gpu, Kind, Loss, NodeTime, ProcessInfo, RankWriter, StringId, Track};
use rustc_hash::FxHashMap;

use self::captures::Captures;
use self::details::Timing;
use self::held::Copies;
use self::nesting::{OuterCalls, TimedCall};
use self::pauses::Pauses;
use self::stalls::Stalls;
use super::nccl::{self, NcclEvents};

#[derive(Clone, Default)]
pub struct GpuEvents {
    /// All work goes through here, since an NCCL call may have caused it.
    pub nccl: NcclEvents,
    texts: FxHashMap<u32, Name>,
    details: FxHashMap<WorkDetails, StringId>,
    devices: BTreeMap<u32, Gpu>,
    calls: OuterCalls,
    gaps: Vec<Gap>,
    pub pauses: Pauses,
    pub captures: Captures,
    /// The latest end of a CUDA call. Buffers come back in order, or else as copies.
    delivered: Option<NodeTime>,
    stalls: Stalls,
    pub copies: Copies,
    /// Whether the work that does not communicate is missing.
    pub is_light: bool,
    stream_waits: StreamWaitTracker,
    last_device_wait: Option<DeviceWait>,
}

/// The name of a kernel or a call.
#[derive(Clone)]
struct Name {
    /// As it was recorded.
    text: String,
    /// What it means, if it is a call's.
    call: GpuCall,
    /// Its number, once an event has used it.
    id: Option<StringId>,
}

/// A call that returned once all that had been launched before it had ended.
#[derive(Clone, Copy)]
struct DeviceWait {
    correlation: u32,
    end: NodeTime,
}

impl GpuEvents {
    pub fn define_text(&mut self, id: u32, text: String) {
        self.texts.insert(id, Name { call: GpuCall::of(&text), text, id: None });
    }

    pub fn define_device(&mut self, GpuDevice { device, uuid, name, properties }: GpuDevice) {
        self.devices.insert(device, Gpu { device, uuid, name, properties, ..Gpu::default() });
    }

    pub fn add(&mut self, writer: &mut RankWriter, words: &[u64]) -> Result<()> {
        Held::read(words).into_iter().for_each(|held| self.copies.add(held));
        Record::read(words).map_or(Ok(()), |record| self.add_record(writer, record))
    }

    fn add_record(&mut self, writer: &mut RankWriter, record: Record) -> Result<()> {
        let (start, end) = (NodeTime::from_ns(record.start_ns), NodeTime::from_ns(record.end_ns));
        match record.activity {
            Activity::Work(work) => {
                self.copies.note_work(&work, start);
                if self.captures.is_any() && !self.is_collective(&work) {
                    self.captures.note_work(start);
                }
                if let Some((stall, end)) = self.stalls.after_work(&work, start, end) {
                    self.add_ended(writer, stall, end)?;
                }
                self.add_work(writer, start, end, work, Timing::Measured)
            }
            Activity::Running(work) => {
                self.stalls.add(work, start, end);
                Ok(())
            }
            Activity::Link(link) => {
                let (event, correlation) = (link.event.into(), link.correlation.into());
                let used = EventUse { event, stream: link.stream, correlation };
                if link.is_wait {
                    self.stream_waits.add_wait(used)
                } else {
                    self.stream_waits.add_record(used)
                }
                Ok(())
            }
            Activity::Call(call) => {
                self.delivered = self.delivered.max(Some(end));
                let meaning = self.texts.get(&call.name).map_or(GpuCall::Other, |name| name.call);
                if meaning == GpuCall::DeviceSynchronise {
                    let later = self.last_device_wait.filter(|it| it.correlation > call.correlation);
                    self.last_device_wait = later.or(Some(DeviceWait { correlation: call.correlation, end }));
                }
                let is_launch = meaning == GpuCall::KernelLaunch;
                let middle = NodeTime(start.0.midpoint(end.0));
                self.nccl.add_cuda_call(writer, (call.thread, middle), call.correlation.into(), is_launch)?;
                for (stall, end) in self.stalls.after_call(meaning, start, end) {
                    self.add_ended(writer, stall, end)?;
                }
                let due = self.calls.add(TimedCall { start, end, call });
                due.map_or(Ok(()), |call| self.add_call(writer, call))
            }
            Activity::Lost(events) => {
                self.add_loss(start, end.max(start), events);
                Ok(())
            }
        }
    }

    fn add_loss(&mut self, start: NodeTime, end: NodeTime, events: u64) {
        // The flush that finds a stall may cut off the call that waits for it, which spoils no kernel.
        let cause = if start == end && self.stalls.is_any_open() { Loss::Untimed } else { Loss::Cupti };
        let is_continued = |last: &&mut Gap| last.cause == cause && (last.start..=last.end).contains(&start);
        match self.gaps.last_mut().filter(is_continued) {
            // A job that drops records for hours has one gap, and not one for each flush.
            Some(last) => {
                (last.end, last.events) = (last.end.max(end), last.events.map(|it| it.saturating_add(events)))
            }
            None => self.gaps.push(Gap { start, end, events: Some(events), cause }),
        }
    }

    /// As [`Builder::settle`](super::rank::Builder::settle).
    pub fn settle(&mut self, writer: &mut RankWriter, time: NodeTime) -> Result<NodeTime> {
        let time = self.copies.since().into_iter().chain(self.stalls.since()).fold(time, NodeTime::min);
        let known = self.delivered.filter(|_| !self.pauses.is_paused()).map_or(time, |it| it.min(time));
        while let Some(call) = self.calls.take_ended_by(known) {
            self.add_call(writer, call)?;
        }
        let lost_until = self.gaps.last().map(|gap| gap.end);
        Ok(self.nccl.settle(writer, known, lost_until)?.map_or(time, |held| held.min(time)))
    }

    pub fn finish(mut self, writer: &mut RankWriter, info: &mut ProcessInfo) -> Result<()> {
        // Past the size budget, nothing says that a buffer has come back.
        if info.detail_end.is_none() {
            self.add_copies(writer, info.end)?;
        }
        self.add_stuck_work(writer, info)?;
        std::mem::take(&mut self.calls).finish().try_for_each(|call| self.add_call(writer, call))?;
        self.nccl.finish(writer, info.detail_end.is_none().then_some(info.end))?;
        if self.gaps.iter().any(|gap| gap.cause == Loss::Cupti) {
            info.warnings.push(
                "CUPTI dropped GPU records or gave them no times, as it does for work that is still running at \
                 exit. They are counted as lost"
                    .into(),
            );
        }
        info.gaps.extend(self.gaps);
        self.pauses.finish(info);
        info.captures = self.captures.finish(info.end);
        info.gpus = self.devices.into_values().collect();
        Ok(())
    }

    fn add_work(
        &mut self,
        writer: &mut RankWriter,
        start: NodeTime,
        end: NodeTime,
        work: Work,
        timing: Timing,
    ) -> Result<()> {
        self.pauses.note_work(start);
        let (kind, name, bytes) = match work.task {
            Task::Kernel { name, .. } => (Kind::Kernel, self.name(writer, name, names::kernel), None),
            Task::Copy { bytes, route } => {
                (Kind::Memcpy, writer.intern(names::copy(route.direction)), Some(bytes))
            }
            Task::Memset { bytes } => (Kind::Memset, writer.intern("Memset"), Some(bytes)),
        };
        let details = *self
            .details
            .entry(details::of(&work, timing))
            .or_insert_with_key(|details| writer.intern_details(details));
        let correlation = work.correlation.into();
        let unfinished = timing.is_unfinished();
        let event = Event { name, start, end, bytes, correlation, details, unfinished, ..Event::default() };
        let track = Track::on_stream(kind, work.device, work.stream);
        let node = (work.graph != 0).then_some((work.graph, work.node));
        self.nccl.add_work(writer, nccl::Work { track, event, node })
    }

    fn add_call(&mut self, writer: &mut RankWriter, TimedCall { start, end, call }: TimedCall) -> Result<()> {
        let name = self.name(writer, call.name, names::call);
        let correlation = call.correlation.into();
        let details =
            self.stream_waits.take(correlation).map_or(StringId(0), |wait| writer.intern_details(&wait));
        let event = Event { name, start, end, correlation, details, ..Event::default() };
        writer.add(Track::on_thread(Kind::CudaApi, call.thread), event)
    }

    fn name(&mut self, writer: &mut RankWriter, id: u32, spell: fn(&str) -> String) -> StringId {
        match self.texts.get_mut(&id).filter(|name| !name.text.is_empty()) {
            Some(Name { text, id, .. }) => *id.get_or_insert_with(|| writer.intern(&spell(text))),
            None => writer.intern("(unnamed)"),
        }
    }
}
