//! What is kept of a run's account, over all of its steps.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_analysis::{AccountKind, FindingKind, Report, analyse};
use rankscope_trace::Timeline;
use serde::{Deserialize, Serialize};

use crate::{CallPath, CoreTime};

const MAX_FINDINGS: usize = 20;

/// Where a run's time went, and who made whom wait. The ranks that have one number in different steps count as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunAccount {
    /// The mean rank's time in each entry. Start-up has the time between steps too, so they add up to the wall time.
    pub entries: Vec<(AccountKind, i64)>,
    /// By rank.
    pub ranks: BTreeMap<u32, RankAccount>,
    /// The mean rank's waiting in each MPI function and NCCL kernel.
    pub waits: BTreeMap<String, i64>,
    /// The report's findings, the largest first.
    pub findings: Vec<Loss>,
    /// The longest call paths, each with its time on the ranks where that is at least a thousandth of the run.
    pub paths: Vec<(CallPath, Vec<(u32, i64)>)>,
}

/// One rank's share in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankAccount {
    /// Its time in the windows outside MPI and not blocked on NCCL.
    pub useful_ns: Option<i64>,
    /// The waiting of all ranks that began with it.
    pub caused_ns: i64,
    /// That of its main thread.
    pub cores: Option<CoreTime>,
}

/// A finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// What it is.
    pub kind: FindingKind,
    /// The ranks that cause it.
    pub ranks: Vec<u32>,
    /// The wall time that a fix would save.
    pub saving_ns: i64,
}

impl RunAccount {
    /// Without what comes from samples. `report` is about the whole job.
    pub(crate) fn of(timeline: &Timeline, report: &Report, wall_ns: i64) -> Result<RunAccount> {
        let findings = report.findings.iter().take(MAX_FINDINGS).map(|finding| Loss {
            kind: finding.kind,
            ranks: finding.ranks.clone(),
            saving_ns: finding.saving_ns,
        });
        let mut account = RunAccount {
            entries: AccountKind::ALL.map(|kind| (kind, 0)).into(),
            findings: findings.collect(),
            ..RunAccount::default()
        };
        // Steps differ in their numbers of ranks, and the job's report has the details of only one.
        let mut main = report.clone();
        for step in report.steps.iter().filter(|step| Some(step.step) != report.step) {
            let own = analyse(timeline, Some(step.step))?;
            AccountKind::ALL.into_iter().for_each(|kind| main.account[kind] -= own.account[kind]);
            account.add_step(&own);
        }
        account.add_step(&main);
        let between_ns = (wall_ns - account.entries.iter().map(|(_, ns)| ns).sum::<i64>()).max(0);
        for (_, ns) in account.entries.iter_mut().filter(|(kind, _)| *kind == AccountKind::Startup) {
            *ns += between_ns;
        }
        account.entries.retain(|&(_, ns)| ns > 0);
        Ok(account)
    }

    fn add_step(&mut self, report: &Report) {
        let Some(step) = report.steps.iter().find(|step| Some(step.step) == report.step) else { return };
        let ranks = i64::from(step.ranks.max(1));
        for (kind, ns) in &mut self.entries {
            *ns += (report.account[*kind] / ranks as f64) as i64;
        }
        for site in &report.waits.sites {
            *self.waits.entry(site.call.clone()).or_default() += site.waited_ns / ranks;
        }
        for own in &report.ranks {
            let rank = self.ranks.entry(own.rank).or_default();
            rank.useful_ns = rank.useful_ns.into_iter().chain(own.useful_ns).reduce(i64::saturating_add);
            rank.caused_ns = rank.caused_ns.saturating_add(own.caused_ns.unwrap_or(0));
        }
    }

    /// The mean rank's time in an entry.
    pub fn entry_ns(&self, wanted: AccountKind) -> i64 {
        self.entries.iter().find(|(kind, _)| *kind == wanted).map_or(0, |&(_, ns)| ns)
    }

    /// What the findings of a kind would save together.
    pub(crate) fn saving_ns(&self, kind: FindingKind) -> i64 {
        self.findings.iter().filter(|loss| loss.kind == kind).map(|loss| loss.saving_ns).sum()
    }
}
