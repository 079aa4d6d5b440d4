//! How much a series' nightly median moves when nothing has changed.
//!
//! One point has too few nights to tell, so points pool what they know. A point that is clearly noisier
//! or quieter than the others is judged by its own noise.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::odd_nights::OddNights;
use super::spread::{OUTLIER, Spread, lower_median, rough_scale};
use super::{Costs, without};

/// Until there are this many differences between earlier nights, an assumption fills in for the rest.
pub const ENOUGH_DIFFERENCES: f64 = 4.0;
/// The assumption: nights differ by half as much as repeats do, and by no less than this.
const ASSUMED_BETWEEN_NIGHTS: f64 = 0.02;
/// For a sweep with one repeat.
const ASSUMED_BETWEEN_REPEATS: f64 = 0.03;
/// How firmly an assumption is held, in degrees of freedom.
const ASSUMED_FREEDOM: f64 = 8.0;
/// That of [`ENOUGH_DIFFERENCES`], some of them assumed.
const FILLED_FREEDOM: f64 = 2.9;
/// Noisier repeats account for at most this many of their own variances between nights. The others' repeats may
/// be so alike that the ratio to them says nothing.
const MOST_FROM_REPEATS: f64 = 4.0;

/// The noise of one series, on the scale of logarithms.
pub struct Noise {
    /// Of the median of a night with the usual number of runs.
    pub night: Spread,
    /// The variance between the runs of a night.
    pub repeat: f64,
    /// The nights that rose and fell again, far beyond it.
    pub spikes: Vec<u32>,
    usual_runs: usize,
}

impl Noise {
    /// The variance of the median of a night that has so many runs.
    pub fn of_night(&self, runs: usize) -> f64 {
        self.night.variance + self.repeat * (share(runs) - share(self.usual_runs)).max(0.0)
    }
}

/// The variance of a median of normal values, as a share of that of one.
fn share(runs: usize) -> f64 {
    (if runs <= 2 { 1.0 } else { 1.45 }) / runs as f64
}

/// How a series' repeats compare with those of the others.
#[derive(Clone, Copy)]
enum Repeats {
    Typical,
    /// With the ratio of the variances.
    Noisier(f64),
    Quieter,
}

/// The noise of each of the series of one measure.
pub fn estimate(all: &[&Costs]) -> Vec<Noise> {
    let repeats = between_repeats(all);
    let assumptions = all
        .iter()
        .zip(&repeats)
        .map(|(&series, &(repeat, _))| (series, assumed(repeat, usual_runs(series)).variance));
    let odd = OddNights::of(&Vec::from_iter(assumptions));
    let ordinary: Vec<Cow<Costs>> =
        all.iter().zip(&odd).map(|(series, odd)| without(series, |night| odd.contains(night))).collect();
    let all: &[&Costs] = &Vec::from_iter(ordinary.iter().map(Cow::as_ref));
    let repeats = if odd.iter().any(|odd| odd.steepest.is_some()) { between_repeats(all) } else { repeats };
    let usual_runs: Vec<usize> = all.iter().map(|series| usual_runs(series)).collect();
    let floors = repeats.iter().zip(&usual_runs).map(|((it, _), &runs)| it.unwrap_or(0.0) * share(runs));
    let floors: Vec<f64> = floors.collect();
    let moves = moves(all, &floors);
    let own: Vec<Option<Spread>> =
        moves.iter().map(|moves| Spread::of_differences(moves.iter().map(|it| it.1))).collect();
    let typical = (0..all.len()).filter(|&at| matches!(repeats[at].1, Repeats::Typical));
    let pool = pool(typical.filter_map(|at| Some((own[at]?, &moves[at][..]))).collect());

    let noise = |at: usize| {
        let (repeat, kind) = repeats[at];
        let shared = pool.map(|pool| match (kind, repeat) {
            (Repeats::Noisier(ratio), Some(repeat)) => {
                pool.scaled(ratio.min(1.0 + MOST_FROM_REPEATS * repeat / pool.variance))
            }
            _ => pool,
        });
        let measured = match (own[at], shared, kind) {
            (Some(own), Some(shared), _) if own.exceeds(shared) => Some(own),
            (Some(own), Some(shared), Repeats::Quieter) if own.freedom >= 4.0 && shared.exceeds(own) => {
                Some(own)
            }
            (own, shared, _) => shared.or(own),
        };
        let measured = measured.map(|it| Spread { variance: it.variance.max(floors[at]), ..it });
        let assumed = assumed(repeat, usual_runs[at]);
        let repeat = repeat.unwrap_or(ASSUMED_BETWEEN_REPEATS.powi(2));
        let trust = (all[at].len().saturating_sub(2) as f64 / ENOUGH_DIFFERENCES).min(1.0);
        let night = measured.map_or(assumed, |it| it.scaled(trust).plus(assumed.scaled(1.0 - trust)));
        // One difference alone has so little freedom that no change of any size would pass its test.
        let freedom = if trust < 1.0 { night.freedom.max(FILLED_FREEDOM) } else { night.freedom };
        Noise {
            night: Spread { freedom, ..night },
            repeat,
            spikes: odd[at].spikes.clone(),
            usual_runs: usual_runs[at],
        }
    };
    (0..all.len()).map(noise).collect()
}

