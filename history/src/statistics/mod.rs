//! The verdict on the latest night of each series.
//!
//! Everything works on logarithms, where noise is proportional and a change is a ratio, and on each night's
//! median, which a few slow runs do not move. Nothing is carried from night to night but the runs themselves.

mod noise;
mod odd_nights;
mod segments;
mod spread;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use self::noise::Noise;
use self::segments::Level;
pub(crate) use self::spread::lower_median;
pub use self::spread::median;
use crate::Better;

/// The chance that a healthy night raises an alarm by itself, shared among all series.
const RISK_TONIGHT: f64 = 0.003;
/// The same for a change that shows only over several nights, shared also among the nights that it could start on.
const RISK_EARLIER: f64 = 0.0005;
/// A change that one series would show this rarely by chance is worth a doubt, though not an alarm.
const RISK_ALONE: f64 = 0.0025;
/// A point is not called unchanged unless a change of this much would have shown.
const WIDEST_MARGIN: f64 = 0.3;
/// An improvement becomes the baseline once it has held for this many nights, so that losing it is a regression.
const NIGHTS_TO_SETTLE: usize = 3;
/// A change was undone, for a time, where less than this share of it was left.
const UNDONE: f64 = 0.25;

/// One measure of one point, night by night.
#[derive(Clone, Debug)]
pub struct Series {
    /// Series of the same measure pool their noise.
    pub measure: usize,
    /// Its direction.
    pub better: Better,
    /// Each night's number and the values of its runs, in order. A night has at least one, and all are above zero.
    pub nights: Vec<(u32, Vec<f64>)>,
    /// Earlier nights than this were accepted as past, and tell only of the noise.
    pub baseline_from: u32,
}

/// What became of a point or a measure. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is worse than its baseline.
    Regressed,
    /// No run of it completed.
    Failed,
    /// The evidence allows neither an alarm nor an all-clear.
    Inconclusive,
    /// It is better than its baseline.
    Improved,
    /// Any change is within the noise or below the threshold.
    Unchanged,
    /// It has no earlier night to be judged against.
    Baseline,
}

impl Verdict {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        ["regressed", "failed", "inconclusive", "improved", "unchanged", "baseline"][self as usize]
    }
}

/// Why a verdict is inconclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// The median moved, but nearly half of the runs did not.
    RunsDisagree,
    /// The change would count if this were the only point.
    Borderline,
    /// Even a large change would not have shown.
    TooNoisy,
    /// It had regressed, and tonight looks like the baseline again.
    Recovering,
    /// Most runs failed, or gave no value.
    TooFewRuns,
}

/// A change as a ratio minus one, so that 0.12 is 12% more, with its interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Effect {
    /// The estimate.
    pub change: f64,
    /// With 99% confidence, the true changes of all series lie in their intervals at once.
    pub low: f64,
    /// The interval's other end.
    pub high: f64,
}

/// The verdict on a series, and what it rests on.
#[derive(Clone, Debug, Serialize)]
pub struct Judgement {
    /// Never `Failed`.
    pub verdict: Verdict,
    /// Why it is inconclusive.
    pub doubt: Option<Doubt>,
    /// Tonight's median.
    pub value: f64,
    /// The baseline's level; `None` on the night that sets it.
    pub baseline: Option<f64>,
    /// The present level against the baseline.
    pub effect: Option<Effect>,
    /// The nights on which it moved to a new level since it last was at the baseline, in order.
    pub change_points: Vec<u32>,
    /// The nights that make up the baseline, in order.
    #[serde(skip)]
    pub baseline_nights: Vec<u32>,
    /// The earlier nights that were far worse than both of their neighbours, and are left out.
    #[serde(skip)]
    pub spikes: Vec<u32>,
    /// The standard deviation of the logarithms of a night's runs.
    #[serde(skip)]
    pub repeat_noise: f64,
    /// That of a night's median.
    #[serde(skip)]
    pub night_noise: f64,
}

/// A night's runs as logarithms, signed so that more is worse.
#[derive(Clone)]
struct NightCosts {
    number: u32,
    runs: Vec<f64>,
    median: f64,
}

type Costs = Vec<NightCosts>;

/// How many standard errors a change must be worth.
#[derive(Clone, Copy)]
struct Bars {
    tonight: f64,
    earlier: f64,
    alone: f64,
}

