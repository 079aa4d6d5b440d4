//! The numbers and names that the formats share.

use rankscope_history::{Assessment, Curve, CurvePoint, Factor, PEAK_MEMORY, PointAssessment, Scaling, TIME};

use crate::words::{counted, duration, size as bytes};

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

/// `+1.15 s`.
pub fn signed_duration(ns: i64) -> String {
    format!("{}{}", if ns < 0 { '-' } else { '+' }, duration(ns.abs()))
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
        _ if measure == PEAK_MEMORY => bytes(value),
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

/// The range of commits to look through, as git takes it.
pub fn suspects(point: &PointAssessment) -> Option<String> {
    let since = point.since.as_ref()?;
    let (good, bad) = (since.previous_commit.as_ref()?, since.commit.as_ref()?);
    (good.id != bad.id).then(|| format!("{}..{}", good.short(), bad.short()))
}

/// `Strong scaling at steps=200`.
pub fn curve_title(curve: &Curve) -> String {
    let kind = if curve.scaling == Scaling::Weak { "Weak" } else { "Strong" };
    format!("{kind} scaling{}{}", if curve.label.is_empty() { "" } else { " at " }, curve.label)
}

/// `4 ranks`, or `2 nodes` on a curve whose ranks stay the same.
pub fn size(curve: &Curve, point: &CurvePoint) -> String {
    let by_nodes = curve.points.iter().all(|other| other.ranks == point.ranks);
    if by_nodes { counted(point.nodes, "node") } else { counted(point.ranks, "rank") }
}

pub fn factor(factor: Factor) -> &'static str {
    match factor {
        Factor::Computation => "computation",
        Factor::LoadBalance => "load balance",
        Factor::Communication => "communication",
        Factor::Serialisation => "serialisation",
        Factor::Transfer => "transfer",
    }
}
