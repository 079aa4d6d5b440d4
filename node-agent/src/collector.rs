//! Watches a node's spools and drains them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rankscope_spool::clock::now_ns;
use rankscope_spool::settings::host_name;
use rankscope_spool::{Drain, Spool, SpoolDirectory, journal};

use crate::pace::Pace;
use crate::sampling::Sampler;
use crate::witness::Witness;

const MAX_RETRIES: u32 = 250;

pub struct Collector<'a> {
    directory: Option<&'a SpoolDirectory>,
    /// Each with the time at which it was last drained, and how often its last records could not be.
    spools: BTreeMap<PathBuf, (Arc<Spool>, u64, u32)>,
    drain: Drain,
    pace: Pace,
    pub witness: Witness,
}

impl<'a> Collector<'a> {
    pub fn new(directory: Option<&'a SpoolDirectory>) -> Collector<'a> {
        Collector {
            directory,
            spools: BTreeMap::new(),
            drain: Drain::default(),
            pace: Pace::default(),
            witness: Witness::default(),
        }
    }

    /// Finds new spools, drains those that are due, and lets go of those whose process has ended.
    pub fn pass(&mut self, journal: &mut journal::Writer, sampler: Option<&Sampler>) -> io::Result<()> {
        let directory = self.directory.filter(|_| self.pace.take_listing(now_ns()));
        for path in directory.map(SpoolDirectory::spools).unwrap_or_default() {
            if !self.spools.contains_key(&path) {
                self.pace.expect_processes(now_ns());
                let spool = Spool::open(&path).map(Arc::new).inspect(|it| self.witness.watch(it.clone()));
                self.spools.extend(spool.map(|spool| (path, (spool, 0, 0))));
            }
        }
        let mut result = Ok(());
        self.spools.retain(|_, (spool, drained_ns, failures)| {
            let (now_ns, alive) = (now_ns(), spool.owner_is_alive());
            if alive {
                spool.beat(now_ns);
            }
            if let Some((sampler, allowance_bytes)) = sampler.zip(spool.take_sampling_request()) {
                sampler.watch(spool.key(), allowance_bytes);
            }
            self.pace.observe(now_ns, (spool.fill(), now_ns - *drained_ns), spool.least_ring_bytes());
            if !alive {
                self.pace.expect_processes(now_ns);
            }
            if alive && !Drain::is_due(spool, *drained_ns, now_ns) {
                return true;
            }
            *drained_ns = now_ns;
            // A write may succeed a moment later, but in the end a dead process's memory is given back.
            let drained = self.drain.pass(spool, journal).map_err(|error| result = Err(error));
            *failures += u32::from(!alive && drained.is_err());
            let alive = drained.unwrap_or(*failures < MAX_RETRIES);
            if !alive {
                spool.unlink();
            }
            alive
        });
        if self.spools.is_empty() {
            self.pace.expect_processes(now_ns());
        }
        result
    }

    /// Makes sure that the next pass finds every spool.
    pub fn prepare_to_end(&mut self) {
        self.pace.expect_processes(now_ns());
    }

    pub fn is_empty(&self) -> bool {
        self.spools.is_empty()
    }

    /// How long the rings can be left alone.
    pub fn rest(&self) -> Duration {
        self.pace.rest(now_ns())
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
        Collector::new(Some(&directory)).pass(&mut journal::Writer::open(&path)?, None)?;
    }
    drop(claim);
    directory.remove_if_empty();
    Ok(())
}
