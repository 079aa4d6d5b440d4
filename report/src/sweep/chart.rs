//! The trend page's charts, as SVG that needs no script.

use maud::{Markup, html};
use rankscope_history::statistics::{Judgement, Verdict, median};
use rankscope_history::{Assessment, Curve, CurvePoint, Factor, MeasuredRun, Night, PointAssessment};

use super::markup::{report_link, text};
use super::{sentences, wording};
use crate::words::percent;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 66.0;
const RIGHT: f64 = WIDTH - 14.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const MAX_LABELS: usize = 6;

/// Axes with evenly spaced columns.
struct Chart {
    columns: Vec<String>,
    low: f64,
    high: f64,
}

impl Chart {
    /// The axes, with `marks` on them.
    fn draw(&self, title: &str, tick: impl Fn(f64) -> String, marks: Markup) -> Markup {
        let stride = self.columns.len().div_ceil(MAX_LABELS).max(1);
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="group" aria-label=(text(title)) {
                @for value in [self.low, (self.low + self.high) / 2.0, self.high] {
                    (self.rule("grid", value))
                    (label("end", LEFT - 6.0, self.y(value) + 4.0, &tick(value)))
                }
                // From the end, so that the latest has its label.
                @for (at, name) in self.columns.iter().enumerate().rev().step_by(stride) {
                    (label("middle", self.x(at), HEIGHT - 8.0, name))
                }
                (marks)
            }
        }
    }

    fn column_width(&self) -> f64 {
        (RIGHT - LEFT) / self.columns.len() as f64
    }

    fn x(&self, column: usize) -> f64 {
        LEFT + (column as f64 + 0.5) * self.column_width()
    }

    /// Side by side in a column, so that runs with one value can each be clicked.
    fn spread<'a, Run>(&self, column: usize, runs: &'a [Run]) -> impl Iterator<Item = (f64, &'a Run)> {
        let step = (self.column_width() * 0.8 / runs.len() as f64).min(8.0);
        let first = self.x(column) - step * (runs.len() - 1) as f64 / 2.0;
        runs.iter().enumerate().map(move |(nth, run)| (first + step * nth as f64, run))
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (value - self.low) / (self.high - self.low) * (BOTTOM - TOP)
    }

    fn rule(&self, class: &str, value: f64) -> Markup {
        let y = pixels(self.y(value));
        html! { line.(class) x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {} }
    }

    fn line(&self, class: &str, values: impl Iterator<Item = (usize, f64)>) -> Markup {
        let corners = values.map(|(at, value)| format!("{:.1},{:.1}", self.x(at), self.y(value)));
        html! { polyline.(class) points=(Vec::from_iter(corners).join(" ")) {} }
    }

    fn dot(&self, class: &str, x: f64, value: f64, title: &str) -> Markup {
        html! { circle.(class) cx=(pixels(x)) cy=(pixels(self.y(value))) r="3.5" { title { (text(title)) } } }
    }
}

fn label(anchor: &str, x: f64, y: f64, words: &str) -> Markup {
    html! { text text-anchor=(anchor) x=(pixels(x)) y=(pixels(y)) { (text(words)) } }
}

fn pixels(coordinate: f64) -> String {
    format!("{coordinate:.1}")
}

/// One measure of one point, over the recent nights.
pub struct Trend<'a> {
    point: &'a PointAssessment,
    name: &'a str,
    runs: &'a [MeasuredRun],
    /// `None` if no run gave a value tonight.
    judgement: Option<&'a Judgement>,
}

