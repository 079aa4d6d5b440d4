//! NVTX ranges and marks.

use anyhow::Result;
use rankscope_trace::NodeTime;
use rankscope_trace::details::RangeForm;
use rustc_hash::FxHashMap;

use super::{Tables, thread};
use crate::import::database::Row;
use crate::import::nvtx::{Range, Ranges};
use crate::import::recording::Recording;

pub const TABLE: &str = "NVTX_EVENTS";
/// Values of `eventType`.
pub const THREAD_NAME: i64 = 39;
const NEW_DOMAIN: i64 = 75;

/// `last` is where a range ends that was never closed.
pub fn read(tables: &Tables, last: NodeTime, out: &mut Recording) -> Result<()> {
    let text = |row: &mut Row| {
        let (own, id) = (row.text(), row.number());
        own.map_or_else(|| tables.strings.get(id), String::from)
    };
    let mut domains: FxHashMap<Option<i64>, String> = FxHashMap::default();
    let query = tables.select(TABLE, "globalTid", "domainId text textId eventType");
    tables.database.each(&format!("{query} AND eventType = {NEW_DOMAIN}"), |row| {
        let (id, name) = (row.number(), text(row));
        if out.may_keep(name.len() + 64) {
            domains.insert(id, name);
        }
        Ok(())
    })?;

    let mut ranges = Ranges::default();
    let query = tables.select(TABLE, "globalTid", "eventType start end domainId text textId");
    tables.database.each(&query, |row| {
        // The second of each comes from an NVTXT file.
        let form = match row.number::<i64>() {
            Some(34 | 65) => RangeForm::Mark,
            Some(59 | 70) => RangeForm::Nested,
            Some(60 | 71) => RangeForm::Async,
            _ => return Ok(()),
        };
        let (start, end) = (tables.time(row).unwrap_or_default(), tables.time(row));
        let (end, unfinished) =
            if form == RangeForm::Mark { (start, false) } else { (end.unwrap_or(last), end.is_none()) };
        let domain = domains.get(&row.number()).map_or("", String::as_str);
        let (text, thread) = (&text(row), thread(row));
        ranges.add(Range { text, domain, form, thread, start, end, unfinished }, out)
    })
}
