//! Change points: the nights on which a series moved to another level.

use std::ops::Range;

/// The weighted mean of some nights. A weight is one over a variance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    weight: f64,
    sum: f64,
}

impl Level {
    pub fn of_night(median: f64, variance: f64) -> Level {
        Level { weight: 1.0 / variance, sum: median / variance }
    }

    pub fn of(nights: &[Level]) -> Level {
        nights.iter().fold(Level::default(), |all, &night| all.with(night))
    }

    pub fn with(self, other: Level) -> Level {
        Level { weight: self.weight + other.weight, sum: self.sum + other.sum }
    }

    pub fn mean(self) -> f64 {
        self.sum / self.weight
    }

    /// How far it lies above `other`, and the standard error of that.
    pub fn above(self, other: Level) -> (f64, f64) {
        (self.mean() - other.mean(), (1.0 / self.weight + 1.0 / other.weight).sqrt())
    }
}

/// Cuts the nights into the stretches that fit them best, by optimal partitioning. A cut must be worth
/// `anywhere` standard errors, or `before_last` where it sets the last night apart.
pub fn split(nights: &[Level], anywhere: f64, before_last: f64) -> Vec<Range<usize>> {
    // For each number of nights, the best fit to them, and where its last stretch starts.
    let mut best = vec![(0.0, 0)];
    let origin = nights.first().map_or(0.0, |night| night.mean());
    for end in 1..=nights.len() {
        let (mut stretch, mut choice) = (Level::default(), (f64::NEG_INFINITY, 0));
        for start in (0..end).rev() {
            stretch = stretch.with(nights[start]);
            let price = match start {
                0 => 0.0,
                _ if start + 1 == nights.len() => before_last * before_last,
                _ => anywhere * anywhere,
            };
            let offset = stretch.mean() - origin;
            let fit = best[start].0 + offset * offset * stretch.weight - price;
            if fit > choice.0 {
                choice = (fit, start);
            }
        }
        best.push(choice);
    }
    let (mut stretches, mut end) = (Vec::new(), nights.len());
    while end > 0 {
        stretches.push(best[end].1..end);
        end = best[end].1;
    }
    stretches.reverse();
    stretches
}