impl<'a> Trend<'a> {
    pub fn all_of(point: &'a PointAssessment) -> impl Iterator<Item = Trend<'a>> {
        let judged =
            point.measures.iter().map(|measure| (&measure.name, &measure.runs, Some(&measure.judgement)));
        let lapsed = point.lapsed.iter().map(|(name, runs)| (name, runs, None));
        judged.chain(lapsed).map(move |(name, runs, judgement)| Trend { point, name, runs, judgement })
    }

    pub fn title(&self) -> String {
        format!("{} · {}", self.point.label, self.name)
    }

    pub fn verdict(&self) -> Verdict {
        let unjudged =
            if self.point.verdict == Verdict::Failed { Verdict::Failed } else { Verdict::Inconclusive };
        self.judgement.map_or(unjudged, |judgement| judgement.verdict)
    }

    /// Each run as a mark that links to its report, the nightly median, the baseline, the changes and the failed builds.
    pub fn draw(&self, Assessment { recent: nights, failed_builds, .. }: &Assessment) -> Markup {
        let baseline = self.judgement.and_then(|judgement| judgement.baseline);
        let changes = self.judgement.map_or(&[][..], |judgement| &judgement.change_points);
        let values = || self.runs.iter().map(|run| run.value).chain(baseline);
        let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
        let margin = ((high - low) * 0.1).max(high * 0.03);
        let columns = nights.iter().map(|night| format!("night {}", night.number)).collect();
        let chart = Chart { columns, low: (low - margin).max(0.0), high: high + margin };
        let column = |number: u32| nights.binary_search_by_key(&number, |night| night.number).ok();
        let shown = |value| wording::value(self.name, value);
        let nightly = || {
            self.runs
                .chunk_by(|a, b| a.night == b.night)
                .filter_map(|runs| Some((column(runs[0].night)?, runs)))
        };

        let marks = html! {
            @if let Some(baseline) = baseline { (chart.rule("reference", baseline)) }
            @for at in changes.iter().filter_map(|&night| column(night)) {
                @let before = nightly().map(|(earlier, _)| earlier).take_while(|&earlier| earlier < at).last();
                @let x = chart.x(at) - chart.column_width() / 2.0;
                line.change x1=(pixels(x)) x2=(pixels(x)) y1=(TOP) y2=(BOTTOM) {}
                (label("middle", x.min(WIDTH - 44.0), TOP - 6.0, &step_label(before.map(|it| &nights[it]), &nights[at])))
            }
            @for (at, build) in failed_builds.iter().filter_map(|build| Some((column(build.after_night)?, build))) {
                @let x = pixels(chart.x(at) + chart.column_width() * 0.45);
                line.failed x1=(x) x2=(x) y1=(TOP) y2=(BOTTOM) { title { (text(&sentences::failed_build(build))) } }
            }
            (chart.line("median", nightly().filter_map(|(at, runs)| Some((at, median(runs.iter().map(|run| run.value))?)))))
            @for (at, runs) in nightly() {
                @let is_changed = changes.first().is_some_and(|&first| runs[0].night >= first);
                @for (x, run) in chart.spread(at, runs) {
                    @let title = format!("{}: {}", facts(&nights[at]), shown(run.value));
                    (report_link(run.path.as_deref(), chart.dot(if is_changed { self.verdict().name() } else { "run" }, x, run.value, &title)))
                }
            }
            @for runs in self.point.failed_runs.chunk_by(|a, b| a.night == b.night) {
                @if let Some(at) = column(runs[0].night) { @for (x, run) in chart.spread(at, runs) {
                    (report_link(run.path.as_deref(), html! {
                        text.failed text-anchor="middle" x=(pixels(x)) y=(BOTTOM - 2.0) {
                            "×" title { (text(&format!("{}: {}", facts(&nights[at]), run.failure))) }
                        }
                    }))
                } }
            }
        };
        chart.draw(&self.title(), shown, marks)
    }
}

fn facts(night: &Night) -> String {
    let commit = night.commit.as_ref().map(|commit| format!(" · {commit}")).unwrap_or_default();
    format!("night {} · {}{commit}", night.number, night.date())
}

/// The commit, unless the night before had the same one and it cannot be to blame.
fn step_label(before: Option<&Night>, night: &Night) -> String {
    let is_new = |commit: &&_| before.is_none_or(|before| before.commit.as_ref() != Some(*commit));
    night
        .commit
        .as_ref()
        .filter(|commit| commit.dirty || is_new(commit))
        .map_or(night.date().into(), ToString::to_string)
}

/// The speed-up beside the ideal one.
pub fn speedup(curve: &Curve) -> Markup {
    let ideal = |size: &CurvePoint| f64::from(size.ranks) / f64::from(curve.points[0].ranks);
    let chart = over_sizes(curve, curve.points.iter().map(|size| size.speedup.max(ideal(size))));
    let marks = html! {
        (chart.line("reference", curve.points.iter().map(ideal).enumerate()))
        (chart.line("median", curve.points.iter().map(|size| size.speedup).enumerate()))
        @for (at, size) in curve.points.iter().enumerate() {
            (chart.dot("run", chart.x(at), size.speedup, &format!("{}: {:.2}x", size.point, size.speedup)))
        }
    };
    chart.draw("speed-up", |value| format!("{value:.1}x"), marks)
}

/// The scaling efficiency and its factors, under their key.
pub fn efficiency(curve: &Curve) -> Markup {
    let lines = [
        ("computation", Some(Factor::Computation)),
        ("balance", Some(Factor::LoadBalance)),
        ("communication", Some(Factor::Communication)),
        ("median", None),
    ];
    let values = |factor: Option<Factor>| {
        let value = move |size: &CurvePoint| factor.map_or(Some(size.efficiency), |factor| factor.at(size));
        curve.points.iter().enumerate().filter_map(move |(at, size)| Some((at, value(size)?)))
    };
    let chart =
        over_sizes(curve, lines.iter().flat_map(|&(_, factor)| values(factor)).map(|(_, value)| value));
    let marks = html! { @for (class, factor) in lines { (chart.line(class, values(factor))) } };
    html! {
        figcaption {
            @for (class, factor) in lines { span.key.(class) { (factor.map_or("efficiency", wording::factor)) } " " }
        }
        (chart.draw("efficiency and its factors", percent, marks))
    }
}

fn over_sizes(curve: &Curve, values: impl Iterator<Item = f64>) -> Chart {
    let columns = curve.points.iter().map(|point| wording::size(curve, point)).collect();
    Chart { columns, low: 0.0, high: values.fold(1.0, f64::max) }
}
