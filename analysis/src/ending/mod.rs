//! How a job ended: the first rank to fail in any of its steps, or else a stop from outside.

pub mod dump;
mod exit;
pub mod failure;
pub mod gpu_position;
pub mod gpu_wait;
mod order;
pub mod position;
pub mod progress;
pub mod wait;
pub mod whereabouts;

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::mpi_call;
use rankscope_trace::timeline::{Outcome, Step};
use rayon::prelude::*;

use self::exit::{Cause, Exit, KILLED_CODE};
use self::failure::{Caveat, Circumstances, EndedAlike, Failure, Stop, Way};
use self::order::First;
use crate::measure::hotspots::last_own_stack;
use crate::names::Location;

/// How the steps ended. The failure is that of the step `wanted` if it has one, and otherwise the earliest.
pub fn find(timeline: &Timeline, wanted: Option<u32>) -> Result<(Option<Failure>, Option<Stop>)> {
    let (mut failures, mut stop) = (Vec::new(), None);
    for step in timeline
        .steps
        .iter()
        .filter(|step| timeline.job.outcome != Outcome::Imported && is_seen(timeline, step))
    {
        let exits = bad_exits(timeline, step)?;
        match (!exits.is_empty()).then(|| order::first(timeline, step, &exits)) {
            None => {}
            Some(First::Rank(exit)) => failures.push(of_rank(timeline, exit, &exits)?),
            Some(First::Among(suspects)) => failures.push(of_several(&suspects)),
            Some(First::Outside(stopped)) => {
                let signal = stopped.iter().find_map(|exit| exit.signal).map(String::from);
                let first_ns = exits.iter().map(|exit| exit.after.0).min().unwrap_or_default();
                let time_ns = if exits[0].rank.active { first_ns } else { step.end_ns.0 };
                let has_unseen_ranks = step.ranks as usize > timeline.ranks_of(step.step).len();
                stop = stop.or(Some(Stop { step: step.step, signal, time_ns, has_unseen_ranks }));
            }
        }
    }
    let steps: Vec<u32> = failures.iter().map(|failure| failure.step).collect();
    let first = failures.into_iter().min_by_key(|failure| (Some(failure.step) != wanted, failure.time_ns));
    let with_others = |first: Failure| {
        let other_steps: Vec<u32> = steps.into_iter().filter(|&step| step != first.step).collect();
        Failure { other_steps, ..first }
    };
    Ok((first.map(with_others), stop))
}

/// Whether a step's end lies in the stretch that was asked for.
pub fn is_seen(timeline: &Timeline, step: &Step) -> bool {
    timeline.stretch().is_none_or(|(from, to)| (from..=to).contains(&step.end_ns))
}

/// Launchers pass on a rank's `SIGKILL` as their exit code, and carry out an abort by killing the ranks.
pub fn outcome(timeline: &Timeline, failure: Option<&Failure>) -> Outcome {
    let job = &timeline.job;
    let is_named = |failure: &Failure| {
        failure.rank.is_some() && order::is_last(timeline, &timeline.steps[failure.step as usize])
    };
    let has_aborted = failure.is_some_and(|failure| failure.call.as_deref() == Some(mpi_call::ABORT));
    let is_passed_on = job.stop_wall_ns.is_none()
        && job.exit_code == Some(KILLED_CODE.into())
        && failure.is_some_and(is_named);
    if job.outcome == Outcome::Killed && (has_aborted || is_passed_on) {
        Outcome::Failed
    } else {
        job.outcome
    }
}

