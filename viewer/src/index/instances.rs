//! Where a click on each finding leads.

use rankscope_analysis::{Finding, WorstInstance};
use rankscope_trace::Timeline;

use super::source::SpanRow;
use super::totals::NameTotal;

/// Of those that wait for a late rank. The page shows as many.
pub const MAX_WAITING: usize = 7;
/// Of the ranks of a finding with no instance. The page shows as many.
const MAX_BLAMED: usize = 4;
/// Findings after these get no detail in a file.
pub const MAX_FINDINGS: usize = 12;

/// Whether a wait is for the late rank of an instance, during it.
pub fn is_part_of(worst: &WorstInstance, &[start, end, _, _, cause]: &SpanRow) -> bool {
    cause == i64::from(worst.rank) && start < worst.end_ns && end > worst.start_ns
}

/// Adds a rank to those that wait, of which the analysis names only some.
pub fn add_waiting(worst: &mut WorstInstance, rank: u32) {
    if worst.waiting.len() < MAX_WAITING && rank != worst.rank && !worst.waiting.contains(&rank) {
        worst.waiting.push(rank);
    }
}

/// The ranks that a click on the finding shows.
pub fn ranks(finding: &Finding) -> Vec<u32> {
    match &finding.worst {
        Some(worst) => {
            [worst.rank].into_iter().chain(worst.waiting.iter().copied().take(MAX_WAITING)).collect()
        }
        None => finding.ranks.iter().copied().take(MAX_BLAMED).collect(),
    }
}

/// Something to look at for a finding that is not about one rank's lateness: the longest of the kernels,
/// copies or calls that it names.
pub fn longest_event(timeline: &Timeline, finding: &Finding, names: &[NameTotal]) -> Option<WorstInstance> {
    let name = timeline.find_string(finding.place.as_ref()?.given()?)?;
    let (length, start_ns, rank) = names.iter().find(|it| it.name == name.0)?.longest;
    let is_blamed = finding.ranks.is_empty() || finding.ranks.contains(&rank);
    is_blamed.then(|| WorstInstance { start_ns, end_ns: start_ns + length, rank, waiting: Vec::new() })
}
