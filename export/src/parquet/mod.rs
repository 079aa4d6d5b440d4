//! Parquet, for DuckDB, Spark, Polars and pandas: a file for each table.

mod column;
mod thrift;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::column::Column;
use self::thrift::Thrift::{self, I32, I64, List, Struct};
use crate::Selection;
use crate::tables::Tables;

const MAGIC: &[u8] = b"PAR1";
/// A group of rows is all that is held in memory. Readers share the groups out among their threads.
const GROUP_ROWS: i64 = 1 << 17;

/// The chosen part of a run, from which any table can be written.
pub struct ParquetExport(Tables);

impl ParquetExport {
    /// Checks the selection.
    pub fn new(timeline_path: &Path, selection: &Selection) -> Result<ParquetExport> {
        Tables::open(timeline_path, selection).map(ParquetExport)
    }

    /// The tables that there are.
    pub fn tables(&self) -> Vec<&'static str> {
        self.0.names().collect()
    }

    /// Writes a table with the rows and columns that `rankscope sql` shows.
    pub fn write(&self, table: &str, out: &mut dyn Write) -> Result<()> {
        ensure!(self.tables().contains(&table), "there is no table `{table}`");
        let columns = self.0.columns(table)?.into_iter().map(|(name, declared)| Column::new(name, &declared));
        out.write_all(MAGIC)?;
        let offset = MAGIC.len() as i64;
        let mut file = File { out, offset, columns: columns.collect(), groups: Vec::new(), rows: 0 };
        self.0.rows(table, |row| {
            for (column, &value) in file.columns.iter_mut().zip(row) {
                column.add(value).with_context(|| format!("cannot export `{table}.{}`", column.name))?;
            }
            file.rows += 1;
            if file.rows % GROUP_ROWS == 0 { file.write_group(GROUP_ROWS) } else { Ok(()) }
        })?;
        file.finish(table)
    }
}

struct File<'a> {
    out: &'a mut dyn Write,
    offset: i64,
    columns: Vec<Column>,
    /// A `RowGroup` for each that has been written.
    groups: Vec<Thrift>,
    rows: i64,
}

impl File<'_> {
    fn write_group(&mut self, rows: i64) -> Result<()> {
        let (mut chunks, mut size) = (Vec::new(), 0);
        for column in &mut self.columns {
            let (pages, plain_size, chunk) = column.take_pages(self.offset)?;
            self.out.write_all(&pages)?;
            self.offset += pages.len() as i64;
            size += plain_size;
            chunks.push(chunk);
        }
        self.groups.push(Struct(vec![(1, List(chunks)), (2, I64(size)), (3, I64(rows))]));
        Ok(())
    }

    /// Writes the last rows and the `FileMetaData`.
    fn finish(mut self, table: &str) -> Result<()> {
        if self.rows % GROUP_ROWS > 0 {
            self.write_group(self.rows % GROUP_ROWS)?;
        }
        let root = Struct(vec![(4, Thrift::text(table)), (5, I32(self.columns.len() as i32))]);
        // Without a `ColumnOrder` that says that integers compare as usual, readers ignore their ranges.
        let usual_order = |_| Struct(vec![(1, Struct(Vec::new()))]);
        let metadata = Struct(vec![
            (1, I32(1)),
            (2, List([root].into_iter().chain(self.columns.iter().map(Column::schema)).collect())),
            (3, I64(self.rows)),
            (4, List(self.groups)),
            (6, Thrift::text(concat!("rankscope version ", env!("CARGO_PKG_VERSION")))),
            (7, List(self.columns.iter().map(usual_order).collect())),
        ]);
        let mut footer = Vec::new();
        metadata.write(&mut footer);
        footer.extend(u32::try_from(footer.len())?.to_le_bytes());
        footer.extend(MAGIC);
        Ok(self.out.write_all(&footer)?)
    }
}
