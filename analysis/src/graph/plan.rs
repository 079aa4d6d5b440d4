//! What the segments of a step's graph are built from, besides the timeline.

use anyhow::Result;
use rankscope_trace::crew::Lent;
use rankscope_trace::timeline::{Cut, Rank};
use rankscope_trace::{RunTime, Timeline};
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::LEAST_CALL_NS;
use crate::measure::call_times::CallTimes;
use crate::measure::polling::Polling;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;

#[derive(Serialize, Deserialize)]
pub struct Plan<'a> {
    pub step: u32,
    /// How many ranks the step has, captured or not.
    pub size: u32,
    pub(super) window: Lent<'a, Window>,
    /// By captured rank.
    pub(super) habits: Vec<Habits<'a>>,
    pub(super) call_times: CallTimes,
    pub(super) has_kernels_without_calls: bool,
    pub(super) cuts: Vec<Cut>,
    /// For each of those, when the last rank came to it.
    times: Vec<RunTime>,
}

/// What the pass over one rank has shown of how it calls MPI.
#[derive(Serialize, Deserialize)]
pub struct Habits<'a> {
    pub polling: Lent<'a, Polling>,
    /// Its threads that are parked in MPI while it works.
    pub listeners: Lent<'a, [u32]>,
}

impl<'a> Plan<'a> {
    /// `times` has an entry for each of `ranks`, of which there is at least one.
    pub fn new(
        timeline: &Timeline,
        (size, ranks): (u32, &[Rank]),
        (window, times): (&'a Window, &'a [RankTime]),
    ) -> Result<Plan<'a>> {
        // A collective holds a rank up only if that has nodes for it.
        let all_meet = times.iter().all(|time| time.useful_ns.is_some() && time.listeners.is_empty());
        let timed = |cut: Cut| {
            let sides = || ranks.iter().zip(&cut);
            let last_in = sides().map(|(rank, seam)| timeline.aligned(rank, seam.enter)).max()?;
            let leaves = || sides().map(|(rank, seam)| timeline.aligned(rank, seam.leave));
            let (first_out, last_out) = (leaves().min()?, leaves().max()?);
            let is_inside = window.start < last_in && last_out < window.end && window.contains(last_in);
            // One that stays much longer than another may be waiting for that one's next call.
            let is_over_at_once =
                last_out - last_in <= LEAST_CALL_NS || last_out - first_out < first_out - last_in;
            (all_meet && is_inside && last_in < first_out && is_over_at_once).then_some((cut, last_in))
        };
        let step = ranks[0].step;
        let (cuts, cut_times) = timeline.cuts(step)?.into_iter().filter_map(timed).unzip();
        let habits = |time: &'a RankTime| Habits {
            polling: Lent::Here(&time.polling),
            listeners: Lent::Here(&time.listeners[..]),
        };
        Ok(Plan {
            step,
            size,
            window: Lent::Here(window),
            habits: times.iter().map(habits).collect(),
            call_times: CallTimes::least(times.iter().map(|time| &time.call_times)),
            has_kernels_without_calls: times.iter().any(|time| time.has_kernels_without_calls),
            cuts,
            times: cut_times,
        })
    }

    pub fn segments(&self) -> usize {
        self.cuts.len() + 1
    }

    /// How many ranks were captured.
    pub fn rank_count(&self) -> usize {
        self.habits.len()
    }

    pub fn window_of(&self, segment: usize) -> Window {
        self.window
            .segment(segment.checked_sub(1).map(|cut| self.times[cut]), self.times.get(segment).copied())
    }
}
