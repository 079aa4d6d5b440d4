//! Removes the bulk of old runs. Their reports, logs and summaries stay.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use rankscope_history::{History, Night};

use super::folders::SweepDir;
use crate::{messages, run_dir};

const PRUNED: &str = "pruned";

/// Prunes all but the last `keep` nights, and the two on either side of a regression that still stands.
pub fn prune(dir: &SweepDir, tonight: &Night, keep: u32) -> Result<()> {
    let evidence =
        History::open(dir.path())?.context("the history is gone")?.nights_around_regressions(tonight)?;
    for night in dir.nights().iter().rev().skip(keep as usize) {
        if evidence.contains(&night.number) || !night.is_done() || night.file(PRUNED).exists() {
            continue;
        }
        let attempts = night.attempts();
        let names = || run_dir::BULK.into_iter().chain(["probe"]);
        let removals =
            attempts.all().flat_map(|run| names().map(move |name| run_dir::remove(&run.join(name))));
        match removals.filter_map(Result::err).filter(|error| error.kind() != ErrorKind::NotFound).last() {
            Some(error) => messages::note(format!("cannot prune {}: {error}", night.path().display())),
            None => drop(fs::write(night.file(PRUNED), "")),
        }
    }
    Ok(())
}
