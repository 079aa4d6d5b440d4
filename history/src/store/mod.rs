//! `history.db`.
//!
//! SQLite's own locking corrupts a file where the file system has no locks. So the file is never written in
//! place: a writer takes a lease, changes a copy, and renames it. A reader needs no lock at all.

mod read;
mod write;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use read::StoredPoint;
use rusqlite::{Connection, OpenFlags};

use crate::Lease;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"RShi");
const FORMAT: i32 = 1;
const ADDITIONS: &str = include_str!("additions.sql");
const DRAFT_PREFIX: &str = ".history-draft-";

/// The nights of one or more sweeps, as they were when it was opened.
pub struct History {
    connection: Connection,
}

impl History {
    /// Where the history of a sweep directory is.
    pub fn file(dir: &Path) -> PathBuf {
        dir.join("history.db")
    }

    /// For reading. `None` if `dir` has no history yet.
    pub fn open(dir: &Path) -> Result<Option<History>> {
        let path = History::file(dir);
        match fs::metadata(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            _ => History::connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
                .and_then(History::checked)
                .and_then(History::with_empty_additions)
                .map(Some)
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Changes the history in `dir`, which is made if need be. Either all of the change is kept or none.
    pub fn update<T>(dir: &Path, change: impl FnOnce(&History) -> Result<T>) -> Result<T> {
        let path = History::file(dir);
        let lease = Lease::acquire(&dir.join(".locks/history"), |_| ())?;
        let update = || -> Result<T> {
            remove_drafts(dir);
            let mut builder = tempfile::Builder::new();
            builder.prefix(DRAFT_PREFIX).permissions(fs::Permissions::from_mode(0o666));
            let mut draft = builder.tempfile_in(dir)?;
            let access = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                old => {
                    let mut old = old?;
                    std::io::copy(&mut old, draft.as_file_mut())?;
                    Some(old.metadata()?.permissions())
                }
            };
            let history = History::connect(draft.path(), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            history.connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
            if access.is_none() {
                history.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
                history.connection.pragma_update(None, "user_version", FORMAT)?;
                history.connection.execute_batch(include_str!("schema.sql"))?;
            }
            let history = history.checked()?;
            history.connection.execute_batch(ADDITIONS)?;
            let result = change(&history)?;
            history.connection.execute_batch("COMMIT")?;
            drop(history);
            // Whoever could read it still can, whatever this writer's umask. Some file systems have no modes.
            let _ = access.map(|access| draft.as_file().set_permissions(access));
            draft.as_file().sync_all()?;
            ensure!(lease.is_held(), "another process has taken it over. Run the command again");
            draft.persist(&path)?;
            Ok(result)
        };
        update().with_context(|| format!("cannot update {}", path.display()))
    }

    fn connect(path: &Path, access: OpenFlags) -> Result<History> {
        // A relative name that starts with `file:` would be read as a URI.
        let path = std::path::absolute(path)?;
        Ok(History { connection: Connection::open_with_flags_and_vfs(path, access, "unix-none")? })
    }

    /// A file that lacks them is read as if they were empty, and is not written to.
    fn with_empty_additions(self) -> Result<History> {
        self.connection.pragma_update(None, "temp_store", "memory")?;
        for definition in ADDITIONS.split("CREATE TABLE IF NOT EXISTS ").skip(1) {
            let name = definition.split(' ').next().unwrap_or_default();
            if !self.connection.table_exists(Some("main"), name)? {
                self.connection.execute_batch(&format!("CREATE TEMP TABLE {definition}"))?;
            }
        }
        Ok(self)
    }

    fn checked(self) -> Result<History> {
        let pragma = |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        ensure!(pragma("application_id")? == APPLICATION_ID, "it is not a rankscope history");
        let format = pragma("user_version")?;
        ensure!(
            format <= FORMAT,
            "it is a history of format {format}, and this rankscope reads up to format {FORMAT}. Use a newer rankscope"
        );
        Ok(self)
    }
}

/// Those that a killed writer left behind, each as large as the history.
fn remove_drafts(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
