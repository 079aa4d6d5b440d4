//! Read-only SQL on a timeline, with its blocks shown as rows.

mod rows;
mod virtual_table;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rusqlite::Connection;
use rusqlite::limits::Limit;
pub use rusqlite::types::ValueRef;

use self::rows::Source;
use crate::timeline::derived::{COLLECTIVES, MESSAGES};
use crate::timeline::{FORMAT, Timeline};

/// A timeline that can be queried.
pub struct Database(Connection);

impl Database {
    /// Opens a `timeline.db`.
    pub fn open(path: &Path) -> Result<Database> {
        let timeline = Arc::new(Timeline::open(path)?);
        let connection = FORMAT.open(path)?;
        // ATTACH and VACUUM INTO could make files.
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        for source in [
            Source::Events,
            Source::Samples,
            Source::GpuReadings,
            Source::RankReadings,
            Source::NodeReadings,
            Source::Derived(&MESSAGES),
            Source::Derived(&COLLECTIVES),
        ] {
            virtual_table::register(&connection, source, timeline.clone())?;
        }
        Ok(Database(connection))
    }

    /// Runs one statement, and hands each row to `visit` with the names of the columns, which are
    /// also returned.
    pub fn query(
        &self,
        sql: &str,
        mut visit: impl FnMut(&[String], &[ValueRef]) -> Result<()>,
    ) -> Result<Vec<String>> {
        let mut statement = match self.0.prepare(sql) {
            Ok(statement) => statement,
            Err(rusqlite::Error::MultipleStatement) => bail!("give one SQL statement at a time"),
            Err(rusqlite::Error::SqlInputError { msg, offset, .. }) => {
                bail!("{msg}, at character {}", offset + 1)
            }
            Err(error) => bail!("{error}"),
        };
        ensure!(
            statement.column_count() > 0 && statement.readonly(),
            "only queries are allowed: a timeline is read-only"
        );
        let names: Vec<String> = statement.column_names().map(Into::into).collect();
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(&names, &(0..names.len()).map(|index| row.get_ref(index)).collect::<Result<Vec<_>, _>>()?)?;
        }
        Ok(names)
    }
}
