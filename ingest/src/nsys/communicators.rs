//! From a process's MPI handles to communicators that all ranks agree on.

use anyhow::Result;
use rankscope_trace::{CommunicatorId, Members, NodeTime, Peer};

use super::Tables;
use crate::handle_history::HandleHistory;
use crate::import::database::{Database, Row};
use crate::import::recording::Recording;
use crate::import::trace::{GroupKey, Membership, Process, World};

const TABLE: &str = "MPI_COMMUNICATORS";
/// A row for each communicator of each rank.
const MAX_ROWS: usize = 1 << 20;

fn key(row: &mut Row) -> Option<GroupKey> {
    row.number().zip(row.number())
}

/// Each rank knows only its own rank in a communicator, so the groups come from all files together.
pub fn add_memberships(database: &Database, processes: &mut [Process]) -> Result<()> {
    let query = database.select(TABLE, "rank groupRoot groupRootUid localRank size");
    database.each(&format!("{query} LIMIT {MAX_ROWS}"), |row| {
        if let (rank @ Some(_), Some(key), Some(local_rank), Some(size)) =
            (row.number(), key(row), row.number(), row.number())
            && let Some(process) = processes.iter_mut().find(|it| it.rank == rank)
        {
            process.least_ranks = process.least_ranks.max(size);
            process.memberships.push(Membership { key, rank: local_rank, size });
        }
        Ok(())
    })
}

pub struct Communicator {
    pub id: CommunicatorId,
    members: Members,
}

impl Communicator {
    pub fn peer(&self, rank: Option<i64>) -> Peer {
        rank.and_then(|rank| self.members.get(rank.try_into().ok()?)).map_or(Peer::Nobody, Peer::Rank)
    }
}

/// A handle stands for `None` while its group is not known.
pub struct Communicators(HandleHistory<Option<Communicator>>);

impl Communicators {
    /// `users` are the tables of the calls that communicate.
    pub fn read(
        tables: &Tables,
        users: &[&str],
        world: &World,
        out: &mut Recording,
    ) -> Result<Communicators> {
        let (database, mut made) = (tables.database, Vec::new());
        let is_own = format!("rank = {} LIMIT {MAX_ROWS}", out.rank());
        let query = database.select_where(TABLE, "commHandle timestamp groupRoot groupRootUid rank", &is_own);
        database.each(&query, |row| {
            let (handle, since) = (row.number::<i64>(), tables.time(row).unwrap_or_default());
            let mut communicator = None;
            if let Some(((root, number), members)) = key(row).and_then(|key| world.groups.get_key_value(&key))
            {
                let id = out.communicator(format!("{number} of rank {root}"), members.clone())?;
                communicator = Some(Communicator { id, members: members.clone() });
            }
            made.extend(handle.map(|handle| (since, handle as u64, communicator)));
            Ok(())
        })?;
        made.sort_by_key(|&(since, ..)| since);
        let mut known = HandleHistory::default();
        made.into_iter().for_each(|(since, handle, communicator)| known.define(handle, since, communicator));

        // A program that has only ever used one communicator which it did not make is using the world.
        let mut others: Vec<u64> = Vec::new();
        for table in users {
            let handles = tables.select(table, "globalTid", "commHandle");
            database.each(&format!("SELECT DISTINCT commHandle FROM ({handles})"), |row| {
                if let Some(handle) = row.number::<i64>().map(i64::cast_unsigned)
                    && !known.was_defined(handle)
                    && others.len() < 2
                    && !others.contains(&handle)
                {
                    others.push(handle);
                }
                Ok(())
            })?;
        }
        if let [handle] = others[..] {
            let members = Members::range(0, world.size);
            let id = out.communicator("MPI_COMM_WORLD".into(), members.clone())?;
            known.define(handle, NodeTime(0), Some(Communicator { id, members }));
        }
        Ok(Communicators(known))
    }

    pub fn at(&self, handle: Option<i64>, time: NodeTime) -> Option<&Communicator> {
        self.0.at(handle? as u64, time)?.as_ref()
    }
}
