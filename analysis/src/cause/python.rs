//! Says what extra time is in the terms of a PyTorch user, and looks into the thread or the worker that is behind it.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{StackId, State, Timeline};
use rustc_hash::FxHashMap;

use super::call_path;
use crate::findings::thresholds::{MOST_OF_THE_EXCESS, NOTABLE_REST};
use crate::measure::python::{self, Doing};
use crate::measure::window::Window;
use crate::{CallPath, PythonCause, PythonReason, Sampled};

/// A few sleeps that were seen cannot stand for many.
const MOST_SCALED: f64 = 4.0;

/// The mean weight of each state and stack on a late rank, and on another.
pub type Weights = FxHashMap<(State, StackId), [f64; 2]>;

/// The late ranks and the others, and the time in which they are compared.
pub struct Sides<'a> {
    pub timeline: &'a Timeline,
    pub window: &'a Window,
    pub ranks: [Vec<&'a Rank>; 2],
}

/// `weights` are those of the main threads. `None` unless one cause has most of the extra time. It comes with where the
/// main thread spends that, if it is in one place.
pub fn reason(sides: &Sides, weights: &Weights) -> Result<Option<(PythonReason, Option<Sampled>)>> {
    let (mut stacks, mut all_ns) = (BTreeMap::<Doing, Vec<(State, StackId, [f64; 2])>>::new(), 0.0);
    for (state, stack, weights) in with_stacks(weights).filter(|_| python::is_used(sides.timeline)) {
        all_ns += weights[0] - weights[1];
        let doing = python::doing(sides.timeline, stack)
            .map(|it| if it == Doing::Fetch { Doing::Loading } else { it });
        if let Some(doing) = doing {
            stacks.entry(doing).or_default().push((state, stack, weights));
        }
    }
    let time =
        |doing, side: usize| stacks.get(&doing).into_iter().flatten().map(|it| it.2[side]).sum::<f64>();
    let share = |doing| if all_ns > 0.0 { (time(doing, 0) - time(doing, 1)) / all_ns } else { 0.0 };
    // More data lengthens both passes of a model that all ranks run. A slow function lengthens one, or neither.
    let is_longer = |doing| share(doing) >= NOTABLE_REST / 2.0 && time(doing, 1) > 0.0;
    let passes = [Doing::Forward, Doing::Backward];
    if passes.into_iter().all(is_longer) && passes.map(share).iter().sum::<f64>() >= 1.0 - NOTABLE_REST {
        return Ok(Some((PythonReason { cause: PythonCause::LargerBatch, behind: None }, None)));
    }
    let largest = stacks.iter().max_by(|a, b| share(*a.0).total_cmp(&share(*b.0)));
    let Some((&doing, own)) = largest.filter(|(doing, _)| share(**doing) >= MOST_OF_THE_EXCESS) else {
        return Ok(None);
    };
    let (cause, behind) = match doing {
        Doing::Loading => (PythonCause::DataLoader, in_workers(sides)?),
        Doing::Gil => (
            PythonCause::Gil,
            sides.beside(|it| !matches!(it, Some(Doing::Fetch | Doing::WorkerUpkeep)), true)?,
        ),
        Doing::GarbageCollection => (PythonCause::GarbageCollection, None),
        Doing::Checkpoint => (PythonCause::Checkpoint, None),
        Doing::Compilation => (PythonCause::Compilation, None),
        _ => return Ok(None),
    };
    let extra =
        |state: &State| own.iter().filter(|it| it.0 == *state).map(|it| it.2[0] - it.2[1]).sum::<f64>();
    let state = State::ALL.into_iter().max_by(|a, b| extra(a).total_cmp(&extra(b))).unwrap_or(State::Running);
    let path = call_path::of(sides.timeline, own.iter().map(|it| (it.1, it.2)).collect(), State::Running);
    let path = path.map(|path| CallPath { share: (path.share * share(doing)).min(1.0), ..path });
    // The line that asks for a batch says more than the queue that it waits on.
    let path =
        path.map(|path| CallPath { inner: path.callee.clone().filter(|_| path.inner.is_some()), ..path });
    Ok(Some((PythonReason { cause, behind }, Some(Sampled { state, path }))))
}

/// A sleeping thread's stack is read only now and then, so those that were stand for the rest of its sleep.
fn with_stacks(weights: &Weights) -> impl Iterator<Item = (State, StackId, [f64; 2])> {
    let mut sums = [[[0.0; 2]; 2]; State::ALL.len()];
    for (&(state, stack), weights) in weights {
        let sums = &mut sums[state as usize][usize::from(stack != StackId(0))];
        *sums = [sums[0] + weights[0], sums[1] + weights[1]];
    }
    weights.iter().filter(|((_, stack), _)| *stack != StackId(0)).map(move |(&(state, stack), weights)| {
        let [unseen, seen] = sums[state as usize];
        let scale = |side: usize| {
            if state.is_on_cpu() { 1.0 } else { (1.0 + unseen[side] / seen[side].max(1.0)).min(MOST_SCALED) }
        };
        (state, stack, [0, 1].map(|side| weights[side] * scale(side)))
    })
}

/// Where the late ranks' loader workers spend more time than the others'.
pub fn in_workers(sides: &Sides) -> Result<Option<CallPath>> {
    sides.beside(|doing| doing == Some(Doing::Fetch), false)
}

impl Sides<'_> {
    /// The extra time of the Python threads and processes beside the main thread.
    fn beside(
        &self,
        is_wanted: impl Fn(Option<Doing>) -> bool,
        only_running: bool,
    ) -> Result<Option<CallPath>> {
        let (timeline, mut weights) = (self.timeline, FxHashMap::<StackId, [f64; 2]>::default());
        for (side, ranks) in self.ranks.iter().enumerate() {
            for rank in ranks {
                for sample in timeline.samples_between(rank, self.window.start, self.window.end) {
                    let sample = sample?;
                    if sample.thread != rank.pid && (sample.state.is_on_cpu() || !only_running) {
                        weights.entry(sample.stack).or_default()[side] +=
                            sample.weight_ns as f64 / ranks.len() as f64;
                    }
                }
            }
        }
        weights.retain(|&stack, _| {
            timeline.frames(stack).any(|frame| python::is_python(&frame))
                && is_wanted(python::doing(timeline, stack))
        });
        Ok(call_path::of(timeline, weights.into_iter().collect(), State::Running))
    }
}
