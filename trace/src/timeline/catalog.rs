//! The plain tables of a timeline, and the struct for a row of each.

use serde::{Deserialize, Serialize};

use crate::clock::Knot;
use crate::storage::database::Format;
use crate::{Death, Ending, Gap, Role, RunTime, Stop, Total, Track};

pub(crate) const FORMAT: Format = Format {
    name: "timeline",
    id: b"RStl",
    version: 1,
    page_bytes: 2048,
    schema: "
        CREATE TABLE meta (key TEXT, value JSON_TEXT);
        CREATE TABLE steps (step INTEGER PRIMARY KEY, command TEXT, ranks INT, start_ns INT, end_ns INT,
            messages INT, collectives INT, unmatched INT, causality_violations INT);
        CREATE TABLE nodes (name TEXT, method TEXT, offset_ns INT, bound_ns INT, drift_ppm REAL);
        CREATE TABLE clock_knots (node TEXT, raw_ns INT, aligned_ns INT, bound_ns INT);
        CREATE TABLE ranks (id INTEGER PRIMARY KEY, step INT, rank INT, node TEXT, pid INT, command TEXT,
            active BOOLEAN, mpi_library TEXT, start_ns INT, end_ns INT, ending TEXT, gaps JSON_TEXT,
            detail_end_ns INT, late_totals JSON_TEXT, thread_names JSON_TEXT, warnings JSON_TEXT,
            exit_code INT, death JSON_TEXT, is_under_hydra BOOLEAN, skips JSON_TEXT, stops JSON_TEXT,
            core_speed INT);
        CREATE TABLE gpus (device INTEGER PRIMARY KEY, uuid TEXT, name TEXT, node TEXT, driver TEXT,
            properties JSON_TEXT);
        CREATE TABLE gpu_blocks (device INT, first_ns INT, data BLOB);
        CREATE INDEX gpu_blocks_in_order ON gpu_blocks (device, first_ns);
        CREATE TABLE communicators (id INTEGER PRIMARY KEY, parent INT, label TEXT, members JSON_TEXT, remote JSON_TEXT);
        CREATE TABLE pending (step INT, rank INT, request INT, role TEXT, name TEXT, peer INT, tag INT,
            since_ns INT, waiting_for JSON_TEXT);
        CREATE TABLE strings (id INTEGER PRIMARY KEY, text TEXT);
        CREATE TABLE rank_ids (strings JSON_TEXT, communicators JSON_TEXT, seated JSON_TEXT);
        CREATE TABLE tracks (id INTEGER PRIMARY KEY, rank_id INT, kind TEXT, thread INT, device INT, stream INT);
        CREATE TABLE blocks (track INT, first_ns INT, last_ns INT, events INT, data BLOB);
        CREATE TABLE row_blocks (name TEXT, step INT, data BLOB);",
};

/// What was run, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// The run's name.
    pub name: String,
    /// How it ended.
    pub outcome: Outcome,
    /// As a shell would give it, if that is known.
    pub exit_code: Option<i32>,
    /// The wall clock at aligned time zero, in nanoseconds since the Unix epoch.
    pub start_wall_ns: i64,
    /// The wall clock when the job was told to stop, if its supervisor saw that.
    pub stop_wall_ns: Option<i64>,
    /// Whether, of the GPUs' work, only the kernels that communicate were recorded.
    pub is_gpu_light: bool,
    /// When all of it was recorded nevertheless.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captures: Vec<[RunTime; 2]>,
    /// What the analysis made of the job while it ran, if events were given up afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledgers: Option<serde_json::Value>,
    /// Its run directory as a word for a shell, while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_in: Option<String>,
    /// What is missing or doubtful in the run as a whole.
    pub warnings: Vec<String>,
    /// Why the probe was not in some of its programs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<Unseen>,
    /// Slurm's id for it.
    pub slurm_job: Option<String>,
    /// The night of the sweep that it is part of.
    pub night: Option<u32>,
    /// That night's commit, as people write it.
    pub commit: Option<String>,
}

/// Why the probe was not in a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unseen {
    /// The rank that ran it; `None` if it holds for any.
    pub rank: Option<u32>,
    /// When, in nanoseconds since the Unix epoch; `None` if it holds for the whole run.
    pub wall_ns: Option<i64>,
    /// A sentence for the report.
    pub reason: String,
}

/// How a job ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// With exit code zero.
    Completed,
    /// With another, by its own doing.
    Failed,
    /// From outside: a signal, `scancel` or the time limit.
    Killed,
    /// It has not.
    #[default]
    Running,
    /// Another tool recorded it.
    Imported,
}

