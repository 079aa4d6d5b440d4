//! One pass over one rank's GPU work and the calls behind it.

use std::collections::BTreeMap;

use rankscope_trace::details::WorkDetails;
use rankscope_trace::gpu_call::Direction;
use rankscope_trace::timeline::Rank;
use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline, Track};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::figures::Class;
use super::host::Host;
use super::idle::Missing;
use super::open_ranges::OpenRanges;
use super::tally::Tally;
use super::usage::{BlockingCopy, Usage};
use crate::math::union::Union;
use crate::measure::of_rank::OfRank;
use crate::measure::window::Window;

/// The GPU work that a range launched, within the window.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RangeSum {
    pub launches: u64,
    /// Sums of lengths, by class.
    pub time_ns: [i64; 3],
}

pub type RankUsage<'a> = OfRank<'a, GpuSums>;

/// Times are within the window.
#[derive(Serialize, Deserialize)]
pub struct GpuSums {
    pub gpus: BTreeMap<u32, Box<Usage>>,
    /// `None` stands for work outside any range, and no string for ranges beyond the limit.
    pub ranges: Tally<Option<StringId>, RangeSum>,
    pub waiting_for_gpu_ns: Option<i64>,
    /// The time in which any of its GPUs computed.
    pub compute_ns: i64,
    /// The time in NCCL's kernels while none did.
    pub exposed_communication_ns: i64,
}

pub struct Pass<'a> {
    timeline: &'a Timeline,
    window: &'a Window,
    missing: Missing,
    pauses: Missing,
    open_ranges: OpenRanges<'a>,
    host: Host,
    gpus: BTreeMap<u32, Box<Usage>>,
    ranges: Tally<Option<StringId>, RangeSum>,
    kernels: Union,
    /// By name and details, whether a copy between host and GPU is of pageable memory. `None` for others.
    copies: FxHashMap<(StringId, StringId), Option<bool>>,
}

impl GpuSums {
    /// Its GPUs with work in the window.
    pub fn working_gpus(&self) -> impl Iterator<Item = (u32, &Usage)> {
        self.gpus.iter().map(|(&device, usage)| (device, &**usage)).filter(|(_, usage)| usage.busy_ns() > 0)
    }

    /// The GPU that sets its pace.
    pub fn busiest_gpu(&self) -> Option<&Usage> {
        self.working_gpus().map(|(_, usage)| usage).max_by_key(|usage| usage.busy_ns())
    }
}

impl<'a> Pass<'a> {
    pub fn new(timeline: &'a Timeline, rank: &'a Rank, window: &'a Window) -> Pass<'a> {
        let (host, gpus, ranges, kernels, copies) = Default::default();
        Pass {
            timeline,
            window,
            missing: Missing::of(rank),
            pauses: Missing::pauses_of(rank),
            open_ranges: OpenRanges::of(timeline, rank),
            host,
            gpus,
            ranges,
            kernels,
            copies,
        }
    }

    /// Events come in order of start, and a call before work that starts in the same nanosecond.
    #[inline]
    pub fn add(&mut self, track: &Track, event: &Event, words: &mut Vocabulary) {
        let window = self.window;
        match track.kind {
            Kind::Range => self.open_ranges.add(track.thread, event),
            Kind::Mpi | Kind::Gloo => {
                self.host.advance(event.start, window);
                self.host.add_mpi(event);
            }
            Kind::CudaApi => {
                self.host.advance(event.start, window);
                let range = self.open_ranges.at(track.thread, event.start);
                self.host.add_call(event, words.meaning(event.name).gpu_call(), range, window);
            }
            kind => self.add_work(track, event, Class::of(words, kind, event)),
        }
    }

    pub fn finish(mut self) -> GpuSums {
        let window = self.window;
        self.host.advance(RunTime(i64::MAX), window);
        let compute_ns = self.host.compute.length_ns;
        GpuSums {
            gpus: self.gpus,
            ranges: self.ranges,
            waiting_for_gpu_ns: self.host.waiting_ns,
            compute_ns,
            exposed_communication_ns: self.kernels.length_ns - compute_ns,
        }
    }

    fn add_work(&mut self, track: &Track, work: &Event, class: Class) {
        let window = self.window;
        let copy = if track.kind == Kind::Memcpy { self.blocking_copy(work) } else { None };
        self.host.advance(work.start, window);
        let launch = self.host.calls.get(work.correlation).copied();

        let usage = self.gpus.entry(track.device.unwrap_or_default()).or_default();
        if let Some((_, last)) = usage.figures.span()
            && last < work.start
            && self.pauses.touches(last, work.start)
        {
            usage.figures.unrecorded_ns += work.start - last;
        }
        if let Some(launch) = &launch {
            usage.add_idle(work, launch, &self.host, &self.missing, window);
        }
        usage.add(class, work, copy, window);

        let measure = |from, to| window.measure(from, to);
        if class == Class::Compute {
            self.host.compute.add(work.start, work.end, measure);
        }
        if class != Class::Memory {
            self.kernels.add(work.start, work.end, measure);
        }
        if let time_ns @ 1.. = measure(work.start, work.end) {
            let sum = self.ranges.entry(launch.and_then(|launch| launch.range), Some(StringId(0)));
            sum.launches += 1;
            sum.time_ns[class as usize] += time_ns;
        }
    }

    fn blocking_copy(&mut self, copy: &Event) -> Option<BlockingCopy> {
        let is_pageable = (*self.copies.entry((copy.name, copy.details)).or_insert_with(|| {
            let is_pageable =
                || self.timeline.details(copy.details).as_ref().is_some_and(WorkDetails::is_pageable);
            Direction::of(self.timeline.string(copy.name)).map(|_| is_pageable())
        }))?;
        if is_pageable {
            self.host.note_pageable_copy(copy.correlation);
        }
        let call = self.host.calls.get(copy.correlation);
        (is_pageable || call.is_some_and(|call| call.blocks)).then(|| BlockingCopy {
            name: copy.name,
            is_pageable,
            call: call.map(|call| call.name),
            range: call.and_then(|call| call.range),
        })
    }
}
