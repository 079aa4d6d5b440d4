//! Where ranks ran.

use std::collections::BTreeSet;

use rankscope_trace::Timeline;
use rankscope_trace::cpu::{CpuSet, ThreadPlacement};
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::BUSY;

/// Where one rank ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankPlacement {
    /// Its world rank.
    pub rank: u32,
    /// Its node.
    pub node: String,
    /// The CPUs that any of its threads may use; `None` if no agent saw it.
    pub cpus: Option<CpuSet>,
    /// Whether those are fewer than the node has.
    pub pinned: Option<bool>,
    /// Their NUMA nodes.
    pub numa_nodes: Option<Vec<u32>>,
    /// The UUIDs of the GPUs that it used.
    pub gpus: Vec<String>,
    /// The threads that wanted a CPU for at least a quarter of its life.
    pub busy_threads: Option<Vec<ThreadPlacement>>,
}

pub(crate) fn describe(timeline: &Timeline, ranks: &[Rank]) -> Vec<RankPlacement> {
    let describe = |rank: &Rank| {
        let placement = timeline.placement(rank);
        let devices: BTreeSet<u32> = timeline.tracks(rank).iter().filter_map(|track| track.device).collect();
        RankPlacement {
            rank: rank.rank,
            node: rank.node.clone(),
            cpus: placement.map(|it| it.cpus.clone()),
            pinned: placement.map(|it| it.cpus.0.len() < it.node_cpus as usize),
            numa_nodes: placement.map(|it| it.numa_nodes.clone()).filter(|nodes| !nodes.is_empty()),
            gpus: devices.into_iter().filter_map(|device| Some(timeline.gpu(device)?.uuid.clone())).collect(),
            busy_threads: placement.map(|_| busy_threads(timeline, rank).cloned().collect()),
        }
    };
    ranks.iter().map(describe).collect()
}

pub(crate) fn busy_threads<'a>(
    timeline: &'a Timeline,
    rank: &'a Rank,
) -> impl Iterator<Item = &'a ThreadPlacement> {
    let least_ns = BUSY * (rank.end_ns - rank.start_ns) as f64;
    let threads = timeline.placement(rank).into_iter().flat_map(|placement| &placement.threads);
    threads.filter(move |thread| wanted_ns(thread) as f64 >= least_ns)
}

fn wanted_ns(thread: &ThreadPlacement) -> i64 {
    thread.running_ns.unwrap_or(0) + thread.runnable_ns.unwrap_or(0)
}
