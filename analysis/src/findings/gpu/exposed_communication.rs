//! NCCL's transfers that no compute hides. Its waiting for a late rank is that rank's finding.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::measure::gpu::figures::Class;
use crate::measure::gpu::tally::largest;
use crate::{Evidence, Finding, Name};

/// The evidence of exposed communication, whose time is the saving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExposedCommunication {
    /// The kernel that takes most of it.
    pub kernel: Option<String>,
    /// The compute that could hide it, on the mean rank.
    pub compute_ns: i64,
}

pub(super) fn find(job: &Job, waits_ns: &[i64]) -> Result<Option<Finding>> {
    let transfers: Vec<i64> = job
        .ranks
        .iter()
        .zip(waits_ns)
        .map(|(rank, ns)| (rank.exposed_communication_ns - ns).max(0))
        .collect();
    let Some(saving) = job.saving(&transfers)? else { return Ok(None) };
    let kernels = saving.gpus().flat_map(|usage| usage.kernels.iter());
    let kernel = largest(
        kernels.filter(|(key, _)| key.2 == Class::Communication).map(|(key, sum)| (key.0, sum.time_ns)),
    );
    let compute_ns = saving.mean(saving.ranks.iter().map(|rank| rank.compute_ns));
    let evidence = ExposedCommunication { kernel: kernel.map(|name| job.name(name)), compute_ns };
    let place = kernel.map(|name| Name::of(job.timeline, name));
    Ok(Some(Finding::new(Evidence::ExposedCommunication(evidence), saving.numbers(), place, saving.ns)))
}
