//! The database of what one agent measured about its node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::storage::columns::MAX_ROWS;
use crate::storage::database::{Draft, Format};
use crate::storage::table;
use crate::{Gpu, GpuReading, NodeReading, NodeTime, WallAnchor, gpu_reading, readings};

const FORMAT: Format = Format {
    name: "node database",
    id: b"RSnd",
    version: 1,
    page_bytes: 1024,
    schema: "
        CREATE TABLE meta (key TEXT, value JSON_TEXT);
        CREATE TABLE pings (peer TEXT, sent INT, arrived INT, answered INT, returned INT);
        CREATE TABLE gpu_blocks (device INT, data BLOB);",
};

/// What an agent measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFile {
    /// The node's name.
    pub host: String,
    /// Its wall clock.
    pub wall: WallAnchor,
    /// What went wrong there.
    pub warnings: Vec<String>,
    /// The exchanges that it began.
    #[serde(skip)]
    pub pings: Vec<Ping>,
    /// The GPUs that NVML showed it.
    #[serde(default)]
    pub gpus: Vec<NodeGpu>,
    /// Where it was read from. The GPUs' readings stay there until they are merged.
    #[serde(skip)]
    pub path: PathBuf,
}

/// A GPU as NVML sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeGpu {
    /// Its `device` is NVML's index.
    pub gpu: Gpu,
    /// Whether it is the job's to use. On a shared node the others are not the job's to call idle.
    pub is_allocated: bool,
}

/// A packet to another node and one back. They need not be of the same round trip: each way is the
/// quickest of a burst.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ping {
    /// The other node.
    pub peer: String,
    /// Just before the packet left, on this node's clock.
    pub sent: NodeTime,
    /// Just after it arrived, on the peer's.
    pub arrived: NodeTime,
    /// Just before the answer left, on the peer's.
    pub answered: NodeTime,
    /// Just after that arrived, on this node's.
    pub returned: NodeTime,
}

impl NodeFile {
    /// Stores it with no readings, replacing any file of that name.
    pub fn write(&self, path: &Path) -> Result<()> {
        NodeWriter::create(path)?.finish(self)
    }

    /// Reads one, and checks its readings, so that a damaged file is left out as a whole.
    pub fn read(path: &Path) -> Result<NodeFile> {
        let connection = FORMAT.open(path)?;
        let pings = table::read(&connection, "pings")?;
        let file = NodeFile { pings, path: path.into(), ..table::read_meta(&connection)? };
        file.for_each_block(|_, _| Ok(()))?;
        readings::for_each_block(&connection, |_| Ok(()))?;
        Ok(file)
    }

    /// Copies the node's own readings into a timeline.
    pub(crate) fn copy_readings(&self, timeline: &Connection) -> Result<()> {
        readings::copy(&FORMAT.open(&self.path)?, timeline, None, Some(&self.host))
    }

    /// Visits readings on the node's clock, with their GPU's index.
    pub(crate) fn for_each_block(
        &self,
        mut visit: impl FnMut(u32, Vec<GpuReading<i64>>) -> Result<()>,
    ) -> Result<()> {
        if self.gpus.is_empty() {
            return Ok(());
        }
        table::for_each_row(&FORMAT.open(&self.path)?, "SELECT device, data FROM gpu_blocks", |row| {
            visit(row.get(0)?, gpu_reading::decode(row.get_ref(1)?.as_blob()?)?)
        })
    }
}

/// Builds a node database, with at most a block of readings for each GPU in memory.
pub struct NodeWriter {
    connection: Connection,
    draft: Draft,
    waiting: BTreeMap<u32, Vec<GpuReading<i64>>>,
}

impl NodeWriter {
    /// Starts a database that replaces any at `path` once it is finished.
    pub fn create(path: &Path) -> Result<NodeWriter> {
        let (connection, draft) = FORMAT.create(path)?;
        connection.execute_batch(readings::SCHEMA)?;
        Ok(NodeWriter { connection, draft, waiting: BTreeMap::new() })
    }

    /// Adds all of the node's own readings, which are in order of time.
    pub fn set_node_readings(&mut self, all: &[NodeReading<NodeTime>]) -> Result<()> {
        readings::write(&self.connection, all.iter().map(|reading| (reading.time, reading.values())))
    }

    /// Adds the next reading of the GPU that has this `device` in [`NodeFile::gpus`].
    pub fn add_reading(&mut self, device: u32, reading: GpuReading<NodeTime>) -> Result<()> {
        let waiting = self.waiting.entry(device).or_default();
        waiting.push(reading.at(reading.time.0));
        if waiting.len() == MAX_ROWS { self.flush(device) } else { Ok(()) }
    }

    fn flush(&mut self, device: u32) -> Result<()> {
        let block = gpu_reading::encode(&self.waiting.remove(&device).unwrap_or_default())?;
        self.connection.execute("INSERT INTO gpu_blocks VALUES (?, ?)", (device, block))?;
        Ok(())
    }

    /// Adds all but the readings, and gives the file its name.
    pub fn finish(mut self, node: &NodeFile) -> Result<()> {
        while let Some(&device) = self.waiting.keys().next() {
            self.flush(device)?;
        }
        table::write_meta(&self.connection, node)?;
        table::write(&self.connection, "pings", &node.pings)?;
        self.draft.publish(&self.connection)
    }
}
