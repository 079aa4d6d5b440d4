//! The index behind the timeline viewer: the report, the waits, and ranks' levels of detail.
//!
//! It is a cache. Everything in it is made from `timeline.db`, and is made again if it is missing or stale.

mod build;
mod chunk;
mod counters;
mod cpu;
mod find;
mod flame;
mod fold;
mod heat;
mod instances;
mod labels;
mod messages;
mod outline;
mod pyramid;
mod queries;
mod request;
mod rest;
mod slice;
mod source;
mod spans;
mod stacks;
mod totals;

use std::path::Path;

use anyhow::{Context, Result};
pub(crate) use chunk::Chunk;
pub(crate) use find::Wanted;
pub(crate) use instances::{MAX_FINDINGS, MAX_WAITING};
pub(crate) use outline::RankOutline;
use rankscope_analysis::{AccountKind, Report};
use rankscope_trace::index_file::IndexFile;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{StringId, Timeline};
pub(crate) use request::Request;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
pub use spans::Spans;
pub(crate) use totals::{NameTotal, Sort};

/// The keys of the two items that belong to no rank.
const STAMP: i64 = -1;
const OVERVIEW: i64 = -2;

/// One step of a run, ready to be looked at.
pub struct Index {
    pub(crate) timeline: Timeline,
    pub(crate) overview: Overview,
    file: IndexFile,
    rest: rest::Rest,
    /// For each of the step's nodes, the places of its ranks and the numbers of its GPUs.
    nodes: FxHashMap<String, (Vec<usize>, Vec<u32>)>,
}

/// What is known about the step as a whole.
#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    pub step: Option<u32>,
    pub from: i64,
    pub to: i64,
    pub verdict: String,
    /// The ranks that have no data or no samples, and why.
    pub absences: Vec<String>,
    /// For each finding, the entries of the account that hold its loss.
    pub entries: Vec<Vec<AccountKind>>,
    focus: stacks::Focus,
    labels: labels::Labels,
    /// As in `report.json`.
    pub report: serde_json::Value,
    /// In the order of the step's ranks. Of a large run, only some have been read.
    pub ranks: Vec<Option<RankOutline>>,
    pub heat: heat::HeatMap,
    /// Over the ranks that have been read.
    pub names: Vec<NameTotal>,
    /// What the names of slices on the analysis's lanes stand for.
    pub span_names: Vec<String>,
    pub cpu: cpu::Cpu,
}

/// What a rank has in the file.
#[derive(Clone, Copy)]
enum Key {
    Pages,
    Spans,
    Messages,
    Stacks,
    Page(u32),
}

impl Key {
    fn of(self, rank: &Rank) -> i64 {
        let part = match self {
            Key::Pages => 0,
            Key::Spans => 1,
            Key::Messages => 2,
            Key::Stacks => 3,
            Key::Page(number) => 4 + i64::from(number),
        };
        (rank.id as i64) << 33 | part
    }
}

/// Makes an [`Index`] from what the analysis of its timeline gives: first the spans, then the report.
pub struct Indexer {
    /// What is to be analysed.
    pub timeline: Timeline,
    /// Where the spans go.
    pub spans: Spans,
    /// `None` unless the index is to be kept.
    stamp: Option<String>,
    enough_slices: u64,
}

impl Indexer {
    /// For a step, or else the main one. The index is kept at `cache` if a file can be made there.
    pub fn open(timeline_path: &Path, step: Option<u32>, cache: Option<&Path>) -> Result<Indexer> {
        let (stamp, timeline) = (stamp(timeline_path, step)?, Timeline::open(timeline_path)?);
        let ranks = rankscope_analysis::hotspots::ranks_of(&timeline, step)?.to_vec();
        let kept = cache.and_then(|path| IndexFile::create(path).ok());
        let stamp = kept.is_some().then_some(stamp);
        let spans = Spans::new(kept.map_or_else(IndexFile::temporary, Ok)?, ranks)?;
        Ok(Indexer { timeline, spans, stamp, enough_slices: build::ENOUGH_SLICES })
    }

    /// Reads the ranks that a page shows.
    pub fn finish(self, report: &Report) -> Result<Index> {
        let (mut file, span_kinds) = self.spans.finish()?;
        let overview = build::build(&self.timeline, report, span_kinds, &file, self.enough_slices)?;
        if let Some(stamp) = self.stamp {
            file.put(STAMP, stamp.as_bytes())?;
            file.put(OVERVIEW, &zstd::bulk::compress(&serde_json::to_vec(&overview)?, 1)?)?;
            file.publish()?;
        } else {
            file.forget_name();
        }
        Ok(Index::new(self.timeline, overview, file))
    }
}

impl Index {
    /// The index at `cache`, if it was made from this timeline for this step by this release.
    pub fn cached(timeline_path: &Path, step: Option<u32>, cache: &Path) -> Option<Index> {
        let file = IndexFile::open(cache).ok()?;
        if file.get(STAMP).ok()? != stamp(timeline_path, step).ok()?.as_bytes() {
            return None;
        }
        let overview = serde_json::from_slice(&zstd::decode_all(&file.get(OVERVIEW).ok()?[..]).ok()?).ok()?;
        Some(Index::new(Timeline::open(timeline_path).ok()?, overview, file))
    }

    fn new(timeline: Timeline, overview: Overview, file: IndexFile) -> Index {
        let mut nodes: FxHashMap<String, (Vec<usize>, Vec<u32>)> = FxHashMap::default();
        for (place, rank) in overview.step.iter().flat_map(|&step| timeline.ranks_of(step)).enumerate() {
            nodes.entry(rank.node.clone()).or_default().0.push(place);
        }
        for gpu in &timeline.gpus {
            nodes.entry(gpu.node.clone()).and_modify(|(_, gpus)| gpus.push(gpu.device));
        }
        Index { timeline, rest: rest::Rest::new(&overview), overview, file, nodes }
    }

    /// The step's captured ranks, in order.
    pub(crate) fn ranks(&self) -> &[Rank] {
        self.overview.step.map(|step| self.timeline.ranks_of(step)).unwrap_or_default()
    }

    /// A world rank's place among [`Index::ranks`].
    pub(crate) fn place(&self, rank: u32) -> Option<usize> {
        build::place(self.ranks(), rank)
    }

    /// What the number of a name or a site stands for.
    pub(crate) fn text(&self, id: StringId) -> String {
        self.overview.labels.text(&self.timeline, id)
    }

    fn source(&self, place: usize, is_summary: bool) -> Result<source::Source<'_>> {
        let (timeline, rank) = (&self.timeline, &self.ranks()[place]);
        Ok(source::Source { timeline, spans: &self.file, stacks: self.stacks(place)?.1, rank, is_summary })
    }
}

fn stamp(timeline: &Path, step: Option<u32>) -> Result<String> {
    let file = timeline.metadata().with_context(|| format!("cannot read {}", timeline.display()))?;
    // Releases may share a version number, but hardly a size.
    let program = std::fs::metadata("/proc/self/exe")?;
    Ok(format!("{} {} {:?} {step:?}", program.len(), file.len(), file.modified()?))
}

#[cfg(test)]
mod tests;
