//! The tables that `rankscope sql` shows, cut to a selection, for the formats that hold tables.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::sql::{Database, ValueRef};

use crate::Selection;

/// These describe the run, and are copied whole so that every number in the others can be looked up.
const DESCRIPTIVE_TABLES: [&str; 9] =
    ["meta", "steps", "nodes", "ranks", "gpus", "communicators", "pending", "stacks", "sites"];

/// A timeline's tables.
pub struct Tables {
    database: Database,
    /// Each table, with the condition that picks its chosen rows.
    filters: Vec<(&'static str, String)>,
}

impl Tables {
    pub fn open(timeline_path: &Path, selection: &Selection) -> Result<Tables> {
        let whole = DESCRIPTIVE_TABLES.map(|table| (table, "true".to_string()));
        let filters = whole.into_iter().chain(filters(&Timeline::open(timeline_path)?, selection)?).collect();
        Ok(Tables { database: Database::open(timeline_path)?, filters })
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.filters.iter().map(|&(table, _)| table)
    }

    /// Each column's name and declared type.
    pub fn columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let mut columns: Vec<(String, String)> = Vec::new();
        self.database.query(&format!("SELECT name, type FROM pragma_table_info('{table}')"), |_, row| {
            // Other tools' drivers do not know our name for text that holds JSON.
            columns.push((row[0].as_str()?.into(), row[1].as_str()?.replace("JSON_TEXT", "TEXT")));
            Ok(())
        })?;
        // A view's column that is an expression has no declared type, and goes by its first value.
        for (name, declared) in columns.iter_mut().filter(|(_, declared)| declared.is_empty()) {
            let sql = format!("SELECT typeof([{name}]) FROM {table} WHERE [{name}] IS NOT NULL LIMIT 1");
            self.database.query(&sql, |_, row| {
                *declared = row[0].as_str()?.to_uppercase();
                Ok(())
            })?;
        }
        Ok(columns)
    }

    /// Visits the chosen rows of one of [`Tables::names`].
    pub fn rows(&self, table: &str, mut visit: impl FnMut(&[ValueRef]) -> Result<()>) -> Result<()> {
        for (table, filter) in self.filters.iter().filter(|(name, _)| *name == table) {
            self.database.query(&format!("SELECT * FROM {table} WHERE {filter}"), |_, row| visit(row))?;
        }
        Ok(())
    }
}

/// Each large table, with the condition that picks its chosen rows.
fn filters(timeline: &Timeline, selection: &Selection) -> Result<[(&'static str, String); 7]> {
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
        ("node_readings", format!("time_ns BETWEEN {} AND {} AND {nodes}", from.0, to.0)),
        ("rank_readings", format!("{} AND {}", during("time_ns", "time_ns"), chosen("rank"))),
        ("events", format!("{} AND {}", during("start_ns", "end_ns"), chosen("rank"))),
        ("samples", format!("{} AND {}", during("time_ns", "time_ns"), chosen("rank"))),
        ("messages", format!("{} AND {either_end}", during("send_ns", "recv_ns"))),
        ("collectives", during("first_enter_ns", "last_leave_ns")),
    ])
}
