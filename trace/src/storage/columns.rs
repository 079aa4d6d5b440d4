//! A block: columns of variable-length integers, compressed together with a checksum.
//!
//! Uncompressed, it holds the number of rows, the number of columns, each column's length in bytes,
//! and then the columns. A column reads as zeros past its end, so an unused one takes no room and a
//! column that a later version adds reads as zeros in older files.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use zstd::bulk::{Compressor, Decompressor};

/// The most rows in a block.
pub const MAX_ROWS: usize = 4096;
const MAX_BYTES: u64 = 256 << 20;

pub struct ColumnWriter<const N: usize>([Vec<u8>; N]);

impl<const N: usize> ColumnWriter<N> {
    pub fn new() -> Self {
        ColumnWriter(std::array::from_fn(|_| Vec::new()))
    }

    #[inline]
    pub fn put(&mut self, column: usize, value: u64) {
        put(&mut self.0[column], value);
    }

    #[inline]
    pub fn put_signed(&mut self, column: usize, value: i64) {
        self.put(column, (value << 1 ^ value >> 63) as u64);
    }

    pub fn finish(mut self, rows: usize) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        put(&mut plain, rows as u64);
        put(&mut plain, N as u64);
        for column in &mut self.0 {
            column.truncate(column.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
            put(&mut plain, column.len() as u64);
        }
        self.0.iter().for_each(|column| plain.extend(column));
        let mut compressor = Compressor::new(1)?;
        compressor.include_checksum(true)?;
        Ok(compressor.compress(&plain)?)
    }
}

pub struct ColumnReader<const N: usize> {
    plain: Vec<u8>,
    /// Where each column's next value is, and where the column ends.
    cursors: [(usize, usize); N],
    pub rows: usize,
}

impl<const N: usize> ColumnReader<N> {
    pub fn new(block: &[u8]) -> Result<Self> {
        thread_local!(static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default());
        let size =
            zstd::zstd_safe::get_frame_content_size(block).ok().flatten().filter(|&size| size <= MAX_BYTES);
        let size = size.context("a block has a damaged header")? as usize;
        let plain = CONTEXT.with_borrow_mut(|it| it.decompress(block, size)).context("a block is damaged")?;
        let mut header = (0, plain.len());
        let (rows, columns) = (take(&plain, &mut header), take(&plain, &mut header));
        ensure!(rows <= MAX_ROWS as u64 && columns <= 1024, "a block has an impossible size");
        let lengths: Vec<u64> = (0..columns).map(|_| take(&plain, &mut header)).collect();
        let (mut cursors, mut start) = ([(0, 0); N], header.0);
        for (cursor, length) in cursors.iter_mut().zip(lengths) {
            ensure!(length <= (plain.len() - start) as u64, "a column runs past the end of its block");
            *cursor = (start, start + length as usize);
            start = cursor.1;
        }
        Ok(ColumnReader { plain, cursors, rows: rows as usize })
    }

    #[inline]
    pub fn take(&mut self, column: usize) -> u64 {
        take(&self.plain, &mut self.cursors[column])
    }

    #[inline]
    pub fn take_signed(&mut self, column: usize) -> i64 {
        let zigzag = self.take(column);
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    /// How many bytes of a column are left, which no number of non-zero values can exceed.
    pub fn left(&self, column: usize) -> usize {
        self.cursors[column].1 - self.cursors[column].0
    }
}

#[inline]
fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn take(bytes: &[u8], (at, end): &mut (usize, usize)) -> u64 {
    let (mut value, mut shift) = (0, 0);
    while *at < *end {
        let byte = bytes[*at];
        *at += 1;
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    value
}
