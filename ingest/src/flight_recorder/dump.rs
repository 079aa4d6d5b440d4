//! What a dump holds. PyTorch writes it in `FlightRecorderDetail.hpp`, as a pickle or as JSON.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use crate::import::source::Source;
use crate::import::trace::Foreign;

/// One with the default of 2,000 entries has a few megabytes.
const MOST_BYTES: u64 = 256 << 20;
pub const COMPLETED: &str = "completed";

#[derive(Deserialize)]
pub struct Dump {
    /// By name.
    #[serde(default)]
    pub pg_config: BTreeMap<String, Group>,
    /// By the process's own number for a group.
    #[serde(default)]
    pub pg_status: BTreeMap<String, Status>,
    /// The latest operations, or only those that have not ended. Without any, JSON has no such key.
    #[serde(default)]
    pub entries: Vec<Entry>,
    version: Option<String>,
}

#[derive(Deserialize)]
pub struct Group {
    /// As `[0, 1]`. An empty list stands for all.
    #[serde(default)]
    pub ranks: String,
}

#[derive(Deserialize)]
pub struct Status {
    pub last_enqueued_collective: Count,
    pub last_completed_collective: Count,
}

/// JSON has them as text.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Count {
    Number(i64),
    Text(String),
}

#[derive(Deserialize)]
pub struct Entry {
    #[serde(default)]
    pub pg_id: u64,
    /// Its name and its description.
    pub process_group: (String, String),
    /// Counts the group's collectives, on every member alike.
    #[serde(alias = "seq_id")]
    pub collective_seq_id: i64,
    /// Counts this rank's messages in the group, and a batch of them as one.
    #[serde(default)]
    pub p2p_seq_id: i64,
    /// As `nccl:all_reduce`, or `nccl:send 0->3` with ranks of the group.
    pub profiling_name: String,
    pub time_created_ns: i64,
    #[serde(default)]
    pub input_sizes: Vec<Vec<i64>>,
    pub state: String,
    /// Whether PyTorch has let go of it, for having ended or for having failed.
    #[serde(default)]
    pub retired: bool,
    /// From the innermost outward.
    #[serde(default)]
    pub frames: Vec<Frame>,
}

#[derive(Deserialize)]
pub struct Frame {
    pub filename: String,
    pub line: u32,
}

impl Count {
    pub fn value(&self) -> i64 {
        match self {
            Count::Number(number) => *number,
            Count::Text(text) => text.parse().unwrap_or(-1),
        }
    }
}

impl Entry {
    /// The other end of a message, as a rank of the group.
    pub fn peer(&self) -> Option<usize> {
        self.profiling_name
            .rsplit_once("->")
            .or_else(|| self.profiling_name.rsplit_once("<-"))?
            .1
            .parse()
            .ok()
    }

    pub fn is_collective(&self) -> bool {
        !self.name().ends_with("send")
            && !self.name().ends_with("recv")
            && !self.name().ends_with("coalesced")
            || self.name().contains("_coalesced")
    }

    /// Gloo's entries stay `scheduled`, so one that was let go of may have ended or failed.
    pub fn has_state(&self) -> bool {
        !self.name().starts_with("gloo:")
    }

    /// The same for all the entries of a batch.
    pub fn batch(&self) -> (u64, i64, i64) {
        (self.pg_id, self.collective_seq_id, self.p2p_seq_id)
    }

    /// Without the ranks.
    pub fn name(&self) -> &str {
        self.profiling_name.split(' ').next().unwrap_or_default()
    }

    /// Whether nobody can leave it before everybody has entered.
    pub fn is_meeting(&self) -> bool {
        let name = self.name().replace('_', "");
        ["allreduce", "allgather", "reducescatter", "barrier"].iter().any(|it| name.contains(it))
    }

    /// `train.py:42`: the innermost line of the user's own.
    pub fn line(&self) -> Option<String> {
        let frame = self.frames.iter().find(|frame| !rankscope_cpython::is_installed(&frame.filename))?;
        Some(format!("{}:{}", frame.filename.rsplit('/').next()?, frame.line))
    }
}

impl Dump {
    /// The operations of a batch, as from `batch_isend_irecv`, stay `scheduled`. An entry after them has the state of
    /// all. A dump of only what is open drops that entry when it ends, and keeps the others.
    fn with_batches_settled(mut self) -> Dump {
        let has_only_open = self.entries.iter().all(|it| it.state != COMPLETED && !it.retired);
        let mut closers = BTreeMap::new();
        for entry in self.entries.iter_mut().rev() {
            let ended =
                self.pg_status.get(&entry.pg_id.to_string()).map(|it| it.last_completed_collective.value());
            // The group has one such number for both ways of counting.
            let is_overtaken = ended >= Some(entry.p2p_seq_id.max(entry.collective_seq_id.saturating_add(1)));
            if let Some(state) = closers.get(&entry.batch()).cloned() {
                (entry.state, entry.retired) = state;
            } else if entry.name().ends_with("coalesced") {
                closers.insert(entry.batch(), (entry.state.clone(), entry.retired));
            } else if has_only_open && !entry.is_collective() && is_overtaken {
                entry.state = COMPLETED.into();
            }
        }
        self
    }

    pub fn read(path: &Path) -> Result<Dump> {
        let mut bytes = Vec::new();
        Source::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MOST_BYTES,
            "it has over {} MiB, the most for a dump",
            MOST_BYTES >> 20
        );
        let is_needless = |key: &str, text: &str| key == "filename" && rankscope_cpython::is_installed(text);
        let parsed: Result<Dump> = match bytes.first() {
            Some(0x80) => {
                super::pickle::parse(&bytes, is_needless).and_then(|value| Ok(serde_json::from_value(value)?))
            }
            _ => serde_json::from_slice(&bytes).map_err(Into::into),
        };
        match parsed {
            Ok(dump) if dump.version.is_some() => Ok(dump.with_batches_settled()),
            Ok(_) => bail!(Foreign("a pickle or JSON that is no Flight Recorder dump".into())),
            Err(error) => bail!(Foreign(format!(
                "a Flight Recorder dump that is cut off or damaged, or another pickle ({error})"
            ))),
        }
    }
}
