//! What a match says about the order of times, and how far that can be trusted.

use serde::{Deserialize, Serialize};

use super::rank_clocks::{RankClocks, RankNodes};
use crate::clock::{Coincidences, Evidence};
use crate::matching::{Library, Match, Matched, Moment, Part};
use crate::{NodeTime, Role};

/// A rank and a time on its node, then another that is known to have come later.
pub type Order = [(u32, Moment); 2];

/// What a match rests on, from the surest on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Basis {
    /// MPI calls, or NCCL's collectives on a known communicator.
    Calls,
    /// NCCL's sends and receives. They have no tags, so one that a trace begins without shifts all the rest.
    NcclMessages,
    /// Only the names and order of kernels, which may have had nothing to do with each other.
    Names,
}

impl Basis {
    pub const ALL: [Basis; 3] = [Basis::Calls, Basis::NcclMessages, Basis::Names];

    #[inline]
    pub fn of(found: &Match) -> Basis {
        match found {
            Match::Message(Library::Nccl, _) => Basis::NcclMessages,
            Match::Collective(_, instance) if instance.communicator.is_none() => Basis::Names,
            _ => Basis::Calls,
        }
    }
}

/// What the matches of one [`Basis`] say about the clocks.
#[derive(Serialize, Deserialize)]
pub struct Clues {
    pub orders: Evidence,
    /// Orders that ran backward under a fit.
    pub broken: Evidence,
    /// From the ends of collectives, which fall almost together.
    pub ends: Evidence,
}

impl Default for Clues {
    fn default() -> Clues {
        Clues { orders: Evidence::default(), broken: Evidence::in_detail(), ends: Evidence::default() }
    }
}

impl Clues {
    pub fn evidence(&self) -> [&Evidence; 2] {
        [&self.orders, &self.broken]
    }
}

/// Gathers [`Clues`], by [`Basis`].
#[derive(Default)]
pub struct Learner([(Evidence, Coincidences); 3]);

impl Learner {
    /// Takes in what a match says about the clocks.
    pub fn learn(&mut self, nodes: &RankNodes, clocks: &mut RankClocks, found: &Match) {
        let (orders, ends) = &mut self.0[Basis::of(found) as usize];
        if let Match::Collective(_, instance) = found
            && instance.role == Role::AllToAll
            && let Some(hub) = instance.parts.iter().min_by_key(|part| part.rank)
        {
            for part in &instance.parts {
                let (here, there) = (NodeTime(hub.leave.ns), NodeTime(part.leave.ns));
                ends.observe(nodes.of(hub.rank), here, nodes.of(part.rank), there);
            }
        }
        for_each_order(found, clocks, |_, [(from, before), (to, after)]| {
            orders.observe(nodes.of(from), NodeTime(before.ns), nodes.of(to), NodeTime(after.ns));
        });
    }

    pub fn finish(self) -> [Clues; 3] {
        self.0.map(|(orders, ends)| Clues { orders, ends: ends.into_evidence(), ..Clues::default() })
    }
}

/// Visits what a match says about the order of times.
///
/// An all-to-all collective has too many pairs of which one entered before the other left. So only those
/// with one hub are visited, and that of the last in and the first out: if any runs backward, that one does.
#[inline]
pub fn for_each_order(found: &Match, clocks: &mut RankClocks, mut visit: impl FnMut(&mut RankClocks, Order)) {
    let instance = match found {
        // NCCL need not tell the receiver of nothing.
        Match::Message(Library::Nccl, Matched { bytes: Some(0), .. }) => return,
        Match::Message(_, Matched { channel, sent, received, .. }) => {
            return visit(clocks, [(channel.sender, *sent), (channel.receiver, *received)]);
        }
        Match::Collective(library, it) if *library == Library::Mpi || it.role == Role::AllToAll => it,
        // In real traces, ranks leave NCCL's other collectives before the last one enters.
        _ => return,
    };
    let order = |first: &Part, second: &Part| [(first.rank, first.enter), (second.rank, second.leave)];
    let parts = || instance.parts.iter();
    let root = parts().find(|part| Some(part.rank) == instance.root);
    match (instance.role, root, parts().min_by_key(|part| part.rank)) {
        (Role::OneToAll, Some(root), _) => parts().for_each(|part| visit(clocks, order(root, part))),
        (Role::AllToOne, Some(root), _) => parts().for_each(|part| visit(clocks, order(part, root))),
        (Role::AllToAll, _, Some(hub)) => {
            for part in parts() {
                visit(clocks, order(hub, part));
                visit(clocks, order(part, hub));
            }
            let last_in = parts().max_by_key(|part| clocks.align(part.rank, part.enter));
            let first_out = parts().min_by_key(|part| clocks.align(part.rank, part.leave));
            visit(clocks, order(last_in.unwrap_or(hub), first_out.unwrap_or(hub)));
        }
        _ => {}
    }
}
