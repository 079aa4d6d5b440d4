//! From a process's MPI handles to communicators that all ranks agree on.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::{CommunicatorId, Members, NodeTime, Peer};

use super::{Tables, mpi};
use crate::import::assign::World;
use crate::import::database::{Database, Row};
use crate::import::recording::Recording;
use crate::import::trace::{GroupKey, Membership, Process};

const TABLE: &str = "MPI_COMMUNICATORS";
/// A row for each communicator of each rank.
const MAX_ROWS: usize = 1 << 20;

fn key(row: &mut Row) -> Option<GroupKey> {
    row.number().zip(row.number())
}

/// Each rank knows only its own place in a communicator, so the groups come from all files together.
pub fn add_memberships(database: &Database, processes: &mut [Process]) -> Result<()> {
    let query = database.select(TABLE, "rank groupRoot groupRootUid localRank size");
    database.each(&format!("{query} LIMIT {MAX_ROWS}"), |row| {
        if let (rank @ Some(_), Some(key), Some(place), Some(size)) =
            (row.number(), key(row), row.number(), row.number())
            && let Some(process) = processes.iter_mut().find(|it| it.rank == rank)
        {
            process.least_ranks = process.least_ranks.max(size);
            process.memberships.push(Membership { key, place, size });
        }
        Ok(())
    })
}

#[derive(Clone)]
pub struct Communicator {
    pub id: CommunicatorId,
    members: Members,
}

impl Communicator {
    pub fn peer(&self, place: Option<i64>) -> Peer {
        place.and_then(|it| self.members.get(it.try_into().ok()?)).map_or(Peer::Nobody, Peer::Rank)
    }
}

/// What each handle stood for, from when on. MPI uses a handle again after it is freed.
pub struct Communicators(BTreeMap<(Option<i64>, NodeTime), Option<Communicator>>);

impl Communicators {
    pub fn read(tables: &Tables, world: &World, out: &mut Recording) -> Result<Communicators> {
        let (database, mut known) = (tables.database, BTreeMap::new());
        let rows = database.select(TABLE, "commHandle timestamp groupRoot groupRootUid rank");
        database.each(
            &format!("SELECT * FROM ({rows}) WHERE rank = {} LIMIT {MAX_ROWS}", out.rank()),
            |row| {
                let (handle, since) = (row.number(), tables.time(row).unwrap_or_default());
                let mut communicator = None;
                if let Some(((root, number), members)) =
                    key(row).and_then(|key| world.groups.get_key_value(&key))
                {
                    let id = out.communicator(format!("{number} of rank {root}"), members.clone())?;
                    communicator = Some(Communicator { id, members: members.clone() });
                }
                known.insert((handle, since), communicator);
                Ok(())
            },
        )?;

        // A program that has only ever used one communicator which it did not make is using the world.
        let mut others: Vec<Option<i64>> = Vec::new();
        for table in [mpi::MESSAGES, mpi::COLLECTIVES] {
            let handles = tables.select(table, "globalTid", "commHandle");
            database.each(&format!("SELECT DISTINCT commHandle FROM ({handles})"), |row| {
                let handle = row.number();
                let is_made =
                    known.range((handle, NodeTime(i64::MIN))..=(handle, NodeTime(i64::MAX))).next().is_some();
                if handle.is_some() && !is_made && others.len() < 2 && !others.contains(&handle) {
                    others.push(handle);
                }
                Ok(())
            })?;
        }
        if let [handle] = others[..] {
            let members = Members::range(0, world.size);
            let id = out.communicator("MPI_COMM_WORLD".into(), members.clone())?;
            known.insert((handle, NodeTime(0)), Some(Communicator { id, members }));
        }
        Ok(Communicators(known))
    }

    pub fn at(&self, handle: Option<i64>, time: NodeTime) -> Option<&Communicator> {
        self.0.range((handle, NodeTime(i64::MIN))..=(handle, time)).next_back()?.1.as_ref()
    }
}
