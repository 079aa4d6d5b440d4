//! Errors that point into the file, and are safe to print on a terminal.

use std::fmt;
use std::path::Path;

/// A source line longer than this would wrap, and its caret would point at nothing.
const LONGEST_EXCERPT: usize = 160;
const LONGEST_QUOTE: usize = 60;

/// A position in the file. Both parts count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    /// The position of the character that follows `text`, the start of a file.
    pub fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }

    pub fn offset_in(self, text: &str) -> Option<usize> {
        let line_offset: usize = text.split_inclusive('\n').take(self.line - 1).map(str::len).sum();
        Some(line_offset + text[line_offset..].char_indices().nth(self.column - 1)?.0)
    }

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { place: Some(self), ..Problem::of_file(message) }
    }
}

/// A node's number in file order, with aliases expanded.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct NodeId(pub usize);

impl NodeId {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { node: Some(self), ..Problem::of_file(message) }
    }
}

/// What is wrong, before the file's name and text are attached.
#[derive(Debug, Default)]
pub(super) struct Problem {
    place: Option<Place>,
    pub node: Option<NodeId>,
    duplicate_of: Option<NodeId>,
    culprit: Option<String>,
    pub message: String,
}

impl Problem {
    /// A problem that belongs to no one line.
    pub fn of_file(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// Points at `culprit` within the value, which may span many lines, rather than at the value's start.
    pub fn narrowed_to(self, culprit: &str) -> Self {
        Self { culprit: Some(culprit.to_owned()), ..self }
    }

    pub fn first_set_at(self, first: NodeId) -> Self {
        Self { duplicate_of: Some(first), ..self }
    }

    /// Turns its nodes into places in `text`.
    pub fn located(mut self, text: &str, locate: fn(&str, NodeId) -> Option<Place>) -> Self {
        if let Some(first) = self.duplicate_of.and_then(|node| locate(text, node)) {
            self.message += &format!(", first set on line {}", first.line);
        }
        let start = self.place.or_else(|| locate(text, self.node?));
        let narrowed = self.culprit.as_deref().and_then(|culprit| {
            let offset = start?.offset_in(text)?;
            Some(Place::after(&text[..offset + text[offset..].find(culprit)?]))
        });
        Self { place: narrowed.or(start), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Why a job file was refused: `file:line:column: cause`, then the line and a caret where there is one.
///
/// Holds no control character but the line breaks between those parts.
#[derive(Debug)]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(path: &Path, text: &str, Problem { place, message, .. }: Problem) -> Self {
        let position = place.map(|at| format!(":{}:{}", at.line, at.column)).unwrap_or_default();
        let excerpt = place.and_then(|place| excerpt(text, place)).unwrap_or_default();
        Self(printable(&format!("{}{position}: {message}", path.display())) + &excerpt)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

fn excerpt(text: &str, place: Place) -> Option<String> {
    let line = text.lines().nth(place.line.checked_sub(1)?)?;
    if line.trim().is_empty() || line.chars().count() > LONGEST_EXCERPT {
        return None;
    }
    let before: String = line.chars().take(place.column - 1).collect();
    let indent = " ".repeat(printable(&before).chars().count());
    Some(format!("\n  | {}\n  | {indent}^", printable(line)))
}

/// Spells out control and invisible characters, so that they can be seen and cannot drive a terminal.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Text from the file in backticks, cut short if it would bury the message.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
