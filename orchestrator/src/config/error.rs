//! Errors that point into the file, and are safe to print on a terminal.

use std::fmt;
use std::path::Path;

/// A source line longer than this would wrap, and its caret would point at nothing.
const LONGEST_EXCERPT: usize = 160;
const LONGEST_QUOTE: usize = 60;

/// A position in the file. Both parts count from 1, and columns count characters.
#[derive(Clone, Copy, Debug)]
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

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { place: Some(self), culprit: None, message: message.into() }
    }
}

/// What is wrong, before the file's name and text are attached.
#[derive(Debug)]
pub(super) struct Problem {
    place: Option<Place>,
    culprit: Option<String>,
    message: String,
}

impl Problem {
    /// A problem that belongs to no one line.
    pub fn of_file(message: impl Into<String>) -> Self {
        Self { place: None, culprit: None, message: message.into() }
    }

    /// Points at `culprit` within the value, which may span many lines, rather than at the value's start.
    pub fn narrowed_to(self, culprit: &str) -> Self {
        Self { culprit: Some(culprit.to_owned()), ..self }
    }

    fn place_in(&self, text: &str) -> Option<Place> {
        let start = self.place?;
        let narrowed = self.culprit.as_deref().and_then(|culprit| {
            let line_offset: usize = text.split_inclusive('\n').take(start.line - 1).map(str::len).sum();
            let offset = line_offset + text[line_offset..].char_indices().nth(start.column - 1)?.0;
            Some(Place::after(&text[..offset + text[offset..].find(culprit)?]))
        });
        narrowed.or(Some(start))
    }
}

/// Why a job file was refused: `file:line:column: cause`, then the line and a caret where there is one.
///
/// Holds no control character but the line breaks between those parts.
#[derive(Debug)]
pub struct ConfigError {
    headline: String,
    excerpt: Option<String>,
}

impl ConfigError {
    pub(super) fn new(path: &Path, text: &str, problem: Problem) -> Self {
        let place = problem.place_in(text);
        let position = place.map(|at| format!(":{}:{}", at.line, at.column)).unwrap_or_default();
        Self {
            headline: printable(&format!("{}{position}: {}", path.display(), problem.message)),
            excerpt: place.and_then(|place| excerpt(text, place)),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline)?;
        self.excerpt.iter().try_for_each(|excerpt| write!(f, "\n{excerpt}"))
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
    Some(format!("  | {}\n  | {indent}^", printable(line)))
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
