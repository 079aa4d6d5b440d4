//! What to tell the reader where samples or names are missing.

use std::collections::BTreeMap;

use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, Timeline};

use super::Hotspot;
use super::places::PYTHON_CODE;
use crate::words::{duration, numbered, percent};

/// A smaller share of the work is not worth a note.
const NOTABLE: f64 = 0.1;
const NOTABLE_LOSS: f64 = 0.02;

pub fn on_ranks(timeline: &Timeline, ranks: &[Rank]) -> Vec<String> {
    let mut notes: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        let sampling = timeline.sampling(rank);
        let failure = sampling.failure.iter().map(|why| format!("no CPU samples: {why}"));
        failure.chain(sampling.notes.clone()).for_each(|note| notes.entry(note).or_default().push(rank.rank));
    }
    let spell = |(note, own): (String, Vec<u32>)| {
        if own.len() == ranks.len() { note } else { format!("{}: {note}", numbered("rank", own)) }
    };
    let lossy = |rank: &&Rank| {
        timeline.sampling(rank).lost_ns as f64 > NOTABLE_LOSS * (rank.end_ns - rank.start_ns) as f64
    };
    let lost_ns: i64 = ranks.iter().filter(lossy).map(|rank| timeline.sampling(rank).lost_ns).sum();
    let loss = (lost_ns > 0).then(|| {
        format!(
            "{}: {} of threads' time has no samples, because the agent fell behind or could not write them",
            numbered("rank", ranks.iter().filter(lossy).map(|rank| rank.rank)),
            duration(lost_ns)
        )
    });
    notes.into_iter().map(spell).chain(loss).collect()
}

/// `own` has the user's functions with their shares.
pub fn on_names(own: &[(Frame, f64)], hotspots: &[Hotspot]) -> Vec<String> {
    // By module: the share without a name, and that without a line.
    let mut modules: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for (frame, share) in own.iter().filter(|(frame, _)| !frame.module.starts_with('[')) {
        let (nameless, lineless) = modules.entry(frame.module_name()).or_default();
        *nameless += if frame.named { 0.0 } else { *share };
        *lineless += if frame.line.is_some() { 0.0 } else { *share };
    }
    let hint = |(module, (nameless, lineless)): (&str, (f64, f64))| match () {
        () if nameless >= NOTABLE => Some(format!(
            "{module} is stripped, so {} of the work shows as offsets. Use a copy that is not, or install its \
             debug file",
            percent(nameless)
        )),
        () if lineless >= NOTABLE => {
            Some(format!("{module} has no line numbers. Build it with -g, or install its debug file"))
        }
        () => None,
    };
    let has_map = hotspots.iter().any(|it| it.module == Frame::PYTHON && it.function != PYTHON_CODE);
    let is_python = hotspots.iter().any(|it| it.function == PYTHON_CODE && it.times.self_share >= NOTABLE);
    let python = (is_python && !has_map).then(|| {
        "to see Python functions, set PYTHONPERFSUPPORT=1 with CPython 3.12 or later. It makes Python calls slower".into()
    });
    python.into_iter().chain(modules.into_iter().filter_map(hint)).collect()
}
