//! One node's clock in terms of the aligned clock.

use serde::{Deserialize, Serialize};

use crate::{NodeTime, RunTime};

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knot {
    /// On the node's.
    pub raw_ns: NodeTime,
    /// On the aligned one.
    pub aligned_ns: RunTime,
    /// The most that `aligned_ns` can be wrong by; `None` if it rests on the wall clock.
    pub bound_ns: Option<i64>,
}

/// Straight lines between knots, and the node's own rate beyond them.
#[derive(Clone, Debug, PartialEq)]
pub struct ClockModel {
    /// At least one. Raw times rise, and aligned times never fall.
    knots: Vec<Knot>,
}

impl ClockModel {
    /// Leaves out any knot that would make time run backward.
    pub fn new(given: impl IntoIterator<Item = Knot>) -> ClockModel {
        let mut knots: Vec<Knot> = Vec::new();
        for knot in given {
            if knots.last().is_none_or(|last| knot.raw_ns > last.raw_ns && knot.aligned_ns >= last.aligned_ns)
            {
                knots.push(knot);
            }
        }
        if knots.is_empty() {
            knots.push(Knot { raw_ns: NodeTime(0), aligned_ns: RunTime(0), bound_ns: None });
        }
        ClockModel { knots }
    }

    /// The knots, in order.
    pub fn knots(&self) -> &[Knot] {
        &self.knots
    }

    /// Never reverses the order of two times from the same node.
    #[inline]
    pub fn align(&self, time: NodeTime) -> RunTime {
        let (from, to) = self.around(time);
        let elapsed = time - from.raw_ns;
        let rate_error = (to.aligned_ns - from.aligned_ns) - (to.raw_ns - from.raw_ns);
        if rate_error == 0 {
            return RunTime(from.aligned_ns.0 + elapsed);
        }
        let correction = rate_error as f64 * (elapsed as f64 / (to.raw_ns - from.raw_ns) as f64);
        RunTime(from.aligned_ns.0 + elapsed + correction as i64)
    }

    /// What the node's clock read at an aligned time.
    pub fn reading_at(&self, time: RunTime) -> NodeTime {
        let swap = |knot: &Knot| Knot {
            raw_ns: NodeTime(knot.aligned_ns.0),
            aligned_ns: RunTime(knot.raw_ns.0),
            ..*knot
        };
        NodeTime(ClockModel::new(self.knots.iter().map(swap)).align(NodeTime(time.0)).0)
    }

    /// The most that aligning any time from `first` to `last` can be wrong by.
    pub fn bound_ns(&self, first: NodeTime, last: NodeTime) -> Option<i64> {
        let range = self.around(first).0.raw_ns..=self.around(last).1.raw_ns;
        let mut near = self.knots.iter().filter(|knot| range.contains(&knot.raw_ns));
        let within = near.try_fold(0, |worst, knot| Some(knot.bound_ns?.max(worst)))?;
        let beyond = (*range.start() - first).max(last - *range.end()).max(0);
        Some(within + (beyond as f64 * super::MAX_DRIFT).ceil() as i64)
    }

    /// The same clock, with aligned time counted from `origin`.
    pub fn counted_from(&self, origin: RunTime) -> ClockModel {
        ClockModel::new(
            self.knots.iter().map(|&knot| Knot { aligned_ns: RunTime(knot.aligned_ns - origin), ..knot }),
        )
    }

    /// The knots on either side of a time, or the nearest one twice.
    #[inline]
    fn around(&self, time: NodeTime) -> (&Knot, &Knot) {
        let next = self.knots.partition_point(|knot| knot.raw_ns <= time);
        (&self.knots[next.saturating_sub(1)], &self.knots[next.min(self.knots.len() - 1)])
    }
}
