//! One night of one sweep, judged against those before it. Every output is made from this.

use anyhow::Result;

use crate::point::Source;
use crate::statistics::{self, Doubt, Judgement, Series, Verdict};
use crate::{
    Better, Curve, FailedBuild, FailedRun, History, Measure, MeasuredRun, Night, Point, PointAssessment, Run,
    SlowNode,
};
use crate::{PEAK_MEMORY, StoredPoint, StoredRun, TIME, explanation, scaling, slow_node};

/// Trends show this many nights, or as many as have about `MAX_TREND_VALUES` values.
const MAX_TREND_NIGHTS: usize = 90;
const MAX_TREND_VALUES: usize = 30_000;
/// Libraries and buffers move a peak of memory by less than this share, or this many bytes.
const LEAST_MEMORY_CHANGE: (f64, f64) = (0.1, (32 << 20) as f64);

/// A night with its verdicts.
#[derive(Clone, Debug)]
pub struct Assessment {
    /// The night that is judged.
    pub night: Night,
    /// Its points, in the order of the matrix.
    pub points: Vec<PointAssessment>,
    /// Nodes that slowed runs of several points, or many runs of one.
    pub slow_nodes: Vec<SlowNode>,
    /// Its scaling curves.
    pub scaling: Vec<Curve>,
    /// The nights that trends show, in order.
    pub recent: Vec<Night>,
    /// The builds that have failed since the first of those, up to the next night.
    pub failed_builds: Vec<FailedBuild>,
}

impl Assessment {
    /// Adds a night to the history with its runs and its verdicts, inside [`History::update`]. `text` words a
    /// verdict for those who query the database.
    pub fn add(
        history: &History,
        night: &Night,
        runs: impl Iterator<Item = Result<(Point, Run)>>,
        text: fn(&PointAssessment) -> Option<String>,
    ) -> Result<Assessment> {
        let night_id = history.add_night(night, runs)?;
        let assessment = Assessment::of(history, night)?;
        history.add_verdicts(night_id, &assessment.points, text)?;
        Ok(assessment)
    }

    /// The latest night of each sweep.
    pub fn latest(history: &History) -> Result<Vec<Assessment>> {
        let last = |sweep: String| history.nights(&sweep).map(|mut nights| nights.pop()).transpose();
        history.sweeps()?.into_iter().filter_map(last).map(|night| Assessment::of(history, &night?)).collect()
    }

    /// Judges a night that is in the history. It holds the runs of one point at a time.
    pub fn of(history: &History, night: &Night) -> Result<Assessment> {
        let mut nights = history.nights(&night.sweep)?;
        nights.retain(|it| it.number <= night.number);
        let stored = history.points(&night.sweep, Some(night.number))?;
        let (mut series, mut drafts) = (AllSeries::default(), Vec::new());
        for point in &stored {
            drafts.push(Draft::read(history, point, &nights, stored.len(), &mut series)?);
        }
        let threshold = night.criteria.threshold;
        let mut judgements =
            [(series.others, threshold), (series.memory, threshold.max(LEAST_MEMORY_CHANGE.0))]
                .map(|(series, threshold)| statistics::judge(&series, threshold).into_iter());
        let mut points: Vec<PointAssessment> =
            drafts.into_iter().map(|it| it.judged(&mut judgements)).collect();

        let timed = points.iter().filter_map(|point| {
            let time = point.measures.iter().find(|it| it.name == TIME)?;
            let noise = time.judgement.repeat_noise.hypot(time.judgement.night_noise);
            Some((point.placed(time), (3.0 * noise).max(night.criteria.threshold.ln_1p())))
        });
        let slow_nodes = slow_node::of_night(&timed.collect::<Vec<_>>());
        for point in &mut points {
            explanation::explain(history, &nights, point)?;
        }
        let measured = points.iter().flat_map(|point| point.measures.iter().map(|measure| &measure.runs));
        let lapsed = points.iter().flat_map(|point| point.lapsed.iter().map(|(_, runs)| runs));
        let first_shown =
            measured.chain(lapsed).filter_map(|runs| Some(runs.first()?.night)).fold(night.number, u32::min);
        nights.retain(|it| it.number >= first_shown);
        let mut failed_builds = history.failed_builds(&night.sweep)?;
        failed_builds.retain(|build| (first_shown..=night.number).contains(&build.after_night));
        Ok(Assessment {
            night: night.clone(),
            scaling: scaling::curves(&points, night.criteria.scaling),
            points,
            slow_nodes,
            recent: nights,
            failed_builds,
        })
    }

    /// The points with this verdict.
    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &PointAssessment> {
        self.points.iter().filter(move |point| point.verdict == verdict)
    }

    /// How many runs were disturbed at every attempt.
    pub fn disturbed_runs(&self) -> usize {
        self.points.iter().map(|point| point.disturbances.len()).sum()
    }

    /// How many runs failed.
    pub fn failed_runs(&self) -> usize {
        self.points.iter().map(|point| point.failures.len()).sum()
    }
}

/// Memory is judged apart, so that watching it makes no slowdown harder to prove.
#[derive(Default)]
struct AllSeries {
    others: Vec<Series>,
    memory: Vec<Series>,
}

/// A point before the verdicts, which need all points at once.
struct Draft {
    point: PointAssessment,
    measures: Vec<Unjudged>,
}

struct Unjudged {
    name: String,
    better: Better,
    source: Source,
    runs: Vec<MeasuredRun>,
}

