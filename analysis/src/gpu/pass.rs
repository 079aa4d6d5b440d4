//! One pass over one rank's GPU work and the calls behind it.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline, Track};

use super::figures::Class;
use super::host::Host;
use super::idle::Missing;
use super::open_ranges::OpenRanges;
use super::tally::Tally;
use super::usage::{BlockingCopy, Usage};
use crate::union::Union;
use crate::window::Window;

/// The GPU work that a range launched, within the window.
#[derive(Clone, Copy, Default)]
pub struct RangeSum {
    pub launches: u64,
    /// Sums of lengths, by class.
    pub time_ns: [i64; 3],
}

/// Times are within the window.
pub struct RankUsage<'a> {
    pub rank: &'a Rank,
    pub gpus: BTreeMap<u32, Usage>,
    /// `None` stands for work outside any range, and no string for ranges beyond the limit.
    pub ranges: Tally<Option<StringId>, RangeSum>,
    pub waiting_for_gpu_ns: Option<i64>,
    /// The time in which any of its GPUs computed.
    pub compute_ns: i64,
    /// The time in NCCL's kernels while none did.
    pub exposed_communication_ns: i64,
    /// The time in NCCL, in MPI or after its exit while none did. `None` if it used neither.
    pub slack_ns: Option<i64>,
}

struct Pass<'a> {
    timeline: &'a Timeline,
    window: &'a Window,
    missing: Missing,
    pauses: Missing,
    open_ranges: OpenRanges<'a>,
    host: Host,
    gpus: BTreeMap<u32, Usage>,
    ranges: Tally<Option<StringId>, RangeSum>,
    kernels: Union,
    kernels_and_mpi: Union,
}

impl<'a> RankUsage<'a> {
    pub fn of(timeline: &Timeline, rank: &'a Rank, window: &Window) -> Result<RankUsage<'a>> {
        let (missing, open_ranges) = (Missing::of(rank), OpenRanges::of(timeline, rank));
        let (host, gpus, ranges, kernels, kernels_and_mpi) = Default::default();
        let mut pass = Pass {
            timeline,
            window,
            missing,
            pauses: Missing::pauses_of(rank),
            open_ranges,
            host,
            gpus,
            ranges,
            kernels,
            kernels_and_mpi,
        };

        // Two streams, so that a call comes before work that starts in the same nanosecond.
        let mut calls = timeline.events(rank, |it| matches!(it.kind, Kind::CudaApi | Kind::Mpi)).peekable();
        for work in timeline.events(rank, |track| track.kind.is_on_gpu()) {
            let (track, work) = work?;
            while let Some(call) = calls.next_if(|it| it.as_ref().map_or(true, |it| it.1.start <= work.start))
            {
                pass.add_call(call?)?;
            }
            pass.add_work(track, &work);
        }
        calls.try_for_each(|call| pass.add_call(call?))?;
        pass.host.advance(RunTime(i64::MAX), window);
        pass.kernels_and_mpi.add(rank.end_ns, window.end, |from, to| window.measure(from, to));

        let compute_ns = pass.host.compute.length_ns;
        let takes_part = pass.host.in_mpi_until.is_some() || pass.gpus.values().any(|it| it.busy_ns() > 0);
        Ok(RankUsage {
            rank,
            gpus: pass.gpus,
            ranges: pass.ranges,
            waiting_for_gpu_ns: pass.host.waiting_ns,
            compute_ns,
            exposed_communication_ns: pass.kernels.length_ns - compute_ns,
            slack_ns: takes_part.then_some(pass.kernels_and_mpi.length_ns - compute_ns),
        })
    }

    /// Its GPUs with work in the window.
    pub fn working_gpus(&self) -> impl Iterator<Item = (u32, &Usage)> {
        self.gpus.iter().map(|(&device, usage)| (device, usage)).filter(|(_, usage)| usage.busy_ns() > 0)
    }

    /// The GPU that sets its pace.
    pub fn busiest_gpu(&self) -> Option<&Usage> {
        self.working_gpus().map(|(_, usage)| usage).max_by_key(|usage| usage.busy_ns())
    }
}

impl Pass<'_> {
    fn add_call(&mut self, (track, call): (Track, Event)) -> Result<()> {
        let window = self.window;
        self.host.advance(call.start, window);
        if track.kind == Kind::Mpi {
            self.host.add_mpi(&call);
            self.kernels_and_mpi.add(call.start, call.end, |from, to| window.measure(from, to));
        } else {
            let range = self.open_ranges.at(track.thread, call.start)?;
            self.host.add_call(&call, self.timeline.string(call.name), range, window);
        }
        Ok(())
    }

    fn add_work(&mut self, track: Track, work: &Event) {
        let (window, class) = (self.window, Class::of(self.timeline, track.kind, work));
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
            self.kernels_and_mpi.add(work.start, work.end, measure);
        }
        if let time_ns @ 1.. = measure(work.start, work.end) {
            let sum = self.ranges.entry(launch.and_then(|launch| launch.range), Some(StringId(0)));
            sum.launches += 1;
            sum.time_ns[class as usize] += time_ns;
        }
    }

    fn blocking_copy(&mut self, copy: &Event) -> Option<BlockingCopy> {
        let name = self.timeline.string(copy.name);
        if !["HtoD", "DtoH", "HtoA", "AtoH"].iter().any(|direction| name.contains(direction)) {
            return None;
        }
        let is_pageable = self.timeline.string(copy.details).contains("\"pageable\"");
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
