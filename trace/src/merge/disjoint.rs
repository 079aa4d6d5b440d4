//! Imported ranks that were not recorded at one time, even on aligned clocks.

use crate::Gap;
use crate::timeline::Rank;

/// Returns a warning if some rank ends before another begins.
///
/// Each would seem to wait for as long as the other runs. So if they are of different files, which can be
/// imported apart, no moment counts at which one of them was not recorded.
pub fn set_aside<File: PartialEq>(ranks: &mut [Rank], file_of: impl Fn(u32) -> File) -> Option<String> {
    let early = ranks.iter().min_by_key(|rank| rank.end_ns)?;
    let late = ranks.iter().max_by_key(|rank| rank.start_ns).filter(|late| late.start_ns > early.end_ns)?;
    let finding = format!(
        "rank {} ends {:.6} s before rank {} begins. They do not overlap in time, and so are not ranks of one job",
        early.rank,
        (late.start_ns - early.end_ns) as f64 / 1e9,
        late.rank
    );
    if file_of(early.rank) == file_of(late.rank) {
        return Some(format!("{finding}. The waiting and the efficiencies mean nothing"));
    }
    let first = ranks.iter().map(|rank| rank.start_ns).min()?;
    let last = ranks.iter().map(|rank| rank.end_ns).max()?;
    for rank in ranks {
        let unrecorded =
            [(first, rank.start_ns), (rank.end_ns, last)].into_iter().filter(|(start, end)| start < end);
        rank.gaps.extend(unrecorded.map(|(start, end)| Gap::untraced(start, end)));
    }
    Some(format!(
        "{finding}, or else their clocks are apart and nothing aligns them. So there are no figures for the job. Import the \
         files apart"
    ))
}
