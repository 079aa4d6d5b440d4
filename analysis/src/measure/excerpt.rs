//! Other tools' traces, which cover a few steps of a job that is under way, on clocks that nobody has pinged.

use anyhow::Result;
use rankscope_trace::timeline::{Outcome, Rank};
use rankscope_trace::{RunTime, Timeline};

/// So many events, or a hundredth of a rank's, are no stretch of work.
const FEW_EVENTS: usize = 8;

pub fn is_excerpt(timeline: &Timeline) -> bool {
    timeline.job.outcome == Outcome::Imported
}

/// A rank whose trace goes on long after all others with next to nothing in it, and where those end. One wrong
/// time does that, and nothing shows that the others were still there to wait.
pub fn overhang(timeline: &Timeline, ranks: &[&Rank], start: RunTime) -> Result<Option<(u32, RunTime)>> {
    let mut by_end = ranks.to_vec();
    by_end.sort_unstable_by_key(|rank| rank.end_ns);
    let [.., next, last] = by_end[..] else { return Ok(None) };
    if !is_excerpt(timeline) || next.end_ns <= start || 4 * (last.end_ns - next.end_ns) <= next.end_ns - start
    {
        return Ok(None);
    }
    let (mut all, mut late) = (0, 0);
    for event in timeline.events(last, |_| true) {
        (all, late) = (all + 1, late + usize::from(event?.1.end > next.end_ns));
    }
    let is_next_to_nothing = 4 * late < all && late <= FEW_EVENTS.max(all / 100);
    Ok(is_next_to_nothing.then_some((last.rank, next.end_ns)))
}
