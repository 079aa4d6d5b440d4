//! Signs that the ranks' files do not belong together as they are taken to.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::ImportedRank;
use super::assign::Assigned;
use super::recording::RankSource;

/// Fails for files that hardly overlap in time, or not at all, unless a rank or communication in them speaks for one job.
/// Their clocks may then be apart, so the merge looks again once it has aligned them.
pub fn ensure_one_job(ranks: &[ImportedRank]) -> Result<()> {
    let spans = || ranks.iter().filter_map(|rank| Some((rank, rank.span?)));
    let is_unattached = |rank: &ImportedRank| rank.source == RankSource::Order && !rank.communicates;
    if let Some((early, (early_start, end))) = spans().min_by_key(|&(_, (_, end))| end)
        && let Some((late, (start, late_end))) = spans().max_by_key(|&(_, (start, _))| start)
        && end.saturating_sub(start) < (end - early_start).min(late_end - start) / 2
        && early.files != late.files
        && (is_unattached(early) || is_unattached(late))
    {
        let [early, late] = [early, late].map(|rank| rank.files[0].display());
        let seconds = start.abs_diff(end) as f64 / 1e9;
        let how = match end < start {
            true => format!("{early} ends {seconds:.6} s before {late} begins. They do not overlap in time"),
            false => format!("{early} and {late} overlap for only {seconds:.6} s, under half of either"),
        };
        bail!("{how}, and no rank or communication in them says that they are of one job. Import them apart");
    }
    Ok(())
}

/// Collectives are paired by their order, so all ranks must cover the same part of the job.
pub fn different_stretches(ranks: &[ImportedRank]) -> Option<String> {
    let mut steps = ranks.iter().filter_map(|it| Some((it.rank, it.first_step?)));
    let how = if let Some((rank, step)) = steps.next()
        && let Some((other_rank, other)) = steps.find(|&(_, other)| other != step)
    {
        format!("rank {rank} begins with ProfilerStep#{step} and rank {other_rank} with ProfilerStep#{other}")
    } else if ranks.iter().any(|rank| rank.files.len() != ranks[0].files.len()) {
        "the ranks have different numbers of windows".into()
    } else {
        return None;
    };
    Some(format!(
        "{how}, so their collectives may be paired wrongly. Import only the windows that all ranks have"
    ))
}

/// A trace beside its compressed copy claims no rank twice if it claims none.
pub fn copies(ranks: &[Assigned]) -> Option<String> {
    let mut seen = FxHashMap::default();
    ranks.iter().filter(|rank| rank.source == RankSource::Order).find_map(|rank| {
        let (trace, process) = rank.windows[0];
        let first = seen.insert((process.pid?, process.span?), trace)?;
        Some(format!(
            "{} and {} have the same pid and times, and count as two ranks. If one is a copy, import without it",
            first.name(),
            trace.name()
        ))
    })
}