/// Judges the last night of each series, which has at least one. A change below `threshold` is no change.
pub fn judge(all: &[Series], threshold: f64) -> Vec<Judgement> {
    let costs: Vec<Costs> = all.iter().map(costs).collect();
    let mut by_measure: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    (0..all.len()).for_each(|at| by_measure.entry(all[at].measure).or_default().push(at));
    let mut noises: BTreeMap<usize, Noise> = BTreeMap::new();
    for members in by_measure.values() {
        let costs: Vec<&Costs> = members.iter().map(|&at| &costs[at]).collect();
        noises.extend(members.iter().copied().zip(noise::estimate(&costs)));
    }
    // Most series share their noise, and a quantile is slow to find.
    let mut known: BTreeMap<(u64, usize), Bars> = BTreeMap::new();
    let judge = |((series, costs), noise): ((&Series, &Costs), &Noise)| {
        // A night that was accepted is a level, however briefly it held.
        let spikes =
            Vec::from_iter(noise.spikes.iter().copied().filter(|&night| night > series.baseline_from));
        let costs = without(costs, |night| spikes.contains(&night));
        let from = costs.partition_point(|night| night.number < series.baseline_from).min(costs.len() - 1);
        let (nights, freedom, tested) = (&costs[from..], noise.night.freedom, all.len() as f64);
        let bars = *known.entry((freedom.to_bits(), nights.len())).or_insert_with(|| Bars {
            tonight: bar(freedom, RISK_TONIGHT / tested),
            earlier: bar(freedom, RISK_EARLIER / tested / nights.len().saturating_sub(2).max(1) as f64),
            alone: bar(freedom, RISK_ALONE),
        });
        let level = |night: &NightCosts| Level::of_night(night.median, noise.of_night(night.runs.len()));
        let levels = nights.iter().map(level).collect();
        let trial =
            Trial { nights, levels, noise, bars, least: threshold.ln_1p(), sign: series.better.sign() };
        Judgement { spikes, ..trial.judge() }
    };
    all.iter().zip(&costs).zip(noises.values()).map(judge).collect()
}

fn costs(series: &Series) -> Costs {
    let night = |(number, values): &(u32, Vec<f64>)| {
        let runs: Vec<f64> = values.iter().map(|value| value.ln() * series.better.sign()).collect();
        NightCosts { number: *number, median: median(runs.iter().copied()).unwrap_or(0.0), runs }
    };
    series.nights.iter().map(night).collect()
}

fn without(costs: &Costs, is_left_out: impl Fn(u32) -> bool) -> Cow<'_, Costs> {
    match costs.iter().any(|night| is_left_out(night.number)) {
        true => Cow::Owned(costs.iter().filter(|night| !is_left_out(night.number)).cloned().collect()),
        false => Cow::Borrowed(costs),
    }
}

fn bar(freedom: f64, risk: f64) -> f64 {
    // Beyond this the distribution is as good as normal.
    StudentsT::new(0.0, 1.0, freedom.clamp(1.0, 1000.0)).map_or(f64::MAX, |t| -t.inverse_cdf(risk))
}

/// One series since its last acceptance.
struct Trial<'a> {
    nights: &'a [NightCosts],
    levels: Vec<Level>,
    noise: &'a Noise,
    bars: Bars,
    /// The threshold, as a logarithm.
    least: f64,
    sign: f64,
}

