//! Users' text on a terminal.

/// The columns that a report fills.
pub(crate) const WIDTH: usize = 100;
/// What stands before every line but the title.
pub(crate) const INDENT: &str = "  ";

/// The text with control characters spelled out, so that a kernel's or a host's name cannot move
/// the cursor, recolour the screen or reverse what follows.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// At most `width` characters, with an ellipsis for what is cut.
pub fn shortened(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        text.into()
    } else {
        text.chars().take(width - 1).chain(['…']).collect()
    }
}

/// A paragraph that begins with `first` and hangs below it.
pub(crate) fn paragraph(first: &str, text: &str) -> String {
    let indent = " ".repeat(first.chars().count());
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(&indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}
