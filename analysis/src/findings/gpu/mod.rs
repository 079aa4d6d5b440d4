//! What the GPUs lose time to. Each finding has a file.

mod blocking_copies;
mod exposed_communication;
mod launch_bound;
mod readings;
mod saving;
mod shared_gpu;
mod slow_gpu;
mod synchronisation;

use anyhow::Result;
use rankscope_trace::{StringId, Timeline};

pub use self::blocking_copies::BlockingCopies;
pub use self::exposed_communication::ExposedCommunication;
pub use self::launch_bound::LaunchBound;
pub use self::readings::Throttling;
pub use self::shared_gpu::SharedGpu;
pub use self::slow_gpu::{SlowGpu, SlowGpuReason};
pub use self::synchronisation::Synchronisation;
use crate::Finding;
use crate::measure::gpu;
use crate::measure::gpu::pass::RankUsage;
use crate::measure::window::Window;

/// What each finding is made from.
struct Job<'a> {
    timeline: &'a Timeline,
    ranks: &'a [RankUsage<'a>],
    window: &'a Window,
    replay: Replay<'a>,
}

/// Gives the wall time that is saved if each rank gains so much.
type Replay<'a> = &'a dyn Fn(&[i64]) -> Result<i64>;

/// `nccl_waits_ns` has each rank's waiting in NCCL's kernels that no compute hid.
pub(crate) fn all(
    timeline: &Timeline,
    ranks: &[RankUsage],
    window: &Window,
    nccl_waits_ns: &[i64],
    replay: Replay,
) -> Result<Vec<Finding>> {
    if !gpu::is_measured(timeline, ranks) {
        return Ok(Vec::new());
    }
    let job = Job { timeline, ranks, window, replay };
    let findings = [
        slow_gpu::find(&job)?,
        shared_gpu::find(&job)?,
        exposed_communication::find(&job, nccl_waits_ns)?,
        launch_bound::find(&job)?,
        synchronisation::find(&job)?,
        blocking_copies::find(&job)?,
    ];
    Ok(findings.into_iter().flatten().collect())
}

impl Job<'_> {
    fn name(&self, id: StringId) -> String {
        self.timeline.string(id).into()
    }

    /// As much of a UUID as tells a cluster's GPUs apart.
    fn gpu_name(&self, device: u32) -> String {
        let uuid = self.timeline.gpu(device).map_or("", |gpu| &gpu.uuid);
        let short: String = uuid.chars().take(12).collect();
        let is_ambiguous = self.timeline.gpus.iter().filter(|gpu| gpu.uuid.starts_with(&short)).count() > 1;
        if is_ambiguous { uuid.into() } else { short }
    }
}
