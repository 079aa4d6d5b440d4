//! Rows that arrive in any order, kept on disk and read back by key and time.
//!
//! Messages and waits are found in a sweep over all ranks, while a viewer or an exporter wants those of
//! one rank. This turns the one order into the other without holding either in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::FxHashMap;

use crate::RunTime;
use crate::storage::columns::{ColumnReader, ColumnWriter, MAX_ROWS};
use crate::storage::database::{Draft, Format};

const FORMAT: Format = Format {
    name: "index",
    id: b"RSix",
    version: 1,
    page_bytes: 4096,
    schema: "
        CREATE TABLE items (key INTEGER PRIMARY KEY, data BLOB);
        CREATE TABLE blocks (key INT, first_ns INT, last_ns INT, data BLOB);
        CREATE INDEX blocks_in_order ON blocks (key, first_ns, last_ns);",
};

/// The most rows that a [`Sorter`] holds, over all keys.
const MAX_WAITING: usize = 1 << 19;

/// A file of rows. A row is integers, of which the first two are its start and its end.
pub struct IndexFile {
    connection: Mutex<Connection>,
    draft: Option<Draft>,
}

impl IndexFile {
    /// Starts a file, which is removed again unless it is published. It can be read at once.
    pub fn create(path: &Path) -> Result<IndexFile> {
        let (connection, draft) = FORMAT.create(path)?;
        Ok(IndexFile { connection: Mutex::new(connection), draft: Some(draft) })
    }

    /// Starts one in the folder for temporary files.
    pub fn temporary() -> Result<IndexFile> {
        IndexFile::create(&std::env::temp_dir().join("rankscope-index"))
    }

    /// Opens one that was published.
    pub fn open(path: &Path) -> Result<IndexFile> {
        Ok(IndexFile { connection: Mutex::new(FORMAT.open(path)?), draft: None })
    }

    /// Gives the file its name. It stays open for reading.
    pub fn publish(&mut self) -> Result<()> {
        self.draft.take().map_or(Ok(()), |draft| draft.publish(&self.connection()))
    }

    /// Removes the file's name, so that nothing is left if the process is killed. It stays open for reading.
    pub fn forget_name(&mut self) {
        self.draft = None;
    }

    /// Stores bytes under a key. These keys are apart from those of rows.
    pub fn put(&self, key: i64, data: &[u8]) -> Result<()> {
        let connection = self.connection();
        connection.prepare_cached("INSERT OR REPLACE INTO items VALUES (?, ?)")?.execute((key, data))?;
        Ok(())
    }

    /// What [`IndexFile::put`] stored.
    pub fn get(&self, key: i64) -> Result<Vec<u8>> {
        let connection = self.connection();
        let mut select = connection.prepare_cached("SELECT data FROM items WHERE key = ?")?;
        select.query_row([key], |row| row.get(0)).optional()?.context("a part of the index is missing")
    }

    /// Adds rows to those of a key.
    pub fn add<const N: usize>(&self, key: i64, rows: &mut [[i64; N]]) -> Result<()> {
        rows.sort_unstable();
        for block in rows.chunks(MAX_ROWS) {
            let row = (key, block[0][0], block.iter().map(|row| row[1]).max(), encode(block)?);
            self.connection().prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?)")?.execute(row)?;
        }
        Ok(())
    }

    /// The rows of a key that touch the time from `from` to `to`, in order of start.
    pub fn rows<const N: usize>(&self, key: i64, from: RunTime, to: RunTime) -> Result<Rows<'_, N>> {
        let connection = self.connection();
        let mut select = connection.prepare_cached(
            "SELECT rowid, first_ns FROM blocks WHERE key = ? AND first_ns <= ? AND last_ns >= ?
             ORDER BY first_ns DESC",
        )?;
        let unopened = select.query_map((key, to.0, from.0), |row| Ok((row.get(0)?, row.get(1)?)))?;
        let unopened = unopened.collect::<Result<_, _>>()?;
        Ok(Rows { file: self, unopened, open: Vec::new(), heads: BinaryHeap::new(), from, to })
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Collects rows of many keys into blocks.
pub struct Sorter<'a, const N: usize> {
    file: &'a IndexFile,
    waiting: FxHashMap<i64, Vec<[i64; N]>>,
    count: usize,
}

