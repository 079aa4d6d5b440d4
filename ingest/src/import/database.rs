//! Another tool's SQLite file, whose tables and columns vary with its release.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustc_hash::FxHashMap;

use super::source::Source;

pub const SIGNATURE: &[u8] = b"SQLite format 3\0";
const MAX_VALUE_BYTES: i32 = 16 << 20;

pub struct Database {
    connection: Connection,
    /// With each, whether it begins before any cut. Views are left out, since one may never end.
    tables: FxHashMap<String, bool>,
    is_damaged: Cell<bool>,
}

/// A row, whose values are taken in order. One that is null or of another type is `None`.
pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    taken: usize,
}

/// Whether a plain database needs [`unpack`] all the same. SQLite would fill the rest of the page with
/// zeros, and so make up rows.
pub fn ends_within_page(path: &Path) -> Result<bool> {
    let file = File::open(path)?;
    Ok(whole_pages_bytes(&file)? != file.metadata()?.len())
}

/// A file that has not even one page keeps its length, since an empty one would be a valid database.
fn whole_pages_bytes(file: &File) -> Result<u64> {
    let (length, mut field) = (file.metadata()?.len(), [0; 2]);
    file.read_at(&mut field, SIGNATURE.len() as u64)?;
    let page = match u16::from_be_bytes(field) {
        0 | 1 => 1 << 16,
        bytes => u64::from(bytes),
    };
    Ok(if length < page { length } else { length - length % page })
}

/// Makes a plain copy of a database's whole pages in `folder`. SQLite cannot read a stream.
pub fn unpack(path: &Path, folder: &Path) -> Result<PathBuf> {
    let failure = || format!("cannot unpack it into {}", folder.display());
    let (mut file, plain): (File, _) =
        tempfile::NamedTempFile::new_in(folder).with_context(failure)?.keep()?;
    let (mut source, mut buffer) = (Source::open(path)?, vec![0; 1 << 20]);
    while let length @ 1.. = source.fill(&mut buffer) {
        file.write_all(&buffer[..length]).with_context(failure)?;
    }
    file.set_len(whole_pages_bytes(&file)?).with_context(failure)?;
    // A cut shows when the missing pages are read, but wrong bytes would not.
    let damage = source.failure.filter(|it| it.kind() != std::io::ErrorKind::UnexpectedEof);
    damage.map_or(Ok(plain), |error| Err(error).context("it is damaged"))
}

impl Database {
    /// Opens it as immutable, so that no lock is taken and no journal is made or played back.
    pub fn open(path: &Path) -> Result<Database> {
        let mut uri = String::from("file:");
        for byte in std::path::absolute(path)?.as_os_str().as_encoded_bytes() {
            write!(uri, "%{byte:02X}")?;
        }
        let flags =
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(uri + "?immutable=1", flags)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        // Despite its name, the first is what lets SQLite read a file that is shorter than it says.
        connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA trusted_schema = OFF")?;
        let mut database =
            Database { connection, tables: FxHashMap::default(), is_damaged: Cell::new(false) };
        let mut tables = FxHashMap::default();
        database.each("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0", |row| {
            let name = row.text().unwrap_or_default();
            tables.insert(name.to_string(), database.connection.table_exists(None, &*name) == Ok(true));
            Ok(())
        })?;
        ensure!(
            !tables.is_empty() || !database.is_damaged(),
            "it is a database that is cut off or damaged before its first table"
        );
        database.tables = tables;
        Ok(database)
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    /// Whether a query has ended early.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    /// What to say of the file if a query has ended early.
    pub fn cut(&self) -> Option<String> {
        self.is_damaged().then(|| "is cut off or damaged".into())
    }

    /// A query for some columns of a table, which gives null for a column that this release lacks
    /// and no rows for such a table.
    pub fn select(&self, table: &str, columns: &str) -> String {
        let is_readable = self.tables.get(table) == Some(&true);
        if self.has(table) && !is_readable {
            self.is_damaged.set(true);
        }
        let has =
            |column: &str| is_readable && self.connection.column_exists(None, table, column) == Ok(true);
        let column = |name| if has(name) { format!("\"{name}\"") } else { format!("NULL AS \"{name}\"") };
        let columns: Vec<String> = columns.split_whitespace().map(column).collect();
        let source = if is_readable { format!("FROM \"{table}\"") } else { "WHERE 0".into() };
        format!("SELECT {} {source}", columns.join(", "))
    }

    /// The same for the rows that meet a condition on those columns.
    pub fn select_where(&self, table: &str, columns: &str, condition: &str) -> String {
        format!("SELECT * FROM ({}) WHERE {condition}", self.select(table, columns))
    }

    /// Visits a query's rows, up to the first that is damaged.
    pub fn each(&self, query: &str, mut visit: impl FnMut(&mut Row) -> Result<()>) -> Result<()> {
        let mut run = || -> rusqlite::Result<Result<()>> {
            let mut statement = self.connection.prepare_cached(query)?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                if let Err(error) = visit(&mut Row { row, taken: 0 }) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        };
        run().or_else(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                self.is_damaged.set(true);
                Ok(Ok(()))
            }
            Some(ErrorCode::TooBig) => {
                Err(error).context(format!("it has a string over the limit of {} MiB", MAX_VALUE_BYTES >> 20))
            }
            _ => Err(error.into()),
        })?
    }

    /// The first value that `read` makes of a query's rows.
    pub fn first<T>(&self, query: &str, mut read: impl FnMut(&mut Row) -> Option<T>) -> Result<Option<T>> {
        let mut first = None;
        self.each(query, |row| {
            first = first.take().or_else(|| read(row));
            Ok(())
        })?;
        Ok(first)
    }
}

impl<'a> Row<'a> {
    #[inline]
    fn take(&mut self) -> ValueRef<'a> {
        self.taken += 1;
        self.row.get_ref(self.taken - 1).unwrap_or(ValueRef::Null)
    }

    #[inline]
    pub fn number<T: TryFrom<i64>>(&mut self) -> Option<T> {
        self.take().as_i64().ok()?.try_into().ok()
    }

    /// A number of 32 bits that may have been stored with a sign, such as a thread's. Zero for none.
    #[inline]
    pub fn id(&mut self) -> u32 {
        self.number::<i64>().unwrap_or(0) as u32
    }

    pub fn dimensions(&mut self) -> Option<[u32; 3]> {
        let [x, y, z] = [(); 3].map(|()| self.number());
        Some([x?, y?, z?])
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        self.take().as_bytes().ok()
    }

    pub fn text(&mut self) -> Option<Cow<'a, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

/// A database's table of strings, of which only those that are asked for are read.
pub struct StringTable<'a> {
    database: &'a Database,
    query: String,
}

impl<'a> StringTable<'a> {
    /// The table has the columns `key` and `value`.
    pub fn new(database: &'a Database, table: &str, key: &str) -> StringTable<'a> {
        let query = database.select_where(table, &format!("value {key}"), &format!("{key} = ?"));
        StringTable { database, query }
    }

    /// Empty if there is none.
    pub fn get(&self, id: Option<i64>) -> String {
        let read = |id| {
            let mut statement = self.database.connection.prepare_cached(&self.query).ok()?;
            let found = statement.query_row([id], |row| Ok(Row { row, taken: 0 }.text().map(String::from)));
            if found
                .as_ref()
                .is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt))
            {
                self.database.is_damaged.set(true);
            }
            found.ok()?
        };
        id.and_then(read).unwrap_or_default()
    }
}
