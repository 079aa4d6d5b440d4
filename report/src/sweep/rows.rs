//! The tables of verdicts and of scaling, as cells of text.

use rankscope_history::statistics::Verdict;
use rankscope_history::{Curve, Measure, PointAssessment};

use super::wording::{signed_percent, value};
use crate::table::Align::{self, Left, Right};
use crate::text::shortened;
use crate::words::{duration, percent};

/// The columns of [`Row::cells`].
pub const COLUMNS: [(&str, Align); 8] = [
    ("point", Left),
    ("measure", Left),
    ("runs", Right),
    ("baseline", Right),
    ("tonight", Right),
    ("change", Right),
    ("interval", Right),
    ("verdict", Left),
];

/// The columns of [`curve_rows`].
pub const CURVE_COLUMNS: [(&str, Align); 10] = [
    ("ranks", Right),
    ("nodes", Right),
    ("window", Right),
    ("speed-up", Right),
    ("efficiency", Right),
    ("computation", Right),
    ("load balance", Right),
    ("communication", Right),
    ("serialisation", Right),
    ("transfer", Right),
];

/// One measure of one point.
pub struct Row<'a> {
    pub point: &'a PointAssessment,
    pub name: &'a str,
    pub verdict: Verdict,
    /// `None` if no run gave a value.
    pub measure: Option<&'a Measure>,
}

/// A row for each measure of a point, or one that says that it has none.
pub fn rows(point: &PointAssessment) -> impl Iterator<Item = Row<'_>> {
    let measured = point.measures.iter().map(move |measure| Row {
        point,
        name: &measure.name,
        verdict: measure.judgement.verdict,
        measure: Some(measure),
    });
    let (missing, verdict) = match point.verdict {
        Verdict::Failed => (&point.unmeasured[..1], Verdict::Failed),
        _ => (&point.unmeasured[..], Verdict::Inconclusive),
    };
    measured.chain(missing.iter().map(move |name| Row { point, name, verdict, measure: None }))
}

impl Row<'_> {
    pub fn cells(&self) -> [String; 8] {
        let (point, judgement) = (self.point, self.measure.map(|measure| &measure.judgement));
        let effect = judgement.and_then(|judgement| judgement.effect);
        let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
        [
            shortened(&point.label, 101),
            self.name.into(),
            match (
                point.runs_completed - point.disturbances.len(),
                point.runs_completed + point.failures.len(),
            ) {
                (judged, all) if judged == all => all.to_string(),
                (judged, all) => format!("{judged}/{all}"),
            },
            or_dash(judgement.and_then(|judgement| Some(value(self.name, judgement.baseline?)))),
            or_dash(judgement.map(|judgement| value(self.name, judgement.value))),
            or_dash(effect.map(|effect| signed_percent(effect.change))),
            or_dash(
                effect.map(|effect| {
                    format!("{} to {}", signed_percent(effect.low), signed_percent(effect.high))
                }),
            ),
            self.verdict.name().into(),
        ]
    }
}

pub fn curve_rows(curve: &Curve) -> impl Iterator<Item = [String; 10]> {
    let share = |ratio: Option<f64>| ratio.map_or("-".into(), percent);
    curve.points.iter().map(move |size| {
        [
            size.ranks.to_string(),
            size.nodes.to_string(),
            duration(size.time_ns),
            format!("{:.2}", size.speedup),
            percent(size.efficiency),
            share(size.computation),
            share(size.factors.load_balance),
            share(size.factors.communication),
            share(size.factors.serialisation),
            share(size.factors.transfer),
        ]
    })
}
