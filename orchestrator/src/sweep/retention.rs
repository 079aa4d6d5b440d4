//! Removes the bulk of old runs. Their reports, logs and summaries stay.

use std::fs;
use std::io::ErrorKind;

use rankscope_history::Assessment;
use rankscope_history::statistics::Verdict;

use super::folders::SweepDir;
use crate::messages;

const PRUNED: &str = "pruned";

/// Prunes all but the last `keep` nights, and the two on either side of a regression that still stands.
pub fn prune(dir: &SweepDir, assessment: &Assessment, keep: u32) {
    let evidence = assessment.with(Verdict::Regressed).filter_map(|point| point.since.as_ref());
    let evidence: Vec<u32> = evidence.flat_map(|since| [since.previous_night, since.night]).collect();
    for night in dir.nights().iter().rev().skip(keep as usize) {
        if evidence.contains(&night.number) || !night.is_done() || night.file(PRUNED).exists() {
            continue;
        }
        let attempts = night.attempts();
        let removals = attempts.all().flat_map(|run| {
            let folders =
                ["ranks", "nodes", "journals", "probe"].map(|name| fs::remove_dir_all(run.join(name)));
            folders.into_iter().chain([fs::remove_file(run.join("timeline.db"))])
        });
        match removals.filter_map(Result::err).filter(|error| error.kind() != ErrorKind::NotFound).last() {
            Some(error) => messages::note(format!("cannot prune {}: {error}", night.path().display())),
            None => drop(fs::write(night.file(PRUNED), "")),
        }
    }
}
