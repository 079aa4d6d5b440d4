//! When each rank, or any that it depends on, last got anywhere.

use std::collections::hash_map::Entry;

use rankscope_trace::RunTime;
use rankscope_trace::timeline::Pending;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ending::position::{Position, State};
use crate::ending::wait::{Site, Wait};
use crate::findings::thresholds::LEAST_HANG_NS;

/// For a rank that may be working at this moment.
const NOW: RunTime = RunTime(i64::MAX);

pub struct Progress {
    /// By rank: the latest progress of itself, and of those that it waits for directly or through others.
    reach: FxHashMap<u32, RunTime>,
    /// The latest of any rank.
    anyone: RunTime,
}

impl Progress {
    /// A piece of GPU work that does end takes at most `limit_ns`.
    pub fn of(positions: &[Position], limit_ns: i64) -> Progress {
        let waiting = positions.iter().filter(|position| matches!(position.state, State::Inside(_)));
        let first_wait = waiting.filter_map(|position| position.progressed).min();
        let mut own: Vec<(RunTime, u32)> = positions
            .iter()
            .map(|position| (latest(position, first_wait, limit_ns), position.rank))
            .collect();
        own.sort_unstable_by(|a, b| b.cmp(a));
        let anyone = own.first().map_or(NOW, |&(time, _)| time);

        let present: FxHashSet<u32> = positions.iter().map(|position| position.rank).collect();
        let mut waiters: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
        let mut open_ended = Vec::new();
        for position in positions {
            let State::Inside(wait) = &position.state else { continue };
            wait.awaited.iter().for_each(|&other| waiters.entry(other).or_default().push(position.rank));
            if may_need_anyone(wait) || wait.awaited.iter().any(|other| !present.contains(other)) {
                open_ended.push((anyone, position.rank));
            }
        }

        // From the latest down, so that the first time to reach a rank is the one that it keeps.
        let mut reach = FxHashMap::default();
        for (time, source) in open_ended.into_iter().chain(own) {
            let mut reached = vec![source];
            while let Some(rank) = reached.pop() {
                if let Entry::Vacant(entry) = reach.entry(rank) {
                    entry.insert(time);
                    reached.extend(waiters.get(&rank).into_iter().flatten());
                }
            }
        }
        Progress { reach, anyone }
    }

    /// For how long, when a rank's data ends, neither it nor any that it depends on had got anywhere.
    pub fn stalled_ns(&self, position: &Position) -> i64 {
        position.end - self.reach[&position.rank].min(position.end)
    }

    /// The same for all ranks, whether it depends on them or not.
    pub fn all_stalled_ns(&self, position: &Position) -> i64 {
        position.end - self.anyone.min(position.end)
    }
}

/// Whether `awaited` may lack a rank that it waits for.
fn may_need_anyone(wait: &Wait) -> bool {
    wait.site != Site::GpuWork
        && (wait.is_partly_known || wait.awaited.is_empty() || wait.awaited.len() >= Pending::MOST_AWAITED)
}

fn latest(position: &Position, first_wait: Option<RunTime>, limit_ns: i64) -> RunTime {
    let Some(progressed) = position.progressed else { return NOW };
    match &position.state {
        State::Inside(wait) => {
            RunTime(progressed.0.saturating_add(wait.other_pieces.saturating_mul(limit_ns)))
        }
        // It has come back from pauses as long as this one, and has done so while others waited.
        State::Outside
            if position.end - progressed < position.longest_pause_ns * 3 / 2
                && first_wait.is_some_and(|began| progressed - began > LEAST_HANG_NS / 4) =>
        {
            NOW
        }
        _ => progressed,
    }
}
