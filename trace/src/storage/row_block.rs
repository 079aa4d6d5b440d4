//! Rows of integers as a block of columns, for the tables that the merge derives.

use anyhow::Result;

use super::columns::{ColumnReader, ColumnWriter};

/// The most columns in such a table.
pub const WIDTH: usize = 10;

pub type Row = [i64; WIDTH];

/// What a column's values are stored relative to.
#[derive(Clone, Copy)]
pub enum Base {
    Zero,
    PreviousRow,
    /// An earlier column of the same row.
    Column(usize),
}

impl Base {
    fn value(self, column: usize, row: &Row, previous: &Row) -> i64 {
        match self {
            Base::Zero => 0,
            Base::PreviousRow => previous[column],
            Base::Column(earlier) => row[earlier],
        }
    }
}

pub fn encode(bases: &[Base], rows: &[Row]) -> Result<Vec<u8>> {
    let (mut out, mut previous) = (ColumnWriter::<WIDTH>::new(), &[0; WIDTH]);
    for row in rows {
        for (column, base) in bases.iter().enumerate() {
            out.put_signed(column, row[column].wrapping_sub(base.value(column, row, previous)));
        }
        previous = row;
    }
    out.finish(rows.len())
}

pub fn decode(bases: &[Base], block: &[u8]) -> Result<Vec<Row>> {
    let (mut columns, mut previous) = (ColumnReader::<WIDTH>::new(block)?, [0; WIDTH]);
    let rows = (0..columns.rows).map(|_| {
        let mut row = [0; WIDTH];
        for (column, base) in bases.iter().enumerate() {
            row[column] = columns.take_signed(column).wrapping_add(base.value(column, &row, &previous));
        }
        previous = row;
        row
    });
    Ok(rows.collect())
}
