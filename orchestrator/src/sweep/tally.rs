//! Which of a night's runs are still open, and what becomes of one that ends badly.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rankscope_history::{Disturbance, Lease};
use rankscope_report::words::counted;

use super::folders::{Attempts, NightDir};
use super::outcome;
use super::schedule::{RunId, Schedule};
use crate::messages::{self, Progress};

/// The verdict lists all failures, so a log need not.
const MAX_NOTES: usize = 50;

pub struct Tally<'a> {
    pub night: &'a NightDir,
    pub schedule: &'a Schedule,
    lease: &'a Lease,
    /// Those that have neither completed nor been given up.
    open: BTreeSet<RunId>,
    retries: u32,
    /// Counted afresh by each process, so that a lost login does not use up a run's retries.
    interruptions: BTreeMap<RunId, u32>,
    notes: usize,
    progress: Progress,
}

impl<'a> Tally<'a> {
    pub fn new(night: &'a NightDir, schedule: &'a Schedule, retries: u32, lease: &'a Lease) -> Self {
        let attempts = night.attempts();
        let open: BTreeSet<RunId> = schedule
            .order
            .iter()
            .copied()
            .filter(|&run| !outcome::is_settled(night, schedule, run, &attempts))
            .collect();
        let progress = Progress::start(format!("waiting for {}", counted(open.len(), "run")));
        Tally { night, schedule, lease, open, retries, interruptions: BTreeMap::new(), notes: 0, progress }
    }

    /// The open runs, each with its place in the schedule's order.
    pub fn open(&self) -> Vec<(usize, RunId)> {
        self.schedule.order.iter().copied().enumerate().filter(|(_, run)| self.is_open(*run)).collect()
    }

    pub fn is_open(&self, run: RunId) -> bool {
        self.open.contains(&run)
    }

    pub fn is_finished(&self) -> bool {
        self.open.is_empty()
    }

    /// Closes the runs that have completed.
    pub fn update(&mut self) -> Result<Attempts> {
        ensure!(self.lease.is_held(), "another process has taken over this sweep, or its directory is gone");
        let attempts = self.night.attempts();
        self.open.retain(|&run| outcome::completed(self.schedule, run, &attempts).is_none());
        self.progress
            .set((self.schedule.order.len() - self.open.len()) as u64, self.schedule.order.len() as u64);
        Ok(attempts)
    }

    pub fn fail(&mut self, run: RunId, why: &str) -> Result<()> {
        self.note(run, &format!("failed: {why}"));
        self.open.remove(&run);
        self.night.give_up(run, why)
    }

    /// For a run that was stopped through no fault of its own. It stays open while it has retries left.
    pub fn interrupt(&mut self, run: RunId, what: &str) -> Result<()> {
        let count = *self.interruptions.entry(run).and_modify(|count| *count += 1).or_insert(1);
        if count > self.retries {
            return self.fail(run, &format!("{what}, and it had no retries left"));
        }
        self.note(run, &format!("will be tried again: {what}"));
        Ok(())
    }

    /// For an open run whose latest attempt was disturbed. [`outcome::completed`] bounds how often that can be.
    pub fn repeat(&mut self, run: RunId, disturbance: &Disturbance) {
        self.note(
            run,
            &format!("will be tried again: {}", rankscope_report::sweep::disturbance(disturbance)),
        );
    }

    fn note(&mut self, run: RunId, text: &str) {
        self.notes += 1;
        if self.notes <= MAX_NOTES {
            messages::note(format!("{} {text}", self.schedule.describe(run)));
        }
    }
}
