//! Stretches in which a GPU finishes each piece of work before the host has launched the next.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Job;
use super::saving::Saving;
use crate::measure::gpu::stalls::{self, Place};
use crate::measure::gpu::tally::largest;
use crate::{Evidence, Finding, Name};

/// The evidence of late launches. Figures are those of the mean rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchBound {
    /// How long the GPU idles for them.
    pub idle_ns: i64,
    /// How long their work takes.
    pub work_ns: i64,
    /// How many there are.
    pub launches: i64,
    /// In how many stretches.
    pub stretches: i64,
    /// The range with most of the idle time, or else the work that follows it.
    pub name: String,
    /// Which of the two.
    pub is_range: bool,
}

pub(super) fn find(job: &Job) -> Result<Option<Finding>> {
    Ok(job
        .saving(&job.gains(|usage| usage.stalls.launch_bound.idle_ns))?
        .and_then(|saving| describe(job, saving)))
}

fn describe(job: &Job, saving: Saving) -> Option<Finding> {
    let sums = || saving.gpus().map(|usage| &usage.stalls.launch_bound);
    let mean = |part: fn(&stalls::LaunchBound) -> i64| saving.mean(sums().map(part));
    let place = largest(sums().flat_map(|sum| sum.by_place.iter()).map(|(at, &ns)| (at, ns)))?;
    let (Place::Range(name) | Place::Before(name)) = place;
    let evidence = Evidence::LaunchBound(LaunchBound {
        idle_ns: mean(|sum| sum.idle_ns),
        work_ns: mean(|sum| sum.work_ns),
        launches: mean(|sum| sum.launches as i64).max(1),
        stretches: mean(|sum| sum.stretches as i64),
        name: job.name(name),
        is_range: matches!(place, Place::Range(_)),
    });
    Some(Finding::new(evidence, saving.numbers(), Some(Name::of(job.timeline, name)), saving.ns))
}
