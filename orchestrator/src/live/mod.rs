//! The analysis of a job while it runs, which also lets it outlast its size budget. `docs/architecture.md` has the design.

mod alarm;
pub mod capture;
pub mod companion;
pub mod follow;
mod judge;
mod limits;
mod pace;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_analysis::windows::Status;
use rankscope_ingest::journal::Places;
use rankscope_spool::journal;
use rankscope_trace::timeline::{Job, Outcome};
use serde::{Deserialize, Serialize};

use self::judge::Judge;
use crate::config::Profile;
use crate::run_dir::{self, RunDir};

/// In a run directory: all that the live analysis needs while the job runs.
pub const FOLDER: &str = "windows";
/// And what is left of that afterwards, if events were given up.
pub const LEDGERS: &str = "ledgers.json";

/// A mark that some rank has gone past its share of the size budget.
const OVER_BUDGET: &str = "over-budget";
/// A mark that the slices are the run's data, and the journals only lead to them.
const THINNED: &str = "thinned";
/// A mark that some node's follower has gone before the job, so that no more can be judged.
const STOPPED: &str = "stopped";
const JUDGE: &str = "judge.json.zst";
const STATUS: &str = "status.json";
/// Beside a host's slices, how many of them its heads follow on.
const PUBLISHED: &str = "published";
/// And once its follower has finished, the length of each journal that they and the heads have all of.
const COVERED: &str = "covered";
/// How often a reader starts again whose slices the judge has removed meanwhile.
const TRIES: usize = 3;

/// A run's [`FOLDER`].
#[derive(Clone)]
pub struct Folder(PathBuf);

/// What the judge leaves for `rankscope status`.
#[derive(Serialize, Deserialize)]
pub struct Bulletin {
    pub status: Status,
    /// When the data that it rests on ends, in nanoseconds since the Unix epoch.
    pub wall_ns: i64,
    /// What `--stacks` adds, as text and as JSON.
    pub stacks: (String, serde_json::Value),
}

impl Folder {
    pub fn of(dir: &RunDir) -> Folder {
        Folder(dir.file(FOLDER))
    }

    pub fn heads(&self) -> PathBuf {
        self.0.join("heads")
    }

    fn nodes(&self) -> PathBuf {
        self.0.join("nodes")
    }

    fn hosts(&self) -> PathBuf {
        self.0.join("slices")
    }

    fn places(&self, host: &str) -> Places {
        Places { slices: self.hosts().join(host), heads: self.heads(), nodes: self.nodes() }
    }

    fn has(&self, mark: &str) -> bool {
        run_dir::look_afresh(&self.0);
        self.0.join(mark).exists()
    }

    fn set(&self, mark: &str) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join(mark), "").with_context(|| format!("cannot write to {}", self.0.display()))
    }

    /// `None` before the first window, and where nobody judges.
    pub fn bulletin(&self) -> Option<Bulletin> {
        (!self.has(STOPPED)).then(|| run_dir::read_json(&self.0.join(STATUS)))?
    }

    pub fn is_over_budget(&self) -> bool {
        self.has(OVER_BUDGET)
    }

    /// The hosts whose journals may have more than their slices.
    fn unread_hosts(&self, dir: &RunDir) -> BTreeSet<String> {
        let is_unread = |host: &String| {
            let covered: BTreeMap<String, u64> =
                run_dir::read_json(&self.places(host).slices.join(COVERED)).unwrap_or_default();
            journal_lengths(dir, host).iter().any(|(name, length)| length > covered.get(name).unwrap_or(&0))
        };
        let hosts = BTreeSet::from_iter(journal::list(dir.path()).into_iter().map(|(host, _)| host));
        hosts.into_iter().filter(is_unread).collect()
    }

    fn withdraw_bulletin(&self) {
        let _ = fs::remove_file(self.0.join(STATUS));
    }

    /// For when the job is over, and its databases have been written. A reader sees all of it or nothing.
    pub fn remove(&self) {
        let draft = self.0.with_file_name(format!("{}{FOLDER}-{}", run_dir::DRAFT, std::process::id()));
        let _ = fs::rename(&self.0, &draft).and_then(|()| fs::remove_dir_all(draft));
    }
}

/// By name.
fn journal_lengths(dir: &RunDir, host: &str) -> BTreeMap<String, u64> {
    crate::assemble::journals_of(dir, |other| other == host)
}

/// If a run has outgrown its size budget and was judged as it went, judges the rest, writes the databases of what is
/// kept under `out_dir`, and gives `job` the ledgers. Returns `false` if the journals are still what the run is made from.
pub fn assemble(dir: &RunDir, profile: &Profile, job: &mut Job, out_dir: &Path) -> Result<bool> {
    let (folder, is_running) = (Folder::of(dir), job.outcome == Outcome::Running);
    let attempt = || -> Result<Option<serde_json::Value>> {
        if !folder.has(OVER_BUDGET) {
            return Ok(None);
        }
        let mut judge = Judge::resume(dir, profile, job.clone());
        let mut needs_journals =
            || is_running || !folder.unread_hosts(dir).is_empty() || !judge.can_do_without_journals();
        if !folder.has(THINNED) && needs_journals() {
            return Ok(None);
        }
        judge.conclude(out_dir).map(Some)
    };
    let Some(ledgers) = (1..TRIES).fold(attempt(), |result, _| result.or_else(|_| attempt()))? else {
        return Ok(false);
    };
    if out_dir == dir.path() {
        folder.set(THINNED)?;
        run_dir::write_json(&dir.file(LEDGERS), &ledgers)?;
    }
    job.ledgers = Some(ledgers);
    let unread = Vec::from_iter(folder.unread_hosts(dir));
    if !unread.is_empty() && (!is_running || folder.has(STOPPED)) {
        job.warnings.push(format!(
            "the live analysis did not finish after the job had outgrown its size budget, so the last data of {} is left out",
            rankscope_report::words::counted(unread.len(), "node")
        ));
    }
    Ok(true)
}

/// Removes the journals and the slices of a run that [`assemble`] has made the databases of, unless a journal has more.
pub fn remove_sources(dir: &RunDir) {
    let folder = Folder::of(dir);
    if folder.unread_hosts(dir).is_empty() {
        journal::list(dir.path()).iter().for_each(|(_, path)| drop(fs::remove_file(path)));
        folder.remove();
    }
}
