//! The trend page: one file with no script, which loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use rankscope_history::statistics::Verdict;
use rankscope_history::{Assessment, Curve, PointAssessment};

use super::markup::{report_link, text};
use super::rows::{COLUMNS, CURVE_COLUMNS, Row, curve_rows, rows};
use super::{chart, sentences, wording};
use crate::table::Align;
use crate::words::capitalised;

/// The most trend charts for a sweep. The worst points come first.
const MAX_CHARTS: usize = 400;
const MAX_CURVES: usize = 100;

/// The page for the latest night of each sweep. Its links are relative to the history's directory.
pub fn html(sweeps: &[Assessment]) -> String {
    let names: Vec<String> = sweeps.iter().map(|assessment| assessment.night.sweep.clone()).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (text(&wording::list(&names))) " · rankscope trends" }
            style { (PreEscaped(include_str!("trends.css"))) }
            main { @for assessment in sweeps { section { (sweep(assessment)) } } }
        }
    };
    page.into_string()
}

fn sweep(assessment: &Assessment) -> Markup {
    let mut points: Vec<_> = assessment.points.iter().collect();
    points.sort_by_key(|point| point.verdict);
    let measures: Vec<_> =
        points.iter().flat_map(|point| point.measures.iter().map(move |measure| (point, measure))).collect();
    html! {
        h1 { (text(&wording::title(assessment))) }
        p.headline { (sentences::headline(assessment)) "." }
        ul.remarks {
            @for (point, words) in sentences::remarks(assessment) { li { (remark(point, &words)) } }
            @for node in &assessment.slow_nodes { li { (text(&capitalised(&sentences::slow_node(node)))) } }
        }
        (table("verdicts", &COLUMNS, points.iter().copied().flat_map(rows).map(cells)))
        @for scaling in assessment.scaling.iter().take(MAX_CURVES) { div.scaling { (curve(scaling)) } }
        h2 { "Trends" }
        p {
            "A dot is a run, and opens its report. The line joins the nightly medians, and the dashed one is "
            "the baseline. An upright line marks a change."
        }
        div.charts {
            @for (point, measure) in measures.iter().take(MAX_CHARTS) {
                @let title = format!("{} · {}", point.label, measure.name);
                figure.trend {
                    figcaption { (text(&title)) " " (verdict(measure.judgement.verdict)) }
                    (chart::trend(&title, measure, &assessment.recent))
                }
            }
        }
        @if measures.len() > MAX_CHARTS || assessment.scaling.len() > MAX_CURVES {
            p {
                "Only " (MAX_CHARTS) " trends and " (MAX_CURVES) " curves are drawn. "
                code { "rankscope history --json" } " has all."
            }
        }
    }
}

/// Our own sentences have names between backticks.
fn remark(point: &PointAssessment, words: &str) -> Markup {
    let is_paired = words.matches('`').count().is_multiple_of(2);
    html! {
        b { (text(&point.label)) } " " (verdict(point.verdict)) ": "
        @for (at, piece) in words.split(|letter| is_paired && letter == '`').enumerate() {
            @if at % 2 == 1 { code { (text(piece)) } } @else { (text(piece)) }
        }
        @if let Some(range) = wording::suspects(point) { " (commits " code { (text(&range)) } ")" }
        @if point.baseline_run.is_some() && point.run.is_some() {
            ". Reports: " (report_link(point.baseline_run.as_deref(), "before"))
            ", " (report_link(point.run.as_deref(), "after"))
        }
    }
}

fn verdict(verdict: Verdict) -> Markup {
    html! { span.(verdict.name()) { (verdict.name()) } }
}

fn cells(row: Row) -> [Markup; 8] {
    let mut cells = row.cells().map(|cell| text(&cell).render());
    cells[0] = report_link(row.point.run.as_deref(), &cells[0]);
    cells[7] = verdict(row.verdict);
    cells
}

fn curve(curve: &Curve) -> Markup {
    html! {
        h2 { (text(&wording::curve_title(curve))) }
        p { (sentences::curve(curve)) "." }
        div.charts {
            figure { figcaption { "Speed-up; the dashed line is ideal" } (chart::speedup(curve)) }
            figure { (chart::efficiency(curve)) }
        }
        (table("sizes", &CURVE_COLUMNS, curve_rows(curve)))
    }
}

fn table<const N: usize>(
    class: &str,
    columns: &[(&str, Align); N],
    rows: impl Iterator<Item = [impl Render; N]>,
) -> Markup {
    let classes = columns.map(|(_, align)| matches!(align, Align::Right).then_some("number"));
    html! {
        div.wide { table.(class) {
            thead { tr { @for ((title, _), class) in columns.iter().zip(classes) { th class=[class] { (title) } } } }
            tbody {
                @for row in rows { tr { @for (cell, class) in row.iter().zip(classes) { td class=[class] { (cell) } } } }
            }
        } }
    }
}
