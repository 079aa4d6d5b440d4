//! The passes over single ranks, cut into shares that other processes can work out.

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::crew::{Crew, Lent, Split, Work};
use rankscope_trace::spill_file::Place;
use rankscope_trace::timeline::Rank;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::measure::gpu;
use crate::measure::rank_pass::RankFigures;
use crate::measure::window::Window;

#[derive(Serialize, Deserialize)]
pub struct RankPasses<'a> {
    step: u32,
    ranks: usize,
    window: Lent<'a, Window>,
    shares: usize,
}

/// The figures of each of a step's ranks.
pub fn gather(timeline: &Timeline, ranks: &[Rank], window: &Window, crew: Crew) -> Result<Vec<RankFigures>> {
    let mut figures = Vec::new();
    if let Some(&Rank { step, .. }) = ranks.first() {
        let passes = RankPasses { step, ranks: ranks.len(), window: Lent::Here(window), shares: crew.size() };
        crew.run(&passes, timeline, |mut share| {
            figures.append(&mut share);
            Ok(())
        })?;
    }
    Ok(figures)
}

impl Work for RankPasses<'_> {
    const NAME: &'static str = "ranks";
    type Database = Timeline;
    type Output = Vec<RankFigures>;

    fn split(&self) -> Split {
        Split::by_rank(self.ranks, self.shares)
    }

    fn work_out(&self, timeline: &Timeline, share: usize, _: Place) -> Result<Vec<RankFigures>> {
        let ranks = timeline.ranks_of(self.step);
        let (own, has_gpus) = (&ranks[self.split().part(share)], gpu::is_used(timeline, ranks));
        own.par_iter().map(|rank| RankFigures::of(timeline, rank, &self.window, has_gpus)).collect()
    }
}
