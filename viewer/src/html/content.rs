//! The part of the page's data that is not events. `web/src/data/content.ts` declares the same.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::text::fit_all;
use crate::index::Index;

/// A longer text in the report is cut.
const MAX_CHARACTERS: usize = 4000;

/// How much of the run the page holds.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// It asks the server for what it needs.
    Served,
    /// Every event.
    Whole,
    /// Folded events, and single ones around the findings.
    Overview,
}

/// Describes the ranks with these places. No list in the report keeps more than `most` entries.
pub fn content(index: &Index, places: &[usize], most: usize, extent: Extent) -> Result<Value> {
    let (overview, timeline) = (&index.overview, &index.timeline);
    let mut devices = BTreeSet::new();
    let describe = |(&place, layout): (&usize, _)| {
        let rank = &index.ranks()[place];
        let tracks = timeline.tracks(rank).iter().map(|it| json!([it.kind, it.thread, it.device, it.stream]));
        let own_devices = index.devices(place);
        devices.extend(own_devices.iter().copied());
        let gaps = rank.gaps.iter().map(|it| json!([it.start, it.end, it.cause, it.cause.is_of_gpu()]));
        let unsaved = rank.detail_end_ns.map(|start| json!([start, rank.end_ns, "size_budget", false]));
        json!({
            "rank": rank.rank, "node": rank.node, "pid": rank.pid, "start": rank.start_ns, "end": rank.end_ns,
            "tracks": tracks.collect::<Value>(), "layout": layout, "devices": own_devices,
            "gaps": gaps.take(most).chain(unsaved).collect::<Value>(),
        })
    };
    let ranks: Value = places.iter().zip(index.layouts(places)).map(describe).collect();
    let describe = |device: u32| {
        let gpu = timeline.gpu(device)?;
        let has_readings = timeline.gpu_readings(device).next().is_some();
        Some(
            json!({ "device": device, "name": gpu.name, "properties": gpu.properties, "has_readings": has_readings }),
        )
    };
    let mut report = overview.report.clone();
    // The ranks that the timeline shows are the ones to keep.
    if let Some(all) = report["ranks"].as_array_mut().filter(|all| all.len() > most) {
        let is_shown = |rank: &Value| {
            let place = rank["rank"].as_u64().and_then(|rank| index.place(rank as u32));
            place.is_some_and(|place| places.binary_search(&place).is_ok())
        };
        all.retain(is_shown);
    }
    let is_cut = cut(&mut report, most);
    let mut content = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "extent": extent,
        "are_lists_cut": is_cut,
        "from": overview.from,
        "to": overview.to,
        "verdict": overview.verdict,
        "absences": overview.absences,
        "entries": overview.entries,
        "most_rows": rankscope_analysis::MOST_ROWS,
        "ranks_captured": index.ranks().len(),
        "ranks_named": overview.ranks.iter().flatten().count(),
        "gpus": devices.into_iter().filter_map(describe).collect::<Value>(),
        "span_names": overview.span_names,
        "cpu": overview.cpu,
    });
    // Within the macro, these would be copied.
    (content["report"], content["ranks"]) = (report, ranks);
    fit_all(&mut content, MAX_CHARACTERS);
    content["heat"] = serde_json::to_value(&overview.heat)?;
    Ok(content)
}

/// Returns whether any list was too long.
fn cut(value: &mut Value, most: usize) -> bool {
    match value {
        Value::Array(items) => {
            let is_cut = items.len() > most;
            items.truncate(most);
            items.iter_mut().fold(is_cut, |is_cut, item| cut(item, most) | is_cut)
        }
        Value::Object(fields) => fields.values_mut().fold(false, |is_cut, field| cut(field, most) | is_cut),
        _ => false,
    }
}
