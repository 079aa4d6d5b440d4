//! Whether a rank does something while all the others are in MPI or NCCL.

use anyhow::Result;

use super::super::Subject;
use crate::graph::{ActivityId, Side};
use crate::math::intervals::Intervals;
use crate::rank_index::RankIndex;

/// Of more stretches than this, an even sample is taken.
const MOST_STRETCHES: usize = 1 << 16;

/// The share of the other ranks that are blocked, on average, while a host is at some activities.
pub fn others_blocked(subject: &Subject, rank: RankIndex, activities: &[ActivityId]) -> Result<f64> {
    let Subject { graph, window, .. } = *subject;
    // Each with its start and end within the window.
    let (mut stretches, mut seen, mut stride) = (Vec::new(), 0, 1);
    graph.by_lane(&[rank], |node| {
        if activities.contains(&node.activity) && node.id.side() == Side::Host && node.span_ns > 0 {
            stretches.extend((seen % stride == 0).then_some((node.at_ns - node.span_ns, node.at_ns)));
            seen += 1;
        }
        if stretches.len() == MOST_STRETCHES {
            (stretches, stride) = (stretches.iter().copied().step_by(2).collect(), 2 * stride);
        }
    })?;
    let mut sums = vec![0];
    stretches.iter().for_each(|(start, end)| sums.push(sums[sums.len() - 1] + end - start));
    let before = |time| {
        let ns = window.passed(time);
        let ended = stretches.partition_point(|&(_, end)| end <= ns);
        sums[ended] + stretches.get(ended).map_or(0, |&(start, _)| (ns - start).max(0))
    };

    let mut blocked: Vec<Intervals> = (0..graph.rank_count).map(|_| Intervals::default()).collect();
    let mut blocked_ns = 0.0;
    graph.by_lane(&subject.others(&[rank]), |node| {
        if node.is_blocked {
            let own = &mut blocked[node.id.rank()];
            blocked_ns += own.add(node.began, node.time, |from, to| before(to) - before(from)) as f64;
            own.keep_latest(256);
        }
    })?;
    Ok(blocked_ns / (sums[sums.len() - 1].max(1) as f64 * (subject.seen.len() - 1) as f64))
}
