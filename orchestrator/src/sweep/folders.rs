//! Where a sweep keeps what.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rankscope_spool::settings::file_name_part;

use super::schedule::{self, RunId, Schedule};
use crate::exit::refuse;
use crate::run_dir::{self, RunDir, names, write_json};

const SCHEDULE: &str = "schedule.json";

/// A directory with a history, as one of the sweeps in it sees it.
pub struct SweepDir {
    root: RunDir,
    /// The sweep's name, as a file's.
    folder: String,
}

impl SweepDir {
    pub fn of(wanted: Option<&Path>, name: &str) -> Result<SweepDir> {
        let mut folder = file_name_part(name);
        if folder != name || folder.starts_with('.') {
            folder = format!("{}-{:08x}", folder.trim_start_matches('.'), crc32fast::hash(name.as_bytes()));
        }
        let root = RunDir::at(wanted.unwrap_or(&Path::new("rankscope-sweeps").join(&folder)))?;
        if root.path().is_file() || root.holds_run() {
            refuse!(
                "{} is a file or a single run. Give a sweep a directory of its own with -o",
                root.shown()
            );
        }
        if root.text().contains('\\') {
            refuse!("Slurm cannot write output to a path with a backslash. Choose another directory with -o");
        }
        Ok(SweepDir { root, folder })
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// Relative to the current directory, where that is shorter.
    pub fn shown(&self) -> PathBuf {
        self.root.shown().into()
    }

    pub fn lock(&self) -> PathBuf {
        self.root.file(".locks").join(format!("sweep-{}", self.folder))
    }

    /// The nights that have begun, in order.
    pub fn nights(&self) -> Vec<NightDir> {
        let mut numbers: Vec<u32> =
            names(&self.nights_folder()).filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        numbers.into_iter().map(|number| self.night(number)).filter(|it| it.file(SCHEDULE).exists()).collect()
    }

    pub fn begin(&self, schedule: &Schedule) -> Result<NightDir> {
        let night = self.night(schedule.night.number);
        for folder in ["runs", "failed", "batches"].map(|name| night.file(name)) {
            fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        write_json(&night.file(SCHEDULE), schedule).map(|()| night)
    }

    fn nights_folder(&self) -> PathBuf {
        self.root.file("nights").join(&self.folder)
    }

    fn night(&self, number: u32) -> NightDir {
        NightDir { number, path: self.nights_folder().join(format!("{number:04}")) }
    }
}

pub struct NightDir {
    pub number: u32,
    path: PathBuf,
}

/// The directories in which each run was started, by its name. They are in order of their two numbers: the
/// batch and Slurm's count of restarts, or else the attempt and zero.
pub struct Attempts(BTreeMap<String, BTreeMap<(u32, u32), PathBuf>>);

impl Attempts {
    pub fn of(&self, run: RunId) -> impl DoubleEndedIterator<Item = (u32, &Path)> {
        self.0.get(&run.name()).into_iter().flatten().map(|(numbers, path)| (numbers.0, path.as_path()))
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        self.0.values().flat_map(|attempts| attempts.values()).map(PathBuf::as_path)
    }
}

impl NightDir {
    pub fn open(path: &Path) -> Result<(NightDir, Schedule)> {
        let mut night = NightDir { number: 0, path: path.into() };
        let schedule = night.schedule()?;
        night.number = schedule.night.number;
        Ok((night, schedule))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn schedule(&self) -> Result<Schedule> {
        let read = || -> Result<Schedule> {
            let json: serde_json::Value = serde_json::from_slice(&fs::read(self.file(SCHEDULE))?)?;
            ensure!(json["format"].as_u64() <= Some(schedule::FORMAT.into()), "a newer rankscope wrote it");
            Ok(serde_json::from_value(json)?)
        };
        read().with_context(|| {
            format!("cannot read {}. To give up that night, remove its folder", self.file(SCHEDULE).display())
        })
    }

    /// Whether it is in the history, and its verdict has been sent.
    pub fn is_done(&self) -> bool {
        self.file("done").exists()
    }

    pub fn mark_done(&self) -> Result<()> {
        run_dir::replace(&self.file("done"), b"")
    }

    pub fn attempt(&self, run: RunId, number: u32, restarts: u32) -> Result<RunDir> {
        let suffix = if restarts == 0 { String::new() } else { format!(".{restarts}") };
        RunDir::at(&self.file("runs").join(format!("{}.{number}{suffix}", run.name())))
    }

    /// One listing of one folder, since a shared file system is slow to answer.
    pub fn attempts(&self) -> Attempts {
        let mut all: BTreeMap<String, BTreeMap<_, _>> = BTreeMap::new();
        for name in names(&self.file("runs")) {
            let mut parts = name.split('.');
            let run = parts.next().unwrap_or_default();
            if let Some(number) = parts.next().and_then(|it| it.parse().ok()) {
                let restarts = parts.next().and_then(|it| it.parse().ok()).unwrap_or(0);
                all.entry(run.into()).or_default().insert((number, restarts), self.file("runs").join(&name));
            }
        }
        Attempts(all)
    }

    /// Why a run was given up, if it was.
    pub fn failure(&self, run: RunId) -> Option<String> {
        fs::read_to_string(self.file("failed").join(run.name())).ok()
    }

    pub fn give_up(&self, run: RunId, why: &str) -> Result<()> {
        run_dir::replace(&self.file("failed").join(run.name()), why.as_bytes())
    }
}
