//! When a script's own work begins and ends: after its imports, and before the interpreter is taken down.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, StackId, Timeline};
use rustc_hash::FxHashMap;

use super::{is_installed, is_python};

/// Once other work is this far ahead of the imports, later ones are part of the run.
const LEAD_NS: i64 = 2_000_000_000;
const LAST_STRETCH_NS: i64 = 2_000_000_000;
const LONGEST_EXIT_NS: i64 = 10_000_000_000;

/// The latest moment up to which imports have taken most of the main thread's time since `from`.
pub fn end_of_imports(timeline: &Timeline, rank: &Rank, from: RunTime) -> Result<RunTime> {
    let (mut known, mut end, mut lead_ns) = (FxHashMap::default(), from, 0);
    for sample in timeline.samples_between(rank, from, rank.end_ns) {
        let sample = sample?;
        if sample.thread != rank.pid || sample.stack == StackId(0) {
            continue;
        }
        let is_import = *known.entry(sample.stack).or_insert_with(|| is_import(timeline, sample.stack));
        lead_ns += if is_import { -sample.weight_ns } else { sample.weight_ns };
        if is_import && lead_ns <= 0 {
            (end, lead_ns) = (sample.time, 0);
        } else if lead_ns > LEAD_NS {
            break;
        }
    }
    Ok(end)
}

/// What the user's own modules do as they are imported is work. It may be the whole job.
fn is_import(timeline: &Timeline, stack: StackId) -> bool {
    let is_machinery = |frame: Frame| frame.file.is_some_and(|file| file.starts_with("<frozen importlib"));
    timeline.frames(stack).filter(is_python).take_while(is_installed).any(is_machinery)
}

/// When the main thread was last seen running Python, if that was near the rank's end.
pub fn end_of_script(timeline: &Timeline, rank: &Rank) -> Result<Option<RunTime>> {
    let (mut known, mut last) = (FxHashMap::default(), None);
    for sample in timeline.samples_between(rank, RunTime(rank.end_ns.0 - LONGEST_EXIT_NS), rank.end_ns) {
        let sample = sample?;
        let runs_python = || timeline.frames(sample.stack).any(|frame| is_python(&frame));
        if sample.thread == rank.pid && *known.entry(sample.stack).or_insert_with(runs_python) {
            last = Some(RunTime(sample.time.0 + sample.weight_ns).min(rank.end_ns));
        }
    }
    Ok(last)
}

/// The user's own functions where the main thread mostly was as its data ends, from the outermost inward.
pub fn last_own_frames<'a>(timeline: &'a Timeline, rank: &Rank) -> Result<Vec<Frame<'a>>> {
    let (mut weights, from) =
        (FxHashMap::<StackId, i64>::default(), RunTime(rank.end_ns.0 - LAST_STRETCH_NS));
    for sample in timeline.samples_between(rank, from, rank.end_ns) {
        let sample = sample?;
        if sample.thread == rank.pid && sample.stack != StackId(0) {
            *weights.entry(sample.stack).or_default() += sample.weight_ns;
        }
    }
    let stack =
        weights.into_iter().max_by_key(|&(stack, ns)| (ns, stack)).map_or(StackId(0), |(stack, _)| stack);
    let mut frames: Vec<Frame> =
        timeline.frames(stack).filter(|it| is_python(it) && !is_installed(it)).collect();
    frames.reverse();
    Ok(frames)
}
