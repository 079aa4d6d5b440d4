//! What a rank's threads did between its events: samples, their stacks, and where they ran.
//!
//! A rank database and a timeline have the same tables for these. In the first, `rank_id` is zero.

mod copy;
mod model;
mod placement;
pub(crate) mod sample_block;
pub(crate) mod stacks;

pub(crate) use copy::CpuMerge;
pub use model::{Calls, Counts, Faults, Frame, FrameId, Method, Sample, Sampling, StackId, State};
pub use placement::{CpuSet, Placement, ThreadPlacement};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE cpu (rank_id INT, sampling JSON_TEXT, placement JSON_TEXT, calls JSON_TEXT, counts JSON_TEXT,
        faults JSON_TEXT);
    CREATE TABLE sample_blocks (rank_id INT, first_ns INT, last_ns INT, data BLOB);
    CREATE TABLE frame_ids (id INTEGER PRIMARY KEY, function INT, file INT, line INT, module INT, inlined INT, named INT);
    CREATE TABLE stack_ids (id INTEGER PRIMARY KEY, caller INT, frame INT);
    CREATE TABLE site_ids (site INTEGER PRIMARY KEY, frame INT);
    CREATE TABLE source_lines (file TEXT, line INT, text TEXT);";

/// A row of `cpu`.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct RankCpu {
    pub rank_id: usize,
    pub sampling: Sampling,
    pub placement: Option<Placement>,
    pub calls: Vec<Calls>,
    #[serde(default)]
    pub counts: Vec<(StackId, Counts)>,
    #[serde(default)]
    pub faults: Vec<(StackId, Faults<crate::NodeTime>)>,
}

/// A row of `source_lines`.
#[derive(serde::Serialize, serde::Deserialize)]
struct SourceLine {
    pub file: String,
    pub line: u32,
    pub text: String,
}
