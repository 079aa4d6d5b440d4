//! A block of readings: a time and some optional values for each. Every column holds differences.

use anyhow::Result;

use super::columns::{ColumnReader, ColumnWriter};

/// The time, and as many values as any kind of reading has.
const COLUMNS: usize = 16;

/// A time in nanoseconds on either clock, and the values.
pub type Row<const N: usize> = (i64, [Option<u64>; N]);

pub fn encode<const N: usize>(rows: impl ExactSizeIterator<Item = Row<N>>) -> Result<Vec<u8>> {
    const { assert!(N < COLUMNS) };
    let (mut out, mut previous, count) = (ColumnWriter::<COLUMNS>::new(), [0i64; COLUMNS], rows.len());
    for (time, values) in rows {
        let values = values.map(|value| value.map_or(0, |it| it.saturating_add(1) as i64));
        for (column, value) in [time].into_iter().chain(values).enumerate() {
            out.put_signed(column, value.wrapping_sub(std::mem::replace(&mut previous[column], value)));
        }
    }
    out.finish(count)
}

pub fn decode<const N: usize>(block: &[u8]) -> Result<Vec<Row<N>>> {
    let (mut columns, mut row) = (ColumnReader::<COLUMNS>::new(block)?, [0i64; COLUMNS]);
    let rows = (0..columns.rows).map(|_| {
        for (column, value) in row.iter_mut().enumerate().take(1 + N) {
            *value = value.wrapping_add(columns.take_signed(column));
        }
        (row[0], std::array::from_fn(|at| (row[1 + at] as u64).checked_sub(1)))
    });
    Ok(rows.collect())
}
