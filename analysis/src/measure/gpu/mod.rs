//! What the GPUs did. `docs/gpu-findings.md` defines each figure.

pub mod efficiency;
pub mod figures;
pub mod host;
pub mod idle;
pub mod occupancy;
pub mod open_ranges;
pub mod pass;
pub mod report;
pub mod shape;
pub mod stalls;
pub mod tables;
pub mod tally;
pub mod usage;

use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, Timeline};

pub use self::pass::{GpuSums, Pass, RankUsage};
use crate::measure::window::Window;
use crate::{GpuSummary, RankReport};

pub fn is_used(timeline: &Timeline, ranks: &[Rank]) -> bool {
    let mut tracks = ranks.iter().flat_map(|rank| timeline.tracks(rank));
    tracks.any(|track| track.kind.is_on_gpu() || track.kind == Kind::CudaApi)
}

/// A GPU of which only the communication is known would seem idle, and all of that exposed.
pub fn is_measured(timeline: &Timeline, usages: &[RankUsage]) -> bool {
    !timeline.job.is_gpu_light
        && usages.iter().any(|usage| !usage.gpus.is_empty() || usage.waiting_for_gpu_ns.is_some())
}

/// Adds each rank's figures to its report, and sums them up.
pub fn complete(
    timeline: &Timeline,
    usages: &[RankUsage],
    window: &Window,
    reports: &mut [RankReport],
) -> Option<GpuSummary> {
    if !is_measured(timeline, usages) {
        return None;
    }
    for (report, usage) in reports.iter_mut().zip(usages) {
        let describe = |device: u32, own: &usage::Usage| {
            let in_window = (own.busy_ns() > 0).then(|| efficiency::time(&[own], window));
            Some(own.figures.report(timeline.gpu(device)?, in_window))
        };
        report.gpus = usage.gpus.iter().filter_map(|(&device, own)| describe(device, own)).collect();
        report.waiting_for_gpu_ns = usage.waiting_for_gpu_ns;
    }
    summarise(timeline, usages, window)
}

fn summarise(timeline: &Timeline, usages: &[RankUsage], window: &Window) -> Option<GpuSummary> {
    let working: Vec<&RankUsage> = usages.iter().filter(|usage| usage.busiest_gpu().is_some()).collect();
    let (efficiency, time) = (!working.is_empty()).then(|| efficiency::of(&working, window))?;
    let waiting: Vec<i128> = working.iter().filter_map(|it| it.waiting_for_gpu_ns).map(i128::from).collect();
    Some(GpuSummary {
        efficiency,
        time,
        waiting_for_gpu_ns: waiting
            .iter()
            .sum::<i128>()
            .checked_div(waiting.len() as i128)
            .map(|ns| ns as i64),
        kernels: tables::kernels(timeline, &working),
        ranges: tables::ranges(timeline, &working),
    })
}
