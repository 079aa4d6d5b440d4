//! What samples say about the thread that sets a rank's pace: whether it had a core, and what code it ran.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use anyhow::Result;
use rankscope_trace::cpu::Method;
use rankscope_trace::timeline::{Bounds, Rank};
use rankscope_trace::{Event, RunTime, StackId, State, Timeline};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::measure::files::{FileTime, FileWatch};
use crate::measure::hotspots::own_frames;
use crate::measure::polling::Polling;
use crate::measure::python::{self, Doing};
use crate::measure::window::Window;

/// How many parts the window is cut into, since a rank may lack a core for only some of it.
pub const PARTS: usize = 16;
const MOST_FUNCTIONS: usize = 96;

/// Times are within the window.
#[derive(Default, Serialize, Deserialize)]
pub struct MainThread {
    pub parts: [CoreTime; PARTS],
    pub files: FileTime,
    /// In a data loader of PyTorch's.
    pub loading_ns: i64,
    /// The functions that hold most of its time outside MPI, with all that they call: a hash of the name, and a share.
    pub functions: Vec<(u64, f64)>,
    /// How many samples those rest on.
    pub stacks: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CoreTime {
    pub on_cpu_ns: i64,
    pub runnable_ns: i64,
    /// Outside MPI: in any state, and without a core.
    pub work_ns: i64,
    pub work_runnable_ns: i64,
}

impl CoreTime {
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a CoreTime>) -> CoreTime {
        parts.into_iter().fold(CoreTime::default(), |sum, part| CoreTime {
            on_cpu_ns: sum.on_cpu_ns + part.on_cpu_ns,
            runnable_ns: sum.runnable_ns + part.runnable_ns,
            work_ns: sum.work_ns + part.work_ns,
            work_runnable_ns: sum.work_runnable_ns + part.work_runnable_ns,
        })
    }

    /// Of the time in which it wanted a core, the share in which it had none.
    pub fn lack(&self) -> f64 {
        self.runnable_ns as f64 / (self.on_cpu_ns + self.runnable_ns).max(1) as f64
    }
}

impl MainThread {
    /// `None` if the rank has no samples with times.
    pub fn of(
        timeline: &Timeline,
        rank: &Rank,
        window: &Window,
        polling: &Polling,
        thread: u32,
    ) -> Result<Option<MainThread>> {
        if timeline.sampling(rank).method != Some(Method::Perf) {
            return Ok(None);
        }
        let (mut main, mut stacks) = (MainThread::default(), FxHashMap::<StackId, i64>::default());
        let (mut calls, mut call, mut in_mpi_until) =
            (polling.calls(timeline, rank, Bounds::ALL), Event::default(), RunTime(i64::MIN));
        let mut files = FileWatch::new(timeline, rank)?;
        for sample in timeline.samples_between(rank, window.start, window.end) {
            let sample = sample?;
            if sample.thread != thread || !window.contains(sample.time) {
                continue;
            }
            while calls.start()?.is_some_and(|start| start <= sample.time)
                && let Some(track) = calls.read(&mut call)?
            {
                if track.thread == Some(thread) {
                    in_mpi_until = call.end;
                }
            }
            let (part, ns) = (&mut main.parts[window.part(sample.time, PARTS)], sample.weight_ns);
            let runnable_ns = if sample.state == State::Runnable { ns } else { 0 };
            part.on_cpu_ns += if sample.state.is_on_cpu() { ns } else { 0 };
            part.runnable_ns += runnable_ns;
            files.add(&sample, sample.time <= in_mpi_until);
            if sample.time > in_mpi_until {
                part.work_ns += ns;
                part.work_runnable_ns += runnable_ns;
                if sample.stack != StackId(0) {
                    *stacks.entry(sample.stack).or_default() += ns;
                    main.stacks += 1;
                }
            }
        }
        if python::is_used(timeline) {
            let is_loading =
                |stack| matches!(python::doing(timeline, stack), Some(Doing::Loading | Doing::Fetch));
            main.loading_ns = stacks.iter().filter(|(stack, _)| is_loading(**stack)).map(|(_, ns)| ns).sum();
        }
        (main.functions, main.files) = (functions(timeline, &stacks), files.finish());
        Ok(Some(main))
    }

    /// The time outside MPI in a function and all that it calls. Zero for one that has little.
    pub fn time_in(&self, function: &str) -> f64 {
        let share = self.functions.iter().find(|(hash, _)| *hash == FxBuildHasher.hash_one(function));
        share.map_or(0.0, |(_, share)| share * self.whole().work_ns as f64)
    }

    pub fn whole(&self) -> CoreTime {
        CoreTime::sum(&self.parts)
    }
}

fn functions(timeline: &Timeline, stacks: &FxHashMap<StackId, i64>) -> Vec<(u64, f64)> {
    let mut times: FxHashMap<&str, i64> = FxHashMap::default();
    for (&stack, &ns) in stacks {
        let names: FxHashSet<&str> = own_frames(timeline, stack).map(|frame| frame.function).collect();
        names.into_iter().for_each(|name| *times.entry(name).or_default() += ns);
    }
    let mut times: Vec<(&str, i64)> = times.into_iter().collect();
    times.sort_unstable_by_key(|&(name, ns)| (Reverse(ns), name));
    let all_ns = stacks.values().sum::<i64>().max(1) as f64;
    let share = |(name, ns)| (FxBuildHasher.hash_one(name), ns as f64 / all_ns);
    times.into_iter().take(MOST_FUNCTIONS).map(share).collect()
}
