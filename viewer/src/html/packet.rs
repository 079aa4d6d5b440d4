//! What the page reads: a header of JSON, and the bytes of some chunks.
//!
//! A packet is the header's length as four bytes, least first; the header as a zstd frame; and then each
//! chunk's bytes. `web/src/data/packet.ts` reads it.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::StringId;
use serde_json::{Value, json};

use super::text::{fit, fit_all};
use crate::index::{Chunk, Index, NameTotal, Sort};

/// A longer name of an event, or value in its details, is cut. Templated kernels reach tens of thousands.
const MAX_CHARACTERS: usize = 2000;

/// `content` is whatever else the page asked for, and `names` the totals within it.
pub fn packet(index: &Index, content: Value, names: &[NameTotal], chunks: &[Chunk]) -> Result<Vec<u8>> {
    let named = names.iter().filter(|it| it.kind != Sort::Wait).map(|it| StringId(it.name));
    let mut strings = BTreeMap::new();
    for id in chunks.iter().flat_map(|it| it.names.iter().copied()).chain(named) {
        strings.entry(id.0).or_insert_with(|| fit(&index.text(id), MAX_CHARACTERS));
    }
    for &id in chunks.iter().flat_map(|it| &it.sites) {
        strings.entry(id.0).or_insert_with(|| fit(&site(index, id), MAX_CHARACTERS));
    }
    let mut details = BTreeMap::new();
    for &id in chunks.iter().flat_map(|it| &it.details) {
        details.entry(id.0).or_insert_with(|| {
            let mut fields = index.timeline.details(id).unwrap_or_default();
            fit_all(&mut fields, MAX_CHARACTERS);
            fields
        });
    }
    let mut header = json!({ "names": names, "strings": strings, "details": details, "chunks": chunks });
    header["content"] = content;
    let header = zstd::bulk::compress(&serde_json::to_vec(&header)?, 3)?;
    let mut packet = u32::try_from(header.len())?.to_le_bytes().to_vec();
    packet.extend(header);
    chunks.iter().for_each(|chunk| packet.extend(&chunk.data));
    Ok(packet)
}

/// The function and line, where they are known.
fn site(index: &Index, id: StringId) -> String {
    index.timeline.site(id).map_or_else(|| index.text(id), |frame| frame.to_string())
}
