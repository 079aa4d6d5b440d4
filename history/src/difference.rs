//! Where the time differs between two sets of runs, and which part of that is the cause.
//!
//! When one rank is slower, the others' MPI time grows by as much. So work that grew is blamed before any
//! waiting is.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::timeline::Outcome;
use serde::Serialize;

use crate::statistics::median;
use crate::{Part, PartKind, Summary};

/// A part is named as the cause only if it explains this share of the change in time,
const LEAST_SHARE_OF_CHANGE: f64 = 0.25;
/// and this share of the run.
const LEAST_SHARE_OF_RUN: f64 = 0.01;
/// A rank is affected if its change is this share of the largest.
const AFFECTED: f64 = 0.4;
const MAX_PARTS: usize = 50;

/// How the second set of runs differs from the first. Each number is a median over a set.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The wall time before.
    pub before_ns: Option<i64>,
    /// And after.
    pub after_ns: Option<i64>,
    /// Their ratio minus one.
    pub change: Option<f64>,
    /// The part that explains it, if any does.
    pub cause: Option<PartChange>,
    /// The parts that changed most, either way.
    pub parts: Vec<PartChange>,
    /// What else is not as it was.
    pub circumstances: Vec<Circumstance>,
}

/// Something besides the profile that tells two sets of runs apart.
#[derive(Clone, Debug, PartialEq)]
pub enum Circumstance {
    /// No value from before is found after.
    Changed {
        /// What the values are of.
        fact: Fact,
        /// Those before.
        before: Vec<String>,
        /// Those after.
        after: Vec<String>,
    },
    /// The job is not defined as it was.
    JobFileEdited,
    /// Every slow run used these nodes, and none of the baseline's did.
    UntriedNodes(Vec<String>),
    /// Two runs had different nodes.
    OtherNodes {
        /// The first's.
        before: Vec<String>,
        /// The second's.
        after: Vec<String>,
    },
    /// The run with this name did not complete.
    Incomplete(String, Outcome),
}

/// What a run records of where it ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// The GPUs' models.
    Gpu,
    /// Their driver's version.
    Driver,
    /// The MPI library.
    Mpi,
    /// The number of ranks.
    Ranks,
    /// The number of nodes.
    Nodes,
}

impl Fact {
    fn of(self, run: &Summary) -> Option<String> {
        let count = |items: usize| (items > 0).then(|| items.to_string());
        match self {
            Fact::Gpu => run.gpu.clone(),
            Fact::Driver => run.driver.clone(),
            Fact::Mpi => run.mpi.clone(),
            Fact::Ranks => count(run.ranks.len()),
            Fact::Nodes => count(run.nodes.len()),
        }
    }
}

/// The change in one function, kernel or call, on the ranks where it is largest.
#[derive(Clone, Debug, Serialize)]
pub struct PartChange {
    /// What it is.
    pub kind: PartKind,
    /// Its name.
    pub name: String,
    /// The affected ranks. Empty if the runs had different numbers of ranks, and the mean rank is compared.
    pub ranks: Vec<u32>,
    /// Whether those are all that there are.
    pub all_ranks: bool,
    /// The node, if those are the ranks of one node among several.
    pub node: Option<String>,
    /// Its mean time on those ranks before.
    pub before_ns: i64,
    /// And after.
    pub after_ns: i64,
    /// Their ratio minus one; `None` if it had no time before.
    pub change: Option<f64>,
    /// The same for its number of calls over all ranks.
    pub calls_change: Option<f64>,
}

impl PartChange {
    fn growth_ns(&self) -> f64 {
        (self.after_ns - self.before_ns) as f64
    }
}

