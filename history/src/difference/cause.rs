//! From the entries of the account that grew to the part that made them grow.
//!
//! When one rank is slower, the others' time in MPI grows by as much. So waiting is traced to the late ranks, and
//! a call that communicates is named only for its transfer. A speed-up is the same search with the sides exchanged.

use std::collections::BTreeSet;

use rankscope_analysis::{AccountKind, FindingKind};
use rankscope_trace::mpi_call::{self, MpiCall};

use super::side::{Key, Side};
use super::{PartChange, affected, change};
use crate::{CallPath, CoreTime, PartKind, RunAccount};

/// An entry has moved if its change is this share of the largest.
const LEAST_SHARE_OF_LARGEST: f64 = 0.25;

pub struct Search<'a> {
    pub old: &'a Side<'a>,
    pub new: &'a Side<'a>,
    /// The parts of the kinds that both sides measured.
    pub keys: &'a BTreeSet<&'a Key>,
    /// Makes the change that is sought positive.
    pub sign: f64,
    /// What a part must have grown by to be named.
    pub least_ns: f64,
}

/// The ranks to look at. Empty stands for all.
type Among<'a> = &'a [u32];

impl Search<'_> {
    /// The entries that grew, the most first.
    pub fn entries(&self) -> Vec<AccountKind> {
        // The time that MPI takes to start is noisy, and must not hide a cause in the window.
        let weight = |kind| self.entry_growth(kind) * if kind == AccountKind::Startup { 0.5 } else { 1.0 };
        let mut kinds = AccountKind::ALL.to_vec();
        kinds.sort_by(|a, b| weight(*b).total_cmp(&weight(*a)));
        let least_ns = (LEAST_SHARE_OF_LARGEST * weight(kinds[0])).max(self.least_ns / 2.0);
        kinds.retain(|&kind| self.entry_growth(kind) > least_ns);
        kinds
    }

    /// The ranks that cause more waiting than they did.
    pub fn late_ranks(&self) -> Vec<u32> {
        self.grown_ranks(|account, rank| account.ranks.get(&rank).map_or(0, |own| own.caused_ns))
    }

    /// The kind of finding whose saving grew most, if that is enough.
    pub fn finding(&self) -> Option<FindingKind> {
        let growth = |kind: FindingKind| self.accounted_growth(|account| account.saving_ns(kind));
        let kinds = self.slower().accounts.iter().flat_map(|account| &account.findings).map(|loss| loss.kind);
        kinds.filter(|&kind| growth(kind) > self.least_ns).max_by(|a, b| growth(*a).total_cmp(&growth(*b)))
    }

    /// What explains the growth of an entry.
    pub fn within(&self, entry: AccountKind) -> Option<PartChange> {
        let part = match entry {
            AccountKind::Waiting | AccountKind::ByDesign => self.of_ranks(&self.late_ranks()),
            AccountKind::Useful | AccountKind::IdleThreads => {
                let useful_ns = |account: &RunAccount, rank| account.ranks.get(&rank)?.useful_ns;
                self.work(&self.grown_ranks(|account, rank| useful_ns(account, rank).unwrap_or(0)))
            }
            AccountKind::FileIo => self.call(is_file_call).or_else(|| self.work(&[])),
            AccountKind::Transfer => self.call(moves_data),
            AccountKind::Unexplained => self.of_ranks(&[]).or_else(|| self.call(moves_data)),
            AccountKind::NoCore => self.lack_of_cores(&[]).or_else(|| self.work(&[])),
            AccountKind::Paused => None,
            // A rank that starts late keeps only the others in `MPI_Init`.
            AccountKind::Startup => self.of_ranks(&[]).or_else(|| {
                self.largest(|key| call_of(key) == Some(MpiCall::Init), &[]).filter(|part| part.all_ranks)
            }),
            _ => self.of_ranks(&[]),
        }?;
        Some(PartChange { callers: self.callers(&part).unwrap_or_default(), ..part })
    }

    /// For runs that have no account. Any call's time may be waiting, unless the transfer is known to have grown.
    pub fn without_account(&self, transfer_growth_ns: Option<f64>) -> Option<PartChange> {
        let is_transfer = transfer_growth_ns.is_some_and(|ns| ns >= self.least_ns);
        let call = || self.largest(|key| is_file_call(key) || is_transfer && moves_data(key), &[]);
        self.work(&[]).or_else(call)
    }

    /// What these ranks spend their extra time on.
    fn of_ranks(&self, among: Among) -> Option<PartChange> {
        let growth = |part: &Option<PartChange>| part.as_ref().map_or(0.0, |part| self.growth(part));
        let (work, no_core) = (self.work(among), self.lack_of_cores(among));
        let file = self.largest(|key| is_file_call(key) && self.is_mostly_own(key), among);
        // Both of these have the time without a core in them.
        let useful = self.largest(|key| key.0 == PartKind::Useful, among);
        let work_ns = growth(&work).max(growth(&useful)) - growth(&no_core);
        let candidates = [(growth(&file), file), (growth(&no_core), no_core), (work_ns, work)];
        candidates.into_iter().filter(|(_, part)| part.is_some()).max_by(|a, b| a.0.total_cmp(&b.0))?.1
    }

    /// The most specific kind of work that explains enough.
    fn work(&self, among: Among) -> Option<PartChange> {
        let largest = |kinds: &[PartKind]| self.largest(|key| kinds.contains(&key.0), among);
        let function = largest(&[PartKind::Function]);
        // A function that waits for its GPU grows as much as the kernel does.
        let on_gpu = largest(&[PartKind::Kernel, PartKind::Copy]).filter(|gpu| {
            function.as_ref().is_none_or(|function| self.growth(gpu) >= self.growth(function) / 2.0)
        });
        // Ranges nest, and of those that grew alike, the shortest is the innermost.
        let range = || {
            let outer_ns = self.growth(&largest(&[PartKind::Range])?);
            let ranges = self.changes(|key| key.0 == PartKind::Range, among);
            ranges
                .into_iter()
                .filter(|range| self.growth(range) >= 0.8 * outer_ns)
                .min_by_key(|range| range.before_ns)
        };
        on_gpu.or(function).or_else(range).or_else(|| largest(&[PartKind::Useful]))
    }

    /// On a node that is always crowded, more work brings more time without a core. The work is then the cause.
    fn lack_of_cores(&self, among: Among) -> Option<PartChange> {
        let part = self.largest(|key| key.0 == PartKind::NoCore, among)?;
        let time = |side: &Side, pick: fn(CoreTime) -> i64| {
            side.accounted(|account| {
                let ranks = account.ranks.iter().filter(|(rank, _)| includes(&part.ranks, rank));
                ranks.filter_map(|(_, own)| own.cores.map(pick)).sum()
            })
        };
        let sides = [self.faster(), self.slower()];
        let [less_work, more_work] = sides.map(|side| time(side, |cores| cores.on_cpu_ns));
        let [less_lack, more_lack] = sides.map(|side| time(side, |cores| cores.runnable_ns));
        let from_work = less_lack * (more_work / less_work.max(1.0) - 1.0);
        (from_work < (more_lack - less_lack) / 2.0).then_some(part)
    }

    /// The call whose time grew most when its waiting is left out.
    fn call(&self, is_wanted: fn(&Key) -> bool) -> Option<PartChange> {
        let calls = self.keys.iter().filter(|key| is_wanted(key)).map(|&key| (self.own_growth(key), key));
        let (_, key) =
            calls.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|&(ns, _)| ns >= self.least_ns / 2.0)?;
        change(key, self.old, self.new, self.sign, &[])
    }

    fn is_mostly_own(&self, key: &Key) -> bool {
        self.own_growth(key) > self.waiting_growth(key)
    }

    /// On the mean rank, without its waiting.
    fn own_growth(&self, key: &Key) -> f64 {
        (self.new.mean_ns(key) - self.old.mean_ns(key)) * self.sign - self.waiting_growth(key)
    }

    fn waiting_growth(&self, key: &Key) -> f64 {
        self.accounted_growth(|account| account.waits.get(&key.1).copied().unwrap_or(0))
    }

    /// Those of the path that has most of a function's growth.
    fn callers(&self, part: &PartChange) -> Option<Vec<String>> {
        let growth = |wanted: &CallPath| {
            self.accounted_growth(|account| {
                let own = account.paths.iter().filter(|(path, _)| path.named() == *wanted);
                let times =
                    own.flat_map(|(_, by_rank)| by_rank).filter(|(rank, _)| includes(&part.ranks, rank));
                times.map(|(_, ns)| ns).sum()
            })
        };
        let paths =
            self.slower().accounts.iter().flat_map(|account| &account.paths).map(|(path, _)| path.named());
        let paths = BTreeSet::from_iter(paths.filter(|path| path.function == part.name));
        let whole_ns = self.growth(part) * part.ranks.len() as f64;
        let is_comparable = part.kind == PartKind::Function && !part.ranks.is_empty();
        Some(paths.into_iter().find(|path| is_comparable && growth(path) > whole_ns / 2.0)?.callers)
    }

    fn changes(&self, is_wanted: impl Fn(&Key) -> bool, among: Among) -> Vec<PartChange> {
        let keys = self.keys.iter().filter(|key| is_wanted(key));
        keys.filter_map(|key| change(key, self.old, self.new, self.sign, among)).collect()
    }

    fn largest(&self, is_wanted: impl Fn(&Key) -> bool, among: Among) -> Option<PartChange> {
        let enough =
            self.changes(is_wanted, among).into_iter().filter(|part| self.growth(part) >= self.least_ns);
        enough.max_by(|a, b| self.growth(a).total_cmp(&self.growth(b)))
    }

    /// Empty where the sides differ in their numbers of ranks.
    fn grown_ranks(&self, time_ns: impl Fn(&RunAccount, u32) -> i64) -> Vec<u32> {
        if self.old.ranks.len() != self.new.ranks.len() {
            return Vec::new();
        }
        let ranks = self.slower().accounts.iter().flat_map(|account| account.ranks.keys().copied());
        affected(ranks.collect(), |rank| self.accounted_growth(|account| time_ns(account, rank)))
    }

    fn growth(&self, part: &PartChange) -> f64 {
        part.growth_ns() * self.sign
    }

    fn entry_growth(&self, kind: AccountKind) -> f64 {
        self.accounted_growth(|account| account.entry_ns(kind))
    }

    fn accounted_growth(&self, time_ns: impl Fn(&RunAccount) -> i64) -> f64 {
        self.slower().accounted(&time_ns) - self.faster().accounted(&time_ns)
    }

    fn slower(&self) -> &Side<'_> {
        if self.sign > 0.0 { self.new } else { self.old }
    }

    fn faster(&self) -> &Side<'_> {
        if self.sign > 0.0 { self.old } else { self.new }
    }
}

pub fn includes(among: Among, rank: &u32) -> bool {
    among.is_empty() || among.binary_search(rank).is_ok()
}

fn call_of(key: &Key) -> Option<MpiCall> {
    MpiCall::of(&key.1).filter(|_| key.0 == PartKind::Mpi)
}

fn is_file_call(key: &Key) -> bool {
    call_of(key) == Some(MpiCall::File)
}

fn moves_data(key: &Key) -> bool {
    let is_transfer = |call| !matches!(call, MpiCall::Init | MpiCall::Finalize | MpiCall::File);
    key.0 == PartKind::Nccl || call_of(key).is_some_and(is_transfer) && !mpi_call::is_barrier(&key.1)
}
