//! Tables for a spreadsheet, as RFC 4180 has them. No text in them can be taken for a formula.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use rankscope_history::{Assessment, History, Night};

use super::rows::rows;
use super::sentences;
use crate::text::printable;

/// A row for each measure of each point of a night.
pub fn verdicts_csv(assessment: &Assessment) -> String {
    let names: BTreeSet<&String> = assessment.points.iter().flat_map(|it| it.parameters.keys()).collect();
    let titles =
        "point measure verdict runs_completed runs_failed baseline value change low high since_night text";
    let mut table = line(header(titles, names.iter().map(|name| format!("parameter:{name}"))));
    for point in &assessment.points {
        for row in rows(point) {
            let judgement = row.measure.map(|measure| &measure.judgement);
            let effect = judgement.and_then(|it| it.effect);
            let cells = [
                text(&point.label),
                text(row.name),
                row.verdict.name().into(),
                point.runs_completed.to_string(),
                point.failures.len().to_string(),
                number(judgement.and_then(|it| it.baseline)),
                number(judgement.map(|it| it.value)),
                number(effect.map(|it| it.change)),
                number(effect.map(|it| it.low)),
                number(effect.map(|it| it.high).filter(|&high| high < 1e9)),
                number(judgement.and_then(|it| it.change_points.first())),
                optional(&sentences::remark(point)),
            ];
            let parameters = names.iter().map(|&name| optional(&point.parameters.get(name).cloned()));
            table += &line(night_cells(&assessment.night).into_iter().chain(cells).chain(parameters));
        }
    }
    table
}

/// A row for each run in the history, written one point at a time.
pub fn runs_csv(history: &History, sweeps: &[String], out: &mut impl Write) -> Result<()> {
    let (mut all, mut names, mut figures) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for sweep in sweeps {
        let (nights, points) = (history.nights(sweep)?, history.points(sweep, None)?);
        names.extend(points.iter().flat_map(|point| point.parameters.keys().cloned()));
        figures.extend(nights.iter().flat_map(|night| night.criteria.figures.iter().map(|it| it.0.clone())));
        all.push((nights.into_iter().map(|it| (it.number, it)).collect::<BTreeMap<_, _>>(), points));
    }
    let titles = "point repeat failure attempts wall_ns window_ns ranks nodes gpu driver mpi parallel load_balance \
        communication serialisation transfer path";
    let more = names
        .iter()
        .map(|it| format!("parameter:{it}"))
        .chain(figures.iter().map(|it| format!("figure:{it}")))
        .chain(["disturbance".into()]);
    out.write_all(line(header(titles, more)).as_bytes())?;
    for (nights, point) in
        all.iter().flat_map(|(nights, points)| points.iter().map(move |point| (nights, point)))
    {
        for run in history.runs(point.id, u32::MAX)? {
            let (summary, efficiency) = (&run.summary, run.summary.efficiency);
            let cells = [
                text(&point.label),
                run.repeat.to_string(),
                optional(&run.failure),
                run.attempts.to_string(),
                number(summary.wall_ns),
                number(summary.window_ns),
                number(run.ranks),
                text(&summary.nodes.join(" ")),
                optional(&summary.gpu),
                optional(&summary.driver),
                optional(&summary.mpi),
                number(efficiency.parallel),
                number(efficiency.load_balance),
                number(efficiency.communication),
                number(efficiency.serialisation),
                number(efficiency.transfer),
                optional(&run.path),
            ];
            let parameters = names.iter().map(|name| optional(&point.parameters.get(name).cloned()));
            let figures = figures.iter().map(|name| number(run.figures.get(name)));
            let disturbance = optional(&run.disturbance.as_ref().map(sentences::disturbance));
            let cells = night_cells(&nights[&run.night]).into_iter().chain(cells).chain(parameters);
            let cells = cells.chain(figures).chain([disturbance]);
            out.write_all(line(cells).as_bytes())?;
        }
    }
    Ok(())
}

fn header(titles: &str, more: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let fixed = ["sweep", "night", "started", "commit"].into_iter().chain(titles.split_whitespace());
    fixed.map(String::from).chain(more.map(|title| text(&title)))
}

fn night_cells(night: &Night) -> [String; 4] {
    let commit = night.commit.as_ref().map(|it| it.id.clone());
    [text(&night.sweep), night.number.to_string(), text(&night.started), optional(&commit)]
}

fn line(cells: impl Iterator<Item = String>) -> String {
    cells.collect::<Vec<_>>().join(",") + "\r\n"
}

fn number(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn optional(value: &Option<String>) -> String {
    value.as_deref().map(text).unwrap_or_default()
}

fn text(value: &str) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_number = value.parse::<f64>().is_ok_and(f64::is_finite);
    // Where the list separator is a semicolon, a spreadsheet starts a new cell at one, even within quotes.
    let guarded = |piece: &str| {
        let is_formula = !is_number && piece.trim_start_matches([' ', '"']).starts_with(FORMULA);
        format!("{}{piece}", if is_formula { "'" } else { "" })
    };
    let value = printable(value).split(';').map(guarded).collect::<Vec<_>>().join(";");
    if value.contains([',', '"', ';']) { format!("\"{}\"", value.replace('"', "\"\"")) } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_starts_a_formula() {
        let cells = ["=1+1", " @SUM(A1)", "-O2", "-3.5", "a;=b", "say \"x\", y", "a\n=b", "n=2"].map(text);
        let expected =
            ["'=1+1", "' @SUM(A1)", "'-O2", "-3.5", "\"a;'=b\"", "\"say \"\"x\"\", y\"", "a\\n=b", "n=2"];
        assert_eq!(cells, expected);
    }
}