impl Difference {
    /// Seeks the cause of a slowdown if `is_slower`, and else of a speed-up.
    pub fn between(before: &[Summary], after: &[Summary], is_slower: bool) -> Difference {
        let wall = |runs: &[Summary]| median(runs.iter().filter_map(|run| Some(run.wall_ns? as f64)));
        let window = |runs: &[Summary]| median(runs.iter().filter_map(|run| Some(run.window_ns? as f64)));
        let (before_ns, after_ns) = (wall(before), wall(after));
        let sign = if is_slower { 1.0 } else { -1.0 };
        let growth = |before: Option<f64>, after: Option<f64>| Some((after? - before?) * sign);
        // The time that MPI takes to start is noisy, and must not hide a cause in the window.
        let growth_ns = [growth(before_ns, after_ns), growth(window(before), window(after))];
        let least_growth = growth_ns.into_iter().flatten().filter(|&it| it > 0.0).reduce(f64::min);
        let whole_growth = growth_ns.into_iter().flatten().reduce(f64::max).unwrap_or(0.0);
        let least_ns = (least_growth.unwrap_or(0.0).max(whole_growth / 2.0) * LEAST_SHARE_OF_CHANGE)
            .max(before_ns.unwrap_or(0.0) * LEAST_SHARE_OF_RUN);

        let (old, new) = (Side::of(before), Side::of(after));
        // A kind that one side did not measure has not gone from zero.
        let is_comparable = |key: &&Key| old.has(key.0) && new.has(key.0);
        let keys: BTreeSet<&Key> = old.parts.keys().chain(new.parts.keys()).filter(is_comparable).collect();
        let changes =
            |sign: f64| keys.iter().filter_map(|key| change(key, &old, &new, sign)).collect::<Vec<_>>();
        let mut parts = changes(sign);
        let cause = choose(&parts, sign, least_ns).cloned();
        parts.extend(changes(-sign));
        parts.sort_by(|a, b| b.growth_ns().abs().total_cmp(&a.growth_ns().abs()));
        parts.truncate(MAX_PARTS);
        Difference {
            before_ns: before_ns.map(|ns| ns as i64),
            after_ns: after_ns.map(|ns| ns as i64),
            change: before_ns.zip(after_ns).and_then(|(before, after)| ratio(before, after)),
            cause,
            parts,
            circumstances: circumstances(before, after),
        }
    }
}

fn ratio(before: f64, after: f64) -> Option<f64> {
    (before > 0.0).then(|| after / before - 1.0)
}

/// The most specific kind that explains enough.
fn choose(changes: &[PartChange], sign: f64, least_ns: f64) -> Option<&PartChange> {
    let growth = |it: &PartChange| it.growth_ns() * sign;
    let largest = |kinds: &[PartKind]| {
        let enough = changes.iter().filter(|it| kinds.contains(&it.kind) && growth(it) >= least_ns);
        enough.max_by(|a, b| growth(a).total_cmp(&growth(b)))
    };
    let function = largest(&[PartKind::Function]);
    // A function that waits for its GPU grows as much as the kernel does.
    let on_gpu = largest(&[PartKind::Kernel, PartKind::Copy])
        .filter(|gpu| function.is_none_or(|function| growth(gpu) >= growth(function) / 2.0));
    // Ranges nest, and of those that grew alike, the shortest is the innermost.
    let range = largest(&[PartKind::Range]).and_then(|outer| {
        let alike = changes.iter().filter(|it| it.kind == outer.kind && growth(it) >= 0.8 * growth(outer));
        alike.min_by_key(|it| it.before_ns)
    });
    let rest = || largest(&[PartKind::Useful]).or_else(|| largest(&[PartKind::Mpi, PartKind::Nccl]));
    on_gpu.or(function).or(range).or_else(rest)
}

type Key = (PartKind, String);

/// One set of runs.
struct Side {
    /// Each part, as each run that has it gave it.
    parts: BTreeMap<Key, Vec<Part>>,
    /// How many runs measured each kind.
    runs: BTreeMap<PartKind, usize>,
    /// Each rank, with its node if that was the same in every run.
    ranks: BTreeMap<u32, Option<String>>,
}

impl Side {
    fn of(runs: &[Summary]) -> Side {
        let mut side = Side { parts: BTreeMap::new(), runs: BTreeMap::new(), ranks: BTreeMap::new() };
        for run in runs {
            let useful = run.useful_ns().map(|total_ns| Part {
                kind: PartKind::Useful,
                name: "time outside communication".into(),
                calls: None,
                total_ns,
                by_rank: run.ranks.iter().filter_map(|it| Some((it.rank, it.useful_ns?))).collect(),
            });
            let mut kinds = BTreeSet::new();
            for part in run.parts.iter().cloned().chain(useful) {
                kinds.insert(part.kind);
                side.parts.entry((part.kind, part.name.clone())).or_default().push(part);
            }
            kinds.into_iter().for_each(|kind| *side.runs.entry(kind).or_default() += 1);
            for rank in &run.ranks {
                let node = side.ranks.entry(rank.rank).or_insert_with(|| Some(rank.node.clone()));
                node.take_if(|node| *node != rank.node);
            }
        }
        side
    }

