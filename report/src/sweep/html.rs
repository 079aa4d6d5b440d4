//! The trend page.

use maud::{Markup, Render, html};
use rankscope_history::statistics::Verdict;
use rankscope_history::{Assessment, Curve, PointAssessment};

use super::chart::Trend;
use super::markup::{link, page, report_link, sentence, text};
use super::rows::{COLUMNS, CURVE_COLUMNS, Row, curve_rows, rows};
use super::{chart, sentences, wording};
use crate::table::Align;
use crate::words::capitalised;

/// The most trend charts for a sweep. The worst points come first.
const MAX_CHARTS: usize = 400;
const MAX_CURVES: usize = 100;

/// In the directory of a point's typical run, the page that sets it beside one of the baseline.
pub const COMPARISON_PAGE: &str = "comparison.html";

/// The page for the latest night of each sweep. Its links are relative to the history's directory. `compared` are the
/// runs that have a [`COMPARISON_PAGE`].
pub fn html(sweeps: &[Assessment], compared: &[&str]) -> String {
    let names: Vec<String> = sweeps.iter().map(|assessment| assessment.night.sweep.clone()).collect();
    let content = html! { @for assessment in sweeps { section { (sweep(assessment, compared)) } } };
    page(&format!("{} · rankscope trends", wording::list(&names)), content)
}

fn sweep(assessment: &Assessment, compared: &[&str]) -> Markup {
    let mut points: Vec<_> = assessment.points.iter().collect();
    points.sort_by_key(|point| point.verdict);
    let trends = Vec::from_iter(points.iter().copied().flat_map(Trend::all_of));
    // The verdict comes first, where no long name can push it out of sight.
    let mut columns = COLUMNS;
    columns.rotate_right(1);
    html! {
        h1 { (text(&wording::title(assessment))) }
        @if let Some(words) = sentences::failing_build(assessment) { p.alarm { (sentence(&words)) } }
        p.headline { (sentences::headline(assessment)) "." }
        ul.remarks {
            @for (point, words) in sentences::remarks(assessment) { li { (remark(point, &words, compared)) } }
            @for node in &assessment.slow_nodes { li { (text(&capitalised(&sentences::slow_node(node)))) } }
        }
        (table("verdicts", &columns, points.iter().copied().flat_map(rows).map(cells)))
        @for scaling in assessment.scaling.iter().take(MAX_CURVES) { div.scaling { (curve(scaling)) } }
        h2 { "Trends" }
        p {
            "A dot is a run, and opens its report. The line joins the nightly medians, and the dashed one is "
            "the baseline. An upright line marks a change, a cross a run that failed, and a dotted line a build that did."
        }
        div.charts {
            @for trend in trends.iter().take(MAX_CHARTS) {
                figure.trend {
                    figcaption { (verdict(trend.verdict())) " " (text(&trend.title())) }
                    (trend.draw(assessment))
                }
            }
        }
        @if trends.len() > MAX_CHARTS || assessment.scaling.len() > MAX_CURVES {
            p {
                "Only " (MAX_CHARTS) " trends and " (MAX_CURVES) " curves are drawn. "
                code { "rankscope history --json" } " has all."
            }
        }
    }
}

fn remark(point: &PointAssessment, words: &str, compared: &[&str]) -> Markup {
    let last_good = point.lapsed.first().and_then(|(_, runs)| runs.last()?.path.as_deref());
    html! {
        b { (text(&point.label)) } " " (verdict(point.verdict)) ": " (sentence(words))
        @if let Some(range) = wording::suspects(point) { " (commits " code { (text(&range)) } ")" }
        @if let Some(run) = point.run.as_deref() {
            @if compared.contains(&run) { ". " (link(&format!("{run}/{COMPARISON_PAGE}"), "Compare side by side")) }
            @if let Some(before) = point.baseline_run.as_deref().or(last_good) {
                ". Reports: " (report_link(Some(before), "before")) ", " (report_link(Some(run), "after"))
            }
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
    cells[..2].iter_mut().for_each(|cell| *cell = html! { div.words { (cell) } });
    cells.rotate_right(1);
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
