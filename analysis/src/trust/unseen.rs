//! Why a rank is missing, or shows no calls.

use rankscope_trace::Timeline;
use rankscope_trace::timeline::{Step, Unseen};

/// The reasons that were noted for a rank of a step, or with `None` for any rank of the run.
pub fn reasons(timeline: &Timeline, rank: Option<(&Step, u32)>) -> Vec<String> {
    let is_about = |note: &&Unseen| {
        rank.is_none_or(|(step, rank)| {
            note.rank.is_none_or(|it| it == rank)
                && note.wall_ns.is_none_or(|time| nearest_step(timeline, time) == Some(step.step))
        })
    };
    let mut notes: Vec<&Unseen> = timeline.job.unseen.iter().filter(is_about).collect();
    // What the rank itself ran says more than what was found for all.
    if rank.is_some() && notes.iter().any(|note| note.rank.is_some()) {
        notes.retain(|note| note.rank.is_some());
    }
    let mut reasons: Vec<&str> = notes.iter().map(|note| note.reason.as_str()).collect();
    reasons.sort_unstable();
    reasons.dedup();
    reasons.truncate(3);
    reasons.into_iter().map(String::from).collect()
}

/// What a rank ran before the probe was lost. Notes for any rank are about programs that never had it.
pub fn own_reasons(timeline: &Timeline, step: &Step, rank: u32) -> Vec<String> {
    let is_own = |note: &Unseen| {
        note.rank == Some(rank)
            && note.wall_ns.and_then(|time| nearest_step(timeline, time)) == Some(step.step)
    };
    if timeline.job.unseen.iter().any(is_own) { reasons(timeline, Some((step, rank))) } else { Vec::new() }
}

fn nearest_step(timeline: &Timeline, wall_ns: i64) -> Option<u32> {
    let time_ns = wall_ns - timeline.job.start_wall_ns;
    let distance = |step: &&Step| (step.start_ns.0 - time_ns).max(time_ns - step.end_ns.0).max(0);
    Some(timeline.steps.iter().min_by_key(distance)?.step)
}
