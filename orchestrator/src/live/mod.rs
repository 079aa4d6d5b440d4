//! The analysis of a job while it runs, which also lets it outlast its size budget. `docs/architecture.md` has the design.

mod alarm;
pub mod capture;
pub mod companion;
pub mod follow;
mod judge;
mod limits;
mod pace;
mod shelf;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_analysis::windows::Status;
use rankscope_ingest::journal::Places;
use rankscope_spool::journal;
use rankscope_trace::timeline::Job;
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
const JUDGE: &str = "judge.json.zst";
const STATUS: &str = "status.json";
/// Beside a host's slices, how many of them its heads follow on.
const PUBLISHED: &str = "published";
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
        run_dir::look_afresh(&self.0);
        run_dir::read_json(&self.0.join(STATUS))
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

/// If a run has outgrown its size budget and was judged as it went, judges the rest, and writes the databases of what
/// is kept under `out_dir`. Returns the ledgers, or `None` if the journals are still what the run is made from.
pub fn assemble(
    dir: &RunDir,
    profile: &Profile,
    job: &Job,
    out_dir: &Path,
) -> Result<Option<serde_json::Value>> {
    let folder = Folder::of(dir);
    let attempt = || -> Result<Option<serde_json::Value>> {
        if !folder.has(OVER_BUDGET) {
            return Ok(None);
        }
        let mut judge = Judge::resume(dir, profile, job.clone());
        let is_running = job.outcome == rankscope_trace::timeline::Outcome::Running;
        if !folder.has(THINNED) && (is_running || !judge.can_do_without_journals()) {
            return Ok(None);
        }
        judge.conclude(out_dir).map(Some)
    };
    let ledgers = (1..TRIES).fold(attempt(), |result, _| result.or_else(|_| attempt()))?;
    if let Some(ledgers) = ledgers.as_ref().filter(|_| out_dir == dir.path()) {
        folder.set(THINNED)?;
        run_dir::write_json(&dir.file(LEDGERS), ledgers)?;
    }
    Ok(ledgers)
}

/// Removes the journals of a run that [`assemble`] has made the databases of.
pub fn remove_journals(dir: &RunDir) {
    journal::list(dir.path()).iter().for_each(|(_, path)| drop(fs::remove_file(path)));
}
