//! Copies between host and GPU that are synchronous or use pageable memory, and so overlap nothing.

use super::Job;
use crate::measure::gpu::tally::largest;
use crate::measure::gpu::usage::Usage;
use crate::words::duration;
use crate::{Finding, FindingKind};

pub fn find(job: &Job) -> Option<Finding> {
    let saving = job.saving(&job.gains(gain))?;
    let copies = || saving.gpus().flat_map(|usage| usage.copies.iter());
    let worst = largest(copies().map(|(copy, sum)| (copy, sum.time_ns)))?;
    let sums = || copies().filter(|&(copy, _)| copy == worst).map(|(_, sum)| sum);
    let (bytes, time_ns) =
        sums().fold((0.0, 0.0), |(b, t), sum| (b + sum.bytes as f64, t + sum.time_ns as f64));
    let text = format!(
        "On {}, copies that block the host take {} while nothing computes. The largest part is {} x {} {}{}{}, \
         at {:.1} GB/s.",
        saving.each(),
        duration(saving.mean(saving.gpus().map(Usage::exposed_blocking_copies_ns))),
        saving.mean(sums().map(|sum| sum.count as i64)),
        job.name(worst.name),
        if worst.is_pageable { "with pageable memory" } else { "done synchronously" },
        worst.call.map(|call| format!(", by {}", job.name(call))).unwrap_or_default(),
        job.within(worst.range),
        bytes / time_ns,
    );
    let next_step = if worst.is_pageable {
        "Keep the data on the GPU if you can. If not, pin the host's memory (cudaMallocHost, or pin_memory=True \
         in PyTorch) and copy asynchronously on another stream, while kernels run."
    } else {
        "Keep the data on the GPU if you can. If not, use cudaMemcpyAsync on another stream, while kernels run."
    };
    let place = Some(job.timeline.string(worst.name).into());
    let mut finding = Finding::new(FindingKind::BlockingCopies, saving.numbers(), place, saving.ns, text);
    finding.saving_if_removed_ns = Some(job.wall_time(&job.gains(Usage::exposed_blocking_copies_ns)));
    Some(finding.next_step(next_step))
}

/// Pinning is taken to halve a pageable copy, and the rest can hide behind as much compute as there is.
fn gain(usage: &Usage) -> i64 {
    usage.exposed_blocking_copies_ns().min(usage.exposed_pageable_copies_ns() / 2 + usage.compute_ns())
}
