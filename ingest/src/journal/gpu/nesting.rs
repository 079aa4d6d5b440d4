//! Leaves out the driver calls that the runtime makes on a program's behalf, whose time is already
//! that of the runtime call. The two share a correlation, and may be recorded in either order.

use std::collections::VecDeque;

use rankscope_spool::gpu::{Api, Call};
use rankscope_trace::NodeTime;
use rustc_hash::FxHashSet;

/// How far apart the two may be. They are neighbours unless one of CUPTI's buffers ends between
/// them, and a buffer holds at most 6,553 calls.
const WINDOW: usize = 1 << 16;

#[derive(Clone)]
pub struct TimedCall {
    pub start: NodeTime,
    pub end: NodeTime,
    pub call: Call,
}

/// Holds the latest calls back until it is known whether they are nested.
#[derive(Clone, Default)]
pub struct OuterCalls {
    held: VecDeque<TimedCall>,
    /// The correlations of the runtime calls in `held`.
    runtime: FxHashSet<u32>,
}

impl OuterCalls {
    /// Takes a call, and may give an earlier one back.
    pub fn add(&mut self, timed: TimedCall) -> Option<TimedCall> {
        if timed.call.api == Api::Runtime && timed.call.correlation != 0 {
            self.runtime.insert(timed.call.correlation);
        }
        if !self.is_nested(&timed.call) {
            self.held.push_back(timed);
        }
        (self.held.len() > WINDOW).then(|| self.release()).flatten()
    }

    /// When a recent call with this correlation began.
    pub fn start_of(&self, correlation: u32) -> Option<NodeTime> {
        self.held.iter().rev().find(|timed| timed.call.correlation == correlation).map(|timed| timed.start)
    }

    /// The next of those that are held, if it had ended by then.
    pub fn take_ended_by(&mut self, time: NodeTime) -> Option<TimedCall> {
        while self.held.front()?.end <= time {
            if let Some(call) = self.release() {
                return Some(call);
            }
        }
        None
    }

    /// The calls that are still held.
    pub fn finish(mut self) -> impl Iterator<Item = TimedCall> {
        (0..self.held.len()).filter_map(move |_| self.release())
    }

    fn release(&mut self) -> Option<TimedCall> {
        let oldest = self.held.pop_front()?;
        if oldest.call.api == Api::Runtime {
            self.runtime.remove(&oldest.call.correlation);
        }
        (!self.is_nested(&oldest.call)).then_some(oldest)
    }

    fn is_nested(&self, call: &Call) -> bool {
        call.api == Api::Driver && self.runtime.contains(&call.correlation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outer_calls_come_out_of_a_run_longer_than_the_window() {
        use Api::{Driver, Runtime};
        let correlations = 1..=3 * WINDOW as u32;
        let shapes: [&[Api]; 3] = [&[Driver, Runtime], &[Runtime, Driver], &[Driver]];
        let (mut calls, mut kept) = (OuterCalls::default(), Vec::new());
        for correlation in correlations.clone() {
            for &api in shapes[correlation as usize % 3] {
                let call = Call { api, name: 1, thread: 1, correlation };
                kept.extend(calls.add(TimedCall { start: NodeTime(1), end: NodeTime(2), call }));
            }
        }
        assert!(calls.held.len() <= WINDOW && calls.runtime.len() <= WINDOW);
        kept.extend(calls.finish());
        let outer = correlations.map(|it| (it, if it % 3 == 2 { Driver } else { Runtime }));
        assert!(kept.iter().map(|it| (it.call.correlation, it.call.api)).eq(outer));
    }
}
