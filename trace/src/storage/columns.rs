//! A block: columns of variable-length integers, compressed together with a checksum.
//!
//! Uncompressed, it holds the number of rows, the number of columns, each column's length in bytes,
//! and then the columns. A column reads as zeros past its end, so an unused one takes no room and a
//! column that a later version adds reads as zeros in older files.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use zstd::bulk::{Compressor, Decompressor};

/// The most rows in a block of a database.
pub const MAX_ROWS: usize = 4096;
const MAX_BYTES: u64 = 256 << 20;
/// Zeros after the last column, so that a value can be read as one word.
const PADDING: usize = 8;

/// Fills a block of `N` columns.
pub struct ColumnWriter<const N: usize>([Vec<u8>; N]);

impl<const N: usize> Default for ColumnWriter<N> {
    fn default() -> Self {
        ColumnWriter::new()
    }
}

impl<const N: usize> ColumnWriter<N> {
    /// An empty one.
    pub fn new() -> Self {
        ColumnWriter(std::array::from_fn(|_| Vec::new()))
    }

    /// Appends to a column.
    #[inline(always)]
    pub fn put(&mut self, column: usize, value: u64) {
        put(&mut self.0[column], value);
    }

    /// The same for a value that may be negative.
    #[inline(always)]
    pub fn put_signed(&mut self, column: usize, value: i64) {
        self.put(column, (value << 1 ^ value >> 63) as u64);
    }

    pub(crate) fn finish(mut self, rows: usize) -> Result<Vec<u8>> {
        self.compress(rows, 1)
    }

    /// For what a rank database keeps: 6% smaller for LAMMPS. Higher levels gain only 2% more.
    pub(crate) fn finish_tightly(mut self, rows: usize) -> Result<Vec<u8>> {
        self.compress(rows, 3)
    }

