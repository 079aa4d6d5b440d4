//! Sorts one rank's samples into work and waiting.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StackId, State, StringId, Timeline};
use rustc_hash::FxHashMap;

use super::role::{self, Wait};

#[derive(Default)]
pub struct RankWork {
    pub threads: FxHashMap<u32, ThreadWork>,
    pub samples: u64,
    /// By [`Wait`].
    pub waits_ns: [i64; 4],
    pub io_ns: i64,
}

#[derive(Default)]
pub struct ThreadWork {
    pub stacks: FxHashMap<(StackId, State), i64>,
    pub runnable_ns: i64,
}

impl RankWork {
    /// The calls that the probe recorded settle what a stack cannot: a sample in the kernel may have
    /// none, and a statically linked CUDA runtime may have no names.
    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<RankWork> {
        let mut work = RankWork::default();
        let mut calls = timeline.cursor(rank, |track| matches!(track.kind, Kind::Mpi | Kind::CudaApi));
        let mut call = Event::default();
        let mut waits_until: FxHashMap<Option<u32>, (RunTime, Wait)> = FxHashMap::default();
        let mut gpu_waits: FxHashMap<StringId, bool> = FxHashMap::default();
        let mut stack_waits: FxHashMap<StackId, Option<Wait>> = FxHashMap::default();
        for sample in timeline.samples(rank) {
            let sample = sample?;
            match sample.state {
                State::Runnable => {
                    work.threads.entry(sample.thread).or_default().runnable_ns += sample.weight_ns
                }
                State::Io => work.io_ns += sample.weight_ns,
                State::Asleep | State::Running | State::Kernel => {}
            }
            if !sample.state.is_on_cpu() || sample.weight_ns == 0 {
                continue;
            }
            while calls.start()?.is_some_and(|start| start <= sample.time)
                && let Some(track) = calls.read(&mut call)?
            {
                let is_gpu_wait = || role::is_gpu_wait(timeline.string(call.name));
                if call.end >= sample.time
                    && (track.kind == Kind::Mpi || *gpu_waits.entry(call.name).or_insert_with(is_gpu_wait))
                {
                    let wait = (call.end, if track.kind == Kind::Mpi { Wait::Mpi } else { Wait::Gpu });
                    waits_until.entry(track.thread).and_modify(|it| *it = wait.max(*it)).or_insert(wait);
                }
            }
            let in_call = waits_until.get(&Some(sample.thread)).filter(|(end, _)| *end >= sample.time);
            let by_stack =
                || *stack_waits.entry(sample.stack).or_insert_with(|| role::waiting(timeline, sample.stack));
            match in_call.map(|&(_, wait)| wait).or_else(by_stack) {
                Some(wait) => work.waits_ns[wait as usize] += sample.weight_ns,
                None => {
                    let stack = (sample.stack, sample.state);
                    *work.threads.entry(sample.thread).or_default().stacks.entry(stack).or_default() +=
                        sample.weight_ns;
                    work.samples += 1;
                }
            }
        }
        Ok(work)
    }
}
