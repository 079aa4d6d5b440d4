//! An ending in words, with the reason for whatever is not known.

use std::collections::BTreeMap;

use rankscope_trace::timeline::Step;
use rankscope_trace::{Ending, Timeline};

use super::Failure;
use super::exit::{Cause, Exit};
use crate::words::{capitalised, duration, numbered};

const FRAMES: usize = 4;
const MAX_CLAUSES: usize = 4;

pub fn of_rank(timeline: &Timeline, exit: &Exit, failure: &Failure) -> String {
    let least = if exit.after < exit.by { "at least " } else { "" };
    let lead = failure.lead_ns.map(|ns| format!(" and {least}{} before any other rank ended", duration(ns)));
    let mut text = format!(
        "Rank {}{} on {} {}, {} into the run{}.",
        exit.rank.rank,
        of_step(timeline, failure.step),
        exit.rank.node,
        deed(exit, false),
        duration(failure.time_ns),
        lead.unwrap_or_default()
    );
    if let Some(call) = &failure.call {
        let site = failure.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
        let verb = if failure.in_call == Some(true) { "It was in" } else { "Its last call was" };
        text += &format!(" {verb} {call}{site}.");
    }
    if !failure.stack.is_empty() {
        text += &format!(
            " It was last sampled in {}.",
            failure.stack[..failure.stack.len().min(FRAMES)].join(" < ")
        );
    }
    text + match (exit.cause, failure.out_of_memory) {
        (Cause::Kill, Some(false)) => " The kernel did not kill it for memory.",
        (Cause::Kill, None) => {
            " Whether that was for memory is not known, since its cgroup could not be read."
        }
        (Cause::Unknown, _) => why_unknown(exit),
        (Cause::Code, _) if !exit.is_spontaneous() && timeline.steps[failure.step as usize].ranks > 1 => {
            " An error on another rank can also end one so: see whose message comes first in the job's output."
        }
        _ => "",
    }
}

pub fn of_several(timeline: &Timeline, suspects: &[&Exit], failure: &Failure) -> String {
    let mut groups: BTreeMap<String, Vec<&Exit>> = BTreeMap::new();
    suspects.iter().for_each(|exit| groups.entry(deed(exit, false)).or_default().push(exit));
    let clause = |group: &Vec<&Exit>| {
        let who = ranks(group.iter().copied());
        format!("{who}{} {}", of_step(timeline, failure.step), deed(group[0], group.len() > 1))
    };
    let clauses: Vec<String> = groups.values().take(MAX_CLAUSES).map(clause).collect();
    let mut text =
        format!("{}, {} into the run.", capitalised(&clauses.join(", and ")), duration(failure.time_ns));
    if suspects.len() > 1 {
        text += if suspects.iter().any(|exit| exit.is_own()) {
            " They ended too close together to tell whether one was first."
        } else {
            " They ended too close together to tell whether one was first, or all were stopped from outside."
        };
    }
    text + suspects.iter().find(|exit| exit.cause == Cause::Unknown).map_or("", |exit| why_unknown(exit))
}

pub fn stop(timeline: &Timeline, step: &Step, exits: &[Exit], signal: Option<&str>) -> String {
    let subject = if timeline.steps.len() > 1 { format!("Step {}", step.step) } else { "This job".into() };
    let by = signal.map(|signal| format!(" by {signal}")).unwrap_or_default();
    let unseen = step.ranks as usize > timeline.ranks_of(step.step).len();
    let first = exits.iter().map(|exit| exit.after.0).min().unwrap_or_default();
    let time = duration(if exits[0].rank.active { first } else { step.end_ns.0 });
    if unseen {
        format!(
            "{subject} was stopped{by}, {time} into the run. A rank that left no data may have failed first."
        )
    } else {
        format!(
            "{subject} was stopped from outside{by}, {time} into the run. No rank was seen to fail first."
        )
    }
}

pub fn other_steps(steps: &[u32]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    format!(" {} ended badly too.", capitalised(&numbered("step", steps.iter().copied())))
}

/// Completes "rank 3 …".
fn deed(exit: &Exit, is_plural: bool) -> String {
    let was = if is_plural { "were" } else { "was" };
    match (exit.cause, exit.signal, exit.code) {
        (Cause::Abort, ..) => "called MPI_Abort".into(),
        (Cause::Desertion, ..) => "exited without calling MPI_Finalize".into(),
        (Cause::OutOfMemory, ..) => format!("ran out of memory and {was} killed by the kernel"),
        (Cause::Crash, Some(signal), _) => format!("crashed with {signal}"),
        (_, Some(signal), _) => format!("{was} killed by {signal}"),
        (_, _, Some(code)) => format!("exited with code {code}"),
        _ if exit.rank.ending == Ending::Open => "stopped leaving data".into(),
        _ if !exit.rank.active => "ended unseen".into(),
        _ => "ended abruptly".into(),
    }
}

fn why_unknown(exit: &Exit) -> &'static str {
    if exit.rank.ending == Ending::Open {
        " No signal or exit code is known, since no agent saw the end. A node that dies, or a run directory that \
         fills up, looks the same."
    } else {
        " No signal or exit code is known, since no agent could read it before it was gone."
    }
}

fn of_step(timeline: &Timeline, step: u32) -> String {
    if timeline.steps.len() > 1 { format!(" of step {step}") } else { String::new() }
}

fn ranks<'a>(exits: impl Iterator<Item = &'a Exit<'a>>) -> String {
    let mut ranks: Vec<u32> = exits.map(|exit| exit.rank.rank).collect();
    ranks.sort_unstable();
    numbered("rank", ranks)
}