    /// Makes the block at one of zstd's levels, and leaves the columns empty.
    pub(crate) fn compress(&mut self, rows: usize, level: i32) -> Result<Vec<u8>> {
        thread_local!(static CONTEXT: RefCell<(Compressor<'static>, Vec<u8>)> = RefCell::default());
        CONTEXT.with_borrow_mut(|(compressor, plain)| {
            plain.clear();
            put(plain, rows as u64);
            put(plain, N as u64);
            for column in &mut self.0 {
                column.truncate(column.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
                put(plain, column.len() as u64);
            }
            self.0.iter_mut().for_each(|column| plain.append(column));
            compressor.set_compression_level(level)?;
            compressor.include_checksum(true)?;
            Ok(compressor.compress(plain)?)
        })
    }
}

/// Reads a block, each column at its own pace.
pub struct ColumnReader<const N: usize> {
    plain: Vec<u8>,
    /// Where each column's next value is, and where the column ends.
    cursors: [(u32, u32); N],
    /// How many rows it has.
    pub rows: usize,
}

/// How far a [`ColumnReader`] had got.
pub(crate) struct Place<const N: usize> {
    starts: [u32; N],
    rows: usize,
}

impl<const N: usize> ColumnReader<N> {
    pub(crate) fn new(block: &[u8]) -> Result<Self> {
        let reader = ColumnReader::unpack(block, MAX_BYTES)?;
        ensure!(reader.rows <= MAX_ROWS, "a block has an impossible size");
        Ok(reader)
    }

    /// For a block that this process wrote.
    pub(crate) fn of_any_length(block: &[u8]) -> Result<Self> {
        ColumnReader::unpack(block, u64::from(u32::MAX) - PADDING as u64)
    }

    fn unpack(block: &[u8], max_bytes: u64) -> Result<Self> {
        thread_local!(static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default());
        let size =
            zstd::zstd_safe::get_frame_content_size(block).ok().flatten().filter(|&size| size <= max_bytes);
        let mut plain = Vec::with_capacity(size.context("a block has a damaged header")? as usize + PADDING);
        let size = CONTEXT
            .with_borrow_mut(|it| it.decompress_to_buffer(block, &mut plain))
            .context("a block is damaged")? as u32;
        plain.extend([0; PADDING]);
        let mut header = (0, size);
        let (rows, columns) = (take(&plain, &mut header), take(&plain, &mut header));
        ensure!(columns <= 1024, "a block has an impossible size");
        let lengths: Vec<u64> = (0..columns).map(|_| take(&plain, &mut header)).collect();
        let (mut cursors, mut start) = ([(0, 0); N], header.0.min(size));
        for (cursor, length) in cursors.iter_mut().zip(lengths) {
            ensure!(length <= u64::from(size - start), "a column runs past the end of its block");
            *cursor = (start, start + length as u32);
            start = cursor.1;
        }
        Ok(ColumnReader { plain, cursors, rows: rows as usize })
    }

    /// A column's next value.
    #[inline(always)]
    pub fn take(&mut self, column: usize) -> u64 {
        take(&self.plain, &mut self.cursors[column])
    }

    /// The same for a value that may be negative.
    #[inline(always)]
    pub fn take_signed(&mut self, column: usize) -> i64 {
        let zigzag = self.take(column);
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    /// Begins to fetch up to so many of each column's next bytes.
    #[inline]
    pub(crate) fn foresee(&self, bytes: usize) {
        for (at, end) in self.cursors.into_iter().filter(|(at, end)| at < end) {
            crate::prefetch_all(&self.plain[at as usize..(end as usize).min(at as usize + bytes)]);
        }
    }

    /// Where it stands.
    pub(crate) fn place(&self) -> Place<N> {
        Place { starts: self.cursors.map(|(at, _)| at), rows: self.rows }
    }

    /// Goes back to a place, and gives up all but what has been read since.
    pub(crate) fn keep_since(&mut self, Place { starts, rows }: Place<N>) {
        let read = |column: usize| &self.plain[starts[column] as usize..self.cursors[column].0 as usize];
        let mut plain = Vec::with_capacity((0..N).map(|it| read(it).len()).sum::<usize>() + PADDING);
        let cursors = std::array::from_fn(|column| {
            let start = plain.len() as u32;
            plain.extend(read(column));
            (start, plain.len() as u32)
        });
        plain.extend([0; PADDING]);
        *self = ColumnReader { plain, cursors, rows: rows - self.rows };
    }

    /// How many bytes of a column are left, which no number of non-zero values can exceed.
    #[inline]
    pub fn left(&self, column: usize) -> usize {
        self.cursors[column].1.saturating_sub(self.cursors[column].0) as usize
    }
}

#[inline(always)]
fn put(out: &mut Vec<u8>, value: u64) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    if value >= 1 << 56 {
        return put_long(out, value);
    }
    // The lengths of times vary at random, so a loop over their bytes would be guessed wrong.
    let length = value.ilog2() / 7 + 1;
    let mut word = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    let end = out.len() + length as usize;
    out.extend_from_slice(&(word | 0x8080_8080_8080_8080 >> (72 - 8 * length)).to_le_bytes());
    out.truncate(end);
}

#[cold]
fn put_long(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
fn take(bytes: &[u8], cursor: &mut (u32, u32)) -> u64 {
    let (at, end) = *cursor;
    if at >= end {
        return 0;
    }
    let word = u64::from_le_bytes(bytes[at as usize..at as usize + 8].try_into().unwrap_or_default());
    if word & 0x80 == 0 {
        cursor.0 += 1;
        return word & 0x7f;
    }
    let last_bytes = !word & 0x8080_8080_8080_8080;
    if last_bytes == 0 {
        return take_long(bytes, cursor);
    }
    crate::prefetch(&bytes[at as usize], 128);
    cursor.0 += last_bytes.trailing_zeros() / 8 + 1;
    let mut word = word & (last_bytes ^ (last_bytes - 1));
    word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
    word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4
}

#[cold]
fn take_long(bytes: &[u8], (at, end): &mut (u32, u32)) -> u64 {
    let (mut value, mut shift) = (0, 0);
    while *at < *end {
        let byte = bytes[*at as usize];
        *at += 1;
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            break;
        }
        shift = shift.wrapping_add(7);
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_every_length_are_written_seven_bits_at_a_time_and_read_back() {
        for value in (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 0xa5c3_96f0_1e2d_4b78 >> bits]) {
            let (mut quick, mut by_definition) = (Vec::new(), Vec::new());
            put(&mut quick, value);
            put_long(&mut by_definition, value);
            assert_eq!(quick, by_definition);
            let mut cursor = (0, quick.len() as u32);
            quick.extend([0xff; PADDING]);
            assert_eq!((take(&quick, &mut cursor), cursor.0), (value, cursor.1));
        }
    }
}
