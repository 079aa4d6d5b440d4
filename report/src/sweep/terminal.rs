//! An assessment as plain text, which leads with what got worse.

use rankscope_history::{Assessment, Measure};

use super::rows::{COLUMNS, CURVE_COLUMNS, curve_rows, rows};
use super::{sentences, wording};
use crate::table::{Align, Table};
use crate::text::printable;
use crate::words::capitalised;

const MAX_REMARKS: usize = 30;
const SPARK_NIGHTS: usize = 20;

/// The text for a terminal or a mail. `dir` is the history's directory, as the reader would type it.
pub fn terminal(assessment: &Assessment, dir: &str) -> String {
    let line = |text: &str| printable(text) + "\n";
    let mut text = line(&wording::title(assessment)) + "\n";
    text.extend(sentences::failing_build(assessment).map(|words| line(&format!("  {words}"))));
    text += &line(&format!("  {}.", sentences::headline(assessment)));
    let remarks = sentences::remarks(assessment);
    for (point, remark) in remarks.iter().take(MAX_REMARKS) {
        text += "\n";
        text += &line(&format!("  {} {}: {remark}", point.label, point.verdict.name()));
        if let Some(range) = wording::suspects(point) {
            text += &line(&format!("    git log {range}"));
        }
        if let Some((before, after)) = point.baseline_run.as_ref().zip(point.run.as_ref()) {
            text += &line(&format!("    rankscope compare {dir}/{before} {dir}/{after}"));
        }
    }
    if remarks.len() > MAX_REMARKS {
        text += &format!("\n  The trend page has {} more.\n", remarks.len() - MAX_REMARKS);
    }
    for node in &assessment.slow_nodes {
        text += "\n";
        text += &line(&format!("  {}.", capitalised(&sentences::slow_node(node))));
    }

    let mut table = Table::new(COLUMNS.into_iter().chain([("trend", Align::Left)]));
    for row in assessment.points.iter().flat_map(rows) {
        table.add(row.cells().into_iter().chain(row.measure.map(sparkline)));
    }
    text += &format!("\n{}", table.render("  "));

    for curve in &assessment.scaling {
        let mut table = Table::new(CURVE_COLUMNS);
        curve_rows(curve).for_each(|row| table.add(row));
        text += &format!(
            "\n{}",
            line(&format!("  {}: {}.", wording::curve_title(curve), sentences::curve(curve)))
        );
        text += &table.render("  ");
    }
    text
}

/// The latest nights' medians. The full height is at least a fifth of the value, so that noise looks flat.
fn sparkline(measure: &Measure) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let values =
        measure.trend[measure.trend.len().saturating_sub(SPARK_NIGHTS)..].iter().map(|&(_, median)| median);
    let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.clone().fold(0.0, f64::max));
    values
        .map(|value| BARS[((value - low) / (high - low).max(low / 5.0) * 7.0).round() as usize % 8])
        .collect()
}
