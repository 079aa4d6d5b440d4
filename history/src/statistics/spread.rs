//! Variances that outliers and steps do not inflate, and pools of those that are alike.

use statrs::distribution::{ContinuousCDF, FisherSnedecor};

/// A difference beyond this many of its standard deviations is an outlier or a step, and not noise.
pub const OUTLIER: f64 = 4.5;
/// How unlikely a variance must be, beside the others, to be kept apart from them.
const UNLIKE: f64 = 0.005;
/// Keeps a number that never varies from having infinite weight.
const LEAST_VARIANCE: f64 = 1e-10;

/// A variance, and the degrees of freedom that it rests on.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub variance: f64,
    pub freedom: f64,
}

impl Spread {
    /// From the differences between neighbours in a sequence, which a drift hardly touches.
    pub fn of_differences(differences: impl Iterator<Item = f64>) -> Option<Spread> {
        let (count, squares) = differences.fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + it * it));
        // Neighbouring differences share a value, so each is worth about two thirds of a degree.
        (count > 0.0).then(|| Spread {
            variance: (squares / (2.0 * count)).max(LEAST_VARIANCE),
            freedom: 2.0 * count * count / (3.0 * count - 1.0),
        })
    }

    pub fn scaled(self, factor: f64) -> Spread {
        Spread { variance: self.variance * factor, ..self }
    }

    /// The sum of two independent estimates, with Satterthwaite's degrees of freedom.
    pub fn plus(self, other: Spread) -> Spread {
        let variance = self.variance + other.variance;
        let doubt = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Spread { variance, freedom: variance.powi(2) / doubt }
    }

    /// Whether chance cannot explain how much larger it is.
    pub fn exceeds(self, other: Spread) -> bool {
        self.variance > other.variance
            && FisherSnedecor::new(self.freedom, other.freedom)
                .is_ok_and(|ratio| ratio.sf(self.variance / other.variance) < UNLIKE)
    }

    /// What the usual one of these is like, whatever the few extreme ones are.
    pub fn typical(spreads: impl Iterator<Item = Spread> + Clone) -> Option<Spread> {
        // Wilson and Hilferty's median of a variance, as a share of the true one.
        let unbiased = |it: Spread| it.variance / (1.0 - 2.0 / (9.0 * it.freedom)).powi(3);
        let variance = lower_median(spreads.clone().map(unbiased).collect())?;
        Some(Spread { variance, freedom: spreads.map(|it| it.freedom).sum::<f64>() / 2.0 })
    }

    /// One estimate from several of the same variance.
    pub fn pooled(spreads: impl Iterator<Item = Spread>) -> Option<Spread> {
        let (squares, freedom) =
            spreads.fold((0.0, 0.0), |(sum, all), it| (sum + it.variance * it.freedom, all + it.freedom));
        (freedom > 0.0).then(|| Spread { variance: squares / freedom, freedom })
    }
}

/// The standard deviation of differences, unless half of them are outliers.
pub fn rough_scale(differences: impl Iterator<Item = f64>) -> Option<f64> {
    lower_median(differences.map(f64::abs).collect()).map(|median| median / 0.6745)
}

/// Of two middle values the smaller, so that one step between three nights is not taken for the noise.
pub fn lower_median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The middle value, or the mean of the two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    Some((values[values.len().checked_sub(1)? / 2] + values[values.len() / 2]) / 2.0)
}
