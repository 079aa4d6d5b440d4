//! The passes over single ranks, cut into shares that other processes can work out.

use anyhow::{Context, Result, ensure};
use rankscope_trace::Timeline;
use rankscope_trace::timeline::Rank;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::measure::gpu;
use crate::measure::rank_pass::RankFigures;
use crate::measure::window::Window;

/// Gets the work order, which is the same for every share, and how many ranks there are to share. It
/// returns what [`work_out`] made of each share, in order.
pub type Delegate<'a> = &'a dyn Fn(&[u8], usize) -> Result<Vec<Vec<u8>>>;

#[derive(Serialize, Deserialize)]
struct Order {
    step: u32,
    window: Window,
}

/// One of `count` shares of some items. They are as even as can be, and in order.
pub fn part<T>(items: &[T], share: usize, count: usize) -> Result<&[T]> {
    ensure!(share < count, "there is no share {share} of {count}");
    Ok(&items[share * items.len() / count..(share + 1) * items.len() / count])
}

/// Works out one of `count` shares. The result is for the same build of rankscope alone.
pub fn work_out(timeline: &Timeline, order: &[u8], share: usize, count: usize) -> Result<Vec<u8>> {
    let Order { step, window } = postcard::from_bytes(order).context("the work order is damaged")?;
    let ranks = timeline.ranks_of(step);
    let own = part(ranks, share, count)?;
    Ok(postcard::to_stdvec(&here(timeline, own, &window, gpu::is_used(timeline, ranks))?)?)
}

/// The figures of each rank.
pub(crate) fn gather(
    timeline: &Timeline,
    ranks: &[Rank],
    window: &Window,
    delegate: Option<Delegate>,
) -> Result<Vec<RankFigures>> {
    let Some((delegate, first)) = delegate.zip(ranks.first()) else {
        return here(timeline, ranks, window, gpu::is_used(timeline, ranks));
    };
    let order = postcard::to_stdvec(&Order { step: first.step, window: window.clone() })?;
    let mut figures = Vec::new();
    for share in delegate(&order, ranks.len())? {
        figures
            .extend(postcard::from_bytes::<Vec<RankFigures>>(&share).context("a task's result is damaged")?);
    }
    ensure!(
        figures.len() == ranks.len(),
        "the tasks' results are of {} ranks, not {}",
        figures.len(),
        ranks.len()
    );
    Ok(figures)
}

fn here(timeline: &Timeline, ranks: &[Rank], window: &Window, has_gpus: bool) -> Result<Vec<RankFigures>> {
    ranks.par_iter().map(|rank| RankFigures::of(timeline, rank, window, has_gpus)).collect()
}