impl Trial<'_> {
    fn judge(&self) -> Judgement {
        let tonight = self.nights.len() - 1;
        let mut judgement = Judgement {
            verdict: Verdict::Baseline,
            doubt: None,
            value: (self.nights[tonight].median * self.sign).exp(),
            baseline: None,
            effect: None,
            change_points: Vec::new(),
            baseline_nights: Vec::new(),
            spikes: Vec::new(),
            repeat_noise: self.noise.repeat.sqrt(),
            night_noise: self.noise.night.variance.sqrt(),
        };
        if tonight == 0 {
            return judgement;
        }
        let (baseline, mut departures) = self.baseline();
        let reference = self.level(&baseline);
        let present = departures.last().cloned().unwrap_or(tonight..tonight + 1);
        let (shift, error) = Level::of(&self.levels[present.clone()]).above(reference);
        let margin = error * if present.len() == 1 { self.bars.tonight } else { self.bars.earlier };

        let has_changed = shift.abs() > margin && shift.abs() >= self.least;
        judgement.doubt = match has_changed {
            true => self.doubt_of_change(&present, reference, shift),
            false if shift >= self.least && shift > error * self.bars.alone => Some(Doubt::Borderline),
            false => (margin > WIDEST_MARGIN.ln_1p().max(self.least)).then_some(Doubt::TooNoisy),
        };
        judgement.verdict = match (judgement.doubt, has_changed) {
            (Some(_), _) => Verdict::Inconclusive,
            (None, false) => Verdict::Unchanged,
            (None, true) if shift > 0.0 => Verdict::Regressed,
            (None, true) => Verdict::Improved,
        };
        if has_changed {
            departures.extend(departures.is_empty().then_some(present));
            let starts = self.since_last_undone(&departures, reference, shift);
            judgement.change_points = starts.into_iter().map(|at| self.nights[at].number).collect();
        }
        let ratio = |shift: f64| shift.exp_m1().min(f64::MAX);
        let signed = shift * self.sign;
        judgement.effect =
            Some(Effect { change: ratio(signed), low: ratio(signed - margin), high: ratio(signed + margin) });
        judgement.baseline = Some((reference.mean() * self.sign).exp());
        judgement.baseline_nights = baseline.iter().map(|&at| self.nights[at].number).collect();
        judgement
    }

    /// The earlier nights that make up the baseline, and the stretches at other levels since the last of them.
    ///
    /// A worse stretch never joins the baseline, however long it lasts and however small each step to it was.
    fn baseline(&self) -> (Vec<usize>, Vec<Range<usize>>) {
        let tonight = self.nights.len() - 1;
        let (mut baseline, mut departures) = (Vec::new(), Vec::new());
        for stretch in segments::split(&self.levels, self.bars.earlier, self.bars.tonight) {
            let earlier = stretch.start..stretch.end.min(tonight);
            let (shift, error) = Level::of(&self.levels[stretch.clone()]).above(self.level(&baseline));
            if baseline.is_empty() || shift.abs() <= error * self.bars.tonight {
                baseline.extend(earlier);
                departures.clear();
            } else if shift <= -self.least && earlier.len() >= NIGHTS_TO_SETTLE {
                baseline = earlier.collect();
                departures.clear();
            } else {
                departures.push(stretch);
            }
        }
        (baseline, departures)
    }

    /// The first nights of the steps that make up the present change, which is `shift`. What was undone in the
    /// meantime is no part of it, even if the level did not quite come back, or came back for a single night.
    fn since_last_undone(&self, departures: &[Range<usize>], reference: Level, shift: f64) -> Vec<usize> {
        let excess = |level: Level| level.above(reference).0 * shift.signum();
        let (mut starts, mut highest, tonight) = (Vec::new(), 0.0_f64, self.nights.len() - 1);
        for stretch in departures {
            let level = Level::of(&self.levels[stretch.clone()]);
            let is_back = |level: Level, from: f64| excess(level) < UNDONE * from.min(shift.abs());
            // Steps below the threshold add up, unless they are next to nothing or on the way down.
            let is_slight = excess(level) < self.least.min(highest.max(UNDONE * shift.abs()));
            if stretch.end <= tonight && (excess(level) <= 0.0 || is_slight || is_back(level, highest)) {
                (starts, highest) = (Vec::new(), 0.0);
                continue;
            }
            // One night back may not be worth the two cuts that would set it apart.
            let is_gap = |&at: &usize| {
                let (step, error) = level.above(self.levels[at]);
                is_back(self.levels[at], excess(level)) && step.abs() > error * self.bars.alone
            };
            match (stretch.start..stretch.end.min(tonight)).rfind(is_gap) {
                Some(gap) => (starts, highest) = (Vec::from_iter((gap + 1..stretch.end).take(1)), 0.0),
                None => starts.push(stretch.start),
            }
            highest = excess(level).max(highest);
        }
        starts
    }

    fn level(&self, nights: &[usize]) -> Level {
        nights.iter().fold(Level::default(), |all, &at| all.with(self.levels[at]))
    }

    fn doubt_of_change(&self, present: &Range<usize>, reference: Level, shift: f64) -> Option<Doubt> {
        let tonight = present.end - 1;
        let progress = |cost: f64| (cost - reference.mean()) / shift;
        if present.len() > 1 {
            let (step, error) = self.levels[tonight].above(Level::of(&self.levels[present.start..tonight]));
            let is_back = progress(self.nights[tonight].median) < 0.5 && -step > error * self.bars.alone;
            return is_back.then_some(Doubt::Recovering);
        }
        // Three outliers among five runs do move the median, and over many points that is not so rare.
        let runs = &self.nights[tonight].runs;
        let unmoved = runs.iter().filter(|&&run| progress(run) < 0.4).count();
        (unmoved >= (runs.len() / 2).max(1)).then_some(Doubt::RunsDisagree)
    }
}
