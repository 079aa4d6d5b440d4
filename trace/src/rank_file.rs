//! The database of one rank, on its node's raw clock.

mod cpu;
mod reread;
mod slicing;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::cpu::CpuWriter;
pub use self::reread::{BlockSpan, Bookmark, EventId};
use crate::cpu::CpuMerge;
use crate::nccl::CommunicatorRank;
use crate::storage::columns::MAX_ROWS;
use crate::storage::database::{Draft, Format};
use crate::storage::event_block::{self, EventCursor};
use crate::storage::strings::Strings;
use crate::storage::table;
use crate::{Communicator, CommunicatorId, Event, NodeTime, ProcessInfo, RankReading, StringId, Track};
use crate::{details, readings};

pub(crate) const FORMAT: Format = Format {
    name: "rank database",
    id: b"RSrk",
    version: 1,
    // There may be a hundred thousand of these files, most of whose tables are tiny.
    page_bytes: 1024,
    schema: "
        CREATE TABLE meta (key TEXT, value JSON_TEXT);
        CREATE TABLE strings (id INTEGER PRIMARY KEY, text TEXT);
        CREATE TABLE communicators (id INTEGER PRIMARY KEY, parent INT, label TEXT, members JSON_TEXT, remote JSON_TEXT);
        CREATE TABLE seats (communicator INT, rank INT, size INT);
        CREATE TABLE tracks (id INTEGER PRIMARY KEY, kind TEXT, thread INT, device INT, stream INT);
        CREATE TABLE blocks (track INT, first_ns INT, last_ns INT, events INT, data BLOB);",
};

/// The most events and operations that wait in memory, over all tracks.
const MAX_WAITING: usize = 16 * MAX_ROWS;

/// Builds a rank database. Events may come in any order.
pub struct RankWriter {
    pub(crate) connection: Connection,
    draft: Option<Draft>,
    pub(crate) strings: Strings,
    cpu: CpuWriter,
    communicators: u32,
    tracks: Vec<(Track, Vec<Event<NodeTime>>)>,
    track_ids: FxHashMap<Track, usize>,
    waiting: usize,
}

impl RankWriter {
    /// Starts a database in `folder`. It has no name until [`RankWriter::finish`].
    pub fn create(folder: &Path) -> Result<RankWriter> {
        let (connection, draft) = FORMAT.create(&folder.join("rank.db"))?;
        RankWriter::new(connection, Some(draft))
    }

    fn new(connection: Connection, draft: Option<Draft>) -> Result<RankWriter> {
        connection.execute_batch(crate::cpu::SCHEMA)?;
        connection.execute_batch(readings::SCHEMA)?;
        let (strings, cpu, communicators, tracks, track_ids, waiting) = Default::default();
        Ok(RankWriter { connection, draft, strings, cpu, communicators, tracks, track_ids, waiting })
    }

    /// The number of a string.
    pub fn intern(&mut self, text: &str) -> StringId {
        self.strings.intern(text)
    }

    /// The number of some [`details`], which is zero if they say nothing.
    pub fn intern_details(&mut self, details: &impl Serialize) -> StringId {
        details::to_json(details).map_or(StringId(0), |json| self.intern(&json))
    }

    /// The string with a number.
    pub fn string(&self, id: StringId) -> &str {
        self.strings.get(id)
    }

    /// A number for a string that [`RankWriter::set_string`] gives later.
    pub fn reserve_string(&mut self) -> StringId {
        self.strings.reserve()
    }

    /// Gives the text of a reserved string.
    pub fn set_string(&mut self, id: StringId, text: String) {
        self.strings.set(id, text);
    }

    /// Adds a communicator, in order of creation, and gives it its number.
    pub fn add_communicator(&mut self, communicator: &mut Communicator) -> Result<()> {
        self.communicators += 1;
        communicator.id = CommunicatorId(self.communicators);
        table::write(&self.connection, "communicators", [communicator])
    }

    /// Adds a communicator of which the process knows only its own rank and the size. The merge joins
    /// those that share a label. Peers of operations on it are ranks of the communicator.
    pub fn add_nccl_rank(&mut self, label: &str, rank: u32, size: u32) -> Result<CommunicatorId> {
        let mut communicator = Communicator { label: label.into(), ..Communicator::default() };
        self.add_communicator(&mut communicator)?;
        let row = CommunicatorRank { communicator: communicator.id, rank, size };
        table::write(&self.connection, "seats", [row])?;
        Ok(communicator.id)
    }

