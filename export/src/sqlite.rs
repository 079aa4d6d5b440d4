//! A database of ordinary tables, which any SQLite can read.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags};

use crate::Selection;
use crate::tables::Tables;

/// Fills the empty file `out` with the rows that `rankscope sql` shows. After a failure the file is
/// of no use.
pub fn export_sqlite(timeline_path: &Path, selection: &Selection, out: &Path) -> Result<()> {
    let tables = Tables::open(timeline_path, selection)?;
    let target = create(out).with_context(|| format!("cannot write {}", out.display()))?;
    for table in tables.names() {
        copy(&tables, table, &target).with_context(|| format!("cannot export `{table}`"))?;
    }
    target.execute_batch("COMMIT").with_context(|| format!("cannot write {}", out.display()))
}

/// Nobody else has the file yet, so it needs neither a journal nor locks, which many cluster file
/// systems lack.
fn create(path: &Path) -> Result<Connection> {
    // A relative name that starts with `file:` would be read as a URI.
    let path = std::path::absolute(path)?;
    let connection =
        Connection::open_with_flags_and_vfs(path, OpenFlags::SQLITE_OPEN_READ_WRITE, "unix-none")?;
    connection.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    Ok(connection)
}

fn copy(tables: &Tables, table: &str, target: &Connection) -> Result<()> {
    let declare = |(name, declared): (String, String)| format!("{} {}", quoted(&name), quoted(&declared));
    let columns: Vec<String> = tables.columns(table)?.into_iter().map(declare).collect();
    target.execute(&format!("CREATE TABLE {table} ({})", columns.join(", ")), [])?;
    let places = vec!["?"; columns.len()].join(", ");
    let mut insert = target.prepare(&format!("INSERT INTO {table} VALUES ({places})"))?;
    tables.rows(table, |row| Ok(insert.execute(rusqlite::params_from_iter(row)).map(drop)?))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
