//! The whole step at a glance: for ranks against time, how much waiting there is, and who causes it.

use std::sync::atomic::{AtomicI64, Ordering};

use base64::Engine;
use serde::{Deserialize, Serialize};

const COLUMNS: usize = 256;
/// With more ranks than this, neighbours share a row.
const MAX_ROWS: usize = 1024;

/// Sums of time for each row and column.
pub struct Grid {
    from: i64,
    column_ns: i64,
    ranks: usize,
    ranks_per_row: usize,
    cells: Vec<AtomicI64>,
}

/// One rank's part of a grid. A rank can wait on a thread and on its GPU at once, and that time counts once.
pub struct Line<'a> {
    grid: &'a Grid,
    place: usize,
    until: i64,
}

impl Line<'_> {
    /// Stretches must come in order of start.
    #[inline]
    pub fn add(&mut self, start: i64, end: i64) {
        if end > self.until {
            self.grid.add(self.place, start.max(self.until), end);
            self.until = end;
        }
    }
}

/// A byte for each cell, row by row, in base64.
#[derive(Serialize, Deserialize)]
pub struct Layer {
    cells: String,
    /// The ranks' time for each unit of a cell's own that a byte of 255 stands for.
    most: f64,
}

/// What the page gets.
#[derive(Serialize, Deserialize)]
pub struct HeatMap {
    from: i64,
    column_ns: i64,
    columns: usize,
    /// The first and last rank of each row.
    rows: Vec<(u32, u32)>,
    waiting: Layer,
    caused: Layer,
    communication: Layer,
}

impl Grid {
    pub fn new(ranks: usize, from: i64, to: i64) -> Grid {
        let ranks_per_row = ranks.div_ceil(MAX_ROWS).max(1);
        let cells = (0..ranks.div_ceil(ranks_per_row) * COLUMNS).map(|_| AtomicI64::new(0)).collect();
        Grid { from, column_ns: (to - from).max(0) / COLUMNS as i64 + 1, ranks, ranks_per_row, cells }
    }

    pub fn line(&self, place: usize) -> Line<'_> {
        Line { grid: self, place, until: i64::MIN }
    }

    /// Adds a stretch of time to the rank with this place in the step.
    #[inline]
    pub fn add(&self, place: usize, start: i64, end: i64) {
        let row = &self.cells[place / self.ranks_per_row * COLUMNS..][..COLUMNS];
        let (mut at, end) = ((start - self.from).max(0), end - self.from);
        let first = at / self.column_ns;
        for (column, cell) in (first + 1..).zip(row.get(first as usize..).unwrap_or_default()) {
            if at >= end {
                break;
            }
            let until = end.min(column * self.column_ns);
            cell.fetch_add(until - at, Ordering::Relaxed);
            at = until;
        }
    }

    /// Each cell as a share of its ranks' time, or else as a multiple of one rank's.
    fn layer(&self, is_share: bool) -> Layer {
        let value = |(index, cell): (usize, &AtomicI64)| {
            let ranks = self.ranks_per_row.min(self.ranks - index / COLUMNS * self.ranks_per_row);
            cell.load(Ordering::Relaxed) as f64
                / self.column_ns as f64
                / if is_share { ranks as f64 } else { 1.0 }
        };
        let values = self.cells.iter().enumerate().map(value);
        let most = if is_share { 1.0 } else { values.clone().fold(0.0, f64::max) };
        let bytes: Vec<u8> = values.map(|value| (value / most * 255.0).round() as u8).collect();
        Layer { cells: base64::engine::general_purpose::STANDARD.encode(bytes), most }
    }
}

impl HeatMap {
    /// `ranks` are the step's, in order.
    pub fn new(ranks: &[u32], waiting: &Grid, caused: &Grid, communication: &Grid) -> HeatMap {
        HeatMap {
            from: waiting.from,
            column_ns: waiting.column_ns,
            columns: COLUMNS,
            rows: ranks.chunks(waiting.ranks_per_row).map(|row| (row[0], row[row.len() - 1])).collect(),
            waiting: waiting.layer(true),
            caused: caused.layer(false),
            communication: communication.layer(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_is_shared_among_the_columns_that_it_crosses() {
        let grid = Grid::new(2, 1000, 1000 + 256 * 99);
        grid.add(1, 1150, 1320);
        grid.add(1, 0, 1010);
        let row = grid.cells[COLUMNS..][..5].iter().map(|it| it.load(Ordering::Relaxed));
        assert_eq!(row.collect::<Vec<_>>(), [10, 50, 100, 20, 0]);
    }
}
