//! A running job's events in pieces that can be judged, kept or given up one at a time.
//!
//! A *slice* holds the blocks that a node's ranks gained in a few seconds. A rank's *head* is a rank database with all
//! that is in no slice: its names, its stacks, and what it had begun. A [`Joiner`] makes an ordinary rank database
//! of a head and any of the slices before it, with a [`Tally`] in place of each stretch that is left out.

mod joiner;
mod tally;

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub use self::joiner::Joiner;
pub use self::tally::Tally;
pub(crate) use self::tally::Teller;
use crate::NodeTime;
use crate::storage::database::Format;
use crate::storage::table;

/// GPU records and samples reach the journal this much later than the calls around them.
pub const LAG_NS: i64 = 750_000_000;

const FORMAT: Format = Format {
    name: "slice",
    id: b"RSsl",
    version: 1,
    page_bytes: 512,
    schema: "
        CREATE TABLE contents (data BLOB);
        CREATE TABLE blocks (part INT, track INT, first_ns INT, last_ns INT, events INT, data BLOB);",
};

/// All of a slice but its blocks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// The stretch that it is about, in nanoseconds since the Unix epoch.
    pub wall_ns: [i64; 2],
    /// Whether its node has agreed to do without its journals.
    pub may_replace_journals: bool,
    /// One for each process.
    pub parts: Vec<Part>,
}

/// What a slice has of one process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// The file name of its head.
    pub process: String,
    /// Its records have been read up to this time.
    pub until: NodeTime,
    /// All that it began before this time is in this slice or an earlier one.
    pub settled: NodeTime,
    /// What its events come to.
    pub tally: Tally,
}

/// A block of events as a rank database has it, or with no track one of samples.
pub struct Block {
    pub(crate) track: Option<u32>,
    pub(crate) span: [NodeTime; 2],
    pub(crate) events: u32,
    pub(crate) data: Vec<u8>,
}

/// What a head has in its table `meta`, beside the process.
#[derive(Serialize, Deserialize)]
pub(crate) struct HeadMeta {
    pub next_slice: u64,
}

/// As compressed JSON. A program that uses many tags has tallies that would otherwise outweigh its events.
pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&serde_json::to_vec(value)?, 1)?)
}

/// The reverse.
pub fn unpack<T: serde::de::DeserializeOwned>(data: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&zstd::decode_all(data)?)?)
}

/// Writes a slice. `blocks` has an entry for each part.
pub fn write(path: &Path, contents: &Contents, blocks: &[Vec<Block>]) -> Result<()> {
    let (connection, draft) = FORMAT.create(path)?;
    connection.execute("INSERT INTO contents VALUES (?)", [pack(contents)?])?;
    let mut insert = connection.prepare("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)")?;
    for (part, blocks) in (0u32..).zip(blocks) {
        for Block { track, span: [first, last], events, data } in blocks {
            insert.execute((part, track, first.0, last.0, events, data))?;
        }
    }
    draft.publish(&connection)
}

/// A slice that is open.
pub struct Slice {
    /// What it holds.
    pub contents: Contents,
    connection: Connection,
}

impl Slice {
    /// Opens one.
    pub fn open(path: &Path) -> Result<Slice> {
        let open = || -> Result<Slice> {
            let connection = FORMAT.open(path)?;
            let data: Vec<u8> = connection.query_row("SELECT data FROM contents", [], |row| row.get(0))?;
            Ok(Slice { contents: unpack(&data)?, connection })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Visits each block, with its part.
    pub fn for_each_block(&self, mut visit: impl FnMut(&Part, Block) -> Result<()>) -> Result<()> {
        let sql = "SELECT track, first_ns, last_ns, events, data, part FROM blocks";
        table::for_each_row(&self.connection, sql, |row| {
            let part = self.contents.parts.get(row.get::<_, u32>(5)? as usize);
            visit(part.context("a block belongs to no process")?, Block::of_row(row)?)
        })
    }
}

impl Block {
    pub(crate) fn of_row(row: &rusqlite::Row) -> Result<Block> {
        Ok(Block {
            track: row.get(0)?,
            span: [row.get(1)?, row.get(2)?],
            events: row.get(3)?,
            data: row.get(4)?,
        })
    }
}
