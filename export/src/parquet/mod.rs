//! Parquet, for DuckDB, Spark, Polars and pandas: a file for each table.

mod column;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use self::column::Column;
use crate::Selection;
use crate::tables::Tables;

/// A group of rows is all that is held in memory. Readers share the groups out among their threads.
const GROUP_ROWS: usize = 1 << 17;

type Out<'a> = &'a mut (dyn Write + Send);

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
    pub fn write(&self, table: &str, out: Out) -> Result<()> {
        ensure!(self.tables().contains(&table), "there is no table `{table}`");
        let columns = self.0.columns(table)?.into_iter().map(|(name, declared)| Column::new(name, &declared));
        let mut columns: Vec<Column> = columns.collect();
        let mut file = create(table, &columns, out).map_err(underlying)?;
        let mut rows = 0;
        self.0.rows(table, |row| {
            for (column, &value) in columns.iter_mut().zip(row) {
                column.add(value).with_context(|| format!("cannot export `{table}.{}`", column.name))?;
            }
            rows += 1;
            if rows % GROUP_ROWS == 0 {
                write_group(&mut file, &mut columns).map_err(underlying)?;
            }
            Ok(())
        })?;
        if rows % GROUP_ROWS > 0 {
            write_group(&mut file, &mut columns).map_err(underlying)?;
        }
        file.close().map(drop).map_err(underlying)
    }
}

fn create<'a>(table: &str, columns: &[Column], out: Out<'a>) -> ParquetResult<SerializedFileWriter<Out<'a>>> {
    let fields = columns.iter().map(Column::schema).collect::<ParquetResult<_>>()?;
    let schema = Type::group_type_builder(table).with_fields(fields).build()?;
    // Statistics for each page would be held until the file ends, and times are too varied for a dictionary.
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for column in columns {
        properties = properties.set_column_dictionary_enabled(column.name.as_str().into(), column.is_text());
    }
    SerializedFileWriter::new(out, schema.into(), properties.build().into())
}

fn write_group(file: &mut SerializedFileWriter<Out>, columns: &mut [Column]) -> ParquetResult<()> {
    let mut group = file.next_row_group()?;
    for column in columns {
        column.flush(group.next_column()?.expect("the schema was made from these columns"))?;
    }
    group.close().map(drop)
}

/// The system's own error where there is one, so that a caller can tell a closed pipe from a full disk.
fn underlying(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<std::io::Error>() {
            Ok(cause) => (*cause).into(),
            Err(cause) => anyhow::anyhow!(cause),
        },
        other => other.into(),
    }
}
