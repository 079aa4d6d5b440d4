//! The YAML parser's commonest complaints, put in terms of what to change.

use super::error::{Place, Problem};

/// A part of the parser's message, and the usual remedy.
const REMEDIES: &[(&str, &str)] = &[
    (
        "mapping values are not allowed",
        "Check the indentation, and put quotes around text that contains `: `",
    ),
    ("trailing content", "Text that starts with a quote needs the other kind of quotes around all of it"),
    ("unknown anchor", "Define the anchor earlier, or put quotes around text that starts with `*`"),
    (
        "unexpected character: ``",
        "Remove the ``` lines of Markdown, or put quotes around text that starts with a backtick",
    ),
    ("while parsing a flow", "Close the bracket, or put quotes around an item that has brackets of its own"),
];

/// The problem behind `complaint`, which the parser made at `place` in `text`.
pub(super) fn explain(place: Place, complaint: &str, text: &str) -> Problem {
    // The parser may point at the start of the value that runs into a tab, lines earlier.
    let names_tab = complaint.contains(" tab") || complaint.starts_with("tab");
    let lines_to_search = if names_tab { usize::MAX } else { 1 };
    let mut onward = (1..).zip(text.lines()).skip(place.line.saturating_sub(1)).take(lines_to_search);
    let tab = onward.find_map(|(line, content)| {
        indent(content).chars().position(|c| c == '\t').map(|index| Place { line, column: index + 1 })
    });
    if let Some(tab) = tab {
        return tab.problem("this line is indented with a tab. YAML allows only spaces");
    }
    if complaint.starts_with("simple key expect") {
        // The parser notices only when it reaches whatever follows the faulty line.
        let place = last_content_before(place, text).unwrap_or(place);
        return place.problem("expected `key: value` here, with a space after the colon");
    }
    match REMEDIES.iter().find(|(symptom, _)| complaint.contains(symptom)) {
        Some((_, remedy)) => place.problem(format!("invalid YAML: {complaint}. {remedy}")),
        None => place.problem(format!("invalid YAML: {complaint}")),
    }
}

/// Of the lines that are neither blank nor a comment, the start of the last that starts before `end`.
fn last_content_before(end: Place, text: &str) -> Option<Place> {
    (1..)
        .zip(text.lines())
        .filter(|(_, content)| content.trim_start().starts_with(|c| c != '#'))
        .map(|(line, content)| Place { line, column: indent(content).chars().count() + 1 })
        .take_while(|start| (start.line, start.column) < (end.line, end.column))
        .last()
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}
