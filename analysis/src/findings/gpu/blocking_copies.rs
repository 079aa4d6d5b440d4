//! Copies between host and GPU that are synchronous or use pageable memory, and so overlap nothing.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Job;
use super::saving::Saving;
use crate::measure::gpu::tally::largest;
use crate::measure::gpu::usage::Usage;
use crate::{Evidence, Finding, Name};

/// The evidence of blocking copies. Figures are those of the mean rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockingCopies {
    /// Their time while nothing computes.
    pub exposed_ns: i64,
    /// The sort of copy that takes most of it.
    pub copy: String,
    /// How many of those there are.
    pub count: i64,
    /// Whether they use pageable memory. If not, they are synchronous.
    pub is_pageable: bool,
    /// The CUDA call that makes them.
    pub call: Option<String>,
    /// The range that they are in.
    pub range: Option<String>,
    /// Their rate.
    pub gb_per_s: f64,
}

pub(super) fn find(job: &Job) -> Result<Option<Finding>> {
    let Some(finding) = job.saving(&job.gains(gain))?.and_then(|saving| describe(job, saving)) else {
        return Ok(None);
    };
    let removed_ns = job.wall_time(&job.gains(Usage::exposed_blocking_copies_ns))?;
    Ok(Some(Finding { saving_if_removed_ns: Some(removed_ns), ..finding }))
}

fn describe(job: &Job, saving: Saving) -> Option<Finding> {
    let copies = || saving.gpus().flat_map(|usage| usage.copies.iter());
    let worst = largest(copies().map(|(copy, sum)| (copy, sum.time_ns)))?;
    let sums = || copies().filter(|&(copy, _)| copy == worst).map(|(_, sum)| sum);
    let (bytes, time_ns) =
        sums().fold((0.0, 0.0), |(b, t), sum| (b + sum.bytes as f64, t + sum.time_ns as f64));
    let evidence = Evidence::BlockingCopies(BlockingCopies {
        exposed_ns: saving.mean(saving.gpus().map(Usage::exposed_blocking_copies_ns)),
        copy: job.name(worst.name),
        count: saving.mean(sums().map(|sum| sum.count as i64)),
        is_pageable: worst.is_pageable,
        call: worst.call.map(|call| job.name(call)),
        range: worst.range.map(|range| job.name(range)),
        gb_per_s: bytes / time_ns,
    });
    Some(Finding::new(evidence, saving.numbers(), Some(Name::of(job.timeline, worst.name)), saving.ns))
}

/// Pinning is taken to halve a pageable copy, and the rest can hide behind as much compute as there is.
fn gain(usage: &Usage) -> i64 {
    usage.exposed_blocking_copies_ns().min(usage.exposed_pageable_copies_ns() / 2 + usage.compute_ns())
}
