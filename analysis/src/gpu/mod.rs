//! What the GPUs did, and what they lost time to. `docs/gpu-findings.md` defines each figure.

mod figures;
pub mod report;

use std::collections::BTreeMap;

use anyhow::Result;
pub use rankscope_trace::nccl::is_kernel as is_communication;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, Timeline};
use rayon::prelude::*;

use self::figures::{Class, GpuTime};
use crate::window::Window;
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

/// `waits` has an entry for each of `ranks`, or none at all if waiting was not worked out.
pub fn analyse(
    timeline: &Timeline,
    ranks: &[Rank],
    _window: &Window,
    waits: &[NcclWait],
) -> Result<GpuAnalysis> {
    debug_assert!(waits.iter().all(|wait| wait.exposed_ns >= 0));
    let ranks = ranks.par_iter().map(|rank| figures_of(timeline, rank)).collect::<Result<_>>()?;
    Ok(GpuAnalysis { ranks, summary: None, findings: Vec::new() })
}

fn figures_of(timeline: &Timeline, rank: &Rank) -> Result<RankGpus> {
    let mut gpus: BTreeMap<u32, GpuTime> = BTreeMap::new();
    for event in timeline.events(rank, |track| track.kind.is_on_gpu()) {
        let (track, event) = event?;
        let class = match track.kind {
            Kind::Kernel if is_communication(timeline.string(event.name)) => Class::Communication,
            Kind::Kernel => Class::Compute,
            _ => Class::Memory,
        };
        gpus.entry(track.device.unwrap_or_default()).or_default().add(class, event.start, event.end);
    }
    let gpus = gpus.iter().filter_map(|(&device, time)| Some(time.report(timeline.gpu(device)?))).collect();
    Ok(RankGpus { gpus, waiting_for_gpu_ns: None })
}
