//! One rank's time by call path, for the tree.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::mpi_call::{FINALIZE, MpiCall};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, StackId, State, Timeline};
use rustc_hash::FxHashMap;

use super::folding::folded;
use super::open_calls::{OpenCalls, WaitingCall};
use super::role::{self, Wait};
use crate::measure::files::FileWatch;
use crate::measure::threads::stack::in_runtime;

/// The first is the whole, and the others are parts of it.
#[derive(Clone, Copy, Default)]
pub struct PathTime {
    pub all_ns: i64,
    pub cpu_ns: i64,
    pub mpi_ns: i64,
    pub gpu_wait_ns: i64,
    pub file_ns: i64,
}

impl std::ops::AddAssign for PathTime {
    fn add_assign(&mut self, other: PathTime) {
        self.all_ns += other.all_ns;
        self.cpu_ns += other.cpu_ns;
        self.mpi_ns += other.mpi_ns;
        self.gpu_wait_ns += other.gpu_wait_ns;
        self.file_ns += other.file_ns;
    }
}

/// Where time was spent. Without a stack, that goes by the recorded call or else the state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    Stack(StackId),
    Call(WaitingCall),
    State(State),
}

pub fn of<'a>(timeline: &'a Timeline, rank: &Rank) -> Result<Vec<(Vec<Frame<'a>>, PathTime)>> {
    let (mut calls, mut files) = (OpenCalls::of(timeline, rank), FileWatch::new(timeline, rank)?);
    let mut spots: BTreeMap<Spot, PathTime> = BTreeMap::new();
    let mut waits: FxHashMap<StackId, Option<Wait>> = FxHashMap::default();
    // A sample in a call that has no stack is given that of the last one which had.
    let mut latest: FxHashMap<WaitingCall, StackId> = FxHashMap::default();
    for sample in timeline.samples(rank) {
        let (sample, is_bare) = sample.map(|it| (it, it.stack == StackId(0)))?;
        let call = calls.around(&sample)?;
        let by_stack = || *waits.entry(sample.stack).or_insert_with(|| role::waiting(timeline, sample.stack));
        let wait = call.map(|call| call.wait).or_else(by_stack);
        let is_file = wait.is_none() && files.layer(&sample).is_some();
        // MPI's start and end are mostly sleep, which no call of the program's could spare.
        let is_in_work = |call: WaitingCall| {
            let name = timeline.string(call.name);
            name != FINALIZE && MpiCall::of(name) != Some(MpiCall::Init)
        };
        if !(sample.state.is_on_cpu() || is_file || call.is_some_and(is_in_work)) {
            continue;
        }
        let spot = match call {
            Some(call) if is_bare => latest.get(&call).map_or(Spot::Call(call), |&stack| Spot::Stack(stack)),
            None if is_bare => Spot::State(sample.state),
            _ => Spot::Stack(sample.stack),
        };
        latest.extend(call.filter(|_| !is_bare).map(|call| (call, sample.stack)));
        let share = |is: bool| if is { sample.weight_ns } else { 0 };
        *spots.entry(spot).or_default() += PathTime {
            all_ns: sample.weight_ns,
            cpu_ns: share(sample.state.is_on_cpu()),
            mpi_ns: share(wait == Some(Wait::Mpi)),
            gpu_wait_ns: share(wait == Some(Wait::Gpu)),
            file_ns: share(is_file),
        };
    }

    let callers = region_callers(timeline, &spots);
    let of_stack = |stack: StackId| {
        let mut path = folded(timeline, stack);
        if let Some(place) = in_runtime(timeline, stack) {
            // A worker has no callers of its own, and goes under the master's.
            let of_master =
                place.region.filter(|_| place.callers.is_empty()).and_then(|region| callers.get(&region));
            path.splice(..0, of_master.into_iter().flat_map(|(_, path)| path).copied());
            if place.wait == Some(Wait::OpenMp) {
                path.truncate(path.iter().rposition(role::is_own).map_or(0, |last| last + 1));
                path.push(Frame::named("[waiting in OpenMP]", ""));
            }
        }
        // Of a function's frames, the innermost has the line that runs.
        path.dedup_by(|inner, outer| (inner.function == outer.function).then(|| *outer = *inner).is_some());
        if path.is_empty() { vec![Frame::named("[unknown]", "")] } else { path }
    };
    let path = |spot: Spot| match spot {
        Spot::Stack(stack) => of_stack(stack),
        Spot::Call(call) => latest.get(&call).map_or_else(
            || {
                timeline
                    .site(call.site)
                    .into_iter()
                    .chain([Frame::named(timeline.string(call.name), "")])
                    .collect()
            },
            |&stack| of_stack(stack),
        ),
        Spot::State(State::Io) => vec![Frame::named("[waiting for files]", "")],
        Spot::State(State::Kernel) => vec![Frame::named("[kernel]", "")],
        Spot::State(_) => vec![Frame::named("[unknown]", "")],
    };
    Ok(spots.iter().map(|(&spot, &time)| (path(spot), time)).collect())
}

/// For each OpenMP region, the way to it on which the master has most time.
fn region_callers<'a>(
    timeline: &'a Timeline,
    spots: &BTreeMap<Spot, PathTime>,
) -> FxHashMap<Frame<'a>, (i64, Vec<Frame<'a>>)> {
    let mut ways: FxHashMap<(Frame, Vec<Frame>), i64> = FxHashMap::default();
    for (spot, time) in spots {
        if let Spot::Stack(stack) = *spot
            && let Some(mut place) = in_runtime(timeline, stack).filter(|place| !place.callers.is_empty())
            && let Some(region) = place.region
        {
            place.callers.retain(|frame| frame.named);
            *ways.entry((region, place.callers)).or_default() += time.all_ns;
        }
    }
    let mut ways = Vec::from_iter(ways);
    ways.sort_by_key(|&(_, ns)| ns);
    ways.into_iter().map(|((region, callers), ns)| (region, (ns, callers))).collect()
}
