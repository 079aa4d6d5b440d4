//! A database of ordinary tables, which any SQLite can read.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use rankscope_trace::Timeline;
use rankscope_trace::sql::Database;
use rusqlite::{Connection, OpenFlags};

use crate::Selection;

/// These describe the run, and are copied whole so that every number in the others can be looked up.
const DESCRIPTIVE_TABLES: [&str; 9] =
    ["meta", "steps", "nodes", "ranks", "gpus", "communicators", "pending", "stacks", "sites"];

/// Fills the empty file `out` with the rows that `rankscope sql` shows. After a failure the file is
/// of no use.
pub fn export_sqlite(timeline_path: &Path, selection: &Selection, out: &Path) -> Result<()> {
    let filtered = filters(&Timeline::open(timeline_path)?, selection)?;
    let source = Database::open(timeline_path)?;
    let target = create(out).with_context(|| format!("cannot write {}", out.display()))?;
    let whole = DESCRIPTIVE_TABLES.map(|table| (table, "true".to_string()));
    for (table, filter) in whole.into_iter().chain(filtered) {
        copy(&source, table, &filter, &target).with_context(|| format!("cannot export `{table}`"))?;
    }
    target.execute_batch("COMMIT").with_context(|| format!("cannot write {}", out.display()))
}

/// Each large table, with the condition that picks its chosen rows.
fn filters(timeline: &Timeline, selection: &Selection) -> Result<[(&'static str, String); 5]> {
    let (from, to) = selection.window()?;
    let ranks: BTreeSet<u32> = selection.ranks_in(timeline)?.iter().map(|it| it.rank).collect();
    let ranks = ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    let chosen = |column| match selection.ranks {
        Some(_) => format!("{column} IN ({ranks})"),
        None => "true".into(),
    };
    let step = selection.step.map_or("true".into(), |step| format!("step = {step}"));
    let during = |start, end| format!("{step} AND {end} >= {} AND {start} <= {}", from.0, to.0);
    let either_end = format!("({} OR {})", chosen("sender"), chosen("receiver"));
    let nodes = format!("node IN (SELECT node FROM ranks WHERE {step} AND {})", chosen("rank"));
    Ok([
        ("gpu_readings", format!("time_ns BETWEEN {} AND {} AND {nodes}", from.0, to.0)),
        ("events", format!("{} AND {}", during("start_ns", "end_ns"), chosen("rank"))),
        ("samples", format!("{} AND {}", during("time_ns", "time_ns"), chosen("rank"))),
        ("messages", format!("{} AND {either_end}", during("send_ns", "recv_ns"))),
        ("collectives", during("first_enter_ns", "last_leave_ns")),
    ])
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

fn copy(source: &Database, table: &str, filter: &str, target: &Connection) -> Result<()> {
    let mut columns = Vec::new();
    source.query(&format!("SELECT name, type FROM pragma_table_info('{table}')"), |_, row| {
        // Other tools' drivers do not know our name for text that holds JSON.
        let declared = row[1].as_str()?.replace("JSON_TEXT", "TEXT");
        columns.push(format!("{} {}", quoted(row[0].as_str()?), quoted(&declared)));
        Ok(())
    })?;
    target.execute(&format!("CREATE TABLE {table} ({})", columns.join(", ")), [])?;
    let places = vec!["?"; columns.len()].join(", ");
    let mut insert = target.prepare(&format!("INSERT INTO {table} VALUES ({places})"))?;
    source.query(&format!("SELECT * FROM {table} WHERE {filter}"), |_, row| {
        insert.execute(rusqlite::params_from_iter(row))?;
        Ok(())
    })?;
    Ok(())
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
