//! Where samples or names are missing.

use std::collections::BTreeMap;

use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, Timeline};

use super::figures::SamplingNote;
use crate::measure::python;

/// A smaller share of the work is not worth a note.
const NOTABLE: f64 = 0.1;
const NOTABLE_LOSS: f64 = 0.02;

pub fn on_ranks(timeline: &Timeline, ranks: &[Rank]) -> Vec<SamplingNote> {
    let mut notes: BTreeMap<(bool, &str), Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        let sampling = timeline.sampling(rank);
        let failure = sampling.failure.iter().map(|why| (true, why.as_str()));
        for note in failure.chain(sampling.notes.iter().map(|note| (false, note.as_str()))) {
            notes.entry(note).or_default().push(rank.rank);
        }
    }
    let recorded = |((is_failure, note), own): ((bool, &str), Vec<u32>)| {
        let some = (own.len() != ranks.len()).then_some(own);
        if is_failure {
            SamplingNote::Failed(some, note.into())
        } else {
            SamplingNote::Recorded(some, note.into())
        }
    };
    let lossy = |rank: &&Rank| {
        timeline.sampling(rank).lost_ns as f64 > NOTABLE_LOSS * (rank.end_ns - rank.start_ns) as f64
    };
    let lost_ns: i64 = ranks.iter().filter(lossy).map(|rank| timeline.sampling(rank).lost_ns).sum();
    let loss = (lost_ns > 0)
        .then(|| SamplingNote::Lost(ranks.iter().filter(lossy).map(|rank| rank.rank).collect(), lost_ns));
    notes.into_iter().map(recorded).chain(loss).collect()
}

/// `own` has the user's functions with their shares. Nobody rebuilds a Python package for its lines.
pub fn on_names(own: &[(Frame, f64)]) -> Vec<SamplingNote> {
    // By module: the share without a name, and that without a line.
    let mut modules: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for (frame, share) in
        own.iter().filter(|(frame, _)| !frame.module.starts_with('[') && !python::is_installed(frame))
    {
        let (nameless, lineless) = modules.entry(frame.module_name()).or_default();
        *nameless += if frame.named { 0.0 } else { *share };
        *lineless += if frame.line.is_some() { 0.0 } else { *share };
    }
    let hint = |(module, (nameless, lineless)): (&str, (f64, f64))| match () {
        () if nameless >= NOTABLE => Some(SamplingNote::Stripped(module.into(), nameless)),
        () if lineless >= NOTABLE => Some(SamplingNote::NoLines(module.into())),
        () => None,
    };
    modules.into_iter().filter_map(hint).collect()
}
