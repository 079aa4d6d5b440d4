//! The report as one web page that needs nothing else. Its script is built from `viewer/web`.

mod content;
mod excerpt;
mod packet;
mod text;

use anyhow::Result;
use base64::Engine;
pub(crate) use packet::packet;
pub(crate) use text::fit_all;

use self::content::{Extent, content};
use crate::Index;

/// The most that `report.html` takes. Mail adds a third, and many servers stop at 10 MB or more.
pub const MAX_HTML_BYTES: usize = 7 << 20;

const TEMPLATE: &str = include_str!("../../web/dist/page.html");
/// Where the packet goes. It is in base64, so no text of the run's is ever read as HTML.
const PLACE: &str = "@PACKET@";

/// The content of `report.html`, of at most `limit` bytes. A run that does not fit is folded.
pub fn html(index: &Index, limit: usize) -> Result<String> {
    Ok(page(&excerpt::excerpt(index, limit.saturating_sub(TEMPLATE.len()) / 4 * 3)?))
}

/// The page that holds no events, and asks its server for them.
pub(crate) fn served_page(index: &Index) -> Result<String> {
    let places: Vec<usize> = (0..index.ranks().len()).collect();
    let content = content(index, &places, usize::MAX, Extent::Served)?;
    Ok(page(&packet(index, content, &index.overview.names, &[])?))
}

fn page(packet: &[u8]) -> String {
    TEMPLATE.replacen(PLACE, &base64::engine::general_purpose::STANDARD.encode(packet), 1)
}
