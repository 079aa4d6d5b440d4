//! Turns journals into rank and node databases. An agent does this for its own node at the end, and
//! the merge for whatever is left. While a job runs, a [`Follower`] turns them into slices.

mod call_counts;
mod containers;
mod family;
mod follower;
mod frames;
mod gpu;
mod handles;
mod identity;
mod mpi;
mod nccl;
mod node_log;
mod nvtx;
mod openacc;
mod rank;
mod readings;
mod records;
mod sample_reader;
mod samples;
mod uses;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rankscope_spool::ProcessKey;
use rankscope_spool::journal::{self, Content};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::family::{Family, Member};
pub use self::follower::{Follower, Places};
pub use self::rank::file_name as rank_file_name;
use self::records::Frames;
use self::samples::{Origin, Stream};
use crate::nodes_folder;

/// When a host's journals are removed, once they have been converted without a fault.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    /// Their writers may go on.
    Never,
    /// If they show every process ending.
    IfAllEnded,
}

/// What came of converting journals.
#[derive(Default, Serialize, Deserialize)]
pub struct Converted {
    warnings: Vec<String>,
    /// The journals that are no longer needed, each with its length when it was read.
    spent: Vec<(PathBuf, u64)>,
}

impl Converted {
    /// Whether anything went wrong.
    pub fn has_warnings(&self) -> bool {
        !self.warnings.is_empty()
    }

    /// Removes the journals that are no longer needed. Returns what went wrong with the others.
    pub fn remove_journals(self) -> Vec<String> {
        // One that has grown has a writer after all, whose frames may depend on those of the others.
        if self.spent.iter().all(|(path, bytes)| length(path) == Some(*bytes)) {
            self.spent.iter().for_each(|(path, _)| drop(fs::remove_file(path)));
        }
        self.warnings
    }
}

/// One host's journals. They go together, since a process's frames may be spread over several of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostJournals {
    /// As in their names.
    pub host: String,
    paths: Vec<PathBuf>,
}

impl HostJournals {
    /// Those of each host in `run_dir`, in order.
    pub fn list(run_dir: &Path) -> Vec<HostJournals> {
        let of_host = |own: &[(String, PathBuf)]| HostJournals {
            host: own[0].0.clone(),
            paths: own.iter().map(|(_, path)| path.clone()).collect(),
        };
        journal::list(run_dir).chunk_by(|a, b| a.0 == b.0).map(of_host).collect()
    }

    /// Converts them to databases under `out_dir`, and removes nothing yet.
    pub fn convert(&self, out_dir: &Path, removal: Removal) -> Converted {
        let mut converted = convert(&self.paths, out_dir, removal);
        converted.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", self.host));
        converted
    }
}

/// Converts every journal in `run_dir` to databases under `out_dir`. Returns what went wrong. `progress` is
/// called after each host, with their number.
pub fn convert_all(
    run_dir: &Path,
    out_dir: &Path,
    removal: Removal,
    progress: &(dyn Fn(u64) + Sync),
) -> Vec<String> {
    let hosts = HostJournals::list(run_dir);
    let convert = |journals: &HostJournals| {
        let warnings = journals.convert(out_dir, removal).remove_journals();
        progress(hosts.len() as u64);
        warnings
    };
    hosts.par_iter().flat_map(convert).collect()
}

/// Whether the last that a journal says is that somebody was still running. A process that has only
/// registered does not count, since it writes nothing more and a shell may leave without a word.
pub fn has_live_process(journal: &Path) -> bool {
    let entries = File::open(journal).and_then(|file| journal::index(&file, 0)).unwrap_or_default();
    entries
        .iter()
        .rfind(|entry| !matches!(entry.frame.content, Content::Samples | Content::Readings))
        .is_some_and(|entry| {
            entry.frame.sequence > 0
                && entry.frame.content != Content::LastRecords
                && entry.frame.exited_ns == 0
        })
}

/// Of an open file, since NFS may otherwise answer from its cache.
fn length(path: &Path) -> Option<u64> {
    Some(File::open(path).and_then(|file| file.metadata()).ok()?.len())
}

fn convert(paths: &[PathBuf], out_dir: &Path, removal: Removal) -> Converted {
    let mut read = Vec::new();
    let mut warnings = Vec::new();
    let mut writers: BTreeMap<(Content, ProcessKey), Frames> = BTreeMap::new();
    for path in paths {
        let index = |file: File| {
            read.push((path.clone(), file.metadata()?.len()));
            journal::index(&file, 0)
        };
        match File::open(path).and_then(index) {
            Ok(entries) => entries.into_iter().for_each(|entry| {
                let content = match entry.frame.content {
                    Content::LastRecords => Content::Records,
                    other => other,
                };
                writers.entry((content, entry.frame.process)).or_default().add(path, entry);
            }),
            Err(error) => warnings.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    let mut deaths = BTreeMap::new();
    let had_agent = writers.keys().any(|(content, _)| *content == Content::Node);
    let (mut processes, mut streams, mut readings) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (&(content, key), frames) in &mut writers {
        frames.sort();
        if content == Content::Samples {
            streams.push(Stream { key, origin: Origin::of(frames), frames });
        } else if content == Content::Death {
            deaths.extend(rank::death(frames).map(|death| (key, death)));
        } else if content == Content::Readings {
            readings.insert(key, &*frames);
        } else if content == Content::Node {
            if let Err(error) = node_log::convert(key, node_log::entries(frames), &nodes_folder(out_dir)) {
                warnings.push(format!("{error:#}"));
            }
        } else if let Some(process) = frames.process() {
            processes.push(Member::new(key, process, frames));
        } else {
            warnings.push(format!(
                "the records of process {} have lost their beginning, and were left out",
                key.pid
            ));
        }
    }

    containers::renumber(&mut processes, &streams);
    let family = Family::of(&processes);
    let ranks: Vec<&Member> = processes.iter().filter(|member| family.is_rank(&member.key)).collect();
    let samples = samples::assign(&streams, &ranks, had_agent);
    warnings.par_extend(ranks.par_iter().zip(&samples).filter_map(|(rank, samples)| {
        let (death, readings) = (deaths.get(&rank.own_key).cloned(), readings.get(&rank.own_key).copied());
        let built = rank::build(rank, (death, readings, samples), family.warnings(rank), out_dir);
        Some(format!("no database for process {}: {:#}", rank.key.pid, built.err()?))
    }));

    // A launcher that has only registered writes nothing more, and may leave without a word.
    let has_ended = |Member { key, process, frames, .. }: &Member| {
        frames.has_ended() || !(process.awake || family.is_rank(key))
    };
    let is_final = removal == Removal::IfAllEnded && warnings.is_empty() && processes.iter().all(has_ended);
    // An empty one is that of a process which has just begun.
    read.retain(|&(_, bytes)| is_final && bytes > 0);
    Converted { spent: read, warnings }
}
