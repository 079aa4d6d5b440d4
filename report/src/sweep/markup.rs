//! Users' text and paths in HTML and XML. The libraries that write those do the escaping.

use maud::{Markup, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::text::printable;

/// Without the characters that could mislead a reader, or that XML forbids.
pub fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// `content`, as a link to the report of the run in `path` if there is one.
pub fn report_link(path: Option<&str>, content: impl Render) -> Markup {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    match path {
        Some(path) => {
            html! { a href={ "./" (utf8_percent_encode(path, ENCODED)) "/report.html" } { (content) } }
        }
        None => content.render(),
    }
}