impl<'a, const N: usize> Sorter<'a, N> {
    /// Nothing is sure to be in the file before [`Sorter::flush`].
    pub fn new(file: &'a IndexFile) -> Self {
        Sorter { file, waiting: FxHashMap::default(), count: 0 }
    }

    /// Adds a row.
    pub fn add(&mut self, key: i64, row: [i64; N]) -> Result<()> {
        let rows = self.waiting.entry(key).or_default();
        rows.push(row);
        self.count += 1;
        if rows.len() == MAX_ROWS {
            self.count -= MAX_ROWS;
            return self.file.add(key, &mut std::mem::take(rows));
        }
        if self.count >= MAX_WAITING { self.flush() } else { Ok(()) }
    }

    /// Stores all that waits.
    pub fn flush(&mut self) -> Result<()> {
        self.count = 0;
        self.waiting.drain().try_for_each(|(key, mut rows)| self.file.add(key, &mut rows))
    }
}

/// Rows in order of start, with only the overlapping blocks in memory.
pub struct Rows<'a, const N: usize> {
    file: &'a IndexFile,
    /// Row id and first start; the next is last.
    unopened: Vec<(i64, i64)>,
    /// What is left of each block, backward.
    open: Vec<Vec<[i64; N]>>,
    /// The next start in each open block.
    heads: BinaryHeap<Reverse<(i64, usize)>>,
    from: RunTime,
    to: RunTime,
}

impl<const N: usize> Rows<'_, N> {
    fn open_block(&mut self, id: i64) -> Result<()> {
        let block: Vec<u8> = (self.file.connection())
            .prepare_cached("SELECT data FROM blocks WHERE rowid = ?")?
            .query_row([id], |row| row.get(0))?;
        let mut rows = decode::<N>(&block)?;
        rows.retain(|row| row[1] >= self.from.0 && row[0] <= self.to.0);
        rows.reverse();
        self.heads.extend(rows.last().map(|row| Reverse((row[0], self.open.len()))));
        self.open.push(rows);
        Ok(())
    }
}

impl<const N: usize> Iterator for Rows<'_, N> {
    type Item = Result<[i64; N]>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some((id, _)) =
            self.unopened.pop_if(|(_, first)| self.heads.peek().is_none_or(|Reverse(head)| *first <= head.0))
        {
            if let Err(error) = self.open_block(id) {
                return Some(Err(error));
            }
        }
        let Reverse((_, index)) = self.heads.pop()?;
        let block = &mut self.open[index];
        let row = block.pop()?;
        match block.last() {
            Some(next) => self.heads.push(Reverse((next[0], index))),
            None => *block = Vec::new(),
        }
        Some(Ok(row))
    }
}

fn encode<const N: usize>(rows: &[[i64; N]]) -> Result<Vec<u8>> {
    let (mut out, mut previous) = (ColumnWriter::<N>::new(), 0);
    for row in rows {
        out.put_signed(0, row[0].wrapping_sub(std::mem::replace(&mut previous, row[0])));
        out.put_signed(1, row[1].wrapping_sub(row[0]));
        (2..N).for_each(|column| out.put_signed(column, row[column]));
    }
    out.finish(rows.len())
}

fn decode<const N: usize>(block: &[u8]) -> Result<Vec<[i64; N]>> {
    let (mut columns, mut previous) = (ColumnReader::<N>::new(block)?, 0i64);
    let rows = (0..columns.rows).map(|_| {
        let mut row: [i64; N] = std::array::from_fn(|column| columns.take_signed(column));
        previous = previous.wrapping_add(row[0]);
        (row[0], row[1]) = (previous, previous.wrapping_add(row[1]));
        row
    });
    Ok(rows.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrambled_rows_come_back_by_key_and_time() {
        let file = IndexFile::temporary().unwrap();
        let row = |n: i64| [n - 50, n - 50 + n % 700, -n];
        let mut sorter = Sorter::new(&file);
        // 7919 is prime, so this visits every number once.
        (0..30_000).map(|n| n * 7919 % 30_000).for_each(|n| sorter.add(n % 3, row(n)).unwrap());
        sorter.flush().unwrap();

        let found: Result<Vec<[i64; 3]>> = file.rows(1, RunTime(5000), RunTime(20_000)).unwrap().collect();
        let of_key = (0..30_000).filter(|n| n % 3 == 1).map(row);
        assert_eq!(found.unwrap(), of_key.filter(|it| it[1] >= 5000 && it[0] <= 20_000).collect::<Vec<_>>());
    }
}
