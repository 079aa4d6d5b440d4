//! The frames of one host's journals that have been written and not yet read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rankscope_spool::ProcessKey;
use rankscope_spool::journal::{self, Content, Entry};

use crate::journal::records::Frames;

/// A frame that is missing between two others has failed to be written, once the later is this old.
const MISSING_NS: u64 = 3_000_000_000;

/// What some frames hold, and whose they are.
pub type Writer = (Content, ProcessKey);

pub struct Inbox {
    run_dir: PathBuf,
    host: String,
    /// How far each journal has been listed.
    offsets: BTreeMap<PathBuf, u64>,
    pub unread: BTreeMap<Writer, Frames>,
    /// The number of each process's next frame of records.
    expected: BTreeMap<ProcessKey, u64>,
    /// The time of the latest frame that has been listed.
    pub latest_ns: u64,
}

impl Inbox {
    /// `host` is as in the journals' names.
    pub fn new(run_dir: &Path, host: &str) -> Inbox {
        let (offsets, unread, expected) = Default::default();
        Inbox { run_dir: run_dir.into(), host: host.into(), offsets, unread, expected, latest_ns: 0 }
    }

    /// Lists the frames that are new.
    pub fn collect(&mut self) {
        for (_, path) in journal::list(&self.run_dir).into_iter().filter(|(host, _)| *host == self.host) {
            let offset = self.offsets.entry(path.clone()).or_default();
            for entry in File::open(&path).and_then(|file| journal::index(&file, *offset)).unwrap_or_default()
            {
                let frame = entry.frame;
                let content =
                    if frame.content == Content::LastRecords { Content::Records } else { frame.content };
                self.unread.entry((content, frame.process)).or_default().add(&path, entry);
                (*offset, self.latest_ns) = (entry.end(), self.latest_ns.max(frame.time_ns));
            }
        }
        self.unread.values_mut().for_each(Frames::sort);
    }

    /// Takes the oldest frames, until a process has `most_bytes` of them or they cover `most_ns`. Returns whether any that could be read
    /// are left. With `is_last`, no more will come.
    pub fn take(
        &mut self,
        (most_bytes, most_ns): (u64, u64),
        is_last: bool,
    ) -> (BTreeMap<Writer, Frames>, bool) {
        let ready = Vec::from_iter(self.unread.keys().map(|writer| self.ready(writer, is_last)));
        let full_at = |entries: &Vec<Entry>| {
            let mut bytes = 0;
            let is_enough = |entry: &&Entry| {
                bytes += entry.stored_bytes();
                bytes >= most_bytes
            };
            entries.iter().find(is_enough).map(|entry| entry.frame.time_ns)
        };
        let first_ns = ready.iter().filter_map(|entries| Some(entries.first()?.frame.time_ns)).min();
        let until_ns = ready.iter().filter_map(full_at).fold(first_ns.unwrap_or(0) + most_ns, u64::min);
        let (mut taken, mut has_more) = (BTreeMap::new(), false);
        for ((&writer, frames), ready) in self.unread.iter_mut().zip(ready) {
            let count =
                ready.iter().rposition(|entry| entry.frame.time_ns <= until_ns).map_or(0, |last| last + 1);
            has_more |= count < ready.len();
            if let Some(last) = ready[..count].last() {
                self.expected
                    .extend((writer.0 == Content::Records).then_some((writer.1, last.frame.sequence + 1)));
                taken.insert(writer, frames.take(count));
            }
        }
        (taken, has_more)
    }

    /// A process and its agent both write its records, so a frame may show before an earlier one does.
    fn ready(&self, writer @ (content, process): &Writer, is_last: bool) -> Vec<Entry> {
        let mut expected = self.expected.get(process).copied().unwrap_or(0);
        let is_next = |entry: &&Entry| {
            entry.frame.sequence <= std::mem::replace(&mut expected, entry.frame.sequence + 1)
                || *content != Content::Records
                || is_last
                || self.latest_ns - entry.frame.time_ns > MISSING_NS
        };
        self.unread[writer].entries().take_while(is_next).copied().collect()
    }

    /// Removes the journals that have been read to their ends, and that the agent has left for later ones.
    pub fn remove_spent(&mut self) {
        // One that is removed before an earlier one would leave that without its successor.
        let mut paths = Vec::from_iter(self.offsets.keys().cloned());
        paths.sort_by_key(|path| journal::successor(path));
        for path in paths {
            let has_no_more = |file: File| journal::index(&file, self.offsets[&path]).map(|it| it.is_empty());
            let is_closed = journal::successor(&path).map(|next| next.exists());
            if is_closed == Some(true) {
                let is_read = self.unread.values().all(|frames| !frames.are_in(&path))
                    && File::open(&path).and_then(has_no_more).unwrap_or(false);
                if !is_read || fs::remove_file(&path).is_err() {
                    return;
                }
                self.offsets.remove(&path);
            }
        }
    }
}
