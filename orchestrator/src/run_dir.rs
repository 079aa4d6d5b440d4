//! A run directory, and the `run.json` that says what it holds.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rankscope_ingest::{nodes_folder, ranks_folder};
use rankscope_spool::journal;
use rankscope_spool::settings::{file_name_part, host_name};
use rankscope_trace::timeline::Outcome;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::config::Profile;
use crate::exit::refuse;
use crate::live;
use crate::slurm::{Allocation, Cluster, SlurmJob};

const FORMAT: u32 = 1;
const MANIFEST: &str = "run.json";
/// Where the output of a YAML job goes, under `logs`, unless it says otherwise.
pub const OUTPUT_FILES: [(&str, &str); 2] = [("output", "job.out"), ("error", "job.err")];
/// Under `logs`, and not in the manifest, which the job may be writing by the time that `sbatch` returns.
const JOB_ID: &str = "slurm-job-id";
const CLUSTER: &str = "slurm-cluster";
/// What `rankscope view` needs besides the timeline. It is made again if it is missing.
pub const VIEW_INDEX: &str = "view.db";
/// The result of the analysis, for `rankscope report`.
pub const STORED_REPORT: &str = "report.cache";
/// The files and folders that take nearly all of a run's room.
pub const BULK: [&str; 8] =
    ["ranks", "nodes", "journals", "timeline.db", VIEW_INDEX, STORED_REPORT, live::FOLDER, live::LEDGERS];
/// How the name of an unfinished file or folder begins.
pub const DRAFT: &str = ".draft-";
/// A draft that has not changed for this long has lost its writer.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// The content of `run.json`. It holds nothing from the job's environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    /// Keeps this run's spools apart from others' on a node.
    pub id: String,
    pub rankscope_version: String,
    pub created: String,
    pub stage: Stage,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    /// From the start of the job's first process to its end.
    pub launch_ns: Option<i64>,
    /// Whether `profile.cancel_on_hang` ended it.
    pub was_cancelled_for_hang: bool,
    /// Whether a signal asked it to stop. A job that then exits with 0 has completed, though perhaps not its work.
    pub was_told_to_stop: bool,
    /// The wall clock when that was first known, in nanoseconds since the Unix epoch.
    pub stop_wall_ns: Option<i64>,
    pub slurm_job_id: Option<String>,
    pub slurm_cluster: Cluster,
    /// The night of the sweep that it is part of.
    pub night: Option<u32>,
    /// That night's commit.
    pub commit: Option<String>,
    /// The host and pid of the process that watches the job.
    pub supervisor: Option<(String, u32)>,
    /// Whether the job's first process is itself a rank.
    pub is_bare: bool,
    pub profile: Profile,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nobody watches the job, as under `exec` and `env`. More ranks may come at any time.
    #[default]
    Open,
    Queued,
    Running,
    /// The job has ended, and its outcome is known.
    Collecting,
    Done,
}

impl Manifest {
    pub fn new(name: &str, stage: Stage, profile: Profile) -> Manifest {
        Manifest {
            format: FORMAT,
            name: name.into(),
            id: format!("{:016x}", rand::random::<u64>()),
            rankscope_version: env!("CARGO_PKG_VERSION").into(),
            created: jiff::Timestamp::now().to_string(),
            stage,
            profile,
            ..Manifest::default()
        }
    }

    /// For a job that is about to be launched.
    pub fn queued(name: &str, profile: Profile, is_bare: bool) -> Manifest {
        Manifest { is_bare, ..Manifest::new(name, Stage::Queued, profile) }
    }

    pub fn slurm_job(&self) -> Option<SlurmJob> {
        Some(SlurmJob { id: self.slurm_job_id.clone()?, cluster: self.slurm_cluster.clone() })
    }

    pub fn set_slurm_job(&mut self, allocation: Option<&Allocation>) {
        self.slurm_job_id = allocation.map(|allocation| allocation.job.id.clone());
        self.slurm_cluster = allocation.map(|allocation| allocation.job.cluster.clone()).unwrap_or_default();
    }

    pub fn supervised_here(self) -> Manifest {
        Manifest { stage: Stage::Running, supervisor: Some((host_name(), std::process::id())), ..self }
    }
}

