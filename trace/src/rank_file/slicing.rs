//! The part of a [`RankWriter`] that hands a running process's events on as [slices](crate::slices).

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use super::{Bookmark, FORMAT, RankWriter};
use crate::nccl::CommunicatorRank;
use crate::slices::{Block, HeadMeta, Tally, Teller};
use crate::storage::table;
use crate::{Communicator, Skip};

impl RankWriter {
    /// One that is never finished, and has no file.
    pub fn in_memory() -> Result<RankWriter> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(FORMAT.schema)?;
        RankWriter::new(connection, None)
    }

    /// Takes out all events and samples. `skips` are those that have come among them, in order.
    pub fn cut(&mut self, skips: &[Skip]) -> Result<(Vec<Block>, Tally)> {
        self.cpu.flush(&self.connection)?;
        let spans = self.blocks_since(Bookmark::default())?;
        let (mut teller, mut skips) = (Teller::new(&self.strings), skips.iter().peekable());
        self.reread(&spans, |_, track, event| {
            while let Some(skip) = skips.next_if(|skip| skip.start <= event.start) {
                teller.add_skip(skip);
            }
            teller.add((self.track_ids[&track] as u32, track), event);
        })?;
        skips.for_each(|skip| teller.add_skip(skip));
        let (mut tally, mut blocks) = (teller.finish(), Vec::new());
        let sql = "SELECT track, first_ns, last_ns, events, data FROM blocks
                   UNION ALL SELECT NULL, first_ns, last_ns, 0, data FROM sample_blocks";
        table::for_each_row(&self.connection, sql, |row| Block::of_row(row).map(|block| blocks.push(block)))?;
        blocks.iter().filter(|it| it.track.is_none()).for_each(|it| tally.cover(it.span[1], it.span[1]));
        self.connection.execute_batch("DELETE FROM blocks; DELETE FROM sample_blocks")?;
        Ok((blocks, tally))
    }

    /// Starts the head in `folder` that follows on what has been cut, which is in the slices before `next_slice`.
    pub fn head(&self, folder: &Path, next_slice: u64) -> Result<RankWriter> {
        let mut head = RankWriter::create(folder)?;
        let (from, to) = (&self.connection, &head.connection);
        table::write(to, "communicators", table::read::<Communicator>(from, "communicators")?)?;
        table::write(to, "seats", table::read::<CommunicatorRank>(from, "seats")?)?;
        table::write_meta(to, &HeadMeta { next_slice })?;
        (head.strings, head.cpu, head.communicators) =
            (self.strings.clone(), self.cpu.clone(), self.communicators);
        (head.tracks, head.track_ids) = (self.tracks.clone(), self.track_ids.clone());
        Ok(head)
    }
}
