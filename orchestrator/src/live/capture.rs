//! Requests for all GPU work to be recorded for a while. They are a file in the run directory, which agents read.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::run_dir::{self, RunDir};

/// What a new finding asks for, and `rankscope capture` unless it is told.
pub const DEFAULT_SECONDS: u32 = 10;
const FILE: &str = "capture.json";

/// The latest.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Tells it from earlier ones. Each node counts the time from when it sees it, since wall clocks may differ.
    id: u64,
    pub seconds: u32,
}

pub fn ask(dir: &RunDir, seconds: u32) -> Result<()> {
    run_dir::write_json(&dir.logs().join(FILE), &Request { id: rand::random(), seconds })
}

pub fn latest(dir: &RunDir) -> Option<Request> {
    run_dir::look_afresh(&dir.logs());
    run_dir::read_json(&dir.logs().join(FILE))
}
