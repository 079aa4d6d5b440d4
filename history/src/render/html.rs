//! The trend page: one file with no script, which loads nothing.

use rankscope_analysis::words::capitalised;
use rankscope_report::printable;

use super::chart;
use super::wording::{self, COLUMNS, CURVE_COLUMNS};
use crate::{Assessment, Curve};

/// The most trend charts for a sweep. The worst points come first.
const MAX_CHARTS: usize = 400;
const MAX_CURVES: usize = 100;

/// The page for the latest night of each sweep. Its links are relative to the history's directory.
pub fn html(sweeps: &[Assessment]) -> String {
    let names: Vec<String> = sweeps.iter().map(|it| it.night.sweep.clone()).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{} · rankscope trends</title>\n<style>\n{}</style>\n<main>\n{}</main>\n</html>\n",
        escape(&wording::list(&names)),
        include_str!("trends.css"),
        sweeps.iter().map(sweep).collect::<String>()
    )
}

fn sweep(assessment: &Assessment) -> String {
    let mut page = format!(
        "<section>\n<h1>{}</h1>\n<p class=\"headline\">{}.</p>\n<ul class=\"remarks\">\n",
        escape(&wording::title(assessment)),
        wording::headline(assessment)
    );
    for (point, remark) in wording::remarks(assessment) {
        let (label, verdict) = (escape(&point.label), point.verdict.name());
        page +=
            &format!("<li><b>{label}</b> <span class=\"{verdict}\">{verdict}</span>: {}", sentence(&remark));
        page.extend(
            wording::suspects(point).map(|range| format!(" (commits <code>{}</code>)", escape(&range))),
        );
        if let Some((before, after)) = point.baseline_run.as_ref().zip(point.run.as_ref()) {
            page += &format!(". Reports: {}, {}", report_link(before, "before"), report_link(after, "after"));
        }
        page += "</li>\n";
    }
    page.extend(
        assessment.slow_nodes.iter().map(|it| format!("<li>{}</li>\n", escape(&capitalised(&it.text())))),
    );
    page += "</ul>\n";

    let mut points: Vec<_> = assessment.points.iter().collect();
    points.sort_by_key(|point| point.verdict);
    let rows = points.iter().flat_map(|point| {
        wording::rows(point).into_iter().map(|(cells, _)| {
            let mut cells = cells.map(|cell| escape(&cell));
            cells[0] = point.run.as_ref().map_or(cells[0].clone(), |run| report_link(run, &cells[0]));
            cells[7] = format!("<span class=\"{0}\">{0}</span>", cells[7]);
            cells
        })
    });
    page += &table("verdicts", &COLUMNS, rows);
    page.extend(assessment.scaling.iter().take(MAX_CURVES).map(curve));

    page += "<h2>Trends</h2>\n<p>A dot is a run, and opens its report. The line joins the nightly medians, and the \
             dashed one is the baseline. An upright line marks a change.</p>\n<div class=\"charts\">\n";
    let measures: Vec<_> =
        points.iter().flat_map(|point| point.measures.iter().map(move |it| (point, it))).collect();
    for (point, measure) in measures.iter().take(MAX_CHARTS) {
        let (title, verdict) =
            (format!("{} · {}", point.label, measure.name), measure.judgement.verdict.name());
        page += &format!(
            "<figure class=\"trend\"><figcaption>{} <span class=\"{verdict}\">{verdict}</span></figcaption>{}</figure>\n",
            escape(&title),
            chart::trend(&title, measure, &assessment.recent)
        );
    }
    page += "</div>\n";
    if measures.len() > MAX_CHARTS || assessment.scaling.len() > MAX_CURVES {
        page += &format!(
            "<p>Only {MAX_CHARTS} trends and {MAX_CURVES} curves are drawn. <code>rankscope history --json</code> has all.</p>\n"
        );
    }
    page + "</section>\n"
}

fn curve(curve: &Curve) -> String {
    let key =
        chart::FACTORS.map(|(class, name, _)| format!("<span class=\"key {class}\">{name}</span>")).join(" ");
    format!(
        "<div class=\"scaling\">\n<h2>{}</h2>\n<p>{}.</p>\n<div class=\"charts\">\n\
         <figure><figcaption>Speed-up; the dashed line is ideal</figcaption>{}</figure>\n\
         <figure><figcaption>{key}</figcaption>{}</figure>\n</div>\n{}</div>\n",
        escape(&wording::curve_title(curve)),
        escape(&curve.text),
        chart::speedup(curve),
        chart::efficiency(curve),
        table("sizes", &CURVE_COLUMNS.map(|title| (title, true)), wording::curve_rows(curve))
    )
}

/// The cells are markup already.
fn table<const N: usize>(
    class: &str,
    columns: &[(&str, bool); N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let row = |tag: &str, cells: [String; N]| {
        let cell = |(cell, &(_, is_number)): (&String, _)| {
            format!("<{tag}{}>{cell}</{tag}>", if is_number { " class=\"number\"" } else { "" })
        };
        format!("<tr>{}</tr>\n", cells.iter().zip(columns).map(cell).collect::<String>())
    };
    let (head, body) =
        (row("th", columns.map(|it| it.0.into())), rows.map(|it| row("td", it)).collect::<String>());
    format!(
        "<div class=\"wide\"><table class=\"{class}\">\n<thead>{head}</thead>\n<tbody>\n{body}</tbody></table></div>\n"
    )
}

/// Our own sentences have names between backticks.
fn sentence(words: &str) -> String {
    if words.matches('`').count() % 2 == 1 {
        return escape(words);
    }
    let piece =
        |(at, piece)| if at % 2 == 1 { format!("<code>{}</code>", escape(piece)) } else { escape(piece) };
    words.split('`').enumerate().map(piece).collect()
}

/// A link to the report of the run in `path`, around `markup`.
pub(super) fn report_link(path: &str, markup: &str) -> String {
    let encoded = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-_./".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("<a href=\"./{}/report.html\">{markup}</a>", path.bytes().map(encoded).collect::<String>())
}

/// Text for an element or a quoted attribute, in HTML or XML.
pub(super) fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
