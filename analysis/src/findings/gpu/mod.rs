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

use crate::Finding;
use crate::measure::gpu::NcclWait;
use crate::measure::gpu::pass::RankUsage;
use crate::measure::window::Window;

/// The templates of PyTorch and CUTLASS run to thousands of characters.
const MAX_NAME: usize = 60;

/// What each finding is made from.
struct Job<'a> {
    timeline: &'a Timeline,
    ranks: &'a [RankUsage<'a>],
    window: &'a Window,
}

pub fn all(
    timeline: &Timeline,
    ranks: &[RankUsage],
    window: &Window,
    waits: &[NcclWait],
) -> Result<Vec<Finding>> {
    let job = Job { timeline, ranks, window };
    let findings = [
        slow_gpu::find(&job)?,
        shared_gpu::find(&job)?,
        exposed_communication::find(&job, waits),
        launch_bound::find(&job),
        synchronisation::find(&job),
        blocking_copies::find(&job),
    ];
    Ok(findings.into_iter().flatten().collect())
}

impl Job<'_> {
    /// A name that fits in a sentence.
    fn name(&self, id: StringId) -> String {
        let name = self.timeline.string(id);
        let name = name.strip_prefix("void ").unwrap_or(name);
        match name.char_indices().nth(MAX_NAME) {
            Some((cut, _)) => format!("{}…", &name[..cut]),
            None => name.into(),
        }
    }

    /// ` in the range load`, or nothing.
    fn within(&self, range: Option<StringId>) -> String {
        range.map(|range| format!(" in the range {}", self.name(range))).unwrap_or_default()
    }

    /// As much of a UUID as tells a cluster's GPUs apart.
    fn gpu_name(&self, device: u32) -> String {
        let uuid = self.timeline.gpu(device).map_or("", |gpu| &gpu.uuid);
        let short: String = uuid.chars().take(12).collect();
        let is_ambiguous = self.timeline.gpus.iter().filter(|gpu| gpu.uuid.starts_with(&short)).count() > 1;
        if is_ambiguous { uuid.into() } else { short }
    }
}
