//! Where each rank was last seen, with ranks that are in the same place merged.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::mpi_call;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, Sample, StackId, State, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::role;

/// A stack that is older than this, when its rank's data ends, is said to be.
const FRESH_NS: i64 = 2_000_000_000;
/// Likewise, if the thread has fallen asleep or woken since.
const MOMENT_NS: i64 = 100_000_000;

/// Ranks that have the same stack.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackGroup {
    /// Which, in order.
    pub ranks: Vec<u32>,
    /// `running`, `asleep` or `io`; `None` if nothing is known.
    pub state: Option<&'static str>,
    /// From the innermost outward: the library call that they are in, then the user's own frames.
    pub frames: Vec<String>,
    /// If the stack could not be read where they are now, the age of the oldest of their last samples.
    pub age_ns: Option<i64>,
}

/// The smallest group first, since the odd one out is most often the cause of a hang.
pub fn latest_stacks(timeline: &Timeline, ranks: &[Rank]) -> Result<Vec<StackGroup>> {
    let each: Vec<StackGroup> =
        ranks.par_iter().map(|rank| of_rank(timeline, rank)).collect::<Result<_>>()?;
    let mut merged: BTreeMap<_, StackGroup> = BTreeMap::new();
    for own in each {
        let key = (own.frames.clone(), own.state, own.age_ns.is_some());
        let join = |group: &mut StackGroup| {
            group.ranks.extend(&own.ranks);
            group.age_ns = group.age_ns.max(own.age_ns);
        };
        merged.entry(key).and_modify(join).or_insert(own);
    }
    let mut groups: Vec<StackGroup> = merged.into_values().collect();
    groups.sort_by_key(|group| (group.ranks.len(), group.ranks[0]));
    Ok(groups)
}

fn of_rank(timeline: &Timeline, rank: &Rank) -> Result<StackGroup> {
    let mut in_call = None;
    for event in timeline.final_events(rank, |track| track.kind.is_message_passing()) {
        let (track, event) = event?;
        in_call = track.thread.filter(|_| event.unfinished && in_call != Some(rank.pid)).or(in_call);
    }
    // A script's placement is that of the program that it runs.
    let threads = timeline.placement(rank).map_or(&[][..], |placement| &placement.threads);
    let main = threads.iter().find(|it| it.thread == rank.pid).or(threads.first()).map(|it| it.thread);
    let thread = in_call.or(main).unwrap_or(rank.pid);

    let (mut state, mut last) = (None, None);
    for sample in timeline.samples(rank) {
        let sample = sample?;
        if sample.thread == thread {
            state = Some(state_of(&sample));
            last = Some(sample).filter(|it| it.stack != StackId(0)).or(last);
        }
    }
    let is_stale =
        |it: &Sample| rank.end_ns - it.time > if Some(state_of(it)) == state { FRESH_NS } else { MOMENT_NS };
    let state = last.filter(|it| !is_stale(it)).map(|it| state_of(&it)).or(state);
    Ok(StackGroup {
        ranks: vec![rank.rank],
        state: state.map(State::name),
        frames: last.map(|sample| shown(timeline, sample.stack)).unwrap_or_default(),
        age_ns: last.filter(is_stale).map(|sample| (rank.end_ns - sample.time).max(0)),
    })
}

/// The last stack of a rank's main thread that has a frame of the user's, or else its last. A library's
/// handler for a crash leaves stacks that say nothing about the program.
pub fn last_own_stack(timeline: &Timeline, rank: &Rank) -> Result<Vec<String>> {
    let mut latest: FxHashMap<StackId, RunTime> = FxHashMap::default();
    for sample in timeline.samples(rank) {
        let sample = sample?;
        if sample.thread == rank.pid && sample.stack != StackId(0) {
            latest.insert(sample.stack, sample.time);
        }
    }
    let rating = |&(stack, time): &(StackId, RunTime)| {
        (rank.end_ns - time < FRESH_NS && role::own_frames(timeline, stack).next().is_some(), time)
    };
    Ok(latest.into_iter().max_by_key(rating).map(|(stack, _)| shown(timeline, stack)).unwrap_or_default())
}

fn state_of(sample: &Sample) -> State {
    if matches!(sample.state, State::Asleep | State::Io) { sample.state } else { State::Running }
}

/// What a library does within a call differs from moment to moment, and would keep like ranks apart.
fn shown(timeline: &Timeline, stack: StackId) -> Vec<String> {
    let all: Vec<Frame> = timeline.frames(stack).collect();
    let mpi_call = all.iter().rposition(|frame| mpi_call::of_function(frame.function).is_some());
    let inner = all.iter().take_while(|frame| !role::is_own(frame) && !role::is_interpreter(frame));
    let entry = mpi_call.and_then(|at| mpi_call::of_function(all[at].function)).or_else(|| {
        let named: Vec<&str> = inner.filter(|frame| frame.named).map(|frame| frame.function).collect();
        // Without a frame of the user's, the outermost is only where threads begin.
        if all.iter().any(|it| role::is_own(it) || role::is_interpreter(it)) {
            named.last()
        } else {
            named.first()
        }
        .copied()
    });
    let own = all[mpi_call.unwrap_or(0)..].iter().filter(|frame| role::is_own(frame));
    entry.map(String::from).into_iter().chain(own.map(Frame::to_string)).collect()
}
