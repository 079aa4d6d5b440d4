//! Ranks that are stuck, and the ranks or the deadlock that they are stuck on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use crate::ending::gpu_position::longest_ended_ns;
use crate::ending::position::{Position, State, summarise};
use crate::ending::progress::Progress;
use crate::ending::wait::{Site, Wait};
use crate::findings::thresholds::LEAST_HANG_NS;
use crate::measure::python::{self, life};
use crate::measure::rank_time::RankTime;
use crate::{Evidence, Finding, Name, PositionGroup, Whereabouts};

/// The evidence of a hang, whose length is the saving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hang {
    /// Where all the ranks are.
    pub positions: Vec<PositionGroup>,
    /// Ranks that each wait for the next, and the last for the first. Empty unless it is a deadlock.
    pub cycle: Vec<u32>,
    /// What those that cause it are stuck in.
    pub site: Site,
    /// A rank that causes it, and the line of Python that it was last seen at.
    pub last_seen: Option<(u32, String)>,
    /// The run directory as a word for a shell, if the job still runs.
    pub running_in: Option<String>,
}

type Waits<'a> = BTreeMap<u32, &'a Wait>;

/// A rank that waits, and for how long it has got nowhere.
struct Stalled<'a> {
    position: &'a Position,
    wait: &'a Wait,
    for_ns: i64,
}

/// How long is too long for this job.
pub fn limit_ns(timeline: &Timeline, times: &[RankTime], positions: &[Position]) -> Result<i64> {
    let given_up = times.iter().flat_map(|time| &time.rank.skips).map(|skip| skip.longest_ns);
    let mut limit_ns =
        times.iter().map(|it| it.last_call.longest_ns).chain(given_up).fold(LEAST_HANG_NS, i64::max);
    let is_on_gpu = |it: &Position| matches!(&it.state, State::Inside(wait) if wait.site != Site::Mpi);
    if let Some(time) = times.first().filter(|_| positions.iter().any(is_on_gpu)) {
        limit_ns = limit_ns.max(longest_ended_ns(timeline, timeline.ranks_of(time.rank.step))?);
    }
    Ok(limit_ns)
}

/// The ranks that have been silent for as long as in a hang, but may be getting through their GPU's queue.
pub fn in_doubt(limit_ns: i64, positions: &[Position]) -> Vec<u32> {
    let has_queue = |it: &Position| matches!(&it.state, State::Inside(wait) if wait.other_pieces > 0);
    positions.iter().filter(|it| has_queue(it) && it.for_ns >= Some(limit_ns)).map(|it| it.rank).collect()
}

pub fn find(limit_ns: i64, positions: &[Position]) -> Option<Finding> {
    let progress = Progress::of(positions, limit_ns);
    let lasting = |least_ns| longer_than(least_ns, limit_ns, positions, &progress);
    // A deadlock will not end, however long other calls have taken.
    lasting(limit_ns).or_else(|| lasting(LEAST_HANG_NS).filter(Finding::is_deadlock))
}

/// A hang by the user's timeout, where the rest of the job has stopped too or can never finish.
pub fn standstill(limit_ns: i64, timeout_ns: i64, positions: &[Position]) -> Option<Finding> {
    let progress = Progress::of(positions, limit_ns);
    let is_still = positions.iter().any(|position| progress.all_stalled_ns(position) >= timeout_ns);
    longer_than(timeout_ns, limit_ns, positions, &progress).filter(|hang| is_still || hang.is_deadlock())
}

fn longer_than(least_ns: i64, limit_ns: i64, positions: &[Position], progress: &Progress) -> Option<Finding> {
    // A wait counts from the last progress of those that it depends on, unless the program itself gave up.
    let inside = || {
        positions.iter().filter_map(|position| {
            let (wait, for_ns) = position.stuck(limit_ns)?;
            let for_ns = if wait.is_aborted { for_ns } else { for_ns.min(progress.stalled_ns(position)) };
            Some(Stalled { position, wait, for_ns })
        })
    };
    // The program's own timeout says what is too long for it.
    let is_stuck =
        |rank: &Stalled| rank.for_ns >= if rank.wait.is_aborted { LEAST_HANG_NS } else { least_ns };
    let longest = inside().filter(is_stuck).max_by_key(|rank| rank.for_ns)?;
    let length_ns = if longest.wait.other_pieces > 0 { longest.position.for_ns? } else { longest.for_ns };

    // A rank that has only just entered a call is passing through, and waits for nobody.
    let waits: Waits = inside()
        .filter(|rank| rank.for_ns >= least_ns.min(LEAST_HANG_NS) / 4)
        .map(|rank| (rank.position.rank, rank.wait))
        .collect();
    let (mut causes, cycle) = causes(&waits);
    let by_itself = inside().filter(|rank| rank.wait.site == Site::GpuWork && is_stuck(rank));
    causes.extend(by_itself.map(|rank| rank.position.rank));
    let own_call = causes.iter().find_map(|rank| waits.get(rank).filter(|wait| wait.site != Site::GpuQueue));
    let Wait { call, site, .. } = own_call.map_or(longest.wait, |wait| wait);
    let is_open_question = causes.is_empty() && !in_doubt(limit_ns, positions).is_empty();
    let evidence = Evidence::Hang(Hang {
        positions: summarise(positions),
        cycle,
        last_seen: None,
        running_in: None,
        site: if is_open_question { Site::GpuQueue } else { *site },
    });
    let place = (!call.is_empty()).then(|| Name::Given(call.clone()));
    Some(Finding::new(evidence, causes.into_iter().collect(), place, length_ns))
}

