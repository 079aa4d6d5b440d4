//! The database of nvprof and the Visual Profiler: CUPTI's records of one process, a table for each kind.

mod cuda;
mod devices;
mod markers;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::import::database::{Database, StringTable};
use crate::import::file_name::marked_rank;
use crate::import::recording::Recording;
use crate::import::trace::{Process, Reader, Trace, World};

/// `CUPTI_ACTIVITY_OBJECT_PROCESS`.
const PROCESS: i64 = 1;

struct Nvprof {
    database: PathBuf,
}

/// What the database says of its process as a whole.
#[derive(Default)]
struct Identity {
    pid: Option<u32>,
    command: Option<String>,
    rank: Option<u32>,
}

pub fn is_profile(database: &Database) -> bool {
    database.has("StringTable") && database.has("CUPTI_ACTIVITY_KIND_RUNTIME")
}

/// `plain` is where the database is, which differs from `path` if that had to be unpacked.
pub fn survey(path: &Path, plain: &Path, database: &Database) -> Result<Trace> {
    let Identity { pid, rank, .. } = identify(database)?;
    let process = Process { pid, rank, ..Process::default() };
    Ok(Trace::new(path, "nvprof database", vec![process], Nvprof { database: plain.into() }))
}

fn strings(database: &Database) -> StringTable<'_> {
    StringTable::new(database, "StringTable", "_id_")
}

/// A rank shows in the names that `--process-name` and `--context-name` give.
fn identify(database: &Database) -> Result<Identity> {
    let (mut identity, strings) = (Identity::default(), strings(database));
    database.each(&database.select("CUPTI_ACTIVITY_KIND_NAME", "objectKind objectId name"), |row| {
        let (kind, object, name) = (row.number(), row.bytes(), strings.get(row.number()));
        let lower = name.to_ascii_lowercase();
        if lower.starts_with("mpi rank") || lower.starts_with("rank") {
            identity.rank = identity.rank.or(marked_rank(&name));
        } else if kind == Some(PROCESS) {
            let program = name.split(' ').next().and_then(|it| it.rsplit('/').next());
            identity.command = program.map(|it| it.chars().take(255).collect());
        }
        if kind == Some(PROCESS) {
            identity.pid = object.and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
        }
        Ok(())
    })?;
    Ok(identity)
}

impl Reader for Nvprof {
    fn read(&self, _: &Process, _: &World, out: &mut Recording) -> Result<()> {
        let database = &Database::open(&self.database)?;
        let strings = &strings(database);
        devices::read(database, strings, out)?;
        cuda::read(database, strings, out)?;
        markers::read(database, strings, out)?;
        let Identity { pid, command, .. } = identify(database)?;
        (out.window.pid, out.window.command, out.window.cut) = (pid, command, database.cut());
        Ok(())
    }
}
