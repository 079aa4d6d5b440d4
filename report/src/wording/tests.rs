//! Snapshots of the wording. In `snapshots.txt`, a line of JSON is followed by its words and an empty line.

use rankscope_analysis::{Finding, Trust};
use serde_json::{Value, json};

use super::finding::WordedFinding;
use super::warnings::warnings;

/// A list is warnings. An object is the fields of a finding that differ from the usual.
fn words(given: Value) -> String {
    let Value::Object(fields) = given else {
        let trust = json!({"ranks_captured": 0, "causality_violations": 0, "doubts": [], "warnings": given});
        return warnings(&serde_json::from_value::<Trust>(trust).unwrap()).join("\n");
    };
    let mut finding = json!({"step": 0, "path": [], "ranks": [2], "saving_ns": 200_000_000, "nodes": ["n2"], "below_clock_bound": false, "node_signs": []});
    finding.as_object_mut().unwrap().extend(fields);
    let finding: Finding = serde_json::from_value(finding).unwrap();
    let WordedFinding { place, text, next_step, .. } = WordedFinding::of(&finding);
    let lines = [
        place.map(|place| format!("Where: {place}")),
        Some(text),
        next_step.map(|step| format!("Next: {step}")),
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

#[test]
fn findings_and_warnings_keep_their_wording() {
    for snapshot in include_str!("snapshots.txt").trim_end().split("\n\n") {
        let (given, expected) = snapshot.split_once('\n').unwrap();
        assert_eq!(words(serde_json::from_str(given).unwrap()), expected);
    }
}
