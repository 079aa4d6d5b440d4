//! What the traffic between two nodes allows one's clock to read when the other's reads a given time.

use super::evidence::Point;
use super::{MAX_DRIFT, wander_ns};

/// The probe's timestamps can be this far from the clock that they stand for.
const READING_ERROR_NS: f64 = 100.0;
/// How many points on each side of a time are consulted.
const NEAR: usize = 16;

/// No clocks within the assumed drift and wander fit the evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contradiction;

/// Limits on (the far clock − the near clock), at times on the near clock, each list in order.
#[derive(Default)]
pub struct Link {
    /// From what the near node sent: the offset was at most this.
    pub ceilings: Vec<Point>,
    /// From what it received: the offset was at least this.
    pub floors: Vec<Point>,
}

/// Which end of the possible range is wanted.
#[derive(Clone, Copy)]
pub enum Side {
    Latest = 1,
    Earliest = -1,
}

impl Link {
    /// The latest or earliest that the far clock can read when the near one reads `time`. `None` if
    /// nothing limits it on that side.
    ///
    /// Around `time` the offset is a line, give or take its wander. This finds the highest such
    /// line that passes under all ceilings and over all floors, or by symmetry the lowest.
    pub fn reading(&self, time: i64, side: Side) -> Result<Option<i64>, Contradiction> {
        let sign = side as i64;
        let (limits, supports) =
            if sign > 0 { (&self.ceilings, &self.floors) } else { (&self.floors, &self.ceilings) };
        let Some(&(_, base)) = near(limits, time).first() else { return Ok(None) };
        let local = |points: &[Point], loosen: f64| -> Vec<(f64, f64)> {
            let convert = |&(at, offset): &Point| {
                let elapsed = (at - time) as f64;
                (elapsed, (sign * (offset - base)) as f64 + loosen * (wander_ns(elapsed) + READING_ERROR_NS))
            };
            near(points, time).iter().map(convert).collect()
        };
        let (limits, supports) = (local(limits, 1.0), local(supports, -1.0));

        let (mut least_slope, mut most_slope) = (-MAX_DRIFT, MAX_DRIFT);
        for (limit, support) in
            limits.iter().flat_map(|limit| supports.iter().map(move |support| (limit, support)))
        {
            let (run, rise) = (limit.0 - support.0, limit.1 - support.1);
            if run > 0.0 {
                most_slope = most_slope.min(rise / run);
            } else if run < 0.0 {
                least_slope = least_slope.max(rise / run);
            }
        }
        if least_slope > most_slope {
            return Err(Contradiction);
        }

        // The highest line rests on one limit at an extreme slope, or on one limit on each side.
        let (before, after) = limits.split_at(limits.partition_point(|limit| limit.0 < 0.0));
        let from_before = before.iter().map(|&(at, offset)| offset - most_slope * at);
        let from_after = after.iter().map(|&(at, offset)| offset - least_slope * at);
        let chords =
            before.iter().flat_map(|a| after.iter().map(move |b| a.1 + (b.1 - a.1) * a.0 / (a.0 - b.0)));
        let highest = from_before.chain(from_after).chain(chords).fold(f64::INFINITY, f64::min);
        Ok(Some((time + base).saturating_add(sign * highest.ceil().clamp(-1e18, 1e18) as i64)))
    }
}

fn near(points: &[Point], time: i64) -> &[Point] {
    let next = points.partition_point(|point| point.0 < time);
    &points[next.saturating_sub(NEAR)..points.len().min(next + NEAR)]
}
