//! Which of a rank's threads matter.

use rankscope_trace::timeline::Rank;
use rankscope_trace::{StackId, State, Timeline};

use super::role;
use crate::measure::python::{self, Doing};

/// The first of its process, unless only another makes calls. A script's is that of the program that it runs.
pub fn main_thread(timeline: &Timeline, rank: &Rank) -> u32 {
    let callers = timeline
        .tracks(rank)
        .iter()
        .filter(|track| track.kind.is_message_passing())
        .filter_map(|it| it.thread);
    let placed = timeline.placement(rank).into_iter().flat_map(|it| &it.threads).map(|it| it.thread);
    let is_first = |&thread: &u32| thread == rank.pid;
    let caller = callers.clone().find(is_first).or(callers.min());
    caller.or_else(|| placed.clone().find(is_first)).or_else(|| placed.clone().next()).unwrap_or(rank.pid)
}

/// Whether a thread beside the main one is at work. A loader's worker is even while it waits for its data.
/// This walks the stack, so keep the answer for each id.
pub fn is_busy(timeline: &Timeline, stack: StackId, state: State) -> bool {
    state.is_on_cpu() && role::waiting(timeline, stack).is_none()
        || python::doing(timeline, stack) == Some(Doing::Fetch)
}
