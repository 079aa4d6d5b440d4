//! NVTX, where a range is two rows that share an id.

use anyhow::{Result, ensure};
use rankscope_trace::NodeTime;
use rankscope_trace::details::RangeForm;
use rustc_hash::FxHashMap;

use crate::import::database::{Database, StringTable};
use crate::import::nvtx::{Range, Ranges};
use crate::import::recording::Recording;

/// Of `CUpti_ActivityFlag`.
const INSTANT: u32 = 1;
const START: u32 = 2;
const END: u32 = 4;
const MAX_OPEN: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Marker {
    is_start: bool,
    time: NodeTime,
    thread: u32,
    name: Option<i64>,
    domain: Option<i64>,
}

pub fn read(database: &Database, strings: &StringTable, out: &mut Recording) -> Result<()> {
    let mut ranges = Ranges::default();
    let mut add = |first: Marker, end: NodeTime, form, unfinished, out: &mut Recording| {
        let (text, domain) = (&strings.get(first.name), &strings.get(first.domain));
        ranges
            .add(Range { text, domain, form, thread: first.thread, start: first.time, end, unfinished }, out)
    };
    // Either end may come first, if another thread recorded it.
    let mut open: FxHashMap<u32, Marker> = FxHashMap::default();
    let query = database.select("CUPTI_ACTIVITY_KIND_MARKER", "flags id timestamp objectId name domain");
    database.each(&query, |row| {
        let (flags, id, time) = (row.id(), row.id(), NodeTime(row.number().unwrap_or(0)));
        // The object is a pid and a thread. String zero stands for none.
        let thread =
            row.bytes().and_then(|it| it.get(4..)?.first_chunk().copied()).map_or(0, u32::from_le_bytes);
        let [name, domain] = [(); 2].map(|()| row.number().filter(|&it| it != 0));
        let marker = Marker { is_start: flags & START != 0, time, thread, name, domain };
        if flags & (START | END) == 0 {
            return if flags & INSTANT == 0 {
                Ok(())
            } else {
                add(marker, time, RangeForm::Mark, false, out)
            };
        }
        let Some(other) = open.remove(&id) else {
            ensure!(open.len() < MAX_OPEN, "it has over {MAX_OPEN} NVTX ranges open at once");
            open.insert(id, marker);
            return Ok(());
        };
        let (first, second) = if marker.is_start { (marker, other) } else { (other, marker) };
        let form = if first.thread == second.thread { RangeForm::Nested } else { RangeForm::Async };
        add(first, second.time, form, false, out)
    })?;
    let mut unclosed: Vec<Marker> = open.into_values().filter(|marker| marker.is_start).collect();
    unclosed.sort_by_key(|marker| marker.time);
    let last = unclosed.last().map(|marker| marker.time).max(out.window.times.end()).unwrap_or_default();
    unclosed.into_iter().try_for_each(|first| add(first, last, RangeForm::Nested, true, out))
}