    fn has(&self, kind: PartKind) -> bool {
        self.runs.contains_key(&kind)
    }

    fn instances(&self, key: &Key) -> &[Part] {
        self.parts.get(key).map_or(&[], Vec::as_slice)
    }

    /// The median of `values`, with a zero for each run that measured this kind and gave none.
    fn typical(&self, kind: PartKind, mut values: Vec<f64>) -> f64 {
        values.resize(self.runs[&kind].max(values.len()), 0.0);
        median(values).unwrap_or(0.0)
    }

    fn by_rank(&self, key: &Key) -> BTreeMap<u32, f64> {
        let mut times: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for &(rank, ns) in self.instances(key).iter().flat_map(|part| &part.by_rank) {
            times.entry(rank).or_default().push(ns as f64);
        }
        times.into_iter().map(|(rank, times)| (rank, self.typical(key.0, times))).collect()
    }

    fn mean_ns(&self, key: &Key) -> f64 {
        let totals = self.instances(key).iter().map(|part| part.total_ns as f64).collect();
        self.typical(key.0, totals) / self.ranks.len().max(1) as f64
    }

    fn calls(&self, key: &Key) -> Option<f64> {
        median(self.instances(key).iter().filter_map(|part| Some(part.calls? as f64)))
    }

    /// The node that has these ranks and no others, if there are others.
    fn node_of(&self, ranks: &[u32]) -> Option<String> {
        let node = self.ranks.get(ranks.first()?)?.as_ref()?;
        let there = self.ranks.iter().filter(|it| it.1.as_ref() == Some(node)).map(|it| it.0);
        (there.eq(ranks) && ranks.len() < self.ranks.len()).then(|| node.clone())
    }
}

/// How a part changed in the direction of `sign`, if it did anywhere.
fn change(key: &Key, old: &Side, new: &Side, sign: f64) -> Option<PartChange> {
    let (mut ranks, mut before, mut after) = (Vec::new(), old.mean_ns(key), new.mean_ns(key));
    let is_same_size = old.ranks.len() == new.ranks.len();
    if is_same_size {
        let (old, new) = (old.by_rank(key), new.by_rank(key));
        let time = |times: &BTreeMap<u32, f64>, rank: &u32| times.get(rank).copied().unwrap_or(0.0);
        let growth = |rank: &u32| (time(&new, rank) - time(&old, rank)) * sign;
        let all: BTreeSet<u32> = old.keys().chain(new.keys()).copied().collect();
        let largest = all.iter().map(growth).reduce(f64::max).filter(|&largest| largest > 0.0)?;
        ranks = all.into_iter().filter(|rank| growth(rank) >= AFFECTED * largest).collect();
        let mean = |times| ranks.iter().map(|rank| time(times, rank)).sum::<f64>() / ranks.len() as f64;
        (before, after) = (mean(&old), mean(&new));
    }
    let calls = old.calls(key).zip(new.calls(key)).filter(|_| is_same_size);
    ((after - before) * sign > 0.0).then(|| PartChange {
        kind: key.0,
        name: key.1.clone(),
        all_ranks: is_same_size && ranks.len() >= new.ranks.len(),
        node: new.node_of(&ranks),
        ranks,
        before_ns: before as i64,
        after_ns: after as i64,
        change: ratio(before, after),
        calls_change: calls.and_then(|(before, after)| ratio(before, after)),
    })
}

fn circumstances(before: &[Summary], after: &[Summary]) -> Vec<Circumstance> {
    let changed = |fact: Fact| {
        let [old, new] =
            [before, after].map(|runs| BTreeSet::from_iter(runs.iter().filter_map(|run| fact.of(run))));
        (!old.is_empty() && !new.is_empty() && old.is_disjoint(&new)).then(|| Circumstance::Changed {
            fact,
            before: Vec::from_iter(old),
            after: Vec::from_iter(new),
        })
    };
    [Fact::Gpu, Fact::Driver, Fact::Mpi, Fact::Ranks, Fact::Nodes].into_iter().filter_map(changed).collect()
}
