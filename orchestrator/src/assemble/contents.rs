//! What a timeline was made from, by which a later command sees that there is more.
//!
//! Times of modification cannot say that: a journal may grow during a merge, and an agent may turn it into
//! databases afterwards. A run that is over and has no journals left cannot change, and needs no such record.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_spool::journal;
use rankscope_trace::merge::Inputs;
use serde::{Deserialize, Serialize};

use crate::run_dir::{self, Manifest, RunDir};

const FILE: &str = "merged.json";

/// Each journal's length, by its name.
pub type Journals = BTreeMap<String, u64>;

#[derive(Serialize, Deserialize)]
pub struct Contents {
    journals: Journals,
    databases: BTreeSet<String>,
    exit_code: Option<i32>,
}

pub fn journals(dir: &RunDir) -> Journals {
    journals_of(dir, |_| true)
}

/// Those of the hosts that `is_wanted` picks.
pub fn journals_of(dir: &RunDir, is_wanted: impl Fn(&str) -> bool) -> Journals {
    // Opening a file is what makes NFS show its new length.
    let length = |path: &Path| Some(fs::File::open(path).and_then(|file| file.metadata()).ok()?.len());
    let wanted = journal::list(dir.path()).into_iter().filter(|(host, _)| is_wanted(host));
    wanted.map(|(_, path)| (name(&path), length(&path).unwrap_or(0))).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn names(ranks: &[PathBuf], nodes: &[PathBuf]) -> BTreeSet<String> {
    ranks.iter().chain(nodes).map(|path| name(path)).collect()
}

impl Contents {
    /// `journals` are those that are left, as they were before they were read.
    pub fn of(journals: Journals, inputs: &Inputs) -> Contents {
        Contents { journals, databases: names(&inputs.ranks, &inputs.nodes), exit_code: inputs.job.exit_code }
    }

    pub fn save(&self, dir: &RunDir, is_over: bool) -> Result<()> {
        if is_over && self.journals.is_empty() {
            let _ = fs::remove_file(dir.file(FILE));
            return Ok(());
        }
        run_dir::write_json(&dir.file(FILE), self)
    }

    /// Whether the run holds anything that its timeline lacks.
    pub fn have_grown(dir: &RunDir, manifest: &Manifest) -> bool {
        let saved: Option<Contents> = run_dir::read_json(&dir.file(FILE));
        let Some(saved) = saved else { return !journals(dir).is_empty() };
        let [ranks, nodes] = [rankscope_ingest::ranks_folder, rankscope_ingest::nodes_folder]
            .map(|folder| super::databases(&[dir.path()], folder));
        let databases = names(&ranks, &nodes);
        // With nothing left to merge, as after a sweep's `keep` nights, the timeline is all that there is.
        let journals = journals(dir);
        !(journals.is_empty() && databases.is_empty())
            && (journals != saved.journals
                || !databases.is_subset(&saved.databases)
                || manifest.exit_code != saved.exit_code)
    }
}