/// An absolute path that scripts and variables can hold.
#[derive(Clone)]
pub struct RunDir(String);

impl RunDir {
    /// Where a new run would go: `wanted`, or a fresh name under `rankscope-runs`.
    pub fn choose(wanted: Option<&Path>, name: &str) -> Result<RunDir> {
        if let Some(wanted) = wanted {
            let dir = RunDir::at(wanted)?;
            return if dir.is_taken() { Err(dir.taken()) } else { Ok(dir) };
        }
        let base = format!(
            "rankscope-runs/{}-{}",
            file_name_part(name),
            jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S")
        );
        let mut names = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}-{number}")));
        RunDir::at(Path::new(&names.find(|name| !Path::new(name).exists()).unwrap_or_default()))
    }

    /// Makes a new run. Of two that race for one directory, only one gets it.
    pub fn create(wanted: Option<&Path>, manifest: &Manifest) -> Result<RunDir> {
        loop {
            let dir = RunDir::choose(wanted, &manifest.name)?;
            if dir.claim(manifest)? {
                return Ok(dir);
            }
        }
    }

    /// Returns false if the directory already has a manifest.
    pub fn claim(&self, manifest: &Manifest) -> Result<bool> {
        let failure = || format!("cannot make the run directory {}", self.0);
        for folder in [self.logs(), journal::folder(self.path())] {
            fs::create_dir_all(folder).with_context(failure)?;
        }
        match draft(self.path(), &serde_json::to_vec_pretty(manifest)?)
            .with_context(failure)?
            .persist_noclobber(self.file(MANIFEST))
        {
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|_| true).with_context(failure),
        }
    }

    pub fn at(path: &Path) -> Result<RunDir> {
        let absolute: PathBuf = std::path::absolute(path)
            .with_context(|| format!("bad path `{}`", path.display()))?
            .components()
            .collect();
        match absolute.to_str() {
            Some(text) if !text.contains(char::is_control) => Ok(RunDir(text.into())),
            _ => refuse!(
                "{} cannot be a run directory: its path must be UTF-8, with no control characters",
                absolute.display()
            ),
        }
    }

    /// A run that exists.
    pub fn open(path: &Path) -> Result<RunDir> {
        let dir = RunDir::at(path)?;
        look_afresh(dir.path());
        match (path.is_dir(), dir.holds_run()) {
            (_, true) => Ok(dir),
            (true, _) => refuse!("{} holds no run: it has no {MANIFEST}, ranks or journals", path.display()),
            _ if path.exists() => refuse!("{} is not a run directory", path.display()),
            _ => refuse!("{} does not exist", path.display()),
        }
    }

    pub fn holds_run(&self) -> bool {
        let has_files = |folder| names(&self.file(folder)).next().is_some();
        self.file(MANIFEST).exists()
            || self.timeline().exists()
            || has_files("ranks")
            || has_files("journals")
    }

    /// Whether a new run here would write over or among anything, ours or not.
    pub fn is_taken(&self) -> bool {
        let is_in_use = |path: PathBuf| {
            path.exists() && !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
        };
        let names = [MANIFEST, "report.json", "report.html"].into_iter().chain(BULK);
        names.map(|name| self.file(name)).any(is_in_use)
    }

    pub fn taken(&self) -> anyhow::Error {
        let message = format!(
            "{} already holds a run, or files by a run's names, and nothing is ever overwritten. Choose another directory with -o",
            self.shown()
        );
        crate::exit::Usage(message).into()
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let read = || -> Result<Manifest> {
            let json: serde_json::Value = serde_json::from_slice(&fs::read(self.file(MANIFEST))?)?;
            let format = json["format"].as_u64().unwrap_or(0);
            ensure!(
                format <= FORMAT.into(),
                "it has format {format}, and this rankscope reads up to format {FORMAT}"
            );
            Ok(serde_json::from_value(json)?)
        };
        read().with_context(|| format!("cannot read {}", self.file(MANIFEST).display()))
    }

    pub fn save(&self, manifest: &Manifest) -> Result<()> {
        replace(&self.file(MANIFEST), &serde_json::to_vec_pretty(manifest)?)
    }

    /// Removes a run that never began, and nothing that it did not make.
    pub fn discard(&self) {
        let _ = fs::remove_dir_all(self.file("probe"));
        let _ = fs::remove_file(self.file(MANIFEST));
        for path in OUTPUT_FILES.map(|(_, name)| self.logs().join(name)) {
            if path.metadata().is_ok_and(|it| it.len() == 0) {
                let _ = fs::remove_file(path);
            }
        }
        for folder in [self.logs(), journal::folder(self.path()), self.path().into()] {
            let _ = fs::remove_dir(folder);
        }
    }

    /// Removes the drafts that killed merges and their tasks left long ago.
    pub fn remove_abandoned_drafts(&self) {
        let folders = [self.path().into(), ranks_folder(self.path()), nodes_folder(self.path())];
        for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
            let is_old = || {
                let modified = entry.metadata().and_then(|it| it.modified());
                modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED))
            };
            if entry.file_name().to_string_lossy().starts_with(DRAFT) && is_old() {
                let _ = remove(&entry.path());
            }
        }
    }

    /// The runs inside this one: the tasks of an array, and the attempts after a requeue.
    pub fn inner_runs(&self) -> Vec<RunDir> {
        let is_ours = |name: &String| name.starts_with("task-") || name.starts_with("restart-");
        let mut names: Vec<String> = names(self.path()).filter(is_ours).collect();
        names.sort_by_key(|name| (name.len(), name.clone()));
        names.iter().map(|name| self.inner(name)).filter(RunDir::holds_run).collect()
    }

    pub fn inner(&self, name: &str) -> RunDir {
        RunDir(format!("{}/{name}", self.0))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Relative to the current directory, where that is shorter.
    pub fn shown(&self) -> String {
        let relative = std::env::current_dir()
            .ok()
            .and_then(|here| Some(self.path().strip_prefix(here).ok()?.to_str()?.to_owned()));
        relative.filter(|text| !text.is_empty()).unwrap_or_else(|| self.0.clone())
    }

    /// The same as a word for a shell.
    pub fn quoted(&self) -> String {
        crate::shell::quote(&self.shown())
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn timeline(&self) -> PathBuf {
        self.file("timeline.db")
    }

    pub fn journal_lengths(&self) -> impl Iterator<Item = u64> {
        journal::list(self.path()).into_iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len()))
    }

    pub fn logs(&self) -> PathBuf {
        self.file("logs")
    }

    /// Writes down the job that was queued for this run. It is queued by now, so a failure must not hide its id.
    pub fn note_job(&self, job: &SlurmJob) {
        let _ = fs::write(self.logs().join(CLUSTER), job.cluster.name().unwrap_or_default());
        let _ = fs::write(self.logs().join(JOB_ID), &job.id);
    }

    /// The job that runs it, or else the one that was queued for it.
    pub fn slurm_job(&self, manifest: &Manifest) -> Option<SlurmJob> {
        let read = |name| fs::read_to_string(self.logs().join(name)).ok().filter(|text| !text.is_empty());
        manifest.slurm_job().or_else(|| {
            Some(SlurmJob {
                id: read(JOB_ID)?.trim().into(),
                cluster: Cluster::named(read(CLUSTER).as_deref()),
            })
        })
    }

    pub fn open_log(&self, name: &str) -> std::io::Result<File> {
        File::options().create(true).append(true).open(self.logs().join(name))
    }
}

/// The entries of a folder; none if it is not there.
pub fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// `None` if the file is missing, or was cut short by a node's failure.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value)?)
}

/// Removes a file, or a folder with all that is in it.
pub fn remove(path: &Path) -> std::io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// NFS remembers for up to a minute which names a folder lacked, unless the folder is opened again.
pub fn look_afresh(folder: &Path) {
    let _ = fs::read_dir(folder);
}

/// Writes a file so that a reader sees either all of the old one or all of the new, even after a loss of power.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> Result<File> {
        let draft = draft(path.parent().unwrap_or(Path::new(".")), content)?;
        draft.as_file().sync_data()?;
        Ok(draft.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// A temporary file in `folder` with the permissions that an ordinary one would get.
pub fn draft(folder: &Path, content: &[u8]) -> std::io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(DRAFT)
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    Ok(file)
}
