//! What one rank's samples say: where it worked, and whether it had a core.

use anyhow::Result;
use rankscope_analysis::hotspots;
use rankscope_trace::cpu::Method;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{StackId, State, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

const MAX_CALLERS: usize = 3;
/// A thread is busy if it has this share of the CPU time of its rank's busiest, which a stray process cannot change.
const BUSY: f64 = 0.25;

/// A function, and how it was reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallPath {
    /// As its part is named.
    pub function: String,
    /// Its nearest callers that have names, the outermost first. `main` says nothing, and is left out.
    pub callers: Vec<String>,
}

/// The time for which a main thread wanted a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoreTime {
    /// It had one.
    pub on_cpu_ns: i64,
    /// It had none.
    pub runnable_ns: i64,
}

pub(crate) struct Sampled {
    /// Its time outside MPI.
    pub paths: FxHashMap<CallPath, i64>,
    /// `None` unless the samples tell a thread's states apart.
    pub cores: Option<CoreTime>,
    pub busy_threads: u32,
}

impl Sampled {
    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<Sampled> {
        let (mut by_stack, mut by_thread) = (FxHashMap::<StackId, i64>::default(), FxHashMap::default());
        let mut runnable_ns = 0;
        for sample in timeline.samples(rank) {
            let sample = sample?;
            let is_main = sample.thread == rank.pid;
            // An idle thread sleeps for as long as the run lasts, and would seem to be the cause of any slowdown.
            if sample.state.is_on_cpu() || is_main {
                *by_stack.entry(sample.stack).or_default() += sample.weight_ns;
            }
            if sample.state.is_on_cpu() {
                *by_thread.entry(sample.thread).or_insert(0) += sample.weight_ns;
            } else if is_main && sample.state == State::Runnable {
                runnable_ns += sample.weight_ns;
            }
        }
        let mut paths = FxHashMap::default();
        for (stack, time_ns) in by_stack {
            if let Some(path) = CallPath::of_work(timeline, stack) {
                *paths.entry(path).or_default() += time_ns;
            }
        }
        let on_cpu_ns = by_thread.get(&rank.pid).copied().unwrap_or(0);
        let busy_ns = BUSY * by_thread.values().copied().max().unwrap_or(0) as f64;
        Ok(Sampled {
            paths,
            cores: (timeline.sampling(rank).method == Some(Method::Perf))
                .then_some(CoreTime { on_cpu_ns, runnable_ns }),
            busy_threads: by_thread.values().filter(|&&ns| ns as f64 >= busy_ns).count() as u32,
        })
    }
}

impl CallPath {
    fn of_work(timeline: &Timeline, stack: StackId) -> Option<CallPath> {
        let is_work = hotspots::waiting(timeline, stack).is_none();
        let frame = hotspots::user_frame(timeline, stack).filter(|_| is_work)?;
        // A function with no symbol is known by its address, which is another one after each build.
        let function = if frame.named { frame.function.into() } else { format!("[{}]", frame.module_name()) };
        let mut callers: Vec<String> = Vec::new();
        for caller in hotspots::own_frames(timeline, stack).filter(|caller| caller.named) {
            if callers.len() == MAX_CALLERS || caller.function == "main" {
                break;
            } else if caller.function != callers.last().unwrap_or(&function) {
                callers.push(caller.function.into());
            }
        }
        callers.reverse();
        Some(CallPath { function, callers })
    }

    /// The same path, ending at its caller if the function has no name and the caller has.
    pub(crate) fn named(&self) -> CallPath {
        match self.callers.split_last() {
            Some((caller, callers)) if self.function.starts_with('[') => {
                CallPath { function: caller.clone(), callers: callers.into() }
            }
            _ => self.clone(),
        }
    }
}

impl CoreTime {
    pub(crate) fn plus(self, other: CoreTime) -> CoreTime {
        CoreTime {
            on_cpu_ns: self.on_cpu_ns + other.on_cpu_ns,
            runnable_ns: self.runnable_ns + other.runnable_ns,
        }
    }
}