    /// Adds an event. One that would end before it starts gets no length.
    pub fn add(&mut self, track: Track, mut event: Event<NodeTime>) -> Result<()> {
        event.end = event.end.max(event.start);
        let id = *self.track_ids.entry(track).or_insert_with(|| {
            self.tracks.push((track, Vec::new()));
            self.tracks.len() - 1
        });
        self.waiting += 1 + event.operations.len();
        self.tracks[id].1.push(event);
        if self.tracks[id].1.len() == MAX_ROWS {
            self.flush(id)?;
        }
        if self.waiting > MAX_WAITING {
            (0..self.tracks.len()).try_for_each(|id| self.flush(id))?;
        }
        Ok(())
    }

    /// Adds all of the rank's readings, which are in order of time.
    pub fn set_readings(&mut self, all: &[RankReading<NodeTime>]) -> Result<()> {
        readings::write(&self.connection, all.iter().map(|reading| (reading.time, reading.values())))
    }

    fn flush(&mut self, track: usize) -> Result<()> {
        let mut events = std::mem::take(&mut self.tracks[track].1);
        let Some(last) = events.iter().map(|event| event.end).max() else { return Ok(()) };
        // Of two that start together, the outer comes first. MPI calls do not nest, and keep their order.
        let nests = self.tracks[track].0.kind != crate::Kind::Mpi;
        events.sort_by_key(|event| (event.start, nests.then_some(std::cmp::Reverse(event.end))));
        let row =
            (track as u32 + 1, events[0].start.0, last.0, events.len() as u32, event_block::encode(&events)?);
        self.connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        self.waiting -= events.iter().map(|event| 1 + event.operations.len()).sum::<usize>();
        Ok(())
    }

    /// Completes the database as `file_name` in its folder, replacing any of that name.
    pub fn finish(mut self, file_name: &str, process: &ProcessInfo) -> Result<()> {
        (0..self.tracks.len()).try_for_each(|id| self.flush(id))?;
        table::write(&self.connection, "tracks", self.tracks.iter().map(|(track, _)| track))?;
        table::write_meta(&self.connection, process)?;
        self.cpu.finish(&self.connection)?;
        self.strings.write(&self.connection)?;
        self.draft.context("a database in memory has no file")?.named(file_name).publish(&self.connection)
    }
}

/// A rank database that has been read from end to end and found whole. It holds no open file.
pub struct RankFile {
    /// Where it is.
    pub path: PathBuf,
    /// Whose it is.
    pub process: ProcessInfo,
}

/// What a rank database holds, besides its process.
pub(crate) struct RankContent {
    pub strings: Strings,
    pub communicators: Vec<Communicator>,
    pub nccl_ranks: Vec<CommunicatorRank>,
    pub tracks: Vec<Track>,
    pub connection: Connection,
}

/// A row of `blocks`, with the track counted from zero.
pub(crate) struct StoredBlock<'a> {
    pub track: u32,
    pub first: NodeTime,
    pub last: NodeTime,
    pub events: u32,
    pub data: &'a [u8],
}

impl RankFile {
    /// Checks a file, so that a damaged one is left out before any of it has been merged.
    pub fn open(path: &Path) -> Result<RankFile> {
        let content = RankContent::open(path)?;
        let process: ProcessInfo = table::read_meta(&content.connection)?;
        let times = [process.start, process.end, process.wall.raw];
        ensure!(
            process.rank < process.ranks
                && process.ranks as usize <= crate::Members::LIMIT
                && times.iter().all(|&time| time == NodeTime::from_ns(time.0 as u64)),
            "its table `meta` is damaged"
        );
        content.for_each_block(|block| EventCursor::new(block.data).map(drop))?;
        CpuMerge::check(&content.connection)?;
        readings::for_each_block(&content.connection, |_| Ok(()))?;
        Ok(RankFile { path: path.into(), process })
    }
}

impl RankContent {
    pub fn open(path: &Path) -> Result<RankContent> {
        let connection = FORMAT.open(path)?;
        Ok(RankContent {
            strings: Strings::read(&connection)?,
            communicators: table::read(&connection, "communicators")?,
            nccl_ranks: table::read(&connection, "seats")?,
            tracks: table::read(&connection, "tracks")?,
            connection,
        })
    }

    pub fn for_each_block(&self, mut visit: impl FnMut(StoredBlock) -> Result<()>) -> Result<()> {
        let sql = "SELECT track, first_ns, last_ns, events, data FROM blocks";
        table::for_each_row(&self.connection, sql, |row| {
            let track = row.get::<_, u32>(0)?.wrapping_sub(1);
            ensure!((track as usize) < self.tracks.len(), "a block belongs to no track");
            let data = row.get_ref(4)?.as_blob()?;
            visit(StoredBlock { track, first: row.get(1)?, last: row.get(2)?, events: row.get(3)?, data })
        })
    }
}
