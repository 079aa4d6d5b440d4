//! Sorts one rank's samples into work and waiting.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{StackId, State, Timeline};
use rustc_hash::FxHashMap;

use super::open_calls::OpenCalls;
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
    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<RankWork> {
        let mut work = RankWork::default();
        let mut calls = OpenCalls::of(timeline, rank);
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
            let by_stack =
                || *stack_waits.entry(sample.stack).or_insert_with(|| role::waiting(timeline, sample.stack));
            match calls.around(&sample)?.map(|call| call.wait).or_else(by_stack) {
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
