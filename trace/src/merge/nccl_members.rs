//! Puts NCCL communicators together. A process knows only its own rank in one, and not who has the others.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::nccl::CommunicatorRank;
use crate::{Communicator, CommunicatorId, Members};

/// Those of one step, by label.
#[derive(Default)]
pub struct NcclMembers(FxHashMap<String, Known>);

struct Known {
    id: CommunicatorId,
    size: u32,
    /// For each of its ranks that was seen, the world rank.
    world_ranks: BTreeMap<u32, u32>,
}

impl NcclMembers {
    /// Notes who a member is, and returns its communicator's number, for which `all` may gain a row.
    pub fn add(
        &mut self,
        all: &mut Vec<Communicator>,
        label: &str,
        member: &CommunicatorRank,
        world_rank: u32,
    ) -> CommunicatorId {
        let known = self.0.entry(label.into()).or_insert_with(|| {
            let id = CommunicatorId(all.len() as u32 + 1);
            all.push(Communicator { id, label: label.into(), ..Communicator::default() });
            Known { id, size: member.size.min(Members::LIMIT as u32), world_ranks: BTreeMap::new() }
        });
        known.world_ranks.insert(member.rank, world_rank);
        known.id
    }

    /// Gives each communicator its members, once all of a step's `ranks` that were captured have been added.
    pub fn finish(&mut self, all: &mut [Communicator], ranks: u32) {
        for Known { id, size, world_ranks } in std::mem::take(&mut self.0).into_values() {
            // A rank that never came is the one that a hang report has to name.
            let is_world = size == ranks && world_ranks.iter().all(|(rank, world_rank)| rank == world_rank);
            let member = |rank| world_ranks.get(&rank).copied().or(is_world.then_some(rank));
            all[id.0 as usize - 1].members = (0..size).map(member).collect();
        }
    }
}
