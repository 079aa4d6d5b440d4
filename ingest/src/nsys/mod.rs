//! The SQLite export of an Nsight Systems report.

mod communicators;
mod cuda;
mod devices;
mod export;
mod mpi;
mod processes;
mod ranges;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_trace::NodeTime;

pub use self::export::{SIGNATURE, export};
use crate::import::database::{Database, Row, StringTable};
use crate::import::recording::Recording;
use crate::import::trace::{Process, Reader, Trace, World};

struct Nsys {
    database: PathBuf,
    epoch_ns: i64,
}

/// One process's part of an export.
struct Tables<'a> {
    database: &'a Database,
    strings: StringTable<'a>,
    pid: u32,
    epoch_ns: i64,
}

pub fn is_export(database: &Database) -> bool {
    database.has("StringIds")
}

/// `plain` is where the database is, which differs from `path` if that had to be unpacked or exported.
pub fn survey(path: &Path, plain: &Path, database: &Database) -> Result<Trace> {
    let epoch_ns = database
        .first(&database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"), |row| row.number())?;
    // Times count from the start of the session, and some lie before it.
    let (has_own_epoch, epoch_ns) = (epoch_ns.is_none(), epoch_ns.unwrap_or(0).clamp(1 << 50, 1 << 61));
    let (mut processes, warnings) = processes::find(database, epoch_ns)?;
    processes.iter_mut().for_each(|process| process.has_own_epoch = has_own_epoch);
    let reader = Nsys { database: plain.into(), epoch_ns };
    Ok(Trace { warnings, ..Trace::new(path, "Nsight Systems export", processes, reader) })
}

impl Reader for Nsys {
    fn read(&self, process: &Process, world: &World, out: &mut Recording) -> Result<()> {
        let database = &Database::open(&self.database)?;
        let (strings, pid) = (StringTable::new(database, "StringIds", "id"), process.pid.unwrap_or(0));
        let tables = Tables { database, strings, pid, epoch_ns: self.epoch_ns };
        let last = NodeTime(process.span.map_or(0, |span| span.1));
        devices::read(&tables, out)?;
        cuda::read(&tables, out)?;
        ranges::read(&tables, last, out)?;
        mpi::read(&tables, world, last, out)?;
        let command = database
            .first(&tables.select("PROCESSES", "globalPid", "name"), |row| row.text().map(String::from))?;
        out.window.command =
            command.map(|it| it.rsplit('/').next().unwrap_or_default().chars().take(255).collect());
        (out.window.pid, out.window.cut) = (process.pid, database.cut());
        Ok(())
    }
}

impl Tables<'_> {
    /// Selects `columns` from the rows that belong to the process by their column `owner`.
    fn select(&self, table: &str, owner: &str, columns: &str) -> String {
        let is_own = format!("{owner} >> 24 & 0xffffff = {}", self.pid);
        self.database.select_where(table, &format!("{columns} {owner}"), &is_own)
    }

    #[inline]
    fn time(&self, row: &mut Row) -> Option<NodeTime> {
        row.number().map(|ns| NodeTime(self.epoch_ns.saturating_add(ns)))
    }
}

/// A global id has the thread in its lowest 24 bits, and the process in the next.
fn pid_and_thread(global: i64) -> (u32, u32) {
    ((global >> 24) as u32 & 0xff_ffff, global as u32 & 0xff_ffff)
}

fn thread(row: &mut Row) -> u32 {
    pid_and_thread(row.number().unwrap_or(0)).1
}
