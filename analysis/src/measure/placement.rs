//! Where ranks ran, and whether they were pinned so that they took cores from each other.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::Timeline;
use rankscope_trace::cpu::{CpuSet, ThreadPlacement};
use rankscope_trace::timeline::Rank;
use serde::Serialize;

use crate::words::{capitalised, counted, duration, numbered, percent};
use crate::{Finding, FindingKind};

/// A thread is busy if it wants a CPU for this share of its rank's life.
const BUSY: f64 = 0.25;
/// Threads that wait for a CPU for less of that time are taking turns.
const CONTENDED: f64 = 0.15;
/// In a shorter life, starting up is most of what threads do.
const SHORTEST_LIFE_NS: i64 = 200_000_000;

/// Where one rank ran.
#[derive(Clone, Debug, Serialize)]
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

/// More busy threads than the CPUs that they are confined to.
struct Crowd<'a> {
    cpus: &'a CpuSet,
    node_cpus: u32,
    threads: Vec<(&'a Rank, &'a ThreadPlacement)>,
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

/// One finding for all nodes, which describes the worst of them.
pub(crate) fn find(timeline: &Timeline, ranks: &[Rank], window_ns: i64) -> Option<Finding> {
    let mut nodes: BTreeMap<&str, Vec<&Rank>> = BTreeMap::new();
    let is_long = |rank: &&Rank| rank.end_ns - rank.start_ns >= SHORTEST_LIFE_NS;
    ranks.iter().filter(is_long).for_each(|rank| nodes.entry(&rank.node).or_default().push(rank));
    let all: Vec<Crowd> = nodes.values().flat_map(|ranks| crowds(timeline, ranks)).collect();
    let worst = all.iter().rev().max_by(|a, b| a.avoidable().total_cmp(&b.avoidable()))?;
    let causes: BTreeSet<u32> = all.iter().flat_map(Crowd::ranks).collect();

    let (own, node) = (worst.ranks(), &worst.threads[0].0.node);
    let who = match own.len() == worst.threads.len() {
        true => numbered("rank", own.clone()),
        false => {
            format!("{} of {}", counted(worst.threads.len(), "busy thread"), numbered("rank", own.clone()))
        }
    };
    let others: Vec<u32> = causes.difference(&own).copied().collect();
    let text = format!(
        "{} are pinned to the same {} ({} on {node}), and wait for one {} of the time, {} each.{}",
        capitalised(&who),
        if worst.cpus.0.len() == 1 { "core".into() } else { counted(worst.cpus.0.len(), "core") },
        numbered("CPU", worst.cpus.0.clone()),
        percent(worst.waiting()),
        duration(worst.runnable_ns() / worst.threads.len() as i64),
        if others.is_empty() {
            String::new()
        } else {
            format!(" It is the same for {}.", numbered("rank", others))
        },
    );
    let saving_ns = (worst.avoidable() * window_ns as f64) as i64;
    let finding = Finding::new(FindingKind::SharedCores, causes.into_iter().collect(), None, saving_ns, text);
    Some(finding.next_step(remedy(timeline, worst, &nodes[node.as_str()])))
}

fn remedy(timeline: &Timeline, crowd: &Crowd, neighbours: &[&Rank]) -> String {
    let counts = || neighbours.iter().map(|rank| busy_threads(timeline, rank).count());
    let (each, needed) = (counts().max().unwrap_or(1), counts().sum::<usize>());
    let own_cpus = timeline.placement(crowd.threads[0].0).map_or(0, |it| it.cpus.0.len());
    let binding = format!("srun --cpus-per-task={each} --cpu-bind=cores");
    if needed > crowd.node_cpus as usize {
        let fitting = crowd.node_cpus as usize / each;
        let fewer = match fitting {
            0 => format!("set OMP_NUM_THREADS={0} and use `srun --cpus-per-task={0}`", crowd.node_cpus),
            _ => format!("use `{binding} --ntasks-per-node={fitting}` on more nodes"),
        };
        format!("The node has {} for {needed} busy threads, so {fewer}.", counted(crowd.node_cpus, "CPU"))
    } else if crowd.ranks().len() == 1 && own_cpus >= each {
        format!(
            "The rank has CPUs enough. Keep `{binding}`, and set OMP_PLACES=cores and OMP_PROC_BIND=spread."
        )
    } else {
        format!(
            "Give each rank cores of its own with `{binding}`, or `mpirun --map-by slot:PE={each} --bind-to core`."
        )
    }
}

fn busy_threads<'a>(timeline: &'a Timeline, rank: &'a Rank) -> impl Iterator<Item = &'a ThreadPlacement> {
    let least_ns = BUSY * (rank.end_ns - rank.start_ns) as f64;
    let threads = timeline.placement(rank).into_iter().flat_map(|placement| &placement.threads);
    threads.filter(move |thread| wanted_ns(thread) as f64 >= least_ns)
}

fn wanted_ns(thread: &ThreadPlacement) -> i64 {
    thread.running_ns.unwrap_or(0) + thread.runnable_ns.unwrap_or(0)
}

/// Threads that may use the whole node are not pinned, however many they are.
fn crowds<'a>(timeline: &'a Timeline, ranks: &[&'a Rank]) -> Vec<Crowd<'a>> {
    let node_cpus =
        ranks.iter().filter_map(|rank| timeline.placement(rank)).map(|it| it.node_cpus).max().unwrap_or(0);
    let busy: Vec<_> =
        ranks.iter().flat_map(|&rank| busy_threads(timeline, rank).map(move |it| (rank, it))).collect();
    let masks: BTreeSet<&CpuSet> = busy.iter().map(|(_, thread)| &thread.cpus).collect();
    let crowd = |cpus: &'a CpuSet| {
        let is_within =
            |thread: &ThreadPlacement| thread.cpus.0.iter().all(|cpu| cpus.0.binary_search(cpu).is_ok());
        Crowd {
            cpus,
            node_cpus,
            threads: busy.iter().copied().filter(|(_, thread)| is_within(thread)).collect(),
        }
    };
    let pinned = masks.into_iter().filter(|cpus| (1..node_cpus as usize).contains(&cpus.0.len()));
    pinned.map(crowd).filter(|it| it.threads.len() > it.cpus.0.len() && it.waiting() >= CONTENDED).collect()
}

impl Crowd<'_> {
    fn ranks(&self) -> BTreeSet<u32> {
        self.threads.iter().map(|(rank, _)| rank.rank).collect()
    }

    fn runnable_ns(&self) -> i64 {
        self.threads.iter().filter_map(|(_, thread)| thread.runnable_ns).sum()
    }

    /// The share of their ranks' lives that its threads wait for a CPU.
    fn waiting(&self) -> f64 {
        let lives_ns: i64 = self.threads.iter().map(|(rank, _)| rank.end_ns - rank.start_ns).sum();
        (self.runnable_ns() as f64 / lives_ns as f64).min(1.0)
    }

    /// The part of that which they cause each other. The rest is other programs' doing.
    fn avoidable(&self) -> f64 {
        self.waiting().min(1.0 - self.cpus.0.len() as f64 / self.threads.len() as f64)
    }
}
