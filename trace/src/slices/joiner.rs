//! Makes a rank database of a head and some slices.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::Connection;

use super::{Block, HeadMeta, Tally};
use crate::rank_file::FORMAT;
use crate::storage::database::Draft;
use crate::storage::strings::Strings;
use crate::storage::table;
use crate::{Ending, NodeTime, ProcessInfo};

/// Takes a process's part of each slice in turn, as blocks or as a tally.
pub struct Joiner {
    /// Whose it is.
    pub process: ProcessInfo,
    /// The head follows on the slices of its node that have a lower number.
    pub next_slice: u64,
    connection: Connection,
    draft: Draft,
    /// What has been left out since the last block.
    left_out: Tally,
    has_blocks: bool,
    /// The blocks up to this row are the head's own.
    own_rows: i64,
}

impl Joiner {
    /// Whose a head is.
    pub fn describe(head: &Path) -> Result<ProcessInfo> {
        let read = || table::read_meta(&FORMAT.open(head)?);
        read().with_context(|| format!("cannot read {}", head.display()))
    }

    /// Begins the database `path` as a copy of a head.
    pub fn new(head: &Path, path: &Path) -> Result<Joiner> {
        let (connection, draft) = FORMAT.copy(head, path)?;
        Ok(Joiner {
            process: table::read_meta(&connection)?,
            next_slice: table::read_meta::<HeadMeta>(&connection)?.next_slice,
            own_rows: connection
                .query_row("SELECT coalesce(max(rowid), 0) FROM blocks", [], |row| row.get(0))?,
            connection,
            draft,
            left_out: Tally::default(),
            has_blocks: false,
        })
    }

    /// Adds a block.
    pub fn keep(&mut self, Block { track, span: [first, last], events, data }: Block) -> Result<()> {
        self.end_gap()?;
        self.has_blocks = true;
        let insert = |sql| self.connection.prepare_cached(sql);
        match track {
            Some(track) => insert("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?
                .execute((track, first.0, last.0, events, data))?,
            None => {
                insert("INSERT INTO sample_blocks VALUES (0, ?, ?, ?)")?.execute((first.0, last.0, data))?
            }
        };
        Ok(())
    }

    /// Notes a stretch that is left out.
    pub fn leave_out(&mut self, tally: &Tally) {
        self.left_out.append(tally);
    }

    /// Makes the data end at a time before the head's, since the slices between are not read.
    pub fn cut_short(&mut self, end: NodeTime) -> Result<()> {
        self.connection.execute("DELETE FROM blocks WHERE rowid <= ?", [self.own_rows])?;
        let process = &mut self.process;
        (process.end, process.ending, process.death, process.exit_code) = (end, Ending::Open, None, None);
        process.gaps.retain(|gap| gap.start < end);
        process.skips.retain(|skip| skip.start < end);
        process.detail_end = process.detail_end.filter(|&time| time < end);
        Ok(())
    }

    /// Gives the database its name.
    pub fn finish(mut self) -> Result<()> {
        self.end_gap()?;
        self.connection.execute("DELETE FROM meta", [])?;
        table::write_meta(&self.connection, &self.process)?;
        self.draft.publish(&self.connection)
    }

    fn end_gap(&mut self) -> Result<()> {
        if self.left_out.end().is_some() {
            let strings = Strings::read(&self.connection)?;
            std::mem::take(&mut self.left_out).stand_in(&mut self.process, !self.has_blocks, &strings);
        }
        Ok(())
    }
}
