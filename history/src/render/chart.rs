//! The trend page's charts, as SVG that needs no script.

use std::fmt::Write;

use rankscope_analysis::words::percent;

use super::html::{escape, report_link};
use super::wording;
use crate::{Curve, CurvePoint, Measure, Night};

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 66.0;
const RIGHT: f64 = WIDTH - 14.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const MAX_LABELS: usize = 6;

/// Axes with evenly spaced columns, and what has been drawn on them.
struct Chart {
    svg: String,
    columns: usize,
    low: f64,
    high: f64,
}

impl Chart {
    fn new(
        title: &str,
        columns: Vec<String>,
        (low, high): (f64, f64),
        label: impl Fn(f64) -> String,
    ) -> Chart {
        let svg =
            format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="group" aria-label="{}">"#, escape(title));
        let mut chart = Chart { svg, columns: columns.len(), low, high };
        for value in [low, (low + high) / 2.0, high] {
            chart.rule("grid", value);
            chart.text("end", LEFT - 6.0, chart.y(value) + 4.0, &label(value));
        }
        // From the end, so that the latest has its label.
        for (at, name) in columns.iter().enumerate().rev().step_by(columns.len().div_ceil(MAX_LABELS).max(1))
        {
            chart.text("middle", chart.x(at), HEIGHT - 8.0, name);
        }
        chart
    }

    fn column_width(&self) -> f64 {
        (RIGHT - LEFT) / self.columns as f64
    }

    fn x(&self, column: usize) -> f64 {
        LEFT + (column as f64 + 0.5) * self.column_width()
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (value - self.low) / (self.high - self.low) * (BOTTOM - TOP)
    }

    fn add(&mut self, markup: std::fmt::Arguments) {
        let _ = self.svg.write_fmt(markup);
    }

    fn rule(&mut self, class: &str, value: f64) {
        let y = self.y(value);
        self.add(format_args!(r#"<line class="{class}" x1="{LEFT}" x2="{RIGHT}" y1="{y:.1}" y2="{y:.1}"/>"#));
    }

    fn text(&mut self, anchor: &str, x: f64, y: f64, text: &str) {
        self.add(format_args!(
            r#"<text text-anchor="{anchor}" x="{x:.1}" y="{y:.1}">{}</text>"#,
            escape(text)
        ));
    }

    fn line(&mut self, class: &str, values: impl Iterator<Item = (usize, f64)>) {
        let points: Vec<String> =
            values.map(|(at, value)| format!("{:.1},{:.1}", self.x(at), self.y(value))).collect();
        self.add(format_args!(r#"<polyline class="{class}" points="{}"/>"#, points.join(" ")));
    }

    fn dot(&self, class: &str, x: f64, value: f64, title: &str) -> String {
        let (y, title) = (self.y(value), escape(title));
        format!(r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="3.5"><title>{title}</title></circle>"#)
    }
}

/// Each run as a dot that links to its report, the nightly median, the baseline and the change points.
pub fn trend(title: &str, measure: &Measure, nights: &[Night]) -> String {
    let judgement = &measure.judgement;
    let values = || measure.runs.iter().map(|run| run.1).chain(judgement.baseline);
    let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
    let margin = ((high - low) * 0.1).max(high * 0.03);
    let columns = nights.iter().map(|night| format!("night {}", night.number)).collect();
    let range = ((low - margin).max(0.0), high + margin);
    let mut chart = Chart::new(title, columns, range, |value| wording::value(&measure.name, value));
    let column = |number: u32| nights.binary_search_by_key(&number, |night| night.number).ok();
    let commit = |at: usize| nights[at].commit.as_ref().map(|commit| commit.to_string());

    judgement.baseline.inspect(|&baseline| chart.rule("reference", baseline));
    for at in judgement.change_points.iter().filter_map(|&night| column(night)) {
        let x = chart.x(at) - chart.column_width() / 2.0;
        chart.add(format_args!(r#"<line class="change" x1="{x:.1}" x2="{x:.1}" y1="{TOP}" y2="{BOTTOM}"/>"#));
        chart.text("middle", x.min(WIDTH - 44.0), TOP - 6.0, &commit(at).unwrap_or(nights[at].date().into()));
    }
    chart.line("median", measure.trend.iter().filter_map(|&(night, value)| Some((column(night)?, value))));
    for runs in measure.runs.chunk_by(|a, b| a.0 == b.0) {
        let Some(at) = column(runs[0].0) else { continue };
        let class = match judgement.change_points.first() {
            Some(&first) if runs[0].0 >= first => judgement.verdict.name(),
            _ => "run",
        };
        // Side by side, so that runs with one value can each be clicked.
        let step = (chart.column_width() * 0.8 / runs.len() as f64).min(8.0);
        for (place, (night, value, path)) in runs.iter().enumerate() {
            let x = chart.x(at) + (place as f64 - (runs.len() - 1) as f64 / 2.0) * step;
            let facts = [format!("night {night}"), nights[at].date().into()].into_iter().chain(commit(at));
            let title = format!(
                "{}: {}",
                facts.collect::<Vec<_>>().join(" · "),
                wording::value(&measure.name, *value)
            );
            let dot = chart.dot(class, x, *value, &title);
            chart.svg += &path.as_deref().map_or(dot.clone(), |path| report_link(path, &dot));
        }
    }
    chart.svg + "</svg>"
}

type Factor = fn(&CurvePoint) -> Option<f64>;

/// The lines of [`efficiency`], each with its class and its name.
pub const FACTORS: [(&str, &str, Factor); 4] = [
    ("computation", "computation", |it| it.computation),
    ("balance", "load balance", |it| it.factors.load_balance),
    ("communication", "communication", |it| it.factors.communication),
    ("median", "efficiency", |it| Some(it.efficiency)),
];

/// The speed-up beside the ideal one.
pub fn speedup(curve: &Curve) -> String {
    let ideal = |it: &CurvePoint| f64::from(it.ranks) / f64::from(curve.points[0].ranks);
    let high = curve.points.iter().map(|it| it.speedup.max(ideal(it))).fold(1.0, f64::max);
    let mut chart = Chart::new("speed-up", sizes(curve), (0.0, high), |value| format!("{value:.1}x"));
    chart.line("reference", curve.points.iter().map(ideal).enumerate());
    chart.line("median", curve.points.iter().map(|it| it.speedup).enumerate());
    for (at, point) in curve.points.iter().enumerate() {
        chart.svg +=
            &chart.dot("run", chart.x(at), point.speedup, &format!("{}: {:.2}x", point.point, point.speedup));
    }
    chart.svg + "</svg>"
}

/// The scaling efficiency and its factors.
pub fn efficiency(curve: &Curve) -> String {
    let values = |of: Factor| curve.points.iter().enumerate().filter_map(move |(at, it)| Some((at, of(it)?)));
    let high = FACTORS.iter().flat_map(|it| values(it.2)).map(|it| it.1).fold(1.0, f64::max);
    let mut chart = Chart::new("efficiency and its factors", sizes(curve), (0.0, high), percent);
    for (class, _, of) in FACTORS {
        chart.line(class, values(of));
    }
    chart.svg + "</svg>"
}

fn sizes(curve: &Curve) -> Vec<String> {
    use rankscope_analysis::words::counted;
    let by_nodes = curve.points.iter().all(|it| it.ranks == curve.points[0].ranks);
    curve
        .points
        .iter()
        .map(|it| if by_nodes { counted(it.nodes, "node") } else { counted(it.ranks, "rank") })
        .collect()
}
