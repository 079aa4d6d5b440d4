//! Makes a node database from what an agent wrote about its node.

use std::path::Path;

use anyhow::Result;
use rankscope_spool::ProcessKey;
use rankscope_spool::settings::file_name_part;
use rankscope_trace::agent_frames::NodeEntry;
use rankscope_trace::{GpuReading, NodeFile, NodeWriter};

use super::records::Frames;

pub fn entries(frames: &Frames) -> impl Iterator<Item = NodeEntry> {
    frames.payloads().filter_map(|(_, json)| serde_json::from_slice(&json).ok())
}

pub fn convert(agent: ProcessKey, entries: impl Iterator<Item = NodeEntry>, folder: &Path) -> Result<()> {
    let mut entries = entries.peekable();
    let Some(first) = entries.peek() else { return Ok(()) };
    std::fs::create_dir_all(folder)?;
    let name = format!("{}.{}.{}.db", file_name_part(&first.node.host), agent.pid, agent.created_ns);
    let (mut writer, mut whole) = (NodeWriter::create(&folder.join(name))?, NodeFile::default());
    let mut of_node = Vec::new();
    for NodeEntry { node, pings, readings, node_readings } in entries {
        of_node.extend(node_readings);
        whole.pings.extend(pings);
        let gpus = if node.gpus.is_empty() { whole.gpus } else { node.gpus };
        whole = NodeFile { pings: whole.pings, gpus, ..node };
        for (index, time, values) in readings {
            writer.add_reading(index, GpuReading::from_values(time, values))?;
        }
    }
    writer.set_node_readings(&of_node)?;
    writer.finish(&whole)
}
