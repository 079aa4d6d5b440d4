//! `report.json`: a report's numbers as they are, and words in place of its evidence.
//!
//! A field that is replaced here has a `ts` attribute, which tells the page its new type.

use anyhow::Result;
use rankscope_analysis::{AccountKind, Report};
use serde_json::{Value, json};

use crate::wording::finding::WordedFinding;
use crate::wording::names::{location, name};
use crate::wording::{ending, positions, verdict, warnings};

/// The content of `report.json`.
pub fn json(report: &Report) -> Result<Value> {
    let mut all = serde_json::to_value(report)?;
    all["verdict"] = json!({"kind": verdict::kind(&report.verdict), "text": verdict::text(report)});
    let (account, total_ns) = (&report.account, report.account.total_ns());
    let kinds = AccountKind::ALL.into_iter().filter(|_| total_ns > 0.0);
    all["account"] = kinds.map(|kind| json!({"kind": kind, "share": account[kind] / total_ns})).collect();
    if let Some(failure) = &report.ending {
        all["ending"]["site"] = json!(failure.site.as_ref().map(location));
        all["ending"]["text"] = json!(ending::failure(report));
        remove(&mut all["ending"], "circumstances");
    }
    if let Some(stop) = &report.stopped {
        all["stopped"] = json!({"step": stop.step, "signal": stop.signal, "text": ending::stop(report)});
    }
    remove(&mut all["trust"], "doubts");
    all["trust"]["warnings"] = json!(warnings::warnings(&report.trust));
    for (index, rank) in report.ranks.iter().enumerate() {
        all["ranks"][index]["last_call"] = json!(rank.last_call.as_ref().map(name));
    }
    for (index, wait) in report.waits.sites.iter().enumerate() {
        all["waits"]["sites"][index]["site"] = json!(wait.site.as_ref().map(location));
    }
    for (index, cause) in report.causes.iter().enumerate() {
        all["causes"][index]["name"] = name(&cause.name).into();
    }
    for (index, activity) in report.critical_path.iter().flat_map(|path| &path.activities).enumerate() {
        all["critical_path"]["activities"][index]["name"] = name(&activity.name).into();
    }
    all["sampling_notes"] = json!(warnings::sampling_notes(&report.profile));
    all["positions"] = json!(positions::clauses(&report.positions));
    all["findings"] = serde_json::to_value(Vec::from_iter(report.findings.iter().map(WordedFinding::of)))?;
    Ok(all)
}

/// The same as text.
pub fn json_text(report: &Report) -> Result<String> {
    Ok(serde_json::to_string_pretty(&json(report)?)? + "\n")
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().and_then(|object| object.shift_remove(key));
}
