//! Making and opening our SQLite files.
//!
//! A file is built under a temporary name and renamed, so nobody opens one that is being written.
//! That is why no locks are taken, which many cluster file systems lack, and no journal is kept.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags};
use tempfile::TempPath;

/// A kind of file.
pub struct Format {
    /// What it is called in messages.
    pub name: &'static str,
    /// Stored as SQLite's `application_id`.
    pub id: &'static [u8; 4],
    /// Stored as SQLite's `user_version`.
    pub version: u32,
    pub page_bytes: u32,
    pub schema: &'static str,
}

/// A database that does not have its name yet. Dropping it removes it.
pub struct Draft {
    temporary: TempPath,
    destination: PathBuf,
}

impl Format {
    /// Starts a file, within one transaction.
    pub fn create(&self, path: &Path) -> Result<(Connection, Draft)> {
        let Draft { temporary, destination } = Draft::new(path)?;
        let connection = connect(&temporary, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch(&format!(
            "PRAGMA page_size = {}; PRAGMA journal_mode = OFF; PRAGMA application_id = {}; PRAGMA user_version = {};
             BEGIN; {}",
            self.page_bytes,
            i32::from_be_bytes(*self.id),
            self.version,
            self.schema
        ))?;
        Ok((connection, Draft { temporary, destination }))
    }

    /// The same, as a copy of another file of this kind.
    pub fn copy(&self, original: &Path, path: &Path) -> Result<(Connection, Draft)> {
        let draft = Draft::new(path)?;
        let copy = || -> Result<Connection> {
            std::fs::copy(original, &draft.temporary)?;
            self.open(&draft.temporary)?;
            let connection = connect(&draft.temporary, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
            Ok(connection)
        };
        Ok((copy().with_context(|| format!("cannot copy {}", original.display()))?, draft))
    }

    /// Opens a file for reading, if it is of this kind and not newer than this program.
    pub fn open(&self, path: &Path) -> Result<Connection> {
        ensure!(std::fs::metadata(path)?.is_file(), "it is not a file");
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        ensure!(
            pragma("application_id")? == i32::from_be_bytes(*self.id),
            "it is not a rankscope {}",
            self.name
        );
        let version = pragma("user_version")?;
        ensure!(
            version <= self.version as i32,
            "it is a {} of format {version}, and this rankscope reads up to format {}. Use a newer rankscope",
            self.name,
            self.version
        );
        Ok(connection)
    }
}

impl Draft {
    fn new(path: &Path) -> Result<Draft> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".draft-").permissions(std::fs::Permissions::from_mode(0o666));
        let temporary =
            builder.tempfile_in(folder).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Draft { temporary: temporary.into_temp_path(), destination: path.into() })
    }

    /// Where it is for now.
    pub fn path(&self) -> &Path {
        &self.temporary
    }

    /// Chooses another name in the same folder.
    pub fn named(self, file_name: &str) -> Draft {
        Draft { destination: self.destination.with_file_name(file_name), ..self }
    }

    /// Commits, and gives the file its name.
    pub fn publish(self, connection: &Connection) -> Result<()> {
        let failure = || format!("cannot write {}", self.destination.display());
        connection.execute_batch("COMMIT").with_context(failure)?;
        self.temporary.persist(&self.destination).with_context(failure)
    }
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // A relative name that starts with `file:` would be read as a URI.
    let path = std::path::absolute(path)?;
    Ok(Connection::open_with_flags_and_vfs(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX, "unix-none")?)
}
