//! Ranks or threads that are pinned so that they take cores from each other.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::Timeline;
use rankscope_trace::cpu::{CpuSet, ThreadPlacement};
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::{CONTENDED, LEAST_SHARE, SHORTEST_LIFE_NS};
use crate::measure::placement::busy_threads;
use crate::rank_index::RankIndex;
use crate::{Evidence, Finding};

/// The evidence of shared cores, where they cost most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedCores {
    /// The node.
    pub node: String,
    /// The CPUs that are shared.
    pub cpus: CpuSet,
    /// The ranks that share them.
    pub ranks: Vec<u32>,
    /// Their busy threads there.
    pub threads: usize,
    /// The share of the time for which those wait for a CPU.
    pub waiting: f64,
    /// The same as a time, for each.
    pub waiting_ns: i64,
    /// How many CPUs the node has.
    pub node_cpus: usize,
    /// And how many busy threads.
    pub node_threads: usize,
    /// How many CPUs the first of the ranks may use.
    pub rank_cpus: usize,
    /// The most busy threads of any rank on the node.
    pub rank_threads: usize,
}

/// More busy threads than the CPUs that they are confined to.
struct Crowd<'a> {
    cpus: &'a CpuSet,
    node_cpus: u32,
    threads: Vec<(&'a Rank, &'a ThreadPlacement)>,
}

/// A rank with a thread in a crowd.
pub(crate) struct Crowded {
    pub rank: RankIndex,
    /// The part of its threads' waiting for a CPU that they cause each other.
    pub avoidable: f64,
    /// The share of its life for which its first thread waits for one.
    pub main_waiting: f64,
}

/// The evidence describes the worst node, and the ranks are those of all, in order.
pub(crate) fn find(timeline: &Timeline, ranks: &[Rank]) -> Option<(SharedCores, Vec<Crowded>)> {
    let mut nodes: BTreeMap<&str, Vec<&Rank>> = BTreeMap::new();
    let is_long = |rank: &&Rank| rank.end_ns - rank.start_ns >= SHORTEST_LIFE_NS;
    ranks.iter().filter(is_long).for_each(|rank| nodes.entry(&rank.node).or_default().push(rank));
    let all: Vec<Crowd> = nodes.values().flat_map(|ranks| crowds(timeline, ranks)).collect();
    let worst = all.iter().rev().max_by(|a, b| a.avoidable().total_cmp(&b.avoidable()))?;
    let crowd_of: BTreeMap<usize, &Crowd> = all
        .iter()
        .rev()
        .flat_map(|crowd| crowd.threads.iter().map(move |(rank, _)| (rank.id, crowd)))
        .collect();
    let crowded = |(index, rank): (usize, &Rank)| {
        let crowd = crowd_of.get(&rank.id)?;
        let threads = &timeline.placement(rank)?.threads;
        let main = threads.iter().find(|thread| thread.thread == rank.pid).or(threads.first())?;
        let main_waiting = main.runnable_ns.unwrap_or(0) as f64 / (rank.end_ns - rank.start_ns) as f64;
        Some(Crowded {
            rank: RankIndex::new(index),
            avoidable: crowd.avoidable() / crowd.waiting(),
            main_waiting,
        })
    };

    let (first, _) = worst.threads[0];
    let counts = || nodes[first.node.as_str()].iter().map(|rank| busy_threads(timeline, rank).count());
    let evidence = SharedCores {
        node: first.node.clone(),
        cpus: worst.cpus.clone(),
        ranks: worst.ranks().into_iter().collect(),
        threads: worst.threads.len(),
        waiting: worst.waiting(),
        waiting_ns: worst.runnable_ns() / worst.threads.len() as i64,
        node_cpus: worst.node_cpus as usize,
        node_threads: counts().sum(),
        rank_cpus: timeline.placement(first).map_or(0, |placement| placement.cpus.0.len()),
        rank_threads: counts().max().unwrap_or(1),
    };
    Some((evidence, ranks.iter().enumerate().filter_map(crowded).collect()))
}

/// For ranks that are not seen to depend on each other. The job gains what the most crowded main thread loses.
pub(crate) fn without_a_replay(timeline: &Timeline, ranks: &[Rank], window_ns: i64) -> Option<Finding> {
    let (evidence, crowded) = find(timeline, ranks)?;
    let share = crowded.iter().map(|it| it.avoidable * it.main_waiting).fold(0.0, f64::max);
    let numbers = crowded.iter().map(|it| ranks[it.rank].rank).collect();
    (share >= LEAST_SHARE).then(|| {
        Finding::new(Evidence::SharedCores(evidence), numbers, None, (share * window_ns as f64) as i64)
    })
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
