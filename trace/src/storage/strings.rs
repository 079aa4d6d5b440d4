//! The `strings` table, which events refer to by number.

use anyhow::{Result, ensure};
use rusqlite::Connection;
use rustc_hash::FxHashMap;

use crate::StringId;

/// Each string once. Number zero is the empty string.
#[derive(Clone)]
pub struct Strings {
    texts: Vec<String>,
    ids: FxHashMap<String, StringId>,
}

impl Default for Strings {
    fn default() -> Strings {
        Strings { texts: vec![String::new()], ids: [(String::new(), StringId(0))].into_iter().collect() }
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> StringId {
        self.ids.get(text).copied().unwrap_or_else(|| {
            let id = self.reserve();
            self.set(id, text.into());
            id
        })
    }

    /// A number for a string that is not known yet.
    pub fn reserve(&mut self) -> StringId {
        self.texts.push(String::new());
        StringId(self.texts.len() as u32 - 1)
    }

    pub fn set(&mut self, id: StringId, text: String) {
        self.ids.entry(text.clone()).or_insert(id);
        self.texts[id.0 as usize] = text;
    }

    pub fn find(&self, text: &str) -> Option<StringId> {
        self.ids.get(text).copied()
    }

    pub fn get(&self, id: StringId) -> &str {
        self.texts.get(id.0 as usize).map_or("", String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str)
    }

    pub fn write(&self, connection: &Connection) -> Result<()> {
        let mut insert = connection.prepare("INSERT INTO strings VALUES (?, ?)")?;
        for (id, text) in (0u32..).zip(&self.texts).skip(1) {
            insert.execute((id, text))?;
        }
        Ok(())
    }

    pub fn read(connection: &Connection) -> Result<Strings> {
        let (mut strings, mut select) =
            (Strings::default(), connection.prepare("SELECT id, text FROM strings ORDER BY id")?);
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id = strings.reserve();
            ensure!(row.get::<_, u32>(0)? == id.0, "string {} is missing", id.0);
            strings.set(id, row.get(1)?);
        }
        Ok(strings)
    }
}
