//! One process's frames, from however many journals, as one stream of records.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_spool::budget::TOTALS_RING;
use rankscope_spool::journal::{Content, Entry, Frame};
use rankscope_spool::record::{self, Header, Kind};
use rankscope_spool::{Chunk, Definition, Process, Unfinished, Unpacker};

/// A frame with a backlog unpacks to far more than this, so the rest of a ring's records wait as they are.
const MAX_UNPACKED_WORDS: usize = 2 << 20;

/// Where a process's frames are.
#[derive(Default)]
pub struct Frames {
    journals: Vec<PathBuf>,
    entries: Vec<(usize, Entry)>,
    /// The one with the highest number so far.
    last: Option<Frame>,
}

/// Hands over each record of some frames once, with its ring: definitions first, and calls in order of
/// their end. So a request is posted before any thread completes it, and an NCCL call is entered
/// before CUPTI reports what it launched.
#[derive(Clone, Default)]
pub struct Replay {
    rings: Vec<RingQueue>,
    /// Each frame's totals include the earlier ones'.
    totals: Vec<u64>,
    pub last: Option<Frame>,
}

/// What a replay hands over.
pub enum Item<'a> {
    Record(&'a [u64]),
    /// Frames are missing before the ring's next record.
    Break,
    /// The ring's state when the data ends. Comes after all records.
    Last(&'a Unfinished),
}

#[derive(Clone, Default)]
struct RingQueue {
    words: Vec<u64>,
    read: usize,
    /// The chunks that follow `words`, each with how many of its words have been seen before.
    packed: VecDeque<(Vec<u8>, usize)>,
    /// The ring's position after all those.
    position: u64,
    unfinished: Unfinished,
}

impl Frames {
    pub fn add(&mut self, journal: &Path, entry: Entry) {
        if self.journals.last().is_none_or(|last| last != journal) {
            self.journals.push(journal.into());
        }
        self.entries.push((self.journals.len() - 1, entry));
        self.last = self.last.filter(|last| last.sequence > entry.frame.sequence).or(Some(entry.frame));
    }

    pub fn sort(&mut self) {
        self.entries.sort_by_key(|(_, entry)| entry.frame.sequence);
    }

    /// Their entries, in order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// Takes the first so many out.
    pub fn take(&mut self, count: usize) -> Frames {
        let (mut first, mut rest) = (Frames::default(), Frames { last: self.last, ..Frames::default() });
        for (place, &(journal, entry)) in self.entries.iter().enumerate() {
            if place < count { &mut first } else { &mut rest }.add(&self.journals[journal], entry);
        }
        *self = rest;
        first
    }

    /// Whether any is in this journal.
    pub fn are_in(&self, journal: &Path) -> bool {
        self.journals.iter().any(|path| path == journal)
    }

    /// The frames that can be read.
    pub fn payloads(&self) -> impl Iterator<Item = (Frame, Vec<u8>)> + '_ {
        let files: Vec<Option<File>> = self.journals.iter().map(|path| File::open(path).ok()).collect();
        self.entries
            .iter()
            .filter_map(move |(file, entry)| Some((entry.frame, entry.read(files[*file].as_ref()?).ok()?)))
    }

    /// Whether its journals are still there. If not, somebody else has converted them.
    pub fn are_kept(&self) -> bool {
        self.journals.iter().all(|path| path.exists())
    }

    /// Who the process is, which its first record says.
    pub fn process(&self) -> Option<Process> {
        let chunks = self
            .payloads()
            .flat_map(|(_, payload)| Unpacker(&payload).filter(|it| it.ring == 0).collect::<Vec<_>>());
        let first = chunks.take(8).find(|chunk| chunk.position == 0 && !chunk.words.is_empty())?;
        match Definition::from_record(record::split(&first.words).next()?)? {
            Definition::Process(process) => Some(process),
            _ => None,
        }
    }

    /// The time of the last frame.
    pub fn last_time_ns(&self) -> u64 {
        self.last.map_or(0, |frame| frame.time_ns)
    }

    /// The records of all its rings, in no useful order and some of them perhaps twice.
    pub fn chunks(&self) -> impl Iterator<Item = Vec<u64>> + '_ {
        self.payloads().flat_map(|(_, payload)| Unpacker(&payload).map(|it| it.words).collect::<Vec<_>>())
    }

    /// A time by which the process had ended, if it has.
    pub fn ended_ns(&self) -> Option<u64> {
        let frame = self.last?;
        (frame.content == Content::LastRecords || frame.exited_ns > 0).then_some(frame.time_ns)
    }

    /// Whether nothing more can follow.
    pub fn has_ended(&self) -> bool {
        self.ended_ns().is_some()
    }
}