/// A dump is of a job that has stopped, so whatever is open is stuck.
pub fn in_dumps(positions: &[Position]) -> Option<Finding> {
    let waits: Waits = positions
        .iter()
        .filter_map(|it| if let State::Inside(wait) = &it.state { Some((it.rank, wait)) } else { None })
        .collect();
    let (mut causes, cycle) = causes(&waits);
    let is_astray = |it: &&Position| matches!(&it.whereabouts, Whereabouts::Dumped(Some(open)) if open.differs || open.awaited.is_empty() && !open.finished.is_empty());
    causes.extend(positions.iter().filter(is_astray).map(|it| it.rank));
    // What most ranks wait in is often only the far end of a chain.
    let is_next_to_cause = |wait: &&&Wait| wait.awaited.iter().any(|rank| causes.contains(rank));
    let own = causes.iter().find_map(|rank| waits.get(rank));
    let place =
        Name::Given(own.or(waits.values().find(is_next_to_cause)).or(waits.values().next())?.call.clone());
    let mut groups = summarise(positions);
    let is_beside_cause = |rank: &u32| waits.get(rank).is_some_and(|wait| is_next_to_cause(&wait));
    groups.sort_by_key(|group| (!causes.contains(&group.ranks[0]), !is_beside_cause(&group.ranks[0])));
    let hang = Hang { positions: groups, cycle, site: Site::Dump, last_seen: None, running_in: None };
    Some(Finding::new(Evidence::Hang(hang), causes.into_iter().collect(), Some(place), 0))
}

/// Adds where to look: the run, and the line of Python that the first rank to blame was last seen at, unless it waits too.
pub fn with_last_line(timeline: &Timeline, ranks: &[Rank], mut finding: Finding) -> Result<Finding> {
    let Evidence::Hang(hang) = &mut finding.evidence else { return Ok(finding) };
    hang.running_in.clone_from(&timeline.job.running_in);
    let is_outside = |rank: &&Rank| {
        let mut outside =
            hang.positions.iter().filter(|it| matches!(it.whereabouts, Whereabouts::Outside(_)));
        finding.ranks.contains(&rank.rank) && outside.any(|it| it.ranks.contains(&rank.rank))
    };
    if let Some(rank) = ranks.iter().find(is_outside).filter(|_| python::is_used(timeline)) {
        let frames = life::last_own_frames(timeline, rank)?;
        hang.last_seen = frames.last().map(|frame| (rank.rank, frame.to_string()));
        finding.path = frames.iter().map(|frame| frame.function.into()).collect();
    }
    Ok(finding)
}

/// The ranks at the ends of the chains of waiting, or in their cycles, and the first of those cycles.
fn causes(waits: &Waits) -> (BTreeSet<u32>, Vec<u32>) {
    let awaited: BTreeSet<u32> = waits.values().flat_map(|wait| &wait.awaited).copied().collect();
    let mut causes: BTreeSet<u32> =
        awaited.into_iter().filter(|rank| waits.get(rank).is_none_or(|it| it.awaited.is_empty())).collect();
    let cycles = cycles(waits);
    for cycle in &cycles {
        // Those who are in a collective are where they should be, if anybody is somewhere else.
        let astray: Vec<u32> = cycle.iter().copied().filter(|rank| !waits[rank].is_collective).collect();
        causes.extend(if astray.is_empty() { cycle } else { &astray });
    }
    (causes, cycles.into_iter().next().unwrap_or_default())
}

/// Cycles of ranks that could not go on even if everybody else did their part.
fn cycles(waits: &Waits) -> Vec<Vec<u32>> {
    let mut locked: BTreeSet<u32> = waits.keys().copied().collect();
    let mut waiters: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (&rank, wait) in waits {
        wait.awaited.iter().for_each(|&other| waiters.entry(other).or_default().push(rank));
    }
    let mut to_check: Vec<u32> = locked.iter().copied().collect();
    while let Some(rank) = to_check.pop() {
        let (wait, is_free) = (waits[&rank], |other: &u32| !locked.contains(other));
        let can_go =
            wait.awaited.iter().all(is_free) || wait.needs_only_one && wait.awaited.iter().any(is_free);
        if can_go && locked.remove(&rank) {
            to_check.extend(waiters.get(&rank).into_iter().flatten());
        }
    }

    // Every rank that is left waits for another that is left, so following them ends in a cycle.
    let (mut cycles, mut visited) = (Vec::new(), BTreeSet::new());
    for &first in &locked {
        let (mut path, mut next) = (Vec::new(), Some(first));
        while let Some(rank) = next.filter(|&rank| visited.insert(rank)) {
            path.push(rank);
            next = waits[&rank].awaited.iter().copied().find(|other| locked.contains(other));
        }
        cycles.extend(path.iter().position(|&rank| Some(rank) == next).map(|start| path.split_off(start)));
    }
    cycles
}
