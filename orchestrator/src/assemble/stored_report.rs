//! The analysis's result, which the merge keeps beside the timeline so that it need not be worked out again.
//!
//! It is a cache: a line that says what it was made from, and then the [`Report`] as JSON.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rankscope_analysis::{Report, analyse};
use rankscope_trace::Timeline;

use crate::run_dir::{self, STORED_REPORT};

/// What tells a timeline from a later one in its place, and this release from others.
pub fn stamp(timeline: &Path) -> Result<String> {
    let file = timeline.metadata()?;
    // Releases may share a version number, but hardly a size.
    let program = fs::metadata("/proc/self/exe")?;
    Ok(format!("{} {} {:?}\n", program.len(), file.len(), file.modified()?))
}

/// `report` is about the main step, and `stamp` is from before the timeline was read for it.
pub fn save(timeline: &Path, stamp: String, report: &Report) -> Result<()> {
    run_dir::replace(
        &timeline.with_file_name(STORED_REPORT),
        (stamp + &serde_json::to_string(report)?).as_bytes(),
    )
}

/// `None` unless this release stored one for this timeline and this step.
pub fn load(timeline: &Path, step: Option<u32>) -> Option<Report> {
    let stored = fs::read_to_string(timeline.with_file_name(STORED_REPORT)).ok()?;
    let report: Report = serde_json::from_str(stored.strip_prefix(&stamp(timeline).ok()?)?).ok()?;
    // The account and the findings are those of all steps.
    step.is_none_or(|step| report.step == Some(step) && report.steps.len() == 1).then_some(report)
}

/// The report about the main step.
pub fn load_or_analyse(timeline: &Path) -> Result<Report> {
    load(timeline, None).map_or_else(|| analyse(&Timeline::open(timeline)?, None), Ok)
}

#[cfg(test)]
mod tests {
    use rankscope_report::{json_text, render};
    use rankscope_trace::sketch::{barrier, kernel};

    use super::*;

    #[test]
    fn a_report_comes_back_whole_and_only_for_its_release_timeline_and_step() {
        let rank = |work| [kernel("gemm", 1, 0, work), barrier(work, 997)];
        let run = Timeline::sketch().rank(0, rank(251)).rank(1, rank(757)).build().unwrap();
        let report = analyse(&run, None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let (timeline, stored) = (folder.path().join("timeline.db"), folder.path().join(STORED_REPORT));
        fs::write(&timeline, "first").unwrap();
        assert!(load(&timeline, None).is_none());

        save(&timeline, stamp(&timeline).unwrap(), &report).unwrap();
        let again = load(&timeline, None).unwrap();
        assert_eq!(json_text(&again).unwrap(), json_text(&report).unwrap());
        assert_eq!(render(&again), render(&report));
        assert!(load(&timeline, Some(0)).is_some() && load(&timeline, Some(1)).is_none());

        let whole = fs::read_to_string(&stored).unwrap();
        for other in [&format!("1{whole}"), &whole[..whole.len() / 2]] {
            fs::write(&stored, other).unwrap();
            assert!(load(&timeline, None).is_none());
        }
        fs::write(&stored, whole).unwrap();
        fs::write(&timeline, "second").unwrap();
        assert!(load(&timeline, None).is_none());
    }
}
