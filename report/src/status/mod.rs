//! A running job's status: on a terminal, as JSON and as metrics.

mod metrics;

use anyhow::Result;
use rankscope_analysis::FindingKind;
use rankscope_analysis::windows::{Status, TrendPoint};
use rankscope_trace::timeline::Outcome;
use serde_json::{Value, json};

pub use self::metrics::metrics;
use crate::text::{INDENT, paragraph};
use crate::wording::verdict;
use crate::words::{duration, moment};
use crate::{WordedFinding, terminal};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The most points of the trend that are drawn.
const MOST_BARS: usize = 40;
/// A verdict that is older than this has a warning.
const STALE_NS: i64 = 30_000_000_000;

/// A status, and how long ago its data ends.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "that says it")]
pub struct Shown<'a> {
    pub status: &'a Status,
    pub age_ns: i64,
}

/// For a terminal.
pub fn render(Shown { status: Status { so_far, latest, since_ns }, age_ns }: Shown) -> String {
    let [from, to] = latest.stretch_ns.unwrap_or_default().map(|ns| moment(ns.max(0)));
    let (text, since) = (verdict::on_the_time(latest), moment((*since_ns).max(0)));
    let is_hung = so_far.findings.first().is_some_and(|finding| finding.kind == FindingKind::Hang);
    let when = if is_hung { String::new() } else { format!("From {from} to {to}: ") };
    let mut now = paragraph(INDENT, &format!("{when}{text} That has held since {since}."));
    if age_ns > STALE_NS {
        let text = format!(
            "That was {} ago. The analysis is behind the job, or its nodes have stopped.",
            moment(age_ns)
        );
        now += &paragraph("  warning: ", &text);
    }
    let sections = [
        terminal::title(so_far),
        terminal::ending(so_far),
        now,
        trend(so_far.windows.as_ref().map_or(&[], |windows| &windows.trend)),
        if is_hung { String::new() } else { terminal::verdict(so_far) },
        terminal::findings(so_far),
        terminal::account(so_far),
        terminal::positions(so_far),
        terminal::ranks(so_far),
        terminal::efficiency(so_far) + &terminal::trust(so_far),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The times of iterations, as bars whose heights are from zero.
pub(crate) fn trend(points: &[TrendPoint]) -> String {
    let known = Vec::from_iter(points.iter().filter_map(|point| point.iteration_ns));
    let shown =
        Vec::from_iter(known.chunks(known.len().div_ceil(MOST_BARS).max(1)).filter_map(|it| it.iter().max()));
    let (&[first_ns, .., last_ns], Some(&&most_ns)) = (&known[..], shown.iter().max()) else {
        return String::new();
    };
    let bar = |&ns: &i64| BARS[((ns as f64 / most_ns.max(1) as f64 * 8.0).round() as usize).clamp(1, 8) - 1];
    let (bars, [first, last]) =
        (String::from_iter(shown.into_iter().map(bar)), [first_ns, last_ns].map(duration));
    format!("{INDENT}An iteration takes    {first} at first {bars} {last} of late\n")
}

/// As `report.json`, with the key `live` while the job runs.
pub fn json(Shown { status: Status { so_far, latest, since_ns }, age_ns }: Shown) -> Result<Value> {
    let mut all = crate::json(so_far)?;
    if so_far.job.outcome == Outcome::Running {
        all["live"] = json!({
            "verdict": {"kind": verdict::kind(&latest.verdict), "text": verdict::text(latest)},
            "since_ns": since_ns,
            "age_ns": age_ns,
            "window": latest.stretch_ns,
            "findings": Vec::from_iter(latest.findings.iter().map(WordedFinding::of)),
        });
    }
    Ok(all)
}
