//! Finds the call sites of loops that watch a value in a window, which is waiting in many short calls.

use anyhow::Result;
use rankscope_trace::mpi_call::WINDOW_POLLS;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Peer, RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;

use crate::measure::call_times::bytes_of;

/// A flag or a counter is no larger.
const MOST_BYTES: u64 = 8;
/// A longer pause ends a run of such calls, and so does another target.
const LONGEST_PAUSE_NS: i64 = 2_000_000;
const LEAST_CALLS: u64 = 32;

/// Consecutive calls that only look at one rank's window.
#[derive(Default)]
struct Run {
    calls: Vec<(StringId, u64)>,
    target: Option<u32>,
    end: RunTime,
}

/// How many calls a site made, and how many of them in long runs.
#[derive(Default)]
struct Counts {
    all: u64,
    in_runs: u64,
}

/// The sites at which most calls are in long runs.
pub fn sites(timeline: &Timeline, rank: &Rank) -> Result<Vec<StringId>> {
    let names: Vec<StringId> = WINDOW_POLLS.iter().filter_map(|name| timeline.find_string(name)).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (mut sites, mut run) = (FxHashMap::<StringId, Counts>::default(), Run::default());
    let (mut calls, mut call) =
        (timeline.cursor(rank, |track| track.kind.is_message_passing()), Event::default());
    while calls.read(&mut call)?.is_some() {
        let is_on_window = names.contains(&call.name) && call.site != StringId(0);
        let is_look = is_on_window && bytes_of(&call) <= MOST_BYTES;
        let target = call.operations.first().map(|operation| operation.peer).and_then(Peer::rank);
        if !is_look
            || call.start - run.end > LONGEST_PAUSE_NS
            || target.zip(run.target).is_some_and(|(a, b)| a != b)
        {
            run.close(&mut sites);
        }
        if is_on_window {
            sites.entry(call.site).or_default().all += 1;
        }
        if is_look {
            match run.calls.iter_mut().find(|(site, _)| *site == call.site) {
                Some((_, count)) => *count += 1,
                None => run.calls.push((call.site, 1)),
            }
            (run.target, run.end) = (target.or(run.target), call.end);
        }
    }
    run.close(&mut sites);
    Ok(sites
        .into_iter()
        .filter(|(_, counts)| 2 * counts.in_runs > counts.all)
        .map(|(site, _)| site)
        .collect())
}

impl Run {
    fn close(&mut self, sites: &mut FxHashMap<StringId, Counts>) {
        let is_long = self.calls.iter().map(|(_, count)| count).sum::<u64>() >= LEAST_CALLS;
        for (site, count) in self.calls.drain(..).filter(|_| is_long) {
            sites.entry(site).or_default().in_runs += count;
        }
        self.target = None;
    }
}
