//! Copies rank databases into the timeline one at a time, giving strings, communicators and GPUs
//! numbers that hold across ranks.

use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::nccl_members::NcclMembers;
use crate::cpu::CpuMerge;
use crate::rank_file::{RankContent, StoredBlock};
use crate::storage::strings::Strings;
use crate::storage::table;
use crate::timeline::{EventStore, FORMAT, RankIds, TrackRow};
use crate::{Communicator, CommunicatorId, Gpu, Members, ProcessInfo, RankFile, Track, readings};

/// To open a rank database takes longer than to copy a short one, so some are opened side by side. Each is a file
/// descriptor, of which a login node with hundreds of cores may allow 1,024.
const OPEN_AT_ONCE: usize = 16;

/// What ranks share.
#[derive(Default)]
pub struct Copied {
    pub strings: Strings,
    /// Number `n` is at index `n - 1`.
    pub communicators: Vec<Communicator>,
    pub gpus: Vec<Gpu>,
    /// How many events each rank has.
    pub events: Vec<u64>,
    devices: FxHashMap<String, u32>,
    /// Those of the current step, in order of creation.
    siblings: FxHashMap<Kinship, Vec<CommunicatorId>>,
    nccl_members: NcclMembers,
    tracks: u32,
}

/// The timeline as far as it has been copied, which is all that the matching reads.
pub struct Source {
    pub store: EventStore,
    pub strings: Strings,
    pub communicators: Vec<Communicator>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Source> {
        let connection = FORMAT.open(path)?;
        let ranks: u32 = connection.query_row("SELECT count(*) FROM rank_ids", [], |row| row.get(0))?;
        let (strings, communicators) =
            (Strings::read(&connection)?, table::read(&connection, "communicators")?);
        Ok(Source { store: EventStore::load(connection, ranks as usize)?, strings, communicators })
    }
}

/// Parent, label and groups. Every member makes the communicators that share these in one order.
type Kinship = (CommunicatorId, String, Members, Members);

pub fn copy(steps: &[Vec<RankFile>], connection: &Connection, progress: &dyn Fn(u64)) -> Result<Copied> {
    let (mut copied, mut rank_id) = (Copied::default(), 0);
    let mut cpu = CpuMerge::create(connection)?;
    connection.execute_batch(readings::SCHEMA)?;
    connection.execute_batch("CREATE INDEX reading_blocks_by_rank ON reading_blocks (rank_id)")?;
    connection.execute_batch("CREATE INDEX reading_blocks_by_node ON reading_blocks (node)")?;
    for files in steps {
        copied.siblings.clear();
        let open =
            |some: &[RankFile]| Vec::from_par_iter(some.par_iter().map(|it| RankContent::open(&it.path)));
        for (file, content) in files.iter().zip(files.chunks(OPEN_AT_ONCE).flat_map(open)) {
            content
                .and_then(|content| copied.add(rank_id, (file, content), connection, &mut cpu))
                .with_context(|| format!("cannot merge {}", file.path.display()))?;
            rank_id += 1;
            progress(rank_id as u64);
        }
        copied
            .nccl_members
            .finish(&mut copied.communicators, files.first().map_or(0, |file| file.process.ranks));
    }
    table::write(connection, "communicators", &copied.communicators)?;
    cpu.finish(connection)?;
    copied.strings.write(connection)?;
    Ok(copied)
}

impl Copied {
    fn add(
        &mut self,
        rank_id: usize,
        (file, content): (&RankFile, RankContent),
        connection: &Connection,
        cpu: &mut CpuMerge,
    ) -> Result<()> {
        let strings = content.strings.iter().map(|text| self.strings.intern(text).0).collect();
        let communicators = self.identify(&content, file.process.rank);
        let with_local_peers = content.nccl_ranks.iter().map(|member| member.communicator.0).collect();
        table::write(connection, "rank_ids", [RankIds { strings, communicators, with_local_peers }])?;
        cpu.add(rank_id, (&content.connection, &content.strings), (connection, &mut self.strings))?;
        readings::copy(&content.connection, connection, Some(rank_id), None)?;

        let first_track = self.tracks + 1;
        for track in &content.tracks {
            let device = track.device.map(|device| self.device(&file.process, device));
            table::write(connection, "tracks", [TrackRow { rank_id, track: Track { device, ..*track } }])?;
            self.tracks += 1;
        }
        let mut insert = connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?;
        self.events.push(0);
        content.for_each_block(|StoredBlock { track, first, last, events, data }| {
            insert.execute((first_track + track, first.0, last.0, events, data))?;
            self.events[rank_id] += u64::from(events);
            Ok(())
        })
    }

    /// The timeline's number for each of a rank's own, zero included.
    fn identify(&mut self, content: &RankContent, world_rank: u32) -> Vec<u32> {
        let mut ids = vec![0];
        let mut made: FxHashMap<Kinship, usize> = FxHashMap::default();
        let mut nccl_ranks = content.nccl_ranks.iter().peekable();
        for communicator in &content.communicators {
            if let Some(member) = nccl_ranks.next_if(|member| member.communicator == communicator.id) {
                ids.push(
                    self.nccl_members.add(&mut self.communicators, &communicator.label, member, world_rank).0,
                );
                continue;
            }
            let parent = CommunicatorId(ids.get(communicator.parent.0 as usize).copied().unwrap_or(0));
            let (mut members, mut remote) = (communicator.members.clone(), communicator.remote.clone());
            // Each side of an intercommunicator calls the other one remote.
            if !remote.is_empty() && remote < members {
                std::mem::swap(&mut members, &mut remote);
            }
            let kinship = (parent, communicator.label.clone(), members, remote);
            let place = *made.entry(kinship.clone()).and_modify(|earlier| *earlier += 1).or_default();
            let siblings = self.siblings.entry(kinship.clone()).or_default();
            if place == siblings.len() {
                let (id, (parent, label, members, remote)) =
                    (CommunicatorId(self.communicators.len() as u32 + 1), kinship);
                self.communicators.push(Communicator { id, parent, label, members, remote });
                siblings.push(id);
            }
            ids.push(siblings[place].0);
        }
        ids
    }

    /// Every rank calls its own GPU device 0, so only the UUID tells whether two share one.
    fn device(&mut self, process: &ProcessInfo, own: u32) -> u32 {
        let unknown =
            || Gpu { uuid: format!("unknown-{}-{}-{own}", process.host, process.pid), ..Gpu::default() };
        let gpu = process.gpus.iter().find(|gpu| gpu.device == own).cloned().unwrap_or_else(unknown);
        *self.devices.entry(gpu.uuid.clone()).or_insert_with(|| {
            let device = self.gpus.len() as u32;
            self.gpus.push(Gpu { device, node: process.host.clone(), ..gpu });
            device
        })
    }
}
