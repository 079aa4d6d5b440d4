//! Works out what became of the work that a forced flush, or the end of the data, found without times.
//!
//! CUPTI never mentions such work again. It has ended if later work on its stream has, or if a call
//! that waits for the GPU has returned since. Otherwise it is stuck.

use std::collections::BTreeMap;

use rankscope_spool::gpu::{Task, Work};
use rankscope_trace::NodeTime;
use rankscope_trace::gpu_call::GpuCall;
use rustc_hash::FxHashMap;

/// A call that took this long was held up, and so returned as the work ended.
const HELD_UP_NS: i64 = 1_000_000;
/// Work that had run for this long at a forced flush was holding the rest up. After a shorter time the GPU
/// was making its way through a queue, and may have gone on unseen.
const STALLED_NS: i64 = 1_000_000_000;
/// CUDA blocks a launch once about a thousand are queued. Beyond this many, work is only counted.
const MAX_KEPT: usize = 1 << 16;

/// The work on one GPU whose times were given up.
#[derive(Clone)]
pub struct Stall {
    /// In order of launch. The first was running, since nothing else could hold it up.
    pub work: Vec<Work>,
    pub count: u64,
    /// The first was launched no earlier than this.
    pub since: NodeTime,
    /// When it was last found not to have ended.
    flushed: NodeTime,
    /// Whether any of it may have ended without that showing.
    pub may_have_ended: bool,
}

/// How a [`Stall`] ended.
#[derive(Clone, Copy)]
pub struct End {
    /// No later than this.
    pub time: NodeTime,
    /// Whether it was just then.
    pub is_exact: bool,
}

#[derive(Clone, Default)]
pub struct Stalls {
    /// By device.
    open: BTreeMap<u32, Stall>,
    /// The latest end on each device and stream.
    free: FxHashMap<(u32, u32), NodeTime>,
}

impl Stall {
    pub fn new(since: NodeTime, flushed: NodeTime) -> Stall {
        Stall { work: Vec::new(), count: 0, since, flushed, may_have_ended: false }
    }

    pub fn add(&mut self, work: Work, since: NodeTime) {
        (self.count, self.since) = (self.count + 1, self.since.min(since));
        if self.work.len() < MAX_KEPT {
            self.work.insert(self.work.partition_point(|it| it.correlation <= work.correlation), work);
        }
    }

    /// Whether it is known to be the first piece that has not ended, given when that began. Another GPU's work
    /// may be what holds its buffer back.
    pub fn is_first_stuck(&self, start: NodeTime, is_only_stall: bool) -> bool {
        match self.may_have_ended {
            true => self.count == 1 && is_only_stall,
            false => self.count == 1 || self.flushed - start >= STALLED_NS,
        }
    }

    /// Whether its whole length is that of its first piece, but for a copy or two behind it.
    pub fn is_one_kernel(&self) -> bool {
        let is_kernel = |work: &Work| matches!(work.task, Task::Kernel { .. });
        is_kernel(&self.work[0]) && !self.work[1..].iter().any(is_kernel)
    }
}

impl Stalls {
    pub fn add(&mut self, work: Work, since: NodeTime, flushed: NodeTime) -> &mut Stall {
        let stall = self.open.entry(work.device).or_insert_with(|| Stall::new(since, flushed));
        stall.flushed = flushed;
        stall.add(work, since);
        stall
    }

    /// Those on which work has ended, some of them more than once.
    pub fn devices(&self) -> impl Iterator<Item = u32> {
        self.free.keys().map(|&(device, _)| device)
    }

    /// The stall that this piece of work has shown to be over.
    pub fn after_work(&mut self, work: &Work, start: NodeTime, end: NodeTime) -> Option<(Stall, End)> {
        let stall = self.open.get(&work.device);
        if stall.is_some_and(|stall| stall.work[0].stream == work.stream && end > stall.flushed) {
            return self.open.remove(&work.device).map(|stall| (stall, End { time: start, is_exact: false }));
        }
        let free = self.free.entry((work.device, work.stream)).or_insert(end);
        *free = end.max(*free);
        None
    }

    /// Those that the return of this call has. Its record does not say which GPU or stream it waited
    /// for, so it counts for all: better to miss a hang than to invent one.
    pub fn after_call(&mut self, call: GpuCall, start: NodeTime, end: NodeTime) -> Vec<(Stall, End)> {
        if self.open.is_empty() || !call.blocks() {
            return Vec::new();
        }
        let over: Vec<u32> = self.open.iter().filter(|(_, it)| end > it.flushed).map(|(&it, _)| it).collect();
        let end = End { time: end, is_exact: over.len() == 1 && end - start > HELD_UP_NS };
        over.iter().filter_map(|device| self.open.remove(device)).map(|stall| (stall, end)).collect()
    }

    /// When the first that is open may have begun.
    pub fn since(&self) -> Option<NodeTime> {
        self.open.values().map(|stall| stall.since).min()
    }

    pub fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Those that nothing has shown to be over.
    pub fn take_open(&mut self) -> Vec<Stall> {
        std::mem::take(&mut self.open).into_values().collect()
    }

    /// When the first piece could begin: once launched, and once its stream was free. No later work may have
    /// ended there.
    pub fn start_of(&self, stall: &Stall, launched: Option<NodeTime>) -> NodeTime {
        let free = self.free.get(&(stall.work[0].device, stall.work[0].stream)).copied();
        launched.unwrap_or(stall.since).max(free.unwrap_or_default()).min(stall.flushed)
    }
}
