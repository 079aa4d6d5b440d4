//! GPUs on which the same kernels, by name and shape, take longer than on the others. NCCL's are left
//! out, since they are long on the ranks that wait.

use std::cmp::Reverse;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Job;
use super::readings::{Readings, Throttling};
use crate::findings::thresholds::LEAST_SLOWDOWN;
use crate::measure::gpu::figures::Class;
use crate::measure::gpu::shape::{Kernel, Shapes};
use crate::measure::gpu::usage::Usage;
use crate::{Evidence, Finding, Name};

/// One rank's kernels on one GPU, beside the same kernels on the median GPU.
struct Comparison<'a> {
    rank: &'a Rank,
    device: u32,
    own_ns: f64,
    usual_ns: f64,
    /// The wall time that the difference comes to.
    excess_ns: i64,
    kernels: usize,
    slower_kernels: usize,
    /// The kernel that loses most.
    worst: KernelTimes,
}

/// A kernel's time here, and the median GPU's for as many launches.
#[derive(Clone, Copy)]
struct KernelTimes {
    kernel: Kernel,
    own_ns: f64,
    usual_ns: f64,
    launches: f64,
}

/// The evidence of the slowest GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowGpu {
    /// As much of its UUID as tells it apart.
    pub gpu: String,
    /// Its node.
    pub node: String,
    /// Its rank.
    pub rank: u32,
    /// Its time over the median GPU's, for the same kernels.
    pub slowdown: f64,
    /// The kernel that loses most.
    pub kernel: String,
    /// The length of a launch of that here.
    pub launch_ns: i64,
    /// And on the median GPU.
    pub usual_launch_ns: i64,
    /// How many kernels were compared.
    pub kernels: usize,
    /// In how many it is slower.
    pub slower_kernels: usize,
    /// Its mean clock.
    pub clock_mhz: Option<f64>,
    /// That of a healthy GPU.
    pub usual_clock_mhz: Option<f64>,
    /// Why it is slow.
    pub reason: SlowGpuReason,
    /// The other ranks on slow GPUs.
    pub other_ranks: Vec<u32>,
    /// Whether another finding is about the lateness that this causes.
    pub explains_lateness: bool,
}

/// Why a GPU is slow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlowGpuReason {
    /// Its clocks are held down.
    Throttled(Throttling),
    /// Its model, and the other one of a healthy GPU.
    Model(String, String),
    /// Neither of those.
    Unknown {
        /// Whether NVML said if it is throttled.
        has_readings: bool,
        /// Whether its clock is low or all its kernels are slow, so that the data is not to blame.
        points_at_gpu: bool,
    },
}

pub(super) fn find(job: &Job) -> Result<Option<Finding>> {
    let (mut slow, healthy): (Vec<_>, Vec<_>) =
        compare(job).into_iter().partition(|it| it.own_ns >= LEAST_SLOWDOWN * it.usual_ns);
    let excess: FxHashMap<_, _> = slow.iter().map(|it| ((it.rank.id, it.device), it.excess_ns)).collect();
    let gains = job.gains_by_gpu(|rank, device| excess.get(&(rank.rank.id, device)).copied().unwrap_or(0));
    let Some(saving) = job.saving(&gains)? else { return Ok(None) };
    let count = slow.len() + healthy.len();
    let mean_excess = slow.iter().map(|it| it.excess_ns as f64).sum::<f64>() / count as f64;
    slow.sort_by_key(|it| Reverse(it.excess_ns));
    slow.retain(|it| 2 * it.excess_ns >= saving.ns);
    let Some(worst) = slow.first() else { return Ok(None) };

    let mut others: Vec<u32> = slow[1..].iter().map(|it| it.rank.rank).collect();
    others.sort_unstable();
    others.dedup();
    let evidence = Evidence::SlowGpu(evidence(job, worst, &healthy, others)?);
    // As for uneven work, the saving is that of sharing the excess among all.
    let saving_ns = (saving.ns - mean_excess as i64).max(0);
    let place = Some(Name::of(job.timeline, worst.worst.kernel.name));
    let finding = Finding::new(evidence, saving.numbers(), place, saving_ns);
    Ok(Some(Finding { saving_if_removed_ns: Some(saving.ns), ..finding }))
}

