//! Stretches in which a GPU finishes each piece of work before the host has launched the next.

use super::Job;
use crate::measure::gpu::stalls::{LaunchBound, Place};
use crate::measure::gpu::tally::largest;
use crate::words::duration;
use crate::{Finding, FindingKind};

pub fn find(job: &Job) -> Option<Finding> {
    let saving = job.saving(&job.gains(|usage| usage.stalls.launch_bound.idle_ns))?;
    let sums = || saving.gpus().map(|usage| &usage.stalls.launch_bound);
    let mean = |part: fn(&LaunchBound) -> i64| saving.mean(sums().map(part));
    let (launches, stretches) = (mean(|sum| sum.launches as i64).max(1), mean(|sum| sum.stretches as i64));
    let (name, place) = match largest(sums().flat_map(|sum| sum.by_place.iter()).map(|(at, &ns)| (at, ns)))? {
        Place::Range(name) => (name, format!("in the range {}", job.name(name))),
        Place::Before(name) => (name, format!("before {}", job.name(name))),
    };
    let text = format!(
        "On {}, the GPU idles for {} because the host cannot launch work fast enough, most of all {place}. \
         In {}, {launches} launches run for {} each and come {} late.",
        saving.each(),
        duration(mean(|sum| sum.idle_ns)),
        if stretches == 1 { "one stretch".into() } else { format!("{stretches} stretches") },
        duration(mean(|sum| sum.work_ns) / launches),
        duration(mean(|sum| sum.idle_ns) / launches),
    );
    let place = Some(job.timeline.string(name).into());
    Some(Finding::new(FindingKind::LaunchBound, saving.numbers(), place, saving.ns, text).next_step(
        "Launch less often: capture the stretch in a CUDA graph, fuse its kernels (torch.compile does both \
         with mode=\"reduce-overhead\"), or give each kernel more to do.",
    ))
}
