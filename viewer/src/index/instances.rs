//! Where a click on each finding leads.

use anyhow::Result;
use rankscope_analysis::{Finding, WorstInstance};
use rankscope_trace::timeline::Rank;

use super::source::{Source, SpanRow};

/// Of those that wait for a late rank. The page shows as many.
pub const MAX_WAITING: usize = 7;
/// Of the ranks that a finding blames. The page shows as many.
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
    let of_instance =
        finding.worst.iter().flat_map(|it| [&it.rank].into_iter().chain(it.waiting.iter().take(MAX_WAITING)));
    of_instance.chain(finding.ranks.iter().take(MAX_BLAMED)).copied().collect()
}

/// The time of a hang that no rank is known to cause. It lasts until the step ends.
pub fn standstill(hang: &Finding, ranks: &[Rank], end_ns: i64) -> Option<WorstInstance> {
    let rank = ranks.first().filter(|_| hang.saving_ns > 0)?.rank;
    Some(WorstInstance { start_ns: end_ns - hang.saving_ns, end_ns, rank, waiting: Vec::new() })
}

/// Something to look at for a finding that is not about one rank's lateness: of the kernels, copies or calls that it
/// names, the longest on some ranks within a time. The part of one that waits for another rank does not count.
pub fn longest_event<'a>(
    finding: &Finding,
    sources: impl Iterator<Item = Source<'a>>,
    (from, to): (i64, i64),
) -> Result<Option<WorstInstance>> {
    let mut longest: Option<WorstInstance> = None;
    let is_blamed = |source: &Source| finding.ranks.is_empty() || finding.ranks.contains(&source.rank.rank);
    for source in sources.filter(is_blamed).take(MAX_BLAMED) {
        let name = finding.place.as_ref().and_then(|place| source.timeline.find_string(place.given()?));
        let Some(name) = name else { break };
        // On the host and on the GPU. A wait comes before the event that begins with it.
        let mut waited_until = [i64::MIN; 2];
        source.read(from, to, |slice| {
            if slice.lane.is_wait() {
                waited_until[slice.lane.0 as usize] = slice.end;
            } else if slice.name == name.0
                && slice.start >= from
                && let Some(place) = slice.lane.track()
            {
                let is_call = source.timeline.tracks(source.rank)[place].kind.is_message_passing();
                let may_wait = is_call || slice.lane.is_communication();
                let start_ns =
                    slice.start.max(if may_wait { waited_until[usize::from(!is_call)] } else { i64::MIN });
                if slice.end - start_ns > longest.as_ref().map_or(0, |it| it.end_ns - it.start_ns) {
                    longest = Some(WorstInstance {
                        start_ns,
                        end_ns: slice.end,
                        rank: source.rank.rank,
                        waiting: Vec::new(),
                    });
                }
            }
            Ok(true)
        })?;
    }
    Ok(longest)
}
