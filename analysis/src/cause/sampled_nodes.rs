//! Sets the hosts' samples beside the graph.

use anyhow::Result;
use rankscope_trace::Sample;
use rustc_hash::FxHashMap;

use super::Subject;
use crate::graph::{Node, Side};
use crate::rank_index::RankIndex;

/// Visits each node on the hosts of some ranks, which are in order, with the samples of its own time in the window.
pub fn for_each(
    subject: &Subject,
    ranks: &[RankIndex],
    mut visit: impl FnMut(&Node, &[Sample]),
) -> Result<()> {
    let reader = |&rank: &RankIndex| (rank, subject.timeline.samples(&subject.ranks[rank]).peekable());
    let (mut readers, mut own) = (FxHashMap::from_iter(ranks.iter().map(reader)), Vec::new());
    let mut add = |node: &Node| -> Result<()> {
        let Some(samples) = readers.get_mut(&node.id.rank()) else { return Ok(()) };
        own.clear();
        while let Some(sample) = samples.next_if(|it| it.as_ref().map_or(true, |it| it.time < node.time)) {
            let sample = sample?;
            let is_own = sample.thread == node.thread && sample.time - node.began >= node.waited_ns();
            own.extend((is_own && subject.window.contains(sample.time)).then_some(sample));
        }
        visit(node, &own);
        Ok(())
    };
    let mut outcome = Ok(());
    subject.graph.by_lane(ranks, |node| {
        if node.id.side() == Side::Host && outcome.is_ok() {
            outcome = add(node);
        }
    })?;
    outcome
}
