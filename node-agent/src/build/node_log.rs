//! What an agent writes into its journal about its own node, and the node database made from that.

use std::path::Path;

use anyhow::Result;
use rankscope_spool::journal::{Content, Frame, Writer};
use rankscope_spool::settings::file_name_part;
use rankscope_spool::{FLUSH_PERIOD_NS, ProcessKey, clock};
use rankscope_trace::{NodeFile, NodeTime, Ping, WallAnchor};

use super::records::Frames;

/// The node's description, and the pings since the last entry.
type Entry = (NodeFile, Vec<Ping>);

pub struct NodeLog {
    entry: Entry,
    frame: Frame,
    has_news: bool,
}

impl NodeLog {
    pub fn new(host: &str) -> NodeLog {
        let process = ProcessKey { created_ns: clock::now_ns(), pid: std::process::id() };
        NodeLog {
            entry: (
                NodeFile { host: host.into(), wall: anchor(clock::raw_and_wall_ns()), ..NodeFile::default() },
                Vec::new(),
            ),
            frame: Frame {
                content: Content::Node,
                process,
                sequence: 0,
                time_ns: 0,
                exited_ns: 0,
                unrecorded: 0,
                waiting_ns: 0,
            },
            has_news: true,
        }
    }

    /// Says it once, in the agent's log and in the report.
    pub fn warn(&mut self, warning: String) {
        let node = &mut self.entry.0;
        if !node.warnings.contains(&warning) {
            eprintln!("{}: {warning}", node.host);
            node.warnings.push(warning);
            self.has_news = true;
        }
    }

    pub fn add(&mut self, pings: impl Iterator<Item = Ping>) {
        self.entry.1.extend(pings);
        self.has_news |= !self.entry.1.is_empty();
    }

    pub fn save_if_due(&mut self, journal: &mut Writer) {
        if clock::now_ns() - self.frame.time_ns >= FLUSH_PERIOD_NS {
            self.save(journal);
        }
    }

    /// On failure the news is kept for the next time.
    pub fn save(&mut self, journal: &mut Writer) {
        self.frame = Frame { sequence: self.frame.sequence + 1, time_ns: clock::now_ns(), ..self.frame };
        if self.has_news
            && serde_json::to_vec(&self.entry).is_ok_and(|json| journal.append(&self.frame, &json).is_ok())
        {
            self.entry.1.clear();
            self.has_news = false;
        }
    }
}

pub fn anchor((raw_ns, wall_ns): (u64, u64)) -> WallAnchor {
    WallAnchor { raw: NodeTime::from_ns(raw_ns), wall_ns: wall_ns as i64 }
}

pub fn convert(agent: ProcessKey, frames: &Frames, folder: &Path) -> Result<()> {
    let entries = frames.payloads().filter_map(|(_, json)| serde_json::from_slice::<Entry>(&json).ok());
    let merged = entries.reduce(|(_, mut all), (node, pings)| {
        all.extend(pings);
        (node, all)
    });
    let Some((node, pings)) = merged else { return Ok(()) };
    std::fs::create_dir_all(folder)?;
    let name = format!("{}.{}.{}.db", file_name_part(&node.host), agent.pid, agent.created_ns);
    NodeFile { pings, ..node }.write(&folder.join(name))
}
