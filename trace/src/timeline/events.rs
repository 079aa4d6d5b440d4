//! The blocks of a timeline, and an index of them by rank, track and time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::{RankIds, TrackRow};
use crate::storage::table;
use crate::{Communicator, Event, Members, NodeTime, Operation, Peer, Skip, StringId, Track};

/// The blocks of a timeline, and an index of them. Clones share both.
#[derive(Clone)]
pub(crate) struct EventStore(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    ranks: Vec<StoredRank>,
}

struct StoredRank {
    ids: RankIds,
    /// By the rank's own number for a communicator, its members if peers must be looked up in them.
    local_members: Vec<Option<Arc<Members>>>,
    tracks: Vec<Track>,
    /// In order of their first start.
    blocks: Vec<Block>,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub row: i64,
    /// Its place among the rank's tracks.
    pub track: u32,
    pub first: NodeTime,
    pub last: NodeTime,
}

impl EventStore {
    pub fn load(connection: Connection, rank_count: usize) -> Result<EventStore> {
        let communicators: Vec<Communicator> = table::read(&connection, "communicators")?;
        let members: Vec<Arc<Members>> = communicators.into_iter().map(|it| Arc::new(it.members)).collect();
        let index = |ids: RankIds| {
            let members_of = |(own, &id): (u32, &u32)| {
                ids.with_local_peers.binary_search(&own).ok()?;
                members.get((id as usize).checked_sub(1)?).cloned()
            };
            let local_members = (0..).zip(&ids.communicators).map(members_of).collect();
            StoredRank { ids, local_members, tracks: Vec::new(), blocks: Vec::new() }
        };
        let mut ranks: Vec<StoredRank> =
            table::read(&connection, "rank_ids")?.into_iter().map(index).collect();
        ensure!(ranks.len() == rank_count, "its table `rank_ids` is damaged");
        let tracks: Vec<TrackRow> = table::read(&connection, "tracks")?;
        let mut owners = Vec::new();
        for row in &tracks {
            let own = &mut ranks.get_mut(row.rank_id).context("a track belongs to no rank")?.tracks;
            owners.push((row.rank_id, own.len() as u32));
            own.push(row.track);
        }
        let sql = "SELECT rowid, track, first_ns, last_ns FROM blocks ORDER BY first_ns, rowid";
        table::for_each_row(&connection, sql, |row| {
            let owner = owners.get((row.get::<_, u32>(1)? as usize).wrapping_sub(1));
            let &(rank, track) = owner.context("a block belongs to no track")?;
            ranks[rank].blocks.push(Block { row: row.get(0)?, track, first: row.get(2)?, last: row.get(3)? });
            Ok(())
        })?;
        Ok(EventStore(Arc::new(Shared { connection: Mutex::new(connection), ranks })))
    }

    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tracks(&self, rank: usize) -> &[Track] {
        &self.0.ranks[rank].tracks
    }

    /// The latest end on each of a rank's tracks.
    pub fn track_ends(&self, rank: usize) -> BTreeMap<Track, NodeTime> {
        let mut ends = BTreeMap::new();
        for block in &self.0.ranks[rank].blocks {
            let end = ends.entry(self.tracks(rank)[block.track as usize]).or_insert(block.last);
            *end = block.last.max(*end);
        }
        ends
    }

    /// The blocks that `wanted` picks by track, first start and last end, the latest to begin first.
    pub(super) fn blocks(
        &self,
        rank: usize,
        wanted: impl Fn(&Track, NodeTime, NodeTime) -> bool,
    ) -> Vec<Block> {
        let StoredRank { tracks, blocks, .. } = &self.0.ranks[rank];
        let blocks = blocks.iter().rev().filter(|it| wanted(&tracks[it.track as usize], it.first, it.last));
        blocks.copied().collect()
    }

    /// Changes a rank's own numbers for strings and communicators to the timeline's.
    #[inline(always)]
    pub(super) fn translate<Time>(&self, rank: usize, event: &mut Event<Time>) {
        let strings = &self.0.ranks[rank].ids.strings;
        for id in [&mut event.name, &mut event.site, &mut event.details] {
            *id = StringId(strings.get(id.0 as usize).copied().unwrap_or(0));
        }
        event.operations.iter_mut().for_each(|operation| self.translate_operation(rank, operation));
    }

    /// The same for one operation.
    #[inline(always)]
    pub fn translate_operation(&self, rank: usize, operation: &mut Operation) {
        let StoredRank { ids, local_members, .. } = &self.0.ranks[rank];
        if let (Peer::Rank(local_rank), Some(Some(members))) =
            (operation.peer, local_members.get(operation.communicator.0 as usize))
        {
            operation.peer = members.get(local_rank as usize).map_or(Peer::Nobody, Peer::Rank);
        }
        operation.communicator.0 =
            ids.communicators.get(operation.communicator.0 as usize).copied().unwrap_or(0);
    }

    /// A rank's skips, with the timeline's numbers for their communicators.
    pub fn translate_skips(&self, rank: usize, skips: &[Skip]) -> Vec<Skip> {
        let mut skips = skips.to_vec();
        for skipped in skips.iter_mut().flat_map(|skip| &mut skip.operations) {
            self.translate_operation(rank, &mut skipped.operation);
        }
        skips
    }

    pub fn data(&self, table: &str, row: i64) -> Result<Vec<u8>> {
        let sql = format!("SELECT data FROM {table} WHERE rowid = ?");
        Ok(self.connection().prepare_cached(&sql)?.query_row([row], |row| row.get(0))?)
    }
}

/// The items of a list, or else its one error.
pub(crate) fn each<T>(list: Result<Vec<T>>) -> impl Iterator<Item = Result<T>> {
    let (items, error) = list.map_or_else(|error| (Vec::new(), Some(error)), |items| (items, None));
    items.into_iter().map(Ok).chain(error.map(Err))
}
