//! What the GPUs did, and what they lost time to. `docs/gpu-findings.md` defines each figure.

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

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, Timeline};

pub use self::pass::{GpuSums, Pass, RankUsage};
use crate::findings::gpu as findings;
use crate::measure::window::Window;
use crate::{Finding, GpuReport, GpuSummary, RankReport};

/// The time within the window that one rank's NCCL kernels spent waiting for later ranks.
#[derive(Clone, Copy, Debug, Default)]
pub struct NcclWait {
    /// The part of it that no compute hid.
    pub exposed_ns: i64,
}

pub struct GpuAnalysis {
    /// In the order of the ranks that were given.
    pub ranks: Vec<RankGpus>,
    pub summary: Option<GpuSummary>,
    /// In no order, and with no `saving_share`.
    pub findings: Vec<Finding>,
}

/// One rank's figures.
#[derive(Clone, Default)]
pub struct RankGpus {
    pub gpus: Vec<GpuReport>,
    pub waiting_for_gpu_ns: Option<i64>,
}

impl GpuAnalysis {
    /// Adds the figures to the reports of the ranks that were analysed.
    pub fn complete(&self, reports: &mut [RankReport]) {
        for (report, rank) in reports.iter_mut().zip(&self.ranks) {
            (report.gpus, report.waiting_for_gpu_ns) = (rank.gpus.clone(), rank.waiting_for_gpu_ns);
        }
    }
}

pub fn is_used(timeline: &Timeline, ranks: &[Rank]) -> bool {
    let mut tracks = ranks.iter().flat_map(|rank| timeline.tracks(rank));
    tracks.any(|track| track.kind.is_on_gpu() || track.kind == Kind::CudaApi)
}

/// `waits` has an entry for each of `usages`, or none at all if waiting was not worked out.
pub fn analyse(
    timeline: &Timeline,
    usages: &[RankUsage],
    window: &Window,
    waits: &[NcclWait],
) -> Result<GpuAnalysis> {
    // A GPU of which only the communication is known would seem idle, and all of that exposed.
    if timeline.job.is_gpu_light
        || usages.iter().all(|usage| usage.gpus.is_empty() && usage.waiting_for_gpu_ns.is_none())
    {
        let ranks = vec![RankGpus::default(); usages.len()];
        return Ok(GpuAnalysis { ranks, summary: None, findings: Vec::new() });
    }
    let figures = |usage: &RankUsage| RankGpus {
        gpus: usage.gpus.iter().filter_map(|(&id, it)| Some(it.figures.report(timeline.gpu(id)?))).collect(),
        waiting_for_gpu_ns: usage.waiting_for_gpu_ns,
    };
    Ok(GpuAnalysis {
        ranks: usages.iter().map(figures).collect(),
        summary: summarise(timeline, usages, window),
        findings: findings::all(timeline, usages, window, waits)?,
    })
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
