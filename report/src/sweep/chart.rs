//! The trend page's charts, as SVG that needs no script.

use maud::{Markup, html};
use rankscope_history::{Curve, CurvePoint, Factor, Measure, Night};

use super::markup::{report_link, text};
use super::wording;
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

/// Each run as a dot that links to its report, the nightly median, the baseline and the change points.
pub fn trend(title: &str, measure: &Measure, nights: &[Night]) -> Markup {
    let judgement = &measure.judgement;
    let values = || measure.runs.iter().map(|run| run.value).chain(judgement.baseline);
    let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
    let margin = ((high - low) * 0.1).max(high * 0.03);
    let columns = nights.iter().map(|night| format!("night {}", night.number)).collect();
    let chart = Chart { columns, low: (low - margin).max(0.0), high: high + margin };
    let column = |number: u32| nights.binary_search_by_key(&number, |night| night.number).ok();
    let commit = |at: usize| nights[at].commit.as_ref().map(|commit| commit.to_string());
    let shown = |value| wording::value(&measure.name, value);

    let mut dots = Vec::new();
    for runs in measure.runs.chunk_by(|a, b| a.night == b.night) {
        let Some(at) = column(runs[0].night) else { continue };
        let class = match judgement.change_points.first() {
            Some(&first) if runs[0].night >= first => judgement.verdict.name(),
            _ => "run",
        };
        let facts = [chart.columns[at].clone(), nights[at].date().into()].into_iter().chain(commit(at));
        let facts = Vec::from_iter(facts).join(" · ");
        // Side by side, so that runs with one value can each be clicked.
        let step = (chart.column_width() * 0.8 / runs.len() as f64).min(8.0);
        for (index, run) in runs.iter().enumerate() {
            let x = chart.x(at) + (index as f64 - (runs.len() - 1) as f64 / 2.0) * step;
            let dot = chart.dot(class, x, run.value, &format!("{facts}: {}", shown(run.value)));
            dots.push(report_link(run.path.as_deref(), dot));
        }
    }
    let marks = html! {
        @if let Some(baseline) = judgement.baseline { (chart.rule("reference", baseline)) }
        @for at in judgement.change_points.iter().filter_map(|&night| column(night)) {
            @let x = chart.x(at) - chart.column_width() / 2.0;
            line.change x1=(pixels(x)) x2=(pixels(x)) y1=(TOP) y2=(BOTTOM) {}
            (label("middle", x.min(WIDTH - 44.0), TOP - 6.0, &commit(at).unwrap_or(nights[at].date().into())))
        }
        (chart.line("median", measure.trend.iter().filter_map(|&(night, value)| Some((column(night)?, value)))))
        @for dot in dots { (dot) }
    };
    chart.draw(title, shown, marks)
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