/// One launch, with its own ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Its number, from zero.
    pub step: u32,
    /// The programs that its ranks ran.
    pub command: String,
    /// How many ranks it had, captured or not.
    pub ranks: u32,
    /// When the first began.
    pub start_ns: RunTime,
    /// When the data of the last ends.
    pub end_ns: RunTime,
    /// How many messages were matched.
    pub messages: u64,
    /// How many collectives of more than one rank were.
    pub collectives: u64,
    /// How many sends, receives and parts in collectives found no partner.
    pub unmatched: u64,
    /// How many matches still run backward on the aligned clock.
    pub causality_violations: u64,
}

/// A node and its clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Its host name.
    pub name: String,
    /// What its alignment rests on.
    pub method: ClockMethod,
    /// Its raw clock minus the reference's, in the middle of the run.
    pub offset_ns: i64,
    /// The most that its aligned times are wrong by at any moment of the run.
    pub bound_ns: Option<i64>,
    /// How much faster its clock runs than the reference's, on average.
    pub drift_ppm: Option<f64>,
}

/// What a node's alignment rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClockMethod {
    /// The others are aligned to it.
    Reference,
    /// Pings between agents, tightened by the job's own messages.
    Ping,
    /// The job's own messages alone.
    Causality,
    /// The wall clock, which has no bound.
    Wall,
}

/// A rank that was captured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// Its place among the ranks of all steps.
    pub id: usize,
    /// Its step.
    pub step: u32,
    /// Its rank there.
    pub rank: u32,
    /// Its node's name.
    pub node: String,
    /// Its pid there.
    pub pid: u32,
    /// Its program's name.
    pub command: String,
    /// Whether it used any source.
    pub active: bool,
    /// The MPI library, if its calls were recorded.
    pub mpi_library: Option<String>,
    /// When it began.
    pub start_ns: RunTime,
    /// When its data ends.
    pub end_ns: RunTime,
    /// Why it ends there.
    pub ending: Ending,
    /// Where events are missing.
    pub gaps: Vec<Gap<RunTime>>,
    /// The counts that were kept in those gaps.
    #[serde(default)]
    pub skips: Vec<crate::Skip<RunTime>>,
    /// When it was stopped or frozen, in order and with no overlap.
    #[serde(default)]
    pub stops: Vec<Stop<RunTime>>,
    /// How often a second its cores got through the probe's fixed loop, on average.
    #[serde(default)]
    pub core_speed: Option<i64>,
    /// From here on there are only `late_totals`.
    pub detail_end_ns: Option<RunTime>,
    /// What happened after that, and in the gaps that were thinned.
    pub late_totals: Vec<Total>,
    /// The names that it gave its threads.
    pub thread_names: std::collections::BTreeMap<u32, String>,
    /// What could not be recorded, and why.
    pub warnings: Vec<String>,
    /// What it passed to `exit`.
    pub exit_code: Option<u8>,
    /// What an agent saw of its end.
    pub death: Option<Death<RunTime>>,
    /// Whether MPICH's launcher started it, which answers one rank's death with `SIGKILL` for the others.
    #[serde(default)]
    pub is_under_hydra: bool,
}

impl Rank {
    /// Whether its first events were given up, so that those which it has are from the middle of its run.
    pub fn is_resumed(&self) -> bool {
        self.gaps.iter().any(|gap| gap.cause == crate::Loss::Thinned && gap.start <= self.start_ns)
    }
}

/// An operation that was begun and had not completed when its rank's data ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    /// Its step.
    pub step: u32,
    /// Its rank.
    pub rank: u32,
    /// As in its [`Operation`](crate::Operation).
    pub request: u64,
    /// What it does.
    pub role: Role,
    /// The call that began it.
    pub name: String,
    /// The other end or the root; `None` for a wildcard.
    pub peer: Option<u32>,
    /// Its tag.
    pub tag: Option<u32>,
    /// When it was begun.
    pub since_ns: RunTime,
    /// The ranks that have not done their part, of which a wildcard needs only one. `None` if lost
    /// data hides the answer.
    pub waiting_for: Option<Vec<u32>>,
}

impl Pending {
    /// `waiting_for` lists no more ranks than this.
    pub const MOST_AWAITED: usize = 256;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KnotRow {
    pub node: String,
    #[serde(flatten)]
    pub knot: Knot,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TrackRow {
    pub rank_id: usize,
    #[serde(flatten)]
    pub track: Track,
}

/// Blocks are copied from rank databases as they are. These lists turn the numbers in them into the
/// timeline's.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RankIds {
    pub strings: Vec<u32>,
    pub communicators: Vec<u32>,
    /// The rank's own numbers of the communicators on which its peers are not yet world ranks.
    #[serde(rename = "seated")]
    pub with_local_peers: Vec<u32>,
}
