//! What a survey learns about a file, whichever tool wrote it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use rankscope_trace::Members;

use super::recording::Recording;
use crate::flight_recorder::{Job, Standing};

/// What a file seems to be, if it is nothing that can be imported.
#[derive(Debug)]
pub struct Foreign(pub String);

impl std::fmt::Display for Foreign {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "it seems to be {}", self.0)
    }
}

impl std::error::Error for Foreign {}

/// A file that can be imported.
pub struct Trace {
    pub path: PathBuf,
    /// What it is called in messages.
    pub format: &'static str,
    /// Those that are worth a rank, in the order in which to number them. They share a clock.
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
    /// Whether the survey already found it cut off.
    pub is_cut: bool,
    pub reader: Box<dyn Reader>,
}

impl Trace {
    pub fn new(
        path: &Path,
        format: &'static str,
        processes: Vec<Process>,
        reader: impl Reader + 'static,
    ) -> Trace {
        Trace {
            path: path.into(),
            format,
            processes,
            warnings: Vec::new(),
            is_cut: false,
            reader: Box::new(reader),
        }
    }

    /// Its name without the folder.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }
}

/// What a file says about a process, as far as that is known before its events are read.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: Option<u32>,
    pub host: Option<String>,
    /// Whether its times count from a moment that the file does not give, so that no other shares its clock.
    pub has_own_epoch: bool,
    /// Whether it has only totals or marks, so that there is nothing to align.
    pub has_no_clock: bool,
    pub rank: Option<u32>,
    /// Whether the tool puts that in the name of the file.
    pub is_rank_from_name: bool,
    /// How many ranks its job had.
    pub ranks: Option<u32>,
    /// How many it must have had, going by its communication.
    pub least_ranks: u32,
    pub memberships: Vec<Membership>,
    /// For a Flight Recorder dump.
    pub standing: Option<Standing>,
    /// Its first and last time, on a clock that all files of one process share.
    pub span: Option<(i64, i64)>,
}

impl Process {
    /// Its host, if that tells which other files are on its clock.
    pub fn machine(&self) -> Option<String> {
        let is_telling = |host: &String| !host.is_empty() && host.split('.').next() != Some("localhost");
        self.host.clone().filter(|host| is_telling(host) && !self.has_own_epoch)
    }

    /// Widens its span.
    pub fn cover(&mut self, start: i64, end: i64) {
        self.span = Some(self.span.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
    }
}

/// What all members know an MPI communicator by: the world rank of its first, and that one's number for it.
pub type GroupKey = (i64, i64);

/// A process's rank in an MPI communicator.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub key: GroupKey,
    pub rank: u32,
    pub size: u32,
}

/// What is known of the job as a whole.
pub struct World<'a> {
    pub size: u32,
    /// The members of each MPI communicator, as far as their files are there.
    pub groups: BTreeMap<GroupKey, Members>,
    traces: &'a [Trace],
    epoch_ns: OnceLock<Option<i64>>,
    dumps: OnceLock<(Job<'a>, i64)>,
}

impl<'a> World<'a> {
    pub fn new(size: u32, groups: BTreeMap<GroupKey, Members>, traces: &'a [Trace]) -> World<'a> {
        World { size, groups, traces, epoch_ns: OnceLock::new(), dumps: OnceLock::new() }
    }

    /// All Flight Recorder dumps, and the time of the last entry in any.
    pub fn dumps(&self) -> &(Job<'a>, i64) {
        self.dumps.get_or_init(|| {
            let processes = || self.traces.iter().flat_map(|trace| &trace.processes);
            let ranks = processes().filter_map(|it| it.rank.zip(it.standing.as_ref())).collect();
            (Job::new(ranks, self.size), processes().filter_map(|it| Some(it.span?.1)).max().unwrap_or(0))
        })
    }

    /// What the other files' times count from, for one that was cut off before it said so.
    pub fn epoch_ns(&self) -> Option<i64> {
        *self.epoch_ns.get_or_init(|| self.traces.iter().find_map(|trace| trace.reader.epoch_ns()))
    }
}

/// Streams a process's events.
pub trait Reader: Send + Sync {
    fn read(&self, process: &Process, world: &World, out: &mut Recording) -> Result<()>;

    /// What the times count from, if the tool has that the same in all files of a job.
    fn epoch_ns(&self) -> Option<i64> {
        None
    }
}
