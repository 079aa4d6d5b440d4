//! An assessment as a comment on a pull request.

use rankscope_history::Assessment;

use super::rows::{COLUMNS, CURVE_COLUMNS, curve_rows, rows};
use super::{sentences, wording};
use crate::table::Align;
use crate::text::printable;
use crate::words::capitalised;

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_BYTES: usize = 60_000;

/// GitHub-flavoured Markdown, with the worst points first.
pub fn markdown(assessment: &Assessment) -> String {
    let mut lines = vec![format!("### {}", text(&wording::title(assessment))), String::new()];
    lines.extend([format!("**{}.**", sentences::headline(assessment)), String::new()]);
    for (point, remark) in sentences::remarks(assessment) {
        let range = wording::suspects(point).map(|range| format!(" (commits {})", text(&range)));
        let (label, verdict) = (text(&point.label), point.verdict.name());
        lines.push(format!("- {label} **{verdict}**: {}{}", sentence(&remark), range.unwrap_or_default()));
    }
    lines.extend(
        assessment
            .slow_nodes
            .iter()
            .map(|node| format!("- {}", text(&capitalised(&sentences::slow_node(node))))),
    );

    let mut points: Vec<_> = assessment.points.iter().collect();
    points.sort_by_key(|point| point.verdict);
    lines.extend(table(&COLUMNS, points.into_iter().flat_map(rows).map(|row| row.cells())));
    for curve in &assessment.scaling {
        lines.extend([
            String::new(),
            text(&format!("{}: {}.", wording::curve_title(curve), sentences::curve(curve))),
        ]);
        lines.extend(table(&CURVE_COLUMNS, curve_rows(curve)));
    }

    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    let mut page = String::new();
    for line in lines {
        if page.len() + line.len() > MAX_BYTES {
            return page + "\nThe rest is left out, and is on the trend page.\n";
        }
        page += &(line + "\n");
    }
    page
}

fn table<const N: usize>(
    columns: &[(&str, Align); N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let line = |cells: [String; N]| format!("| {} |", cells.join(" | "));
    let rule = columns.map(|(_, align)| if matches!(align, Align::Right) { "--:" } else { "---" }.into());
    let head = [String::new(), line(columns.map(|(title, _)| title.into())), line(rule)];
    head.into_iter().chain(rows.map(|row| line(row.map(|cell| text(&cell))))).collect()
}

/// Our own sentences have names between backticks, where nothing is markup.
fn sentence(words: &str) -> String {
    let pieces: Vec<&str> = words.split('`').collect();
    if pieces.len().is_multiple_of(2) || pieces[1..].iter().rev().skip(1).any(|piece| piece.is_empty()) {
        return text(words);
    }
    let piece = |(at, piece): (usize, &&str)| {
        if at % 2 == 1 { format!("`{}`", printable(piece)) } else { text(piece) }
    };
    pieces.iter().enumerate().map(piece).collect()
}

/// Text that cannot become markup, a table's next cell or a mention.
fn text(words: &str) -> String {
    let mut escaped = String::new();
    for character in printable(words).chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$' | '!' => {
                escaped.extend(['\\', character])
            }
            // A backslash does not stop these from notifying somebody or linking an issue, and a zero-width space does.
            '@' | '#' => escaped.extend([character, '\u{200b}']),
            _ => escaped.push(character),
        }
    }
    escaped
}
