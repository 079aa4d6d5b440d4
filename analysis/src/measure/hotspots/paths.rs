//! One rank's time by call path.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::mpi_call::{FINALIZE, MpiCall};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, StackId, State, Timeline};
use rustc_hash::FxHashMap;

use super::folding::{call_path, of_state};
use super::open_calls::{OpenCalls, WaitingCall};
use super::role::{self, Wait};
use super::threads::{is_busy, main_thread};
use crate::measure::files::{Encoding, FileWatch};
use crate::measure::threads::stack::in_runtime;

/// The first is the whole, and the others are parts of it.
#[derive(Clone, Copy, Default)]
pub struct PathTime {
    pub all_ns: i64,
    pub cpu_ns: i64,
    pub mpi_ns: i64,
    pub gpu_wait_ns: i64,
    pub file_ns: i64,
    pub encoding: Encoding,
}

impl std::ops::AddAssign for PathTime {
    fn add_assign(&mut self, other: PathTime) {
        self.all_ns += other.all_ns;
        self.cpu_ns += other.cpu_ns;
        self.mpi_ns += other.mpi_ns;
        self.gpu_wait_ns += other.gpu_wait_ns;
        self.file_ns += other.file_ns;
        self.encoding.time_ns += other.encoding.time_ns;
        self.encoding.least_bytes += other.encoding.least_bytes;
    }
}

/// Where time was spent. Without a stack, that goes by the recorded call or else the state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    /// A worker's comes with the master's latest in the same region, if there was one.
    Stack(StackId, StackId),
    Call(WaitingCall),
    State(State),
}

/// Which of a rank's time counts.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// All that any thread spends on a CPU, on files and in calls that wait.
    Active,
    /// Between two moments, all of the main thread's and the work of the others. These functions are not folded away.
    Elapsed { from: RunTime, to: RunTime, kept: &'a [&'a str] },
}

pub fn of<'a>(timeline: &'a Timeline, rank: &Rank, scope: Scope) -> Result<Vec<(Vec<Frame<'a>>, PathTime)>> {
    let (samples, kept) = match scope {
        Scope::Active => (timeline.samples(rank), &[][..]),
        Scope::Elapsed { from, to, kept } => (timeline.samples_between(rank, from, to), kept),
    };
    let (main, mut busy) = (main_thread(timeline, rank), FxHashMap::default());
    let (mut calls, mut files) = (OpenCalls::of(timeline, rank), FileWatch::new(timeline, rank)?);
    let mut spots: BTreeMap<Spot, PathTime> = BTreeMap::new();
    let mut waits: FxHashMap<StackId, Option<Wait>> = FxHashMap::default();
    let mut leaders = Leaders::default();
    for sample in samples {
        let (sample, is_bare) = sample.map(|it| (it, it.stack == StackId(0)))?;
        let call = calls.around(&sample)?;
        let by_stack = || *waits.entry(sample.stack).or_insert_with(|| role::waiting(timeline, sample.stack));
        let wait = call.map(|call| call.wait).or_else(by_stack);
        let (layer, mut encoding) =
            (wait.is_none().then(|| files.layer(&sample)).flatten(), Encoding::default());
        layer.inspect(|&layer| encoding.add(layer, sample.weight_ns));
        let is_file = layer.is_some_and(|layer| !layer.is_encoding());
        // MPI's start and end are mostly sleep, which no call of the program's could spare.
        let is_in_work = |call: WaitingCall| {
            let name = timeline.string(call.name);
            name != FINALIZE && MpiCall::of(name) != Some(MpiCall::Init)
        };
        let counts = match scope {
            Scope::Active => sample.state.is_on_cpu() || is_file || call.is_some_and(is_in_work),
            Scope::Elapsed { .. } => {
                let is_busy = || is_busy(timeline, sample.stack, sample.state);
                sample.thread == main || *busy.entry((sample.stack, sample.state)).or_insert_with(is_busy)
            }
        };
        if !counts {
            continue;
        }
        let spot = match call {
            Some(call) if is_bare => {
                calls.stack_in(call).map_or(Spot::Call(call), |stack| Spot::Stack(stack, StackId(0)))
            }
            None if is_bare => Spot::State(sample.state),
            _ => Spot::Stack(sample.stack, leaders.note(timeline, sample.stack)),
        };
        let share = |is: bool| if is { sample.weight_ns } else { 0 };
        *spots.entry(spot).or_default() += PathTime {
            all_ns: sample.weight_ns,
            cpu_ns: share(sample.state.is_on_cpu()),
            mpi_ns: share(wait == Some(Wait::Mpi)),
            gpu_wait_ns: share(wait == Some(Wait::Gpu)),
            file_ns: share(is_file),
            encoding,
        };
    }

    let of_stack = |stack: StackId, leader: StackId| {
        call_path(timeline, stack, kept, |region| {
            let leader =
                Some(leader).filter(|&it| it != StackId(0)).or_else(|| leaders.latest.get(&region?).copied());
            let callers = leader.and_then(|leader| in_runtime(timeline, leader)).map(|it| it.callers);
            callers.into_iter().flatten().filter(|frame| frame.named).collect()
        })
    };
    let path = |spot: Spot| match spot {
        Spot::Stack(stack, leader) => of_stack(stack, leader),
        Spot::Call(call) => {
            calls.stack_in(call).map_or_else(|| call.path(timeline), |stack| of_stack(stack, StackId(0)))
        }
        Spot::State(state) => vec![of_state(state)],
    };
    Ok(spots.iter().map(|(&spot, &time)| (path(spot), time)).collect())
}

/// A worker has no callers of its own, and goes under those that the master had when it was last in the same region.
#[derive(Default)]
struct Leaders<'a> {
    /// Each stack's region, and whether it is the master's.
    regions: FxHashMap<StackId, Option<(Frame<'a>, bool)>>,
    latest: FxHashMap<Frame<'a>, StackId>,
}

impl<'a> Leaders<'a> {
    /// Stacks come in order of time. Returns the master's, for that of a worker.
    fn note(&mut self, timeline: &'a Timeline, stack: StackId) -> StackId {
        let region =
            || in_runtime(timeline, stack).and_then(|place| Some((place.region?, !place.callers.is_empty())));
        match *self.regions.entry(stack).or_insert_with(region) {
            Some((region, false)) => return self.latest.get(&region).copied().unwrap_or_default(),
            Some((region, true)) => _ = self.latest.insert(region, stack),
            None => {}
        }
        StackId(0)
    }
}
