//! GPUs on which the same kernels, by name and shape, take longer than on the others. NCCL's are left
//! out, since they are long on the ranks that wait.

use std::cmp::Reverse;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rustc_hash::FxHashMap;

use super::Job;
use super::readings::Readings;
use crate::measure::gpu::figures::Class;
use crate::measure::gpu::shape::{Kernel, Shapes};
use crate::measure::gpu::usage::Usage;
use crate::words::{capitalised, counted, duration, numbered, percent};
use crate::{Finding, FindingKind};

/// Healthy GPUs of one model differ by less than this.
const LEAST_SLOWDOWN: f64 = 1.05;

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
    /// The kernel that loses most, with the length of a launch here and on the median GPU.
    worst: (Kernel, f64, f64),
}

pub fn find(job: &Job) -> Result<Option<Finding>> {
    let (mut slow, healthy): (Vec<_>, Vec<_>) =
        compare(job).into_iter().partition(|it| it.own_ns >= LEAST_SLOWDOWN * it.usual_ns);
    let excess: FxHashMap<_, _> = slow.iter().map(|it| ((it.rank.id, it.device), it.excess_ns)).collect();
    let gains = job.gains_by_gpu(|rank, device| excess.get(&(rank.rank.id, device)).copied().unwrap_or(0));
    let Some(saving) = job.saving(&gains) else { return Ok(None) };
    let count = slow.len() + healthy.len();
    let mean_excess = slow.iter().map(|it| it.excess_ns as f64).sum::<f64>() / count as f64;
    slow.sort_by_key(|it| Reverse(it.excess_ns));
    slow.retain(|it| 2 * it.excess_ns >= saving.ns);
    let Some(worst) = slow.first() else { return Ok(None) };

    let (kernel, here_ns, elsewhere_ns) = worst.worst;
    let mut text = format!(
        "{} on {} (rank {}) takes {:.2}x as long as the median GPU over the same kernels: {} for {} against {}.",
        job.gpu_name(worst.device),
        worst.rank.node,
        worst.rank.rank,
        worst.own_ns / worst.usual_ns,
        duration(here_ns as i64),
        job.name(kernel.name),
        duration(elsewhere_ns as i64),
    );
    if worst.kernels > 1 {
        text +=
            &format!(" It is slower in {} of {}.", worst.slower_kernels, counted(worst.kernels, "kernel"));
    }
    let (evidence, next_step) = cause(job, worst, &healthy)?;
    text += &evidence;
    let mut others: Vec<u32> = slow[1..].iter().map(|it| it.rank.rank).collect();
    others.sort_unstable();
    others.dedup();
    if !others.is_empty() {
        text += &format!(" {} also on a slow GPU.", also(others));
    }
    // As for uneven work, the saving is that of sharing the excess among all.
    let saving_ns = (saving.ns - mean_excess as i64).max(0);
    let place = Some(job.timeline.string(kernel.name).into());
    let mut finding = Finding::new(FindingKind::SlowGpu, saving.numbers(), place, saving_ns, text);
    finding.saving_if_removed_ns = Some(saving.ns);
    Ok(Some(finding.next_step(next_step)))
}

fn also(ranks: Vec<u32>) -> String {
    let verb = if ranks.len() == 1 { "is" } else { "are" };
    format!("{} {verb}", capitalised(&numbered("rank", ranks)))
}

/// What else is known about the slow GPU, and what to do about it.
fn cause(job: &Job, slow: &Comparison, healthy: &[Comparison]) -> Result<(String, String)> {
    let model = |it: &Comparison| job.timeline.gpu(it.device).map_or("", |gpu| &gpu.name);
    let peer = healthy.iter().find(|it| model(it) == model(slow)).or(healthy.first());
    let own = Readings::of(job, slow.device)?;
    let peers = peer.map(|peer| Readings::of(job, peer.device)).transpose()?.unwrap_or_default();
    let clocks = match (own.clock_mhz, peers.clock_mhz) {
        (Some(own), Some(peer)) => format!(" Its clock averages {own:.0} MHz against {peer:.0} MHz."),
        (Some(own), None) => format!(" Its clock averages {own:.0} MHz."),
        _ => String::new(),
    };
    let avoid = format!("sbatch --exclude={} avoids the node", slow.rank.node);
    if let Some(throttle) = own.throttling_beyond(&peers) {
        let heat = own.hottest_celsius.map(|it| format!(", at up to {it} °C")).unwrap_or_default();
        let evidence = format!(
            " It is throttled by {} in {} of its readings{heat}.{clocks}",
            throttle.cause,
            percent(throttle.share)
        );
        return Ok((evidence, format!("{} Until then, {avoid}.", throttle.remedy)));
    }
    if let Some(peer) = peer.filter(|peer| model(peer) != model(slow)) {
        let evidence = format!(" Its model is {}, against {}.", model(slow), model(peer));
        return Ok((
            evidence,
            "Ask for GPUs of one model, as with sbatch --constraint, or give this one less.".into(),
        ));
    }
    let evidence = match own.throttled.is_some() {
        true => format!(" NVML shows no throttling that explains it.{clocks}"),
        false => format!(" NVML did not say whether it is throttled.{clocks}"),
    };
    let has_low_clock =
        own.clock_mhz.zip(peers.clock_mhz).is_some_and(|(own, peer)| own * LEAST_SLOWDOWN <= peer);
    let next_step = if has_low_clock || (slow.kernels > 1 && slow.slower_kernels == slow.kernels) {
        format!("Look at its clocks and at other processes on it with nvidia-smi -q. Until then, {avoid}.")
    } else {
        "A kernel's time can also depend on its data. Run this rank on another GPU: if it stays slow, even out \
         the data."
            .into()
    };
    Ok((evidence, next_step))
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
        // Each kernel with its time here, the median GPU's time for as many launches, and their number.
        let both: Vec<(Kernel, f64, f64, f64)> = comparable(usage)
            .filter_map(|(it, sum)| {
                Some((it, sum.whole_ns as f64, usual.get(&it)? * sum.whole as f64, sum.whole as f64))
            })
            .collect();
        let worst = both.iter().max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)).then(b.0.cmp(&a.0)))?;
        let (own_ns, usual_ns) = both.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.1, sum.1 + it.2));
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
            slower_kernels: both.iter().filter(|it| it.1 >= LEAST_SLOWDOWN * it.2).count(),
            worst: (worst.0, worst.1 / worst.3, worst.2 / worst.3),
        })
    };
    pairs.into_iter().filter_map(comparison).collect()
}
