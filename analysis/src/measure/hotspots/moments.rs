//! Where a thread is at each sample, with the recorded calls' help where a sample has no stack.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, Sample, StackId, State, Timeline};

use super::folding::{call_path, of_state};
use super::open_calls::{OpenCalls, WaitingCall};

/// Samples with the same one have the same path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Moment {
    /// Its own, or that of an earlier sample in such a call.
    pub stack: StackId,
    /// What the thread does.
    pub state: State,
    call: Option<WaitingCall>,
}

impl Moment {
    /// Whether it has no core outside any call, so that only the samples around it say where it is.
    pub fn is_adrift(&self) -> bool {
        self.state == State::Runnable && self.call.is_none()
    }
}

/// Reads one rank's samples, in order.
pub struct Moments<'a> {
    timeline: &'a Timeline,
    calls: OpenCalls<'a>,
}

impl<'a> Moments<'a> {
    /// From the rank's start.
    pub fn of(timeline: &'a Timeline, rank: &Rank) -> Moments<'a> {
        Moments { timeline, calls: OpenCalls::of(timeline, rank) }
    }

    /// That of the next sample.
    pub fn at(&mut self, sample: &Sample) -> Result<Moment> {
        let call = self.calls.around(sample)?;
        let stack = call.and_then(|call| self.calls.stack_in(call)).unwrap_or(sample.stack);
        Ok(Moment { stack, state: sample.state, call })
    }

    /// Off the CPU it ends in what the thread waits for. A library's functions are left out unless they are among `kept`.
    pub fn path(&self, Moment { stack, state, call }: Moment, kept: &[&str]) -> Vec<Frame<'a>> {
        let stack = Some(stack).filter(|&it| it != StackId(0)).or_else(|| self.calls.stack_in(call?));
        let mut path = match stack {
            Some(stack) => call_path(self.timeline, stack, kept, |_| Vec::new()),
            None => call.map(|call| call.path(self.timeline)).unwrap_or_default(),
        };
        path.extend((path.is_empty() || !state.is_on_cpu()).then(|| of_state(state)));
        path
    }
}
