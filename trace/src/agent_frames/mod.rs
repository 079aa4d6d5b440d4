//! What an agent writes into its journal beside the ranks' records. Each frame is JSON.

mod samples;

use serde::{Deserialize, Serialize};

pub use self::samples::{Batch, Code, Inside, Numbered, ThreadSamples};
use crate::{NodeFile, NodeReading, NodeTime, Ping, READING_COLUMNS};

/// The node's description, and what was measured since the last entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeEntry {
    /// Its GPUs are listed only now and then.
    pub node: NodeFile,
    /// Of other nodes' clocks.
    pub pings: Vec<Ping>,
    /// A GPU's index, a time and the values.
    pub readings: Vec<(u32, NodeTime, [Option<u64>; READING_COLUMNS.len()])>,
    /// Of the node itself.
    #[serde(default)]
    pub node_readings: Vec<NodeReading<NodeTime>>,
}
