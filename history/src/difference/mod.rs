//! Where the time differs between two sets of runs: in which entries of the account, and in which parts.

mod cause;
mod side;

use std::collections::{BTreeMap, BTreeSet};

use rankscope_analysis::{AccountKind, FindingKind};
use serde::Serialize;

use self::cause::{Search, includes};
use self::side::{Key, Side};
use crate::statistics::median;
use crate::{PartKind, Summary};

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
    /// The account's entries that have time on either side. Empty unless both sides have an account.
    pub account: Vec<EntryChange>,
    /// Those that make up the change, the weightiest first.
    pub moved: Vec<AccountKind>,
    /// If waiting is among them, the ranks that it is for.
    pub late_ranks: Vec<u32>,
    /// The kind of finding that came with the slower side, if one did.
    pub finding: Option<FindingKind>,
    /// The part that explains it, if any does.
    pub cause: Option<PartChange>,
    /// The parts that changed most, either way.
    pub parts: Vec<PartChange>,
    /// What else is not as it was.
    pub circumstances: Vec<Circumstance>,
}

/// The mean rank's time in one entry of the account.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EntryChange {
    /// Which.
    pub kind: AccountKind,
    /// Before.
    pub before_ns: i64,
    /// And after.
    pub after_ns: i64,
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
    /// This night, just before the change and with another commit than the one before it, was slower still.
    SpikeBefore(u32),
    /// Two runs had different nodes.
    OtherNodes {
        /// The first's.
        before: Vec<String>,
        /// The second's.
        after: Vec<String>,
    },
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
    /// For a function, the callers under which most of the change lies, the outermost first.
    pub callers: Vec<String>,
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

        let by_account = [before, after].iter().all(|runs| runs.iter().any(|run| run.account.is_some()));
        let (old, new) = (Side::of(before, by_account), Side::of(after, by_account));
        // A kind that one side did not measure has not gone from zero.
        let is_comparable = |key: &&Key| old.has(key.0) && new.has(key.0);
        let keys: BTreeSet<&Key> = old.parts.keys().chain(new.parts.keys()).filter(is_comparable).collect();
        let search = Search { old: &old, new: &new, keys: &keys, sign, least_ns };
        let moved = search.entries();
        let cause = if by_account {
            moved.iter().find_map(|&entry| search.within(entry))
        } else {
            search.without_account(growth(transfer_ns(before), transfer_ns(after)))
        };
        let entry = |kind| {
            let [before_ns, after_ns] =
                [&old, &new].map(|side| side.accounted(|account| account.entry_ns(kind)) as i64);
            (before_ns > 0 || after_ns > 0).then_some(EntryChange { kind, before_ns, after_ns })
        };
        let changes =
            |sign: f64| Vec::from_iter(keys.iter().filter_map(|key| change(key, &old, &new, sign, &[])));
        let mut parts = [changes(sign), changes(-sign)].concat();
        parts.sort_by(|a, b| b.growth_ns().abs().total_cmp(&a.growth_ns().abs()));
        parts.truncate(MAX_PARTS);
        Difference {
            before_ns: before_ns.map(|ns| ns as i64),
            after_ns: after_ns.map(|ns| ns as i64),
            change: before_ns.zip(after_ns).and_then(|(before, after)| ratio(before, after)),
            account: AccountKind::ALL.into_iter().filter_map(entry).collect(),
            late_ranks: if moved.contains(&AccountKind::Waiting) { search.late_ranks() } else { Vec::new() },
            moved,
            finding: search.finding(),
            cause,
            parts,
            circumstances: circumstances(before, after),
        }
    }
}

fn ratio(before: f64, after: f64) -> Option<f64> {
    (before > 0.0).then(|| after / before - 1.0)
}

/// What an instant network would save.
fn transfer_ns(runs: &[Summary]) -> Option<f64> {
    median(runs.iter().filter_map(|run| Some(run.window_ns? as f64 * (1.0 - run.efficiency.transfer?))))
}

/// The ranks on which something grew about as much as it did on any.
fn affected(ranks: BTreeSet<u32>, growth: impl Fn(u32) -> f64) -> Vec<u32> {
    let largest = ranks.iter().map(|&rank| growth(rank)).fold(0.0, f64::max);
    ranks.into_iter().filter(|&rank| largest > 0.0 && growth(rank) >= AFFECTED * largest).collect()
}

/// How a part changed in the direction of `sign`, if it did on any rank `among` these, or among all if there are none.
fn change(key: &Key, old: &Side, new: &Side, sign: f64, among: &[u32]) -> Option<PartChange> {
    let (mut ranks, mut before, mut after) = (Vec::new(), old.mean_ns(key), new.mean_ns(key));
    let is_same_size = old.ranks.len() == new.ranks.len();
    if is_same_size {
        let (old, new) = (old.by_rank(key), new.by_rank(key));
        let time = |times: &BTreeMap<u32, f64>, rank: &u32| times.get(rank).copied().unwrap_or(0.0);
        let all = old.keys().chain(new.keys()).copied().filter(|rank| includes(among, rank));
        ranks = affected(all.collect(), |rank| (time(&new, &rank) - time(&old, &rank)) * sign);
        if ranks.is_empty() {
            return None;
        }
        let mean = |times| ranks.iter().map(|rank| time(times, rank)).sum::<f64>() / ranks.len() as f64;
        (before, after) = (mean(&old), mean(&new));
    }
    let calls = old.calls(key).zip(new.calls(key)).filter(|_| is_same_size);
    ((after - before) * sign > 0.0).then(|| PartChange {
        kind: key.0,
        name: key.1.clone(),
        callers: Vec::new(),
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
