//! Ranks that share a GPU while another on their node sits idle.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use anyhow::Result;
use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Kind, RunTime};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Job;
use super::readings::Readings;
use crate::findings::thresholds::{LEAST_USE, MAX_IDLE_UTILISATION};
use crate::measure::gpu::pass::RankUsage;
use crate::{Evidence, Finding, Name};

/// A node with GPUs of both sorts.
struct Crowded<'a> {
    node: &'a str,
    shared: Vec<(u32, Vec<&'a RankUsage<'a>>)>,
    idle: Vec<u32>,
}

impl<'a> Job<'a> {
    /// The ranks that work on each GPU.
    pub fn users(&self) -> BTreeMap<u32, Vec<&'a RankUsage<'a>>> {
        let mut users: BTreeMap<u32, Vec<&RankUsage>> = BTreeMap::new();
        for rank in self.ranks {
            rank.working_gpus().for_each(|(device, _)| users.entry(device).or_default().push(rank));
        }
        for (device, ranks) in &mut users {
            let busy = |rank: &RankUsage| rank.gpus[device].busy_ns() as f64;
            let most = ranks.iter().map(|rank| busy(rank)).fold(0.0, f64::max);
            ranks.retain(|rank| busy(rank) >= LEAST_USE * most);
        }
        users
    }
}

/// The evidence of a shared GPU, where it costs most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedGpu {
    /// As much of its UUID as tells it apart.
    pub gpu: String,
    /// Its node.
    pub node: String,
    /// Those that share it.
    pub ranks: Vec<u32>,
    /// The GPUs that sit idle there.
    pub idle: Vec<String>,
    /// On how many more nodes it is the same.
    pub other_nodes: usize,
}

pub(super) fn find(job: &Job) -> Result<Option<Finding>> {
    let nodes = crowded_nodes(job)?;
    let mut gains: FxHashMap<usize, i64> = FxHashMap::default();
    for Crowded { shared, idle, .. } in &nodes {
        let sharers: usize = shared.iter().map(|(_, ranks)| ranks.len()).sum();
        let spread_out = sharers.div_ceil(shared.len() + idle.len());
        for (device, ranks) in shared {
            let relief = ranks.len().saturating_sub(spread_out) as f64 / (ranks.len() - 1) as f64;
            for (rank, ns) in ranks.iter().zip(contention(job, *device, ranks)?) {
                let gain = gains.entry(rank.rank.id).or_default();
                *gain = (*gain).max((ns * relief).round() as i64);
            }
        }
    }
    let gain = |rank: &RankUsage| gains.get(&rank.rank.id).copied().unwrap_or(0);
    let Some(saving) = job.saving(&job.ranks.iter().map(gain).collect::<Vec<_>>())? else { return Ok(None) };
    let groups =
        nodes.iter().flat_map(|node| node.shared.iter().map(move |(device, ranks)| (node, device, ranks)));
    let worst = groups.clone().min_by_key(|(_, _, ranks)| Reverse(ranks.iter().map(|it| gain(it)).max()));
    let Some((node, &device, ranks)) = worst else { return Ok(None) };

    let evidence = Evidence::SharedGpu(SharedGpu {
        gpu: job.gpu_name(device),
        node: node.node.into(),
        ranks: ranks.iter().map(|rank| rank.rank.rank).collect(),
        idle: node.idle.iter().map(|&device| job.gpu_name(device)).collect(),
        other_nodes: nodes.len() - 1,
    });
    let all: BTreeSet<u32> = groups.flat_map(|(_, _, ranks)| ranks).map(|rank| rank.rank.rank).collect();
    let place = job.timeline.gpu(device).map(|gpu| Name::Given(gpu.uuid.clone()));
    Ok(Some(Finding::new(evidence, all.into_iter().collect(), place, saving.ns)))
}

