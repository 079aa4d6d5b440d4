//! What an agent writes into its journal about its own node.

use rankscope_spool::journal::{Content, Frame, Writer};
use rankscope_spool::{FLUSH_PERIOD_NS, ProcessKey, clock};
use rankscope_trace::agent_frames::NodeEntry;
use rankscope_trace::{NodeFile, NodeGpu, NodeReading, NodeTime, Ping, WallAnchor};

use crate::nvml::News;

/// While the journal cannot be written, no more readings than this are kept for later.
const MAX_UNSAVED_READINGS: usize = 1 << 14;
/// The GPUs are described again in every so many entries, so that damage to one costs little.
const DESCRIBE_EVERY: u64 = 64;

pub struct NodeLog {
    entry: NodeEntry,
    gpus: Vec<NodeGpu>,
    frame: Frame,
    has_news: bool,
}

/// Writes to the agents' log. That may be on a full disk, where `eprintln!` would panic.
pub fn say(line: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}

impl NodeLog {
    pub fn new(host: &str) -> NodeLog {
        let process = ProcessKey { created_ns: clock::now_ns(), pid: std::process::id() };
        let wall = WallAnchor::from_ns(clock::raw_and_wall_ns());
        let node = NodeFile { host: host.into(), wall, ..NodeFile::default() };
        let entry = NodeEntry { node, ..NodeEntry::default() };
        NodeLog { entry, gpus: Vec::new(), frame: Frame::new(Content::Node, process, 0), has_news: true }
    }

    /// Says it once, in the agent's log and in the report.
    pub fn warn(&mut self, warning: String) {
        let node = &mut self.entry.node;
        if !node.warnings.contains(&warning) {
            say(&format!("{}: {warning}", node.host));
            node.warnings.push(warning);
            self.has_news = true;
        }
    }

    pub fn add(&mut self, pings: impl Iterator<Item = Ping>) {
        self.entry.pings.extend(pings);
        self.has_news |= !self.entry.pings.is_empty();
    }

    pub fn add_readings(&mut self, readings: impl Iterator<Item = NodeReading<NodeTime>>) {
        self.entry.node_readings.extend(readings);
        self.entry.node_readings.truncate(MAX_UNSAVED_READINGS);
        self.has_news |= !self.entry.node_readings.is_empty();
    }

    pub fn add_gpu_news(&mut self, news: impl Iterator<Item = News>) {
        for news in news {
            self.has_news = true;
            match news {
                News::Gpus(gpus) => (self.entry.node.gpus, self.gpus) = (gpus.clone(), gpus),
                News::Reading(..) if self.entry.readings.len() >= MAX_UNSAVED_READINGS => {}
                News::Reading(index, it) => self.entry.readings.push((index, it.time, it.values())),
                News::Warning(text) => self.warn(text),
            }
        }
    }

    pub fn save_if_due(&mut self, journal: &mut Writer) {
        if clock::now_ns() - self.frame.time_ns >= FLUSH_PERIOD_NS {
            self.save(journal);
        }
    }

    /// On failure the news is kept for the next time.
    pub fn save(&mut self, journal: &mut Writer) {
        self.frame = Frame { sequence: self.frame.sequence + 1, time_ns: clock::now_ns(), ..self.frame };
        if self.frame.sequence.is_multiple_of(DESCRIBE_EVERY) {
            self.entry.node.gpus.clone_from(&self.gpus);
        }
        if self.has_news
            && serde_json::to_vec(&self.entry).is_ok_and(|json| journal.append(&self.frame, &json).is_ok())
        {
            self.entry.pings.clear();
            self.entry.readings.clear();
            self.entry.node_readings.clear();
            self.entry.node.gpus.clear();
            self.has_news = false;
        }
    }
}
