//! What can still be said of a run that is too short to have a finding.

use super::{LEAST_SAVING_NS, LEAST_SHARE};
use crate::Report;

/// The rank that causes most of the waiting, and its share of that, if the same share of a longer window
/// could have been a finding.
pub fn unproven_cause(report: &Report) -> Option<(u32, f64)> {
    let least_ns = LEAST_SHARE * report.window_ns? as f64;
    let waited_ns: i64 = report.ranks.iter().filter_map(|it| it.waited_ns).sum();
    let (caused_ns, rank) = report.ranks.iter().filter_map(|it| Some((it.caused_ns?, it.rank))).max()?;
    let would_matter = caused_ns as f64 >= least_ns * report.ranks.len() as f64;
    (least_ns < LEAST_SAVING_NS as f64 && would_matter && 2 * caused_ns > waited_ns)
        .then(|| (rank, caused_ns as f64 / waited_ns as f64))
}
