//! Watches a node's spools, and says which are to be drained. It never waits for a disk itself.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rankscope_spool::clock::now_ns;
use rankscope_spool::journal::Frame;
use rankscope_spool::settings::host_name;
use rankscope_spool::{Bell, Drain, ProcessKey, Reception, Spool, SpoolDirectory, journal};

use crate::controls::Controls;
use crate::gauges::RankGauges;
use crate::pace::Pace;
use crate::sampling::container;
use crate::witness::Witness;

const MAX_RETRIES: u32 = 250;

/// Work for whoever has the journal.
pub enum Order {
    Save(Arc<Watched>),
    /// With how many bytes the samples may take.
    Sample(ProcessKey, u64),
    Append(Frame, Vec<u8>),
}

/// A spool, and how its saving goes.
pub struct Watched {
    spool: Arc<Spool>,
    is_ordered: AtomicBool,
    is_finished: AtomicBool,
    /// How often its last records could not be written.
    failures: AtomicU32,
    /// The bytes that it may write beyond its share of the size budget.
    lent: AtomicU64,
}

impl Watched {
    pub fn save(
        &self,
        drain: &mut Drain,
        journal: &mut journal::Writer,
        controls: &Controls,
    ) -> io::Result<()> {
        self.spool.set_capture_until(controls.capture_until_ns.load(Relaxed));
        controls.lend(&self.spool, &self.lent);
        let result = drain.pass(&self.spool, journal);
        controls.review(&self.spool, &self.lent);
        // A write may succeed a moment later, but in the end a dead process's memory is given back.
        let is_finished = match result {
            Ok(is_alive) => !is_alive,
            Err(_) => !self.spool.owner_is_alive() && self.failures.fetch_add(1, Relaxed) >= MAX_RETRIES,
        };
        if is_finished {
            self.spool.unlink();
        }
        self.is_finished.store(is_finished, Release);
        self.is_ordered.store(is_finished, Release);
        result.map(drop)
    }
}

struct Entry {
    watched: Arc<Watched>,
    ordered_ns: u64,
    was_ending: bool,
}

pub struct Collector<'a> {
    directory: Option<&'a SpoolDirectory>,
    reception: Option<Reception>,
    /// The files that have been opened, as of the last listing.
    opened: BTreeSet<PathBuf>,
    entries: Vec<Entry>,
    bell: Arc<Bell>,
    pace: Pace,
    witness: Witness,
    gauges: RankGauges,
}

impl<'a> Collector<'a> {
    pub fn new(directory: Option<&'a SpoolDirectory>) -> io::Result<Collector<'a>> {
        let reception = directory.and_then(|it| Reception::open(it.path()).ok());
        let bell = Arc::new(directory.and_then(|it| it.hang_bell().ok()).map_or_else(Bell::private, Ok)?);
        Ok(Collector {
            directory,
            reception,
            opened: BTreeSet::new(),
            entries: Vec::new(),
            pace: Pace::default(),
            witness: Witness::new(bell.clone()),
            gauges: RankGauges::default(),
            bell,
        })
    }

    /// Finds new spools, picks those that are due, and lets go of those whose last records have been saved.
    pub fn pass(&mut self) -> Vec<Order> {
        if self.pace.take_listing(now_ns()) {
            self.find_new();
        }
        self.entries.retain(|entry| !entry.watched.is_finished.load(Acquire));
        let mut orders = Vec::new();
        for Entry { watched, ordered_ns, was_ending } in &mut self.entries {
            let spool = &watched.spool;
            let (now_ns, is_alive) = (now_ns(), spool.owner_is_alive());
            if is_alive {
                spool.beat(now_ns);
            }
            // An end takes a moment, or in the case of a core file very long.
            let is_ending = spool.exited_ns() > 0 || spool.has_lost_lifeline();
            if !is_alive || is_ending && !std::mem::replace(was_ending, true) {
                self.pace.stay_alert(now_ns);
            }
            orders.extend(spool.take_sampling_request().map(|bytes| Order::Sample(spool.key(), bytes)));
            if (!is_alive || Drain::is_due(spool, *ordered_ns, now_ns))
                && !watched.is_ordered.swap(true, Acquire)
            {
                *ordered_ns = now_ns;
                orders.push(Order::Save(watched.clone()));
            }
        }
        if self.entries.is_empty() {
            self.pace.stay_alert(now_ns());
        }
        let news = self.witness.look().into_iter().chain(self.gauges.look());
        orders.extend(news.map(|(frame, json)| Order::Append(frame, json)));
        orders
    }

    /// What is left to write after the last pass.
    pub fn finish(mut self) -> impl Iterator<Item = Order> + use<> {
        self.witness
            .finish()
            .into_iter()
            .chain(self.gauges.finish())
            .map(|(frame, json)| Order::Append(frame, json))
    }

    fn find_new(&mut self) {
        let mut spools = self.reception.as_mut().map(Reception::arrivals).unwrap_or_default();
        let opened = std::mem::take(&mut self.opened);
        for path in self.directory.map(SpoolDirectory::spools).unwrap_or_default() {
            if !opened.contains(&path) {
                let Ok(spool) = Spool::open(&path) else { continue };
                spools.push(spool);
            }
            self.opened.insert(path);
        }
        for spool in spools.into_iter().map(Arc::new) {
            if let Some(pid) = spool.owner_is_alive().then(|| container::pid_of_owner(spool.key())).flatten()
            {
                self.witness.watch(pid, spool.clone());
                self.gauges.watch(pid, spool.clone());
            }
            let (is_ordered, is_finished, failures, lent) = Default::default();
            let watched = Arc::new(Watched { spool, is_ordered, is_finished, failures, lent });
            self.entries.push(Entry { watched, ordered_ns: 0, was_ending: false });
        }
    }

    /// Makes sure that the next pass finds every spool.
    pub fn prepare_to_end(&mut self) {
        self.pace.stay_alert(now_ns());
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether every spool still has a process that can save it.
    pub fn are_all_alive(&self) -> bool {
        self.entries.iter().all(|entry| entry.watched.spool.owner_is_alive())
    }

    /// Sleeps until there is something to do.
    pub fn rest(&mut self) {
        self.pace.rest(&self.bell);
    }
}

/// Saves and removes the spools that a run left on this node, because their process and their agent
/// were both killed.
pub fn rescue(run_dir: &Path, run_id: &str) -> io::Result<()> {
    let directory = SpoolDirectory::of_run(run_id);
    if !directory.path().exists() || directory.has_agent() {
        return Ok(());
    }
    let claim = directory.claim()?;
    if !directory.spools().is_empty() {
        let path = journal::path(run_dir, &host_name(), &format!("rescue{}", std::process::id()));
        let (mut drain, mut journal) = (Drain::default(), journal::Writer::open(&path)?);
        for order in Collector::new(Some(&directory))?.pass() {
            if let Order::Save(watched) = order {
                watched.save(&mut drain, &mut journal, &Controls::default())?;
            }
        }
    }
    drop(claim);
    directory.remove_if_empty();
    Ok(())
}
