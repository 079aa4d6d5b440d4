//! Waits for the GPU that cost something. A host that waits for a busy GPU loses nothing. One that
//! waits, and only then does work of its own, leaves the GPU idle for the shorter of the two.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Job;
use super::saving::Saving;
use crate::measure::gpu::tally::largest;
use crate::{Evidence, Finding, Name};

/// The evidence of costly waits for the GPU, whose idle time is the saving. Figures are those of the mean rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synchronisation {
    /// How long the host waits.
    pub waiting_ns: i64,
    /// How many waits the GPU idles after.
    pub waits: i64,
    /// The call after which it idles most.
    pub call: String,
    /// The range that this is in.
    pub range: Option<String>,
}

pub(super) fn find(job: &Job) -> Result<Option<Finding>> {
    let gains = job.gains(|usage| usage.stalls.after_waits.idle_ns);
    // What one rank's host does beyond the others makes it late, which is a finding of its own.
    let mut waiters: Vec<i64> = gains.iter().copied().filter(|&ns| ns > 0).collect();
    waiters.sort_unstable();
    let usual = waiters.get(waiters.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    let saving = job.saving(&gains.iter().map(|&ns| ns.min(usual)).collect::<Vec<_>>())?;
    Ok(saving.and_then(|saving| describe(job, saving)))
}

fn describe(job: &Job, saving: Saving) -> Option<Finding> {
    let sums = || saving.gpus().map(|usage| &usage.stalls.after_waits);
    let (call, range) = largest(sums().flat_map(|sum| sum.by_call.iter()).map(|(call, &ns)| (call, ns)))?;
    let evidence = Evidence::Synchronisation(Synchronisation {
        waiting_ns: saving.mean(saving.ranks.iter().filter_map(|rank| rank.waiting_for_gpu_ns)),
        waits: saving.mean(sums().map(|sum| sum.waits as i64)),
        call: job.name(call),
        range: range.map(|range| job.name(range)),
    });
    Some(Finding::new(evidence, saving.numbers(), Some(Name::of(job.timeline, call)), saving.ns))
}
