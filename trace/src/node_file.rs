//! The database of what one agent measured about its node.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::storage::database::Format;
use crate::storage::table;
use crate::{NodeTime, WallAnchor};

const FORMAT: Format = Format {
    name: "node database",
    id: b"RSnd",
    version: 1,
    page_bytes: 1024,
    schema: "
        CREATE TABLE meta (key TEXT, value JSON_TEXT);
        CREATE TABLE pings (peer TEXT, sent INT, arrived INT, answered INT, returned INT);",
};

/// What an agent measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFile {
    /// The node's name.
    pub host: String,
    /// Its wall clock.
    pub wall: WallAnchor,
    /// What went wrong there.
    pub warnings: Vec<String>,
    /// The exchanges that it began.
    #[serde(skip)]
    pub pings: Vec<Ping>,
}

/// A packet to another node and one back. They need not be of the same round trip: each way is the
/// quickest of a burst.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ping {
    /// The other node.
    pub peer: String,
    /// Just before the packet left, on this node's clock.
    pub sent: NodeTime,
    /// Just after it arrived, on the peer's.
    pub arrived: NodeTime,
    /// Just before the answer left, on the peer's.
    pub answered: NodeTime,
    /// Just after that arrived, on this node's.
    pub returned: NodeTime,
}

impl NodeFile {
    /// Stores it, replacing any file of that name.
    pub fn write(&self, path: &Path) -> Result<()> {
        let (connection, draft) = FORMAT.create(path)?;
        table::write_meta(&connection, self)?;
        table::write(&connection, "pings", &self.pings)?;
        draft.publish(&connection)
    }

    /// Reads one.
    pub fn read(path: &Path) -> Result<NodeFile> {
        let connection = FORMAT.open(path)?;
        Ok(NodeFile { pings: table::read(&connection, "pings")?, ..table::read_meta(&connection)? })
    }
}
