//! Users' text and paths in HTML and XML, and the frame of a page. The libraries that write those do the escaping.

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::text::printable;

/// Without the characters that could mislead a reader, or that XML forbids.
pub fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Our own sentences have names between backticks.
pub fn sentence(words: &str) -> Markup {
    let is_paired = words.matches('`').count().is_multiple_of(2);
    html! {
        @for (at, piece) in words.split(|letter| is_paired && letter == '`').enumerate() {
            @if at % 2 == 1 { code { (text(piece)) } } @else { (text(piece)) }
        }
    }
}

/// To a relative path.
pub fn link(path: &str, content: impl Render) -> Markup {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    html! { a href={ "./" (utf8_percent_encode(path, ENCODED)) } { (content) } }
}

/// `content`, as a link to the report of the run in `path` if there is one.
pub fn report_link(path: Option<&str>, content: impl Render) -> Markup {
    path.map_or_else(|| content.render(), |path| link(&format!("{path}/report.html"), &content))
}

/// One file with no script, which loads nothing.
pub fn page(title: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
            link rel="icon" href="data:,";
            title { (text(title)) }
            style { (PreEscaped(include_str!("page.css"))) }
            main { (content) }
        }
    };
    page.into_string()
}
