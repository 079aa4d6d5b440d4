//! Waits for the GPU that cost something. A host that waits for a busy GPU loses nothing. One that
//! waits, and only then does work of its own, leaves the GPU idle for the shorter of the two.

use super::Job;
use crate::measure::gpu::tally::largest;
use crate::words::{counted, duration};
use crate::{Finding, FindingKind};

pub fn find(job: &Job) -> Option<Finding> {
    let gains = job.gains(|usage| usage.stalls.after_waits.idle_ns);
    // What one rank's host does beyond the others makes it late, which is a finding of its own.
    let mut waiters: Vec<i64> = gains.iter().copied().filter(|&ns| ns > 0).collect();
    waiters.sort_unstable();
    let usual = *waiters.get(waiters.len().checked_sub(1)? / 2)?;
    let saving = job.saving(&gains.iter().map(|&ns| ns.min(usual)).collect::<Vec<_>>())?;

    let sums = || saving.gpus().map(|usage| &usage.stalls.after_waits);
    let (call, range) = largest(sums().flat_map(|sum| sum.by_call.iter()).map(|(call, &ns)| (call, ns)))?;
    let text = format!(
        "On {}, the host waits {} for the GPU, and the GPU then idles for {} while the host does what it \
         could have done meanwhile. That follows {}, most of all {}{}.",
        saving.each(),
        duration(saving.mean(saving.ranks.iter().filter_map(|rank| rank.waiting_for_gpu_ns))),
        duration(saving.ns),
        counted(saving.mean(sums().map(|sum| sum.waits as i64)), "wait"),
        job.name(call),
        job.within(range),
    );
    let place = Some(job.timeline.string(call).into());
    Some(Finding::new(FindingKind::Synchronisation, saving.numbers(), place, saving.ns, text).next_step(
        "Unless the host needs the result there, drop the wait or move it after the host's work, and prepare \
         the next input while the GPU runs. In PyTorch, .item(), .cpu() and printing a tensor all wait.",
    ))
}
