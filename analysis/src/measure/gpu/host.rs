//! What a rank's host did: the calls that gave its GPUs work, and those that waited for them.

use std::collections::VecDeque;

use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::launches::Launches;
use rankscope_trace::{Event, RunTime, StringId};

use crate::math::union::Union;
use crate::measure::window::Window;

/// How many waits of other threads can lie within one wait and still be counted once.
const MAX_ENCLOSED: usize = 4096;

/// A CUDA call.
#[derive(Clone, Copy)]
pub struct Call {
    pub name: StringId,
    pub start: RunTime,
    pub end: RunTime,
    pub range: Option<StringId>,
    /// Whether it is known to block until the GPU has caught up.
    pub blocks: bool,
}

/// A wait during which the GPUs computed. Without it, the host would be that much further on.
#[derive(Clone, Copy)]
pub struct Wait {
    pub call: Call,
    pub compute_ns: i64,
    /// When MPI was next called. From there on the wait had a purpose: the data was to be sent.
    pub needed_from: Option<RunTime>,
}

#[derive(Default)]
pub struct Host {
    pub calls: Launches<Call>,
    /// The time in waits within the window, over all threads. `None` until a call has been seen.
    pub waiting_ns: Option<i64>,
    /// The latest of those that ended.
    pub wait: Option<Wait>,
    /// When the latest wait of any length ended.
    pub waited_until: Option<RunTime>,
    /// When the latest MPI call ends.
    pub in_mpi_until: Option<RunTime>,
    /// All compute on the rank's GPUs, within the window.
    pub compute: Union,
    /// Calls that may turn out to wait, with their correlation and the compute before their start. The
    /// next to end is last.
    running: Vec<(Call, u64, i64)>,
    /// The latest stretches of waiting, apart and in order.
    stretches: VecDeque<(RunTime, RunTime)>,
}

impl Host {
    pub fn add_call(&mut self, event: &Event, meaning: GpuCall, range: Option<StringId>, window: &Window) {
        let blocks = meaning.blocks();
        let call = Call { name: event.name, start: event.start, end: event.end, range, blocks };
        self.waiting_ns.get_or_insert(0);
        self.calls.add(event.correlation, call);
        if blocks || meaning == GpuCall::Copy {
            let place = self.running.partition_point(|it| (it.0.end, it.1) > (call.end, event.correlation));
            self.running.insert(place, (call, event.correlation, self.compute_before(call.start, window)));
        }
    }

    pub fn add_mpi(&mut self, event: &Event) {
        self.in_mpi_until = self.in_mpi_until.max(Some(event.end));
        if let Some(wait) = &mut self.wait {
            wait.needed_from.get_or_insert(event.start);
        }
    }

    /// A copy from or to pageable memory blocks even a call that is named asynchronous. This is how
    /// PyTorch's `.item()` waits: the `cudaStreamSynchronize` that follows has nothing left to do.
    pub fn note_pageable_copy(&mut self, correlation: u64) {
        if let Some(call) = self.calls.get_mut(correlation) {
            call.blocks = true;
        }
    }

    /// Settles the calls that have returned by `now`, before which all GPU work has been added.
    #[inline]
    pub fn advance(&mut self, now: RunTime, window: &Window) {
        while let Some((call, correlation, compute_before)) = self.running.pop_if(|it| it.0.end <= now) {
            if call.blocks || self.calls.get(correlation).is_some_and(|known| known.blocks) {
                self.add_wait(call, self.compute_before(call.end, window) - compute_before, window);
            }
        }
    }

    fn add_wait(&mut self, call: Call, compute_ns: i64, window: &Window) {
        let (mut start, mut waiting_ns) = (call.start, self.waiting_ns.unwrap_or(0));
        while let Some(&(from, to)) = self.stretches.back().filter(|&&(_, to)| to > start) {
            self.stretches.pop_back();
            (start, waiting_ns) = (start.min(from), waiting_ns - window.measure(from, to));
        }
        if self.stretches.len() == MAX_ENCLOSED {
            self.stretches.pop_front();
        }
        self.stretches.push_back((start, call.end));
        self.waiting_ns = Some(waiting_ns + window.measure(start, call.end));
        self.waited_until = Some(call.end);
        if compute_ns > 0 {
            self.wait = Some(Wait { call, compute_ns, needed_from: None });
        }
    }

    /// No kernel that has been added may start after `time`.
    fn compute_before(&self, time: RunTime, window: &Window) -> i64 {
        self.compute.length_ns - window.measure(time, self.compute.covered_until())
    }
}
