//! The words and cells that the formats share.

use std::collections::BTreeMap;

use rankscope_analysis::words::{counted, duration, percent};

use crate::assessment::TIME;
use crate::statistics::Verdict::{self, *};
use crate::{Assessment, Curve, Measure, PointAssessment, Scaling};

const MAX_LISTED: usize = 4;

/// The size of a change: `12%`, or `2.4%` where a whole number would be too coarse.
pub fn amount(change: f64) -> String {
    format!("{:.*}%", usize::from(change.abs() < 0.0995), change.abs() * 100.0)
}

pub fn signed_percent(change: f64) -> String {
    match change {
        // An interval from almost no evidence has no end that is worth printing.
        1e9.. => "+∞".into(),
        999.0.. => format!("x{:.0}", change + 1.0),
        _ => format!("{}{}", if change < 0.0 { '-' } else { '+' }, amount(change)),
    }
}

pub fn shortened(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// `n1, n2`, cut short if it is long.
pub fn list(names: &[String]) -> String {
    match names.len().saturating_sub(MAX_LISTED) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MAX_LISTED].join(", ")),
    }
}

/// A value of the measure with this name, to four digits.
pub fn value(measure: &str, value: f64) -> String {
    match value.abs().log10().floor() {
        _ if measure == TIME => duration((value * 1e9) as i64),
        _ if value == 0.0 => "0".into(),
        magnitude @ -3.0..=6.0 => format!("{value:.*}", (3.0 - magnitude).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

/// `stencil · night 12 · 2026-03-01 · a1b2c3d`.
pub fn title(assessment: &Assessment) -> String {
    let night = &assessment.night;
    let commit = night.commit.as_ref().map(|commit| format!(" · {commit}")).unwrap_or_default();
    format!("{} · night {} · {}{commit}", night.sweep, night.number, night.date())
}

/// The night in one line: `1 of 20 points regressed, 19 unchanged`.
pub fn headline(assessment: &Assessment) -> String {
    let all = counted(assessment.points.len(), "point");
    let mut counts: BTreeMap<Verdict, usize> = BTreeMap::new();
    assessment.points.iter().for_each(|point| *counts.entry(point.verdict).or_default() += 1);
    let clause = |(at, (verdict, count)): (usize, (Verdict, usize))| {
        let verb = if verdict == Baseline { "set as the baseline" } else { verdict.name() };
        if at == 0 { format!("{count} of {all} {verb}") } else { format!("{count} {verb}") }
    };
    let mut line = counts.into_iter().enumerate().map(clause).collect::<Vec<_>>().join(", ");
    if assessment.failed_runs() > 0 {
        line += &format!("; {} failed", counted(assessment.failed_runs(), "run"));
    }
    line
}

/// The points that have something to say, worst first, each with what that is.
pub fn remarks(assessment: &Assessment) -> Vec<(&PointAssessment, String)> {
    let mut remarks: Vec<_> = assessment.points.iter().filter_map(|it| Some((it, remark(it)?))).collect();
    remarks.sort_by_key(|(point, _)| point.verdict);
    remarks
}

pub fn remark(point: &PointAssessment) -> Option<String> {
    let failed = point.failures.first().map(|why| {
        let runs = counted(point.failures.len() + point.runs_completed, "run");
        format!("{} of {runs} failed: {why}", point.failures.len())
    });
    let clauses: Vec<String> = point.text.iter().cloned().chain(failed).collect();
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// The range of commits to look through, as git takes it.
pub fn suspects(point: &PointAssessment) -> Option<String> {
    let since = point.since.as_ref()?;
    let (good, bad) = (since.previous_commit.as_ref()?, since.commit.as_ref()?);
    (good.id != bad.id).then(|| format!("{}..{}", good.short(), bad.short()))
}

/// The titles of [`rows`], each with whether its column holds numbers.
pub const COLUMNS: [(&str, bool); 8] = [
    ("point", false),
    ("measure", false),
    ("runs", true),
    ("baseline", true),
    ("tonight", true),
    ("change", true),
    ("interval", true),
    ("verdict", false),
];

/// A row for each measure of a point, or one that says that it has none.
pub fn rows(point: &PointAssessment) -> Vec<([String; 8], Option<&Measure>)> {
    let runs = match point.failures.len() {
        0 => point.runs_completed.to_string(),
        failed => format!("{}/{}", point.runs_completed, point.runs_completed + failed),
    };
    let row = |name: &str, [baseline, tonight, change, interval]: [String; 4], verdict: Verdict| {
        let label = shortened(&point.label, 100);
        [label, name.into(), runs.clone(), baseline, tonight, change, interval, verdict.name().into()]
    };
    let measured = point.measures.iter().map(|measure| {
        let (judgement, dash) = (&measure.judgement, || "-".to_owned());
        let cells = [
            judgement.baseline.map_or_else(dash, |it| value(&measure.name, it)),
            value(&measure.name, judgement.value),
            judgement.effect.map_or_else(dash, |it| signed_percent(it.change)),
            judgement
                .effect
                .map_or_else(dash, |it| format!("{} to {}", signed_percent(it.low), signed_percent(it.high))),
        ];
        (row(&measure.name, cells, judgement.verdict), Some(measure))
    });
    let (missing, verdict) = match point.verdict {
        Failed => (&point.unmeasured[..1], Failed),
        _ => (&point.unmeasured[..], Inconclusive),
    };
    measured
        .chain(missing.iter().map(|name| (row(name, ["-"; 4].map(String::from), verdict), None)))
        .collect()
}

/// `Strong scaling at steps=200`.
pub fn curve_title(curve: &Curve) -> String {
    let kind = if curve.scaling == Scaling::Weak { "Weak" } else { "Strong" };
    format!("{kind} scaling{}{}", if curve.label.is_empty() { "" } else { " at " }, curve.label)
}

/// The titles of [`curve_rows`].
pub const CURVE_COLUMNS: [&str; 10] = [
    "ranks",
    "nodes",
    "window",
    "speed-up",
    "efficiency",
    "computation",
    "load balance",
    "communication",
    "serialisation",
    "transfer",
];

pub fn curve_rows(curve: &Curve) -> impl Iterator<Item = [String; 10]> {
    let share = |ratio: Option<f64>| ratio.map_or("-".into(), percent);
    curve.points.iter().map(move |it| {
        [
            it.ranks.to_string(),
            it.nodes.to_string(),
            duration(it.time_ns),
            format!("{:.2}", it.speedup),
            percent(it.efficiency),
            share(it.computation),
            share(it.factors.load_balance),
            share(it.factors.communication),
            share(it.factors.serialisation),
            share(it.factors.transfer),
        ]
    })
}
