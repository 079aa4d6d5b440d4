//! One node's clock in terms of the aligned clock.

use std::sync::Arc;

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

/// Leaves an error of a nanosecond in three days.
const RATE_BITS: u32 = 48;

/// A clock between two knots. The default holds for no time.
#[derive(Clone, Copy, Default)]
pub struct Line {
    from: NodeTime,
    until: NodeTime,
    /// The knot that it goes through.
    raw: NodeTime,
    aligned: RunTime,
    /// Times two to the power of [`RATE_BITS`].
    rate_error: i64,
}

impl Line {
    #[inline(always)]
    fn align(&self, time: NodeTime) -> RunTime {
        let elapsed = time - self.raw;
        RunTime(
            self.aligned.0
                + elapsed
                + ((i128::from(elapsed) * i128::from(self.rate_error)) >> RATE_BITS) as i64,
        )
    }
}

/// Straight lines between knots, and the node's own rate beyond them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockModel {
    /// At least one. Raw times rise, and aligned times never fall.
    knots: Arc<[Knot]>,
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
        ClockModel { knots: knots.into() }
    }

    /// The knots, in order.
    pub fn knots(&self) -> &[Knot] {
        &self.knots
    }

    /// Never reverses the order of two times from the same node.
    #[inline]
    pub fn align(&self, time: NodeTime) -> RunTime {
        self.line_at(time).align(time)
    }

    /// The same for a time that is likely to be near the last one that `line` was used for.
    #[inline(always)]
    pub fn align_near(&self, line: &mut Line, time: NodeTime) -> RunTime {
        if !(line.from..line.until).contains(&time) {
            *line = self.line_at(time);
        }
        line.align(time)
    }

    #[inline(never)]
    fn line_at(&self, time: NodeTime) -> Line {
        let (from, to) = self.around(time);
        let rate_error = (to.aligned_ns - from.aligned_ns) - (to.raw_ns - from.raw_ns);
        Line {
            from: if time < from.raw_ns { NodeTime(i64::MIN) } else { from.raw_ns },
            until: if time < to.raw_ns { to.raw_ns } else { NodeTime(i64::MAX) },
            raw: from.raw_ns,
            aligned: from.aligned_ns,
            // Rounded down, so that the line stays below the next knot.
            rate_error: (i128::from(rate_error) << RATE_BITS)
                .div_euclid((to.raw_ns - from.raw_ns).max(1).into())
                .min(i64::MAX.into()) as i64,
        }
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
        let later = &self.knots[self.knots.partition_point(|knot| knot.raw_ns < *range.start())..];
        let mut near = later.iter().take_while(|knot| range.contains(&knot.raw_ns));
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
