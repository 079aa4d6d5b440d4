//! Nights that were far slower than their neighbours, where nothing recorded why.
//!
//! One such night makes two large moves, and a regression after it a third. In a short history those are most of
//! the moves, so their median is no yardstick. The other nights are, and the assumption about the noise.

use std::ops::Range;

use super::Costs;
use super::noise::ENOUGH_DIFFERENCES;
use super::spread::{OUTLIER, rough_scale};

/// However alike the other nights are, a move of fewer standard deviations of the assumed noise is not odd.
const LEAST_ASSUMED_DEVIATIONS: f64 = 3.0;

/// Night numbers. Neither the first night nor tonight is among them.
pub struct OddNights {
    /// Those that rose and fell again. They tell nothing of the level or the noise.
    pub spikes: Vec<u32>,
    /// The one that rose most, if that is odd. It tells nothing of the noise, whatever came after it.
    pub steepest: Option<u32>,
}

impl OddNights {
    /// Those of each of the series of one measure, which come with the assumed variance of a night's median.
    pub(super) fn of(all: &[(&Costs, f64)]) -> Vec<OddNights> {
        let others = Vec::from_iter(all.iter().map(|(nights, _)| other_moves(nights)));
        let shared = yardstick(&others.concat());
        let odd = |(&(nights, assumed_variance), others): (&(&Costs, f64), &Vec<f64>)| {
            let limit = (OUTLIER * yardstick(others).max(shared))
                .max(LEAST_ASSUMED_DEVIATIONS * (2.0 * assumed_variance).sqrt());
            let spikes =
                earlier(nights).filter(|&at| rise(nights, at) > limit && rise(nights, at + 1) < -limit);
            OddNights {
                spikes: spikes.map(|at| nights[at].number).collect(),
                steepest: steepest(nights).filter(|&at| rise(nights, at) > limit).map(|at| nights[at].number),
            }
        };
        all.iter().zip(&others).map(odd).collect()
    }

    pub fn contains(&self, night: u32) -> bool {
        self.steepest == Some(night) || self.spikes.contains(&night)
    }
}

/// The nights between the first and tonight.
fn earlier(nights: &Costs) -> Range<usize> {
    1..nights.len() - 1
}

fn rise(nights: &Costs, at: usize) -> f64 {
    nights[at].median - nights[at - 1].median
}

fn steepest(nights: &Costs) -> Option<usize> {
    earlier(nights)
        .filter(|&at| rise(nights, at) > 0.0)
        .max_by(|&a, &b| rise(nights, a).total_cmp(&rise(nights, b)))
}

/// The moves that involve neither tonight nor the night that rose most.
fn other_moves(nights: &Costs) -> Vec<f64> {
    let suspect = steepest(nights).map_or(0..0, |at| at..at + 2);
    earlier(nights).filter(|at| !suspect.contains(at)).map(|at| rise(nights, at)).collect()
}

/// The standard deviation of moves, and less where they are too few to trust.
fn yardstick(moves: &[f64]) -> f64 {
    let trust = (moves.len() as f64 / ENOUGH_DIFFERENCES).min(1.0);
    rough_scale(moves.iter().copied()).unwrap_or(0.0) * trust.sqrt()
}
