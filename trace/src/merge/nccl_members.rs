//! Puts NCCL communicators together. A rank knows only its own seat in one, and not who has the others.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::nccl::Seat;
use crate::{Communicator, CommunicatorId, Members};

/// Those of one step, by label.
#[derive(Default)]
pub struct Seating(FxHashMap<String, Table>);

struct Table {
    id: CommunicatorId,
    size: u32,
    /// The world rank in each seat that was seen.
    taken: BTreeMap<u32, u32>,
}

impl Seating {
    /// Notes who has a seat, and returns its communicator's number, for which `all` may gain a row.
    pub fn seat(
        &mut self,
        all: &mut Vec<Communicator>,
        label: &str,
        seat: &Seat,
        world_rank: u32,
    ) -> CommunicatorId {
        let table = self.0.entry(label.into()).or_insert_with(|| {
            let id = CommunicatorId(all.len() as u32 + 1);
            all.push(Communicator { id, label: label.into(), ..Communicator::default() });
            Table { id, size: seat.size.min(Members::LIMIT as u32), taken: BTreeMap::new() }
        });
        table.taken.insert(seat.rank, world_rank);
        table.id
    }

    /// Gives each communicator its members, once all of a step's `ranks` that were captured are seated.
    pub fn finish(&mut self, all: &mut [Communicator], ranks: u32) {
        for Table { id, size, taken } in std::mem::take(&mut self.0).into_values() {
            // A rank that never came is the one that a hang report has to name.
            let is_world = size == ranks && taken.iter().all(|(seat, rank)| seat == rank);
            let member = |seat| taken.get(&seat).copied().or(is_world.then_some(seat));
            all[id.0 as usize - 1].members = (0..size).map(member).collect();
        }
    }
}
