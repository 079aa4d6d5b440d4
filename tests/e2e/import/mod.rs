//! `rankscope import`, on other people's traces with reference values, and on small ones made here.

mod causes;
mod clocks;
mod databases;
mod doubts;
mod files;
mod gmon;
mod kernel_families;
mod kineto;
mod made_up;
mod pytorch_records;
mod stream_waits;
mod times;
mod training;

use std::path::Path;

use serde_json::Value;

use crate::support::{Lab, Run};

/// Imports into a new run directory, and returns that with what was said.
fn import<'a>(lab: &'a Lab, arguments: &str) -> (Run<'a>, String) {
    let name = (0..).map(|number| format!("run{number}")).find(|name| !lab.path(name).exists()).unwrap();
    let output = lab.sh(&format!("rankscope import -o {name} {arguments}"));
    assert!(output.status.success(), "{}", output.status);
    (lab.run(&name), String::from_utf8(output.stderr).unwrap())
}

/// The import fails with all of these words, and leaves no directory.
#[track_caller]
fn assert_refused(lab: &Lab, arguments: &str, words: &[&str]) {
    let output = lab.sh(&format!("rankscope import -o refused {arguments}"));
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "expected {words:?} in: {said}");
    assert!(!lab.path("refused").exists());
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