/// The noise of a night's median that follows from the variance between repeats alone.
fn assumed(repeat: Option<f64>, runs: usize) -> Spread {
    let repeat = repeat.unwrap_or(ASSUMED_BETWEEN_REPEATS.powi(2));
    Spread {
        variance: repeat * share(runs) + (repeat / 4.0).max(ASSUMED_BETWEEN_NIGHTS.powi(2)),
        freedom: ASSUMED_FREEDOM,
    }
}

fn usual_runs(series: &Costs) -> usize {
    lower_median(series.iter().map(|night| night.runs.len() as f64).collect()).unwrap_or(1.0) as usize
}

fn between_repeats(all: &[&Costs]) -> Vec<(Option<f64>, Repeats)> {
    let differences = |series: &&Costs| -> Vec<f64> {
        series.iter().flat_map(|night| night.runs.windows(2).map(|pair| pair[1] - pair[0])).collect()
    };
    let differences: Vec<Vec<f64>> = all.iter().map(differences).collect();
    // A figure that is printed with few digits is mostly equal to the last, and its noise is the rest.
    let scale = |it: &Vec<f64>| rough_scale(it.iter().copied().filter(|&difference| difference != 0.0));
    let scales: Vec<Option<f64>> = differences.iter().map(scale).collect();
    let usual = lower_median(scales.iter().flatten().copied().collect()).unwrap_or(0.0);
    let spread = |(differences, scale): (&Vec<f64>, &Option<f64>)| {
        let limit = OUTLIER * scale.unwrap_or(0.0).max(usual);
        Spread::of_differences(differences.iter().copied().filter(|it| it.abs() <= limit))
    };
    let own: Vec<Option<Spread>> = differences.iter().zip(&scales).map(spread).collect();
    let Some(typical) = Spread::typical(own.iter().flatten().copied()) else {
        return vec![(None, Repeats::Typical); all.len()];
    };
    let apart: Vec<Option<Spread>> =
        own.iter().map(|own| own.filter(|&own| own.exceeds(typical) || typical.exceeds(own))).collect();
    let alike = own.iter().zip(&apart).filter_map(|(own, apart)| own.filter(|_| apart.is_none()));
    let pooled = Spread::pooled(alike).unwrap_or(typical).variance;
    let compared = |apart: Option<Spread>| match apart.map(|own| own.variance) {
        Some(own) if own > pooled => (Some(own), Repeats::Noisier(own / pooled)),
        Some(own) => (Some(own), Repeats::Quieter),
        None => (Some(pooled), Repeats::Typical),
    };
    apart.into_iter().map(compared).collect()
}

/// For each series, how far each earlier night lay from the one before it, without the steps. Tonight is left
/// out, since it is what the noise is a yardstick for.
fn moves(all: &[&Costs], floors: &[f64]) -> Vec<Vec<(u32, f64)>> {
    let moves = |series: &&Costs| -> Vec<(u32, f64)> {
        series.windows(2).map(|pair| (pair[1].number, pair[1].median - pair[0].median)).collect()
    };
    let mut moves: Vec<_> = all.iter().map(moves).collect();
    let scales: Vec<Option<f64>> = moves.iter().map(|it| rough_scale(it.iter().map(|it| it.1))).collect();
    let usual = lower_median(scales.iter().flatten().copied().collect()).unwrap_or(0.0);
    for ((moves, scale), floor) in moves.iter_mut().zip(scales).zip(floors) {
        let limit = OUTLIER * scale.unwrap_or(0.0).max(usual).max((2.0 * floor).sqrt());
        moves.pop();
        moves.retain(|it| it.1.abs() <= limit);
    }
    moves
}

/// The noise that the series share. A busy file system slows all points on the same night, and then twenty
/// points say no more about that part of the noise than one does.
fn pool(mut members: Vec<(Spread, &[(u32, f64)])>) -> Option<Spread> {
    let typical = Spread::typical(members.iter().map(|it| it.0))?;
    members.retain(|it| !it.0.exceeds(typical));
    let all = Spread::pooled(members.iter().map(|it| it.0))?;
    let mut by_night: BTreeMap<u32, (f64, f64)> = BTreeMap::new();
    for &(night, difference) in members.iter().flat_map(|it| it.1) {
        let (sum, count) = by_night.entry(night).or_default();
        (*sum, *count) = (*sum + difference, *count + 1.0);
    }
    let common = Spread::of_differences(by_night.values().map(|(sum, count)| sum / count))?;
    let rest = Spread { variance: all.variance - common.variance, freedom: all.freedom - common.freedom };
    let freedom = if rest.variance > 0.0 && rest.freedom > 0.0 { common.plus(rest) } else { common }.freedom;
    // Points that move together also raise their false alarms together, and so use less than their shares of the
    // risk. In simulation, that pays for twice the freedom.
    Some(Spread { freedom: (2.0 * freedom).min(all.freedom), ..all })
}
