//! NCCL's transfers that no compute hides. Its waiting for a late rank is that rank's finding.

use super::Job;
use crate::measure::gpu::NcclWait;
use crate::measure::gpu::figures::Class;
use crate::measure::gpu::tally::largest;
use crate::words::duration;
use crate::{Finding, FindingKind};

pub fn find(job: &Job, waits: &[NcclWait]) -> Option<Finding> {
    let waited = waits.iter().map(|wait| wait.exposed_ns).chain(std::iter::repeat(0));
    // Where waiting is not known, the saving is still no more than the time of the rank that waits least.
    let transfers: Vec<i64> =
        job.ranks.iter().zip(waited).map(|(rank, ns)| (rank.exposed_communication_ns - ns).max(0)).collect();
    let saving = job.saving(&transfers)?;
    let kernels = saving.gpus().flat_map(|usage| usage.kernels.iter());
    let kernel = largest(
        kernels.filter(|(key, _)| key.2 == Class::Communication).map(|(key, sum)| (key.0, sum.time_ns)),
    );
    let compute_ns = saving.mean(saving.ranks.iter().map(|rank| rank.compute_ns));
    let text = format!(
        "On {}, kernels exchange data for {} while nothing computes{}. That leaves out waiting for late ranks. \
         Compute takes {}.",
        saving.each(),
        duration(saving.ns),
        kernel.map(|name| format!(", mostly in {}", job.name(name))).unwrap_or_default(),
        duration(compute_ns),
    );
    let next_step = if compute_ns >= saving.ns {
        "Communicate on another stream while the rest is still being computed. With PyTorch's DDP, a smaller \
         bucket_cap_mb starts that sooner."
    } else {
        "There is too little compute to hide it behind. Compute more between collectives (a larger batch, or \
         gradient accumulation), send less, and check with NCCL_DEBUG=INFO that the fastest links are used."
    };
    let place = kernel.map(|name| job.timeline.string(name).into());
    let finding = Finding::new(FindingKind::ExposedCommunication, saving.numbers(), place, saving.ns, text);
    Some(finding.next_step(next_step))
}
