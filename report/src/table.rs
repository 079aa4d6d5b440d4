//! Columns of text that line up.

use textwrap::core::display_width;

use crate::printable;

/// Which side a column's cells keep to.
#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    /// For words.
    Left,
    /// For numbers.
    Right,
}

/// A header and rows. Cells are made printable.
pub struct Table {
    aligns: Vec<Align>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these columns.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Table {
        let (header, aligns) = columns.into_iter().map(|(title, align)| (printable(title), align)).unzip();
        Table { aligns, rows: vec![header] }
    }

    /// Adds a row.
    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    /// Its lines, each after `indent`.
    pub fn render(&self, indent: &str) -> String {
        let width = |column: usize| {
            self.rows.iter().filter_map(|row| row.get(column)).map(|it| display_width(it)).max()
        };
        let widths: Vec<usize> = (0..self.aligns.len()).map(|column| width(column).unwrap_or(0)).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).zip(&self.aligns).map(|((cell, width), &align)| {
                let padding = " ".repeat(width - display_width(cell));
                if align == Align::Left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            });
            format!("{indent}{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
        };
        self.rows.iter().map(line).collect()
    }
}
