//! One of the two sets of runs, as medians.

use std::collections::{BTreeMap, BTreeSet};

use crate::statistics::median;
use crate::{CallPath, Part, PartKind, RankAccount, RunAccount, Summary};

pub type Key = (PartKind, String);

#[derive(Default)]
pub struct Side<'a> {
    /// Each part, as each run that has it gave it.
    pub parts: BTreeMap<Key, Vec<Part>>,
    /// How many runs measured each kind.
    runs: BTreeMap<PartKind, usize>,
    /// Each rank, with its node if that was the same in every run.
    pub ranks: BTreeMap<u32, Option<String>>,
    /// Empty unless the other side has some too.
    pub accounts: Vec<&'a RunAccount>,
}

impl<'a> Side<'a> {
    /// With `by_account`, only the runs that have one count.
    pub fn of(runs: &'a [Summary], by_account: bool) -> Side<'a> {
        let mut side = Side::default();
        for run in runs.iter().filter(|run| !by_account || run.account.is_some()) {
            let account = run.account.as_ref().filter(|_| by_account);
            let mut kinds = BTreeSet::new();
            for part in parts(run, account) {
                kinds.insert(part.kind);
                side.parts.entry((part.kind, part.name.clone())).or_default().push(part);
            }
            kinds.into_iter().for_each(|kind| *side.runs.entry(kind).or_default() += 1);
            for rank in &run.ranks {
                let node = side.ranks.entry(rank.rank).or_insert_with(|| Some(rank.node.clone()));
                node.take_if(|node| *node != rank.node);
            }
            side.accounts.extend(account);
        }
        side
    }

    pub fn has(&self, kind: PartKind) -> bool {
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

    pub fn by_rank(&self, key: &Key) -> BTreeMap<u32, f64> {
        let mut times: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for &(rank, ns) in self.instances(key).iter().flat_map(|part| &part.by_rank) {
            times.entry(rank).or_default().push(ns as f64);
        }
        times.into_iter().map(|(rank, times)| (rank, self.typical(key.0, times))).collect()
    }

    pub fn mean_ns(&self, key: &Key) -> f64 {
        let totals = self.instances(key).iter().map(|part| part.total_ns as f64).collect();
        self.typical(key.0, totals) / self.ranks.len().max(1) as f64
    }

    pub fn calls(&self, key: &Key) -> Option<f64> {
        median(self.instances(key).iter().filter_map(|part| Some(part.calls? as f64)))
    }

    /// The median of a time in the accounts, or zero.
    pub fn accounted(&self, time_ns: impl Fn(&RunAccount) -> i64) -> f64 {
        median(self.accounts.iter().map(|account| time_ns(account) as f64)).unwrap_or(0.0)
    }

    /// The node that has these ranks and no others, if there are others.
    pub fn node_of(&self, ranks: &[u32]) -> Option<String> {
        let node = self.ranks.get(ranks.first()?)?.as_ref()?;
        let there = self.ranks.iter().filter(|(_, own)| own.as_ref() == Some(node)).map(|(rank, _)| rank);
        (there.eq(ranks) && ranks.len() < self.ranks.len()).then(|| node.clone())
    }
}

/// A run's stored parts, and those that are worked out from its ranks.
fn parts(run: &Summary, account: Option<&RunAccount>) -> Vec<Part> {
    let whole = |kind, name: &str, by_rank: Vec<(u32, i64)>| {
        let total_ns = by_rank.iter().map(|(_, ns)| ns).sum();
        (!by_rank.is_empty()).then(|| Part { kind, name: name.into(), calls: None, total_ns, by_rank })
    };
    let of_ranks = |time_ns: fn(&RankAccount) -> Option<i64>| {
        let ranks = account.iter().flat_map(|account| &account.ranks);
        Vec::from_iter(ranks.filter_map(|(&rank, own)| Some((rank, time_ns(own)?))))
    };
    let useful = match account {
        Some(_) => of_ranks(|rank| rank.useful_ns),
        None => {
            let ranks = run.ranks.iter().map(|rank| Some((rank.rank, rank.useful_ns?)));
            ranks.collect::<Option<_>>().unwrap_or_default()
        }
    };
    let mut parts = run.parts.clone();
    for (path, by_rank) in account.iter().flat_map(|account| &account.paths) {
        give_to_caller(&mut parts, path, by_rank);
    }
    parts.extend(whole(PartKind::Useful, "time outside communication", useful));
    parts.extend(whole(
        PartKind::NoCore,
        "time without a core",
        of_ranks(|rank| Some(rank.cores?.runnable_ns)),
    ));
    parts
}

/// Moves the time of a function that has no name to its caller. The stored parts cannot do so, since they must
/// compare with those of runs that have no call paths.
fn give_to_caller(parts: &mut Vec<Part>, path: &CallPath, by_rank: &[(u32, i64)]) {
    let caller = path.named().function;
    if caller == path.function {
        return;
    }
    for (name, sign) in [(&path.function, -1), (&caller, 1)] {
        let kind = PartKind::Function;
        let at = parts.iter().position(|part| part.kind == kind && part.name == *name).unwrap_or_else(|| {
            parts.push(Part { kind, name: name.clone(), calls: None, total_ns: 0, by_rank: Vec::new() });
            parts.len() - 1
        });
        let part = &mut parts[at];
        let mut times = BTreeMap::from_iter(part.by_rank.drain(..));
        for &(rank, ns) in by_rank {
            *times.entry(rank).or_default() += sign * ns;
            part.total_ns += sign * ns;
        }
        part.by_rank = times.into_iter().filter(|&(_, ns)| ns > 0).collect();
    }
}
