//! What the kernel's counters say about a rank or a node at one moment. A value is `None` where it cannot be read.

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::storage::columns::MAX_ROWS;
use crate::storage::series::{self, Row};
use crate::storage::table;
use crate::{NodeTime, RunTime};

/// Every kind of database has it, but for those of the first release. Only a timeline says whose a block is.
pub(crate) const SCHEMA: &str = "CREATE TABLE reading_blocks (rank_id INT, node TEXT, data BLOB);";

macro_rules! reading {
    ($(#[$about:meta])* $name:ident, $columns:ident { $($(#[$meaning:meta])* $field:ident,)* }) => {
        /// The names of a reading's values, as in SQL. A new one goes last, since blocks hold them in this order.
        pub const $columns: [&str; [$(stringify!($field)),*].len()] = [$(stringify!($field)),*];

        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name<Time = RunTime> {
            /// When it was taken.
            pub time: Time,
            $($(#[$meaning])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<u64>,)*
        }

        impl<Time> $name<Time> {
            /// In the order of their names.
            pub fn values(&self) -> [Option<u64>; $columns.len()] {
                [$(self.$field),*]
            }

            /// The reverse of that.
            pub fn from_values(time: Time, [$($field),*]: [Option<u64>; $columns.len()]) -> Self {
                $name { time, $($field),* }
            }
        }
    };
}

reading! {
    /// One look at a rank, with the processes that it has started. Counts run from its start.
    RankReading, RANK_COLUMNS {
        /// The resident memory of its largest process.
        memory_bytes,
        /// The part of that which no file backs, with what is swapped out.
        private_bytes,
        /// The most resident memory that any of its processes has had.
        peak_memory_bytes,
        /// Of the limits of its cgroups and the node's memory, the one that has least left.
        memory_limit_bytes,
        /// How much that has left, with caches counted as free.
        memory_left_bytes,
        /// From files and standard streams.
        read_bytes,
        /// To them.
        written_bytes,
        /// The system calls that read those.
        read_calls,
        /// And that wrote.
        write_calls,
        /// Its CPU time, in steps of 10 ms.
        cpu_ns,
        /// The private memory that its largest process has asked for, whether or not it has touched it.
        allocated_bytes,
        /// Those that needed no disk.
        page_faults,
    }
}

reading! {
    /// One look at a node. Counts run from its agent's start.
    NodeReading, NODE_COLUMNS {
        /// The time that any process but the agent has had on the job's CPUs, or that a hypervisor has taken from them.
        cpu_ns,
        /// Over all network interfaces but the loopback.
        received_bytes,
        /// Likewise.
        sent_bytes,
        /// Packets that were damaged or could not be sent.
        network_errors,
        /// TCP segments that were sent again.
        retransmissions,
        /// Over all InfiniBand ports.
        infiniband_received_bytes,
        /// Likewise.
        infiniband_sent_bytes,
        /// Their errors, discards and recoveries.
        infiniband_errors,
        /// The energy of its processors and their memory.
        energy_mj,
    }
}

/// Stores rows, which are in order of time, in a rank's or a node's database.
pub(crate) fn write<const N: usize>(
    connection: &Connection,
    rows: impl Iterator<Item = (NodeTime, [Option<u64>; N])>,
) -> Result<()> {
    let rows: Vec<Row<N>> = rows.map(|(time, values)| (time.0, values)).collect();
    let mut insert = connection.prepare("INSERT INTO reading_blocks (data) VALUES (?)")?;
    rows.chunks(MAX_ROWS)
        .try_for_each(|block| Ok(insert.execute([series::encode(block.iter().copied())?]).map(drop)?))
}

/// Whether a database has the table.
pub(crate) fn are_in(connection: &Connection) -> Result<bool> {
    Ok(connection.table_exists(None, "reading_blocks")?)
}

/// Visits the blocks of a rank's or a node's database, each of which has been found whole.
pub(crate) fn for_each_block(
    connection: &Connection,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    if !are_in(connection)? {
        return Ok(());
    }
    table::for_each_row(connection, "SELECT data FROM reading_blocks", |row| {
        let block = row.get_ref(0)?.as_blob()?;
        series::decode::<0>(block).and_then(|_| visit(block))
    })
}

/// Copies them into a timeline as they are, on the node's clock.
pub(crate) fn copy(
    own: &Connection,
    timeline: &Connection,
    rank_id: Option<usize>,
    node: Option<&str>,
) -> Result<()> {
    let mut insert = timeline.prepare_cached("INSERT INTO reading_blocks VALUES (?, ?, ?)")?;
    for_each_block(own, |block| Ok(insert.execute((rank_id.map(|id| id as u32), node, block)).map(drop)?))
}
