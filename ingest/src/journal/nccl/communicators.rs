//! Which communicator each NCCL handle meant, and when.

use anyhow::Result;
use rankscope_spool::nccl::Membership;
use rankscope_trace::{CommunicatorId, Members, NodeTime, RankWriter};
use rustc_hash::FxHashMap;

use crate::handle_history::HandleHistory;

/// One of this process's memberships in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommunicatorRank {
    /// Each membership has its own, and the merge joins those that share a label.
    pub id: CommunicatorId,
    pub rank: u32,
    pub size: u32,
    pub device: Option<u32>,
    pub launch_order: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Communicators {
    /// By label and rank.
    ids: FxHashMap<(String, u32), CommunicatorId>,
    meanings: HandleHistory<Option<CommunicatorRank>>,
    /// Its rank in the first of the largest communicators.
    largest: Option<Membership>,
}

impl Communicators {
    /// `member` is `None` for a communicator whose making was not seen.
    pub fn define(
        &mut self,
        writer: &mut RankWriter,
        time: NodeTime,
        handle: u64,
        member: Option<Membership>,
    ) -> Result<()> {
        let membership = member.map(|member| self.join(writer, member)).transpose()?.flatten();
        if handle != 0 {
            self.meanings.define(handle, time, membership);
        }
        Ok(())
    }

    /// Also for gloo's groups. `None` for a membership that cannot be.
    pub fn join(&mut self, writer: &mut RankWriter, member: Membership) -> Result<Option<CommunicatorRank>> {
        let Membership { ref label, rank, size, device, launch_order } = member;
        if rank >= size || size as usize > Members::LIMIT {
            return Ok(None);
        }
        let id = match self.ids.get(&(label.clone(), rank)) {
            Some(&id) => id,
            None => writer.add_nccl_rank(label, rank, size)?,
        };
        self.ids.insert((label.clone(), rank), id);
        if size > self.largest.as_ref().map_or(1, |it| it.size) {
            self.largest = Some(member);
        }
        Ok(Some(CommunicatorRank { id, rank, size, device, launch_order }))
    }

    /// What a handle meant to a call that began at `time`.
    pub fn meaning(&self, handle: u64, time: NodeTime) -> Option<CommunicatorRank> {
        // A call's own clock may be this much behind the one by which its handle was just defined.
        const LEEWAY_NS: i64 = 1_000;
        *self.meanings.at(handle, NodeTime(time.0.saturating_add(LEEWAY_NS)))?
    }

    /// The process's rank in its largest communicator, if it has only one there. The first is often that
    /// of a pipeline stage or of a tensor-parallel group.
    pub fn world_rank(&self) -> Option<&Membership> {
        self.largest
            .as_ref()
            .filter(|member| self.ids.keys().filter(|(label, _)| *label == member.label).count() == 1)
    }
}