impl Draft {
    /// Adds a series for each of its measures. `nights` ends with tonight.
    fn read(
        history: &History,
        point: &StoredPoint,
        nights: &[Night],
        points: usize,
        series: &mut AllSeries,
    ) -> Result<Draft> {
        let Some(night) = nights.last() else { anyhow::bail!("the night is not in the history") };
        let runs = history.runs(point.id, night.number)?;
        let tonight = &runs[runs.partition_point(|run| run.night < night.number)..];
        let has = |source: &Source| tonight.iter().any(|run| source.value(run).is_some());
        let is_launch_alone = has(&Source::Launch)
            || runs.iter().all(|run| Source::Profile(night.criteria.time).value(run).is_none());
        let time = Some(Source::Profile(night.criteria.time))
            .filter(|source| has(source) || !is_launch_alone)
            .unwrap_or(Source::Launch);
        let figures = night
            .criteria
            .figures
            .iter()
            .map(|(name, better)| (name.as_str(), *better, Source::Figure(name.clone())));
        let values_a_night = points * tonight.len() * (1 + night.criteria.figures.len());
        let shown = (MAX_TREND_VALUES / values_a_night.max(1)).clamp(2, MAX_TREND_NIGHTS);
        let first_shown = nights[nights.len().saturating_sub(shown)].number;

        let is_free = night.criteria.figures.iter().all(|(name, _)| name != PEAK_MEMORY);
        let memory = Some(Source::PeakMemory)
            .filter(|source| has(source) && is_free)
            .map(|source| (PEAK_MEMORY, Better::Lower, source));
        let (mut measures, mut unmeasured, mut lapsed) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (name, better, source)) in
            [(TIME, Better::Lower, time)].into_iter().chain(figures).chain(memory).enumerate()
        {
            let values: Vec<(&StoredRun, f64)> =
                runs.iter().filter_map(|run| Some((run, source.value(run)?))).collect();
            let recent = values.iter().filter(|it| it.0.night >= first_shown);
            let recent = Vec::from_iter(recent.map(|(run, value)| MeasuredRun {
                night: run.night,
                value: *value,
                path: run.path.clone(),
            }));
            if !has(&source) {
                unmeasured.push(name.to_owned());
                lapsed.extend((!recent.is_empty()).then(|| (name.to_owned(), recent)));
                continue;
            }
            let by_night = values.chunk_by(|a, b| a.0.night == b.0.night);
            let (series, measure) =
                if source == Source::PeakMemory { (&mut series.memory, 0) } else { (&mut series.others, at) };
            series.push(Series {
                measure,
                better,
                nights: by_night
                    .map(|runs| (runs[0].0.night, runs.iter().map(|it| it.1).collect()))
                    .collect(),
                baseline_from: history.baseline_from(point.id, name, night.number)?,
            });
            measures.push(Unjudged { name: name.into(), better, source, runs: recent });
        }
        let failed = |run: &StoredRun| {
            Some(FailedRun { night: run.night, failure: run.failure.clone()?, path: run.path.clone() })
        };
        let failures: Vec<String> = tonight.iter().filter_map(|run| run.failure.clone()).collect();
        let point = PointAssessment {
            label: point.label.clone(),
            parameters: point.parameters.clone(),
            verdict: Verdict::Failed,
            since: None,
            difference: None,
            latest_step: None,
            slow_node: None,
            measures: Vec::new(),
            unmeasured,
            lapsed,
            failed_runs: runs.iter().filter(|run| run.night >= first_shown).filter_map(failed).collect(),
            runs_completed: tonight.len() - failures.len(),
            failures,
            disturbances: tonight.iter().filter_map(|run| run.disturbance).collect(),
            run: None,
            baseline_run: None,
            id: point.id,
            tonight: tonight.to_vec(),
        };
        Ok(Draft { point, measures })
    }

    /// The judgements of memory come second.
    fn judged(self, judgements: &mut [impl Iterator<Item = Judgement>; 2]) -> PointAssessment {
        let mut point = self.point;
        for Unjudged { name, better, source, runs } in self.measures {
            let is_memory = source == Source::PeakMemory;
            let is_shown = |it: &Judgement| {
                let moved_bytes = it.baseline.map_or(0.0, |baseline| (it.value - baseline).abs());
                !is_memory || !it.change_points.is_empty() && moved_bytes >= LEAST_MEMORY_CHANGE.1
            };
            let Some(mut judgement) = judgements[usize::from(is_memory)].next().filter(is_shown) else {
                continue;
            };
            // The few runs that got through are not a fair sample, and have no others to outvote an outlier.
            let valued = point.tonight.iter().filter(|run| source.value(run).is_some()).count();
            let is_news =
                judgement.change_points.first().is_some_and(|&night| night == point.tonight[0].night);
            if is_news && 2 * valued < point.tonight.len() {
                (judgement.verdict, judgement.doubt) = (Verdict::Inconclusive, Some(Doubt::TooFewRuns));
            }
            (judgement.value, judgement.baseline) =
                (rounded(judgement.value), judgement.baseline.map(rounded));
            let nightly = runs.chunk_by(|a, b| a.night == b.night);
            let trend = nightly.filter_map(|runs| {
                Some((runs[0].night, statistics::median(runs.iter().map(|run| run.value))?))
            });
            point.measures.push(Measure { name, better, judgement, trend: trend.collect(), runs, source });
        }
        point
    }
}

/// Without the error that a logarithm and its inverse leave, by which a figure of 20 would be 19.999999999999996.
fn rounded(value: f64) -> f64 {
    format!("{value:.11e}").parse().unwrap_or(value)
}
