//! Blocks of columns that one stage writes for a later one. Past a few megabytes they go to a
//! temporary file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use crate::storage::columns::{ColumnReader, ColumnWriter};

/// How many compressed bytes stay in memory.
const KEPT_BYTES: usize = 16 << 20;
/// zstd then leaves out its slowest step, which gains little on differences of times.
const LEVEL: i32 = -1;

/// Where a spill file is.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In memory, and past its part of that in a file that has no name.
    Private {
        /// How many like it there are.
        files: usize,
    },
    /// In a folder that other nodes see. Whoever owns that removes it.
    Shared(&'a Path),
}

#[derive(Serialize, Deserialize)]
enum Block {
    Kept(Vec<u8>),
    Stored { offset: u64, length: usize },
}

/// Blocks of `N` columns, which are written once and read in any order. A shared one can be sent to another process.
#[derive(Serialize, Deserialize)]
pub struct SpillFile<const N: usize> {
    blocks: Vec<Block>,
    /// How many more bytes may stay in memory.
    room: usize,
    path: Option<PathBuf>,
    #[serde(skip)]
    file: OnceLock<File>,
    stored_bytes: u64,
}

impl<const N: usize> Default for SpillFile<N> {
    fn default() -> Self {
        SpillFile { blocks: Vec::new(), room: KEPT_BYTES, path: None, file: OnceLock::new(), stored_bytes: 0 }
    }
}

impl<const N: usize> SpillFile<N> {
    /// An empty one.
    pub fn new(place: Place) -> Result<Self> {
        match place {
            Place::Private { files } => Ok(SpillFile { room: KEPT_BYTES / files, ..SpillFile::default() }),
            Place::Shared(folder) => {
                let (file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
                Ok(SpillFile { room: 0, path: Some(path), file: file.into(), ..SpillFile::default() })
            }
        }
    }

    /// Appends a block, and leaves `columns` empty for the next.
    pub fn push(&mut self, columns: &mut ColumnWriter<N>, rows: usize) -> Result<()> {
        let mut packed = columns.compress(rows, LEVEL)?;
        if self.room > 0 {
            packed.shrink_to_fit();
            self.room = self.room.saturating_sub(packed.len());
            self.blocks.push(Block::Kept(packed));
            return Ok(());
        }
        self.file().and_then(|mut file| file.write_all(&packed)).with_context(|| self.trouble())?;
        self.blocks.push(Block::Stored { offset: self.stored_bytes, length: packed.len() });
        self.stored_bytes += packed.len() as u64;
        Ok(())
    }

    fn file(&self) -> std::io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = self.path.as_ref().map_or_else(tempfile::tempfile, File::open)?;
        Ok(self.file.get_or_init(|| file))
    }

    fn trouble(&self) -> String {
        match &self.path {
            Some(path) => format!("cannot use {}", path.display()),
            None => "a long run needs room in the temporary folder; set TMPDIR to a larger one".into(),
        }
    }

    /// The numbers of its blocks.
    pub fn blocks(&self) -> std::ops::Range<usize> {
        0..self.blocks.len()
    }

    /// Opens one of them.
    pub fn read(&self, block: usize) -> Result<ColumnReader<N>> {
        match self.blocks[block] {
            Block::Kept(ref packed) => ColumnReader::of_any_length(packed),
            Block::Stored { offset, length } => {
                let mut packed = vec![0; length];
                self.file()
                    .and_then(|file| file.read_exact_at(&mut packed, offset))
                    .with_context(|| self.trouble())?;
                ColumnReader::of_any_length(&packed)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spill_file_longer_than_its_memory_reads_the_same_in_any_order() {
        const ROWS: u64 = 1 << 19;
        let value = |block: usize, row: u64| (block as u64 * ROWS + row).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (mut spill_file, mut columns) = (SpillFile::<1>::default(), ColumnWriter::new());
        while spill_file.stored_bytes < 6 << 20 {
            (0..ROWS).for_each(|row| columns.put(0, value(spill_file.blocks.len(), row)));
            spill_file.push(&mut columns, ROWS as usize).unwrap();
        }
        for block in spill_file.blocks().rev() {
            let mut columns = spill_file.read(block).unwrap();
            assert!(
                (0..columns.rows as u64).map(|_| columns.take(0)).eq((0..ROWS).map(|it| value(block, it)))
            );
        }
    }
}
