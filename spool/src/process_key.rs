//! The identity of a process on its node.

use crate::clock::now_ns;

/// Tells the spools of one node apart, even when a pid is reused or a process calls `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey {
    /// When the spool was made, on the raw clock.
    pub created_ns: u64,
    /// The process.
    pub pid: u32,
}

impl ProcessKey {
    pub(crate) fn of_new_spool() -> ProcessKey {
        ProcessKey { created_ns: now_ns(), pid: std::process::id() }
    }

    /// By this name in its maps, a process can be told from any other.
    pub fn file_name(self) -> String {
        format!("{}-{}.spool", self.pid, self.created_ns)
    }
}