impl Replay {
    /// Takes the next frame.
    pub fn add(
        &mut self,
        (frame, payload): (Frame, Vec<u8>),
        mut visit: impl FnMut(usize, Item, &Frame) -> Result<()>,
    ) -> Result<()> {
        for (chunk, packed) in Unpacker(&payload).with_bytes() {
            if chunk.ring >= TOTALS_RING {
                self.totals = chunk.words;
                continue;
            }
            self.rings.resize_with(self.rings.len().max(chunk.ring + 1), RingQueue::default);
            let ring = &mut self.rings[chunk.ring];
            if chunk.position > ring.position {
                while ring.front().is_some() {
                    ring.take(|record| visit(chunk.ring, Item::Record(record), &frame))?;
                }
                visit(chunk.ring, Item::Break, &frame)?;
                ring.position = chunk.position;
            }
            ring.add(&chunk, packed);
        }
        self.last = Some(frame);
        release(&mut self.rings, frame.time_ns, |ring, record| visit(ring, Item::Record(record), &frame))
    }

    /// What each ring's thread was doing at the last frame.
    pub fn unfinished(&self) -> impl Iterator<Item = &Unfinished> {
        self.rings.iter().map(|ring| &ring.unfinished)
    }

    /// Gives back the memory of the records that have been handed over.
    pub fn shrink(&mut self) {
        for ring in &mut self.rings {
            ring.words = ring.words.split_off(std::mem::take(&mut ring.read));
        }
    }

    /// The data ends. Returns the last frame.
    pub fn finish(
        mut self,
        mut visit: impl FnMut(usize, Item, &Frame) -> Result<()>,
    ) -> Result<Option<Frame>> {
        let Some(frame) = &self.last else { return Ok(None) };
        record::split(&self.totals).try_for_each(|record| visit(0, Item::Record(record), frame))?;
        release(&mut self.rings, u64::MAX, |ring, record| visit(ring, Item::Record(record), frame))?;
        for (index, ring) in self.rings.iter().enumerate() {
            visit(index, Item::Last(&ring.unfinished), frame)?;
        }
        Ok(self.last)
    }
}

/// Whatever caused a call that ended by `until_ns` has been read by now. A later one must wait.
fn release(
    rings: &mut [RingQueue],
    until_ns: u64,
    mut visit: impl FnMut(usize, &[u64]) -> Result<()>,
) -> Result<()> {
    loop {
        let fronts = || rings.iter().enumerate().filter_map(|(index, ring)| Some((ring.due_ns()?, index)));
        let Some((_, first)) = fronts().min().filter(|&(due_ns, _)| due_ns <= until_ns) else {
            return Ok(());
        };
        let others = fronts().filter(|&(_, index)| index != first).map(|(due_ns, _)| due_ns);
        let limit_ns = others.fold(until_ns, u64::min);
        while rings[first].due_ns().is_some_and(|due_ns| due_ns <= limit_ns) {
            rings[first].take(|record| visit(first, record))?;
        }
    }
}

impl RingQueue {
    fn add(&mut self, chunk: &Chunk, packed: &[u8]) {
        let seen = ((self.position - chunk.position) as usize).min(chunk.words.len());
        self.words.drain(..std::mem::take(&mut self.read));
        if self.packed.is_empty() && self.words.len() < MAX_UNPACKED_WORDS {
            self.words.extend(&chunk.words[seen..]);
        } else if seen < chunk.words.len() {
            self.packed.push_back((packed.into(), seen));
        }
        self.position = self.position.saturating_add((chunk.words.len() - seen) as u64);
        self.unfinished = chunk.unfinished;
    }

    fn front(&self) -> Option<&[u64]> {
        record::split(&self.words[self.read..]).next()
    }

    fn due_ns(&self) -> Option<u64> {
        let record = self.front()?;
        let time = match Header(record[0]).kind() {
            Some(Kind::MpiCall | Kind::MpiParts | Kind::Nccl | Kind::Nvtx | Kind::GpuCall) => record.get(2),
            Some(Kind::Lost | Kind::DroppedParts) => record.get(2),
            Some(Kind::GpuWork) => record.get(1),
            _ => None,
        };
        Some(time.copied().unwrap_or(0))
    }

    fn take(&mut self, visit: impl FnOnce(&[u64]) -> Result<()>) -> Result<()> {
        let Some(record) = self.front() else { return Ok(()) };
        let length = record.len();
        visit(record)?;
        self.read += length;
        if self.read == self.words.len()
            && let Some((packed, seen)) = self.packed.pop_front()
        {
            (self.words, self.read) =
                Unpacker(&packed).next().map(|chunk| (chunk.words, seen)).unwrap_or_default();
        }
        Ok(())
    }
}
