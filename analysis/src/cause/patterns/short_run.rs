//! What can still be said of a run that is too short to have a finding, or recorded too lightly.

use crate::Report;
use crate::findings::thresholds::{LEAST_SAVING_NS, LEAST_SHARE};

/// The rank that causes most of the waiting, and its share of that, if the same share of a longer window
/// could have been a finding. So could that of a full recording: in light mode, a host that is held up by its
/// GPU's full queue seems to work, and the replay then gains nothing.
pub fn unproven_cause(report: &Report) -> Option<(u32, f64)> {
    let least_ns = LEAST_SHARE * report.window_ns? as f64;
    let waited_ns: i64 = report.ranks.iter().filter_map(|it| it.waited_ns).sum();
    let (caused_ns, rank) = report.ranks.iter().filter_map(|it| Some((it.caused_ns?, it.rank))).max()?;
    let would_matter = caused_ns as f64 >= least_ns * report.ranks.len() as f64;
    let is_in_doubt = least_ns < LEAST_SAVING_NS as f64 || report.job.gpu_light;
    (is_in_doubt && would_matter && 2 * caused_ns > waited_ns)
        .then(|| (rank, caused_ns as f64 / waited_ns as f64))
}