fn crowded_nodes<'a>(job: &Job<'a>) -> Result<Vec<Crowded<'a>>> {
    let (users, mut nodes) = (job.users(), BTreeMap::<&str, Crowded>::new());
    for (&device, ranks) in users.iter().filter(|(_, ranks)| ranks.len() > 1) {
        let node = &ranks[0].rank.node;
        let crowded = nodes.entry(node).or_insert(Crowded { node, shared: Vec::new(), idle: Vec::new() });
        crowded.shared.push((device, ranks.clone()));
    }
    let is_instance = |device| job.timeline.gpu(device).is_some_and(|gpu| gpu.uuid.starts_with("MIG-"));
    for gpu in job.timeline.gpus.iter().filter(|gpu| !users.contains_key(&gpu.device)) {
        let Some(node) = nodes.get_mut(gpu.node.as_str()) else { continue };
        // NVML lists the card that MIG instances are cut from, which no rank can use as a whole.
        if is_instance(gpu.device) == is_instance(node.shared[0].0) && is_idle(job, node.node, gpu.device)? {
            node.idle.push(gpu.device);
        }
    }
    Ok(nodes.into_values().filter(|node| !node.idle.is_empty()).collect())
}

/// Whether neither another step nor anybody else used a GPU within the window.
fn is_idle(job: &Job, node: &str, device: u32) -> Result<bool> {
    for rank in job.timeline.ranks.iter().filter(|rank| rank.node == node) {
        let on_it = |track: &rankscope_trace::Track| track.device == Some(device);
        if job.timeline.events_between(rank, job.window.start, job.window.end, on_it).next().is_some() {
            return Ok(false);
        }
    }
    Ok(Readings::of(job, device)?.utilisation.is_none_or(|percent| percent <= MAX_IDLE_UTILISATION))
}

/// The time that each of a GPU's ranks loses to the others. The GPU gives them time slices: a long
/// kernel is stretched by the others' slices, and a short one is held back until its rank's turn.
fn contention(job: &Job, device: u32, ranks: &[&RankUsage]) -> Result<Vec<f64>> {
    let kernels = |rank: &&RankUsage| {
        let events = job.timeline.events_between(rank.rank, job.window.start, job.window.end, |track| {
            track.kind == Kind::Kernel && track.device == Some(device)
        });
        let mut words = Vocabulary::new(job.timeline);
        events.filter(move |it| it.as_ref().map_or(true, |it| !words.communicates(&it.1)))
    };
    let mut streams: Vec<_> = ranks.iter().map(kernels).collect();
    // Each moment at which a rank's kernel starts, with its end, or ends.
    let mut moments: BinaryHeap<Reverse<(RunTime, Option<RunTime>, usize)>> = BinaryHeap::new();
    let mut next_of = |index: usize| -> Result<_> {
        Ok(streams[index].next().transpose()?.map(|(_, it)| Reverse((it.start, Some(it.end), index))))
    };
    for index in 0..ranks.len() {
        moments.extend(next_of(index)?);
    }
    let (mut running, mut stretched, mut before) =
        (vec![0u32; ranks.len()], vec![0.0; ranks.len()], job.window.start);
    while let Some(Reverse((now, end, index))) = moments.pop() {
        let at_once = running.iter().filter(|&&kernels| kernels > 0).count() as f64;
        for (lost, _) in stretched.iter_mut().zip(&running).filter(|&(_, &kernels)| kernels > 0) {
            *lost += job.window.measure(before, now) as f64 * (at_once - 1.0) / at_once;
        }
        before = now;
        match end {
            Some(end) => {
                running[index] += 1;
                moments.push(Reverse((end, None, index)));
                moments.extend(next_of(index)?);
            }
            None => running[index] -= 1,
        }
    }
    let usages = || ranks.iter().map(|rank| &rank.gpus[&device]);
    let all_ns: i64 = usages().map(|usage| usage.busy_ns()).sum();
    let held = usages().map(|usage| usage.idle.stream_ns.min(all_ns - usage.busy_ns()) as f64);
    Ok(stretched.into_iter().zip(held).map(|(stretched, held)| stretched + held).collect())
}
