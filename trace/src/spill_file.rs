//! Blocks of columns that one stage writes for a later one. Past a few megabytes they go to a
//! temporary file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use crate::storage::columns::{ColumnReader, ColumnWriter};

/// How many compressed bytes stay in memory.
const KEPT_BYTES: u64 = 16 << 20;
/// zstd then leaves out its slowest step, which gains little on differences of times.
const LEVEL: i32 = -1;

/// Where a spill file is.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In memory, and past that in a file that has no name. All that exist at one time share both.
    Private,
    /// In a folder that other nodes see. Whoever owns that removes it.
    Shared(&'a Path),
}

#[derive(Serialize, Deserialize)]
enum Block {
    Kept(Vec<u8>),
    Stored { offset: u64, length: usize },
}

/// What holds the blocks.
#[derive(Default, Serialize, Deserialize)]
struct Backing {
    /// `None` if it is private.
    path: Option<PathBuf>,
    #[serde(skip)]
    file: OnceLock<File>,
    /// How much has been added. Whatever stays in memory leaves a hole in the file.
    bytes: AtomicU64,
}

/// Blocks of `N` columns, which are written once and read in any order. A shared one can be sent to another process.
#[derive(Serialize, Deserialize)]
pub struct SpillFile<const N: usize> {
    blocks: Vec<Block>,
    backing: Arc<Backing>,
}

impl Backing {
    fn private() -> Arc<Backing> {
        static CURRENT: Mutex<Weak<Backing>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let backing = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&backing);
        backing
    }

    fn with_file(&self, access: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let opened = || self.path.as_ref().map_or_else(tempfile::tempfile, File::open);
        let file = self.file.get().map_or_else(|| opened().map(|file| self.file.get_or_init(|| file)), Ok);
        file.and_then(access).with_context(|| match &self.path {
            Some(path) => format!("cannot use {}", path.display()),
            None => "a long run needs room in the temporary folder; set TMPDIR to a larger one".into(),
        })
    }
}

impl<const N: usize> Default for SpillFile<N> {
    fn default() -> Self {
        SpillFile { blocks: Vec::new(), backing: Backing::private() }
    }
}

impl<const N: usize> SpillFile<N> {
    /// An empty one.
    pub fn new(place: Place) -> Result<Self> {
        let Place::Shared(folder) = place else { return Ok(SpillFile::default()) };
        let (file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        let backing = Backing { path: Some(path), file: file.into(), ..Backing::default() };
        Ok(SpillFile { blocks: Vec::new(), backing: Arc::new(backing) })
    }

    /// Appends a block, and leaves `columns` empty for the next.
    pub fn push(&mut self, columns: &mut ColumnWriter<N>, rows: usize) -> Result<()> {
        let mut packed = columns.compress(rows, LEVEL)?;
        let offset = self.backing.bytes.fetch_add(packed.len() as u64, Relaxed);
        if offset < KEPT_BYTES && self.backing.path.is_none() {
            packed.shrink_to_fit();
            self.blocks.push(Block::Kept(packed));
        } else {
            self.backing.with_file(|file| file.write_all_at(&packed, offset))?;
            self.blocks.push(Block::Stored { offset, length: packed.len() });
        }
        Ok(())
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
                self.backing.with_file(|file| file.read_exact_at(&mut packed, offset))?;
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
        while spill_file.blocks.iter().filter(|it| matches!(it, Block::Stored { .. })).count() < 2 {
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