fn evidence(job: &Job, slow: &Comparison, healthy: &[Comparison], other_ranks: Vec<u32>) -> Result<SlowGpu> {
    let model = |gpu: &Comparison| job.timeline.gpu(gpu.device).map_or("", |gpu| &gpu.name);
    let peer = healthy.iter().find(|peer| model(peer) == model(slow)).or(healthy.first());
    let own = Readings::of(job, slow.device)?;
    let peers = peer.map(|peer| Readings::of(job, peer.device)).transpose()?.unwrap_or_default();
    let has_low_clock =
        own.clock_mhz.zip(peers.clock_mhz).is_some_and(|(own, peer)| own * LEAST_SLOWDOWN <= peer);
    let reason = match (own.throttling_beyond(&peers), peer.filter(|peer| model(peer) != model(slow))) {
        (Some(throttling), _) => SlowGpuReason::Throttled(throttling),
        (None, Some(peer)) => SlowGpuReason::Model(model(slow).into(), model(peer).into()),
        (None, None) => SlowGpuReason::Unknown {
            has_readings: own.throttled.is_some(),
            points_at_gpu: has_low_clock || (slow.kernels > 1 && slow.slower_kernels == slow.kernels),
        },
    };
    Ok(SlowGpu {
        gpu: job.gpu_name(slow.device),
        node: slow.rank.node.clone(),
        rank: slow.rank.rank,
        slowdown: slow.own_ns / slow.usual_ns,
        kernel: job.name(slow.worst.kernel.name),
        launch_ns: (slow.worst.own_ns / slow.worst.launches) as i64,
        usual_launch_ns: (slow.worst.usual_ns / slow.worst.launches) as i64,
        kernels: slow.kernels,
        slower_kernels: slow.slower_kernels,
        clock_mhz: own.clock_mhz,
        usual_clock_mhz: peers.clock_mhz,
        reason,
        other_ranks,
        explains_lateness: false,
    })
}

/// Kernels on a GPU that ranks share are stretched by each other, so those GPUs are left out.
fn compare<'a>(job: &Job<'a>) -> Vec<Comparison<'a>> {
    let (users, mut shapes) = (job.users(), Shapes::of(job.timeline));
    let pairs: Vec<(&Rank, u32, &Usage)> = job
        .ranks
        .iter()
        .flat_map(|rank| rank.working_gpus().map(|(device, usage)| (rank.rank, device, usage)))
        .filter(|(rank, device, _)| {
            users.get(device).is_some_and(|it| it.len() == 1 && it[0].rank.id == rank.id)
        })
        .collect();
    let mut comparable = |usage: &Usage| {
        let kernels = shapes.kernels(usage).into_iter();
        kernels
            .filter(|(kernel, sum)| kernel.class == Class::Compute && kernel.shape.is_some() && sum.whole > 0)
    };

    let mut lengths: FxHashMap<Kernel, Vec<f64>> = FxHashMap::default();
    for (kernel, sum) in pairs.iter().flat_map(|&(_, _, usage)| comparable(usage)) {
        lengths.entry(kernel).or_default().push(sum.whole_ns as f64 / sum.whole as f64);
    }
    let median = |(kernel, mut lengths): (Kernel, Vec<f64>)| {
        lengths.sort_by(f64::total_cmp);
        (kernel, lengths[(lengths.len() - 1) / 2])
    };
    let usual: FxHashMap<Kernel, f64> =
        lengths.into_iter().filter(|(_, it)| it.len() > 1).map(median).collect();

    let comparison = |(rank, device, usage): (&'a Rank, u32, &Usage)| {
        let both: Vec<KernelTimes> = comparable(usage)
            .filter_map(|(kernel, sum)| {
                let launches = sum.whole as f64;
                Some(KernelTimes {
                    kernel,
                    own_ns: sum.whole_ns as f64,
                    usual_ns: usual.get(&kernel)? * launches,
                    launches,
                })
            })
            .collect();
        let loss = |times: &KernelTimes| times.own_ns - times.usual_ns;
        let worst = *both.iter().max_by(|a, b| loss(a).total_cmp(&loss(b)).then(b.kernel.cmp(&a.kernel)))?;
        let own_ns: f64 = both.iter().map(|times| times.own_ns).sum();
        let usual_ns: f64 = both.iter().map(|times| times.usual_ns).sum();
        // Kernels on several streams overlap, so their lengths add up to more than the wall time.
        let computing = usage.kernels.iter().filter(|(key, _)| key.2 == Class::Compute);
        let wall_share =
            usage.compute_ns() as f64 / computing.map(|(_, sum)| sum.time_ns as f64).sum::<f64>();
        Some(Comparison {
            rank,
            device,
            own_ns,
            usual_ns,
            excess_ns: ((own_ns - usual_ns) * wall_share).round() as i64,
            kernels: both.len(),
            slower_kernels: both
                .iter()
                .filter(|times| times.own_ns >= LEAST_SLOWDOWN * times.usual_ns)
                .count(),
            worst,
        })
    };
    pairs.into_iter().filter_map(comparison).collect()
}