/// The ranks of a step that did not end well, the earliest first. Empty if nothing shows that any failed.
fn bad_exits<'a>(timeline: &'a Timeline, step: &Step) -> Result<Vec<Exit<'a>>> {
    let ranks = timeline.ranks_of(step.step);
    if ranks.iter().all(exit::is_clean) {
        return Ok(Vec::new());
    }
    let exits = ranks.par_iter().filter_map(|rank| Exit::of(timeline, rank).transpose());
    let mut exits: Vec<Exit> = exits.collect::<Result<_>>()?;
    let has_job_failed =
        matches!(timeline.job.outcome, Outcome::Failed | Outcome::Killed) && order::is_last(timeline, step);
    // MPI_Finalize waits for all, so where one rank has left it the others have only lost their last data.
    let has_mpi_ended = ranks.iter().filter(|rank| rank.mpi_library.is_some()).count()
        > exits.iter().filter(|exit| exit.rank.mpi_library.is_some() && !exit.has_finalized).count()
        && timeline.job.outcome != Outcome::Running;
    // A script stops its monitors and servers when the real work is done, and `srun` does that by `SIGKILL`.
    let is_helper = !has_job_failed
        && !ranks.iter().any(|rank| rank.active)
        && timeline.ranks.iter().any(|rank| rank.active);
    let is_evidence = |exit: &Exit| match exit.cause {
        _ if is_helper && !exit.is_own() => false,
        Cause::Desertion => false,
        // Shells and Python's children leave by `_exit`, which looks the same.
        Cause::Unknown if exit.rank.mpi_library.is_none() => has_job_failed,
        Cause::Unknown => !has_mpi_ended,
        _ => true,
    };
    if !exits.iter().any(is_evidence) {
        exits.clear();
    }
    exits.sort_by_key(|exit| exit.by);
    Ok(exits)
}

fn of_rank(timeline: &Timeline, exit: &Exit, exits: &[Exit]) -> Result<Failure> {
    let next = exits.iter().filter(|other| other.rank.id != exit.rank.id).map(|other| other.after).min();
    let mut failure = Failure {
        rank: Some(exit.rank.rank),
        node: Some(exit.rank.node.clone()),
        lead_ns: next.map(|next| next - exit.by).filter(|&ns| ns > 0),
        call: exit.call.as_ref().map(|call| timeline.string(call.name).into()),
        in_call: exit.call.as_ref().map(|call| call.unfinished),
        site: exit.call.as_ref().and_then(|call| Location::of(timeline, call.site)),
        stack: last_own_stack(timeline, exit.rank)?,
        ..shared_by(&[exit])
    };
    failure.circumstances.is_lead_a_bound = exit.after < exit.by;
    failure.circumstances.caveat = match (exit.cause, failure.out_of_memory) {
        (Cause::Kill, Some(false)) => Some(Caveat::NotForMemory),
        (Cause::Kill, None) => Some(Caveat::MemoryUnknown),
        (Cause::Code, _) if !exit.is_spontaneous() && timeline.steps[failure.step as usize].ranks > 1 => {
            Some(Caveat::MayAnswerAnother)
        }
        _ => exit.why_unknown(),
    };
    Ok(failure)
}

fn of_several(suspects: &[&Exit]) -> Failure {
    let mut failure = shared_by(suspects);
    failure.circumstances.may_be_stop = !suspects.iter().any(|exit| exit.is_own());
    failure.circumstances.caveat = suspects.iter().find_map(|exit| exit.why_unknown());
    failure
}

/// What holds whichever of these was first.
fn shared_by(exits: &[&Exit]) -> Failure {
    fn agreed<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
        values.next()?.filter(|first| values.all(|value| value.as_ref() == Some(first)))
    }
    let out_of_memory = |exit: &&Exit| match &exit.rank.death {
        _ if exit.cause != Cause::OutOfMemory && exit.is_own() && exit.code != Some(KILLED_CODE) => {
            Some(false)
        }
        death => death.as_ref()?.out_of_memory,
    };
    let mut candidates: Vec<u32> = exits.iter().map(|exit| exit.rank.rank).collect();
    candidates.sort_unstable();
    let mut by_way: BTreeMap<Way, Vec<u32>> = BTreeMap::new();
    exits.iter().for_each(|exit| by_way.entry(exit.way()).or_default().push(exit.rank.rank));
    by_way.values_mut().for_each(|ranks| ranks.sort_unstable());
    let ways = by_way.into_iter().map(|(way, ranks)| EndedAlike { way, ranks }).collect();
    Failure {
        // The signal that ends a rank in MPI_Abort is the launcher's.
        signal: agreed(exits.iter().map(|exit| exit.signal.filter(|_| exit.cause != Cause::Abort)))
            .map(String::from),
        exit_code: agreed(exits.iter().map(|exit| exit.code)),
        out_of_memory: agreed(exits.iter().map(out_of_memory)),
        step: exits[0].rank.step,
        candidates,
        time_ns: exits.iter().map(|exit| exit.after.0).min().unwrap_or_default(),
        circumstances: Circumstances { ways, ..Circumstances::default() },
        ..Failure::default()
    }
}
