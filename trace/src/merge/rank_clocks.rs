//! The nodes of a step's ranks, and their clocks as they have been fitted so far.

use serde::{Deserialize, Serialize};

use crate::clock::{ClockModel, Line};
use crate::matching::Moment;
use crate::{NodeTime, RunTime};

/// By world rank, its node.
#[derive(Serialize, Deserialize)]
pub struct RankNodes(pub Vec<usize>);

impl RankNodes {
    /// The node of a rank that took part in a match.
    pub fn of(&self, rank: u32) -> usize {
        self.0.get(rank as usize).copied().unwrap_or_default()
    }
}

/// By world rank, the clock of its node.
#[derive(Clone)]
pub struct RankClocks(Vec<(Line, ClockModel)>);

impl RankClocks {
    /// `clocks` are by node.
    pub fn new(nodes: &RankNodes, clocks: &[ClockModel]) -> RankClocks {
        RankClocks(nodes.0.iter().map(|&node| (Line::default(), clocks[node].clone())).collect())
    }

    #[inline]
    pub fn align(&mut self, rank: u32, moment: Moment) -> RunTime {
        let (line, clock) = &mut self.0[rank as usize];
        clock.align_near(line, NodeTime(moment.ns))
    }
}
