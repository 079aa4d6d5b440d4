//! An ending, with the reason for whatever is not known.

use rankscope_analysis::{Caveat, EndedAlike, Failure, Report, Way};

use super::names::located;
use crate::words::{capitalised, duration, numbered};

const FRAMES: usize = 4;
const MAX_CLAUSES: usize = 4;

/// The first rank to fail, if any did.
pub fn failure(report: &Report) -> Option<String> {
    let failure = report.ending.as_ref()?;
    let of_step = if report.steps.len() > 1 { format!(" of step {}", failure.step) } else { String::new() };
    let mut text = match (&failure.node, &failure.circumstances.ways[..]) {
        (Some(node), [EndedAlike { way, ranks }]) => {
            let who = capitalised(&numbered("rank", ranks.clone()));
            format!("{who}{of_step} on {node} {}, {}", deed(way, false), last_moments(failure))
        }
        _ => several(failure, &of_step),
    };
    text += failure.circumstances.caveat.map_or("", caveat);
    if !failure.other_steps.is_empty() {
        text += &format!(" {} ended badly too.", capitalised(&numbered("step", failure.other_steps.clone())));
    }
    Some(text)
}

/// A stop from outside, if there was one.
pub fn stop(report: &Report) -> Option<String> {
    let stop = report.stopped.as_ref()?;
    let subject = if report.steps.len() > 1 { format!("Step {}", stop.step) } else { "This job".into() };
    let by = stop.signal.as_ref().map(|signal| format!(" by {signal}")).unwrap_or_default();
    let (whence, failures) = match stop.has_unseen_ranks {
        true => ("", "A rank that left no data may have failed first."),
        false => (" from outside", "No rank was seen to fail first."),
    };
    Some(format!("{subject} was stopped{whence}{by}, {} into the run. {failures}", duration(stop.time_ns)))
}

fn last_moments(failure: &Failure) -> String {
    let least = if failure.circumstances.is_lead_a_bound { "at least " } else { "" };
    let lead = failure.lead_ns.map(|ns| format!(" and {least}{} before any other rank ended", duration(ns)));
    let mut text = format!("{} into the run{}.", duration(failure.time_ns), lead.unwrap_or_default());
    if let Some(call) = &failure.call {
        let verb = if failure.in_call == Some(true) { "It was in" } else { "Its last call was" };
        text += &format!(" {verb} {}.", located(call, failure.site.as_ref()));
    }
    if !failure.stack.is_empty() {
        let frames = &failure.stack[..failure.stack.len().min(FRAMES)];
        text += &format!(" It was last sampled in {}.", frames.join(" < "));
    }
    text
}

fn several(failure: &Failure, of_step: &str) -> String {
    let mut ways: Vec<&EndedAlike> = failure.circumstances.ways.iter().collect();
    ways.sort_by_cached_key(|alike| deed(&alike.way, false));
    let clause = |EndedAlike { way, ranks }: &EndedAlike| {
        format!("{}{of_step} {}", numbered("rank", ranks.clone()), deed(way, ranks.len() > 1))
    };
    let clauses: Vec<String> = ways.into_iter().take(MAX_CLAUSES).map(clause).collect();
    let mut text =
        format!("{}, {} into the run.", capitalised(&clauses.join(", and ")), duration(failure.time_ns));
    if failure.candidates.len() > 1 {
        let stop = if failure.circumstances.may_be_stop { ", or all were stopped from outside" } else { "" };
        text += &format!(" They ended too close together to tell whether one was first{stop}.");
    }
    text
}

/// Completes "rank 3 …".
fn deed(way: &Way, is_plural: bool) -> String {
    let was = if is_plural { "were" } else { "was" };
    match way {
        Way::Abort => "called MPI_Abort".into(),
        Way::Desertion => "exited without calling MPI_Finalize".into(),
        Way::OutOfMemory => format!("ran out of memory and {was} killed by the kernel"),
        Way::Crash(signal) => format!("crashed with {signal}"),
        Way::Signal(signal) => format!("{was} killed by {signal}"),
        Way::Code(code) => format!("exited with code {code}"),
        Way::DataStops => "stopped leaving data".into(),
        Way::Unseen => "ended unseen".into(),
        Way::Abrupt => "ended abruptly".into(),
    }
}

fn caveat(caveat: Caveat) -> &'static str {
    match caveat {
        Caveat::NotForMemory => " The kernel did not kill it for memory.",
        Caveat::MemoryUnknown => {
            " Whether that was for memory is not known, since its cgroup could not be read."
        }
        Caveat::NoAgent => {
            " No signal or exit code is known, since no agent saw the end. A node that dies, or a run directory that \
             fills up, looks the same."
        }
        Caveat::Unread => {
            " No signal or exit code is known, since no agent could read it before it was gone."
        }
        Caveat::MayAnswerAnother => {
            " An error on another rank can also end one so: see whose message comes first in the job's output."
        }
    }
}
