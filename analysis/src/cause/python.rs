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
use crate::{CallPath, PythonCause, PythonReason};

/// The mean weight of each state and stack on a late rank, and on another.
pub type Weights = FxHashMap<(State, StackId), [f64; 2]>;

/// The late ranks and the others, and the time in which they are compared.
pub struct Sides<'a> {
    pub timeline: &'a Timeline,
    pub window: &'a Window,
    pub ranks: [Vec<&'a Rank>; 2],
}

/// `weights` are those of the main threads. `None` unless one cause has most of the extra time that has stacks.
pub fn reason(sides: &Sides, weights: &Weights) -> Result<Option<PythonReason>> {
    let (mut times, mut all_ns) = (BTreeMap::<Doing, [f64; 2]>::new(), 0.0);
    for (&(_, stack), &[late, usual]) in weights.iter().filter(|((_, stack), _)| *stack != StackId(0)) {
        all_ns += late - usual;
        if let Some(doing) = python::doing(sides.timeline, stack) {
            let sums = times.entry(if doing == Doing::Fetch { Doing::Loading } else { doing }).or_default();
            *sums = [sums[0] + late, sums[1] + usual];
        }
    }
    let share = |doing| {
        times.get(&doing).filter(|_| all_ns > 0.0).map_or(0.0, |[late, usual]| (late - usual) / all_ns)
    };
    let is_most = |doing| share(doing) >= MOST_OF_THE_EXCESS;
    // More data lengthens both passes of a model that all ranks run. A slow function lengthens one, or neither.
    let is_longer = |doing| share(doing) >= NOTABLE_REST / 2.0 && times[&doing][1] > 0.0;
    let (cause, behind) = match () {
        () if is_most(Doing::Loading) => (PythonCause::DataLoader, in_workers(sides)?),
        () if is_most(Doing::Gil) => {
            (PythonCause::Gil, sides.beside(|doing| doing != Some(Doing::Fetch), true)?)
        }
        () if is_most(Doing::GarbageCollection) => (PythonCause::GarbageCollection, None),
        () if is_most(Doing::Checkpoint) => (PythonCause::Checkpoint, None),
        () if is_most(Doing::Compilation) => (PythonCause::Compilation, None),
        () if is_longer(Doing::Forward)
            && is_longer(Doing::Backward)
            && share(Doing::Forward) + share(Doing::Backward) >= 1.0 - NOTABLE_REST =>
        {
            (PythonCause::LargerBatch, None)
        }
        () => return Ok(None),
    };
    Ok(Some(PythonReason { cause, behind }))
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
