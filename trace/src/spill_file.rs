//! Blocks of columns that one stage writes for a later one. Past a few megabytes they go to a
//! temporary file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

pub use crate::storage::columns::{ColumnReader, ColumnWriter};

/// How many compressed bytes stay in memory.
const KEPT_BYTES: usize = 16 << 20;
/// zstd then leaves out its slowest step, which gains little on differences of times.
const LEVEL: i32 = -1;
const TROUBLE: &str = "a long run needs room in the temporary folder; set TMPDIR to a larger one";

enum Block {
    Kept(Vec<u8>),
    Stored { offset: u64, length: usize },
}

/// Blocks of `N` columns, which are written once and read in any order.
#[derive(Default)]
pub struct SpillFile<const N: usize> {
    blocks: Vec<Block>,
    kept_bytes: usize,
    file: Option<File>,
    stored_bytes: u64,
}

impl<const N: usize> SpillFile<N> {
    /// Appends a block, and leaves `columns` empty for the next.
    pub fn push(&mut self, columns: &mut ColumnWriter<N>, rows: usize) -> Result<()> {
        let mut packed = columns.compress(rows, LEVEL)?;
        if self.kept_bytes < KEPT_BYTES {
            packed.shrink_to_fit();
            self.kept_bytes += packed.len();
            self.blocks.push(Block::Kept(packed));
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().context(TROUBLE)?),
        };
        file.write_all(&packed).context(TROUBLE)?;
        self.blocks.push(Block::Stored { offset: self.stored_bytes, length: packed.len() });
        self.stored_bytes += packed.len() as u64;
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
                self.file.as_ref().context(TROUBLE)?.read_exact_at(&mut packed, offset)?;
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
