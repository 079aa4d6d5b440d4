//! `merge --slurm`: has the nodes of an allocation do the work that splits by host or by rank.
//!
//! The work is cut into a share for each node. A task's orders and its result are files in the run
//! directory, and a result appears whole or not at all, so a share without one is simply given out again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rankscope_analysis::shares;
use rankscope_ingest::journal::{Converted, HostJournals, Removal};
use rankscope_report::words::counted;
use rankscope_trace::Timeline;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::exit::refuse;
use crate::messages::note;
use crate::run_dir::{self, RunDir};
use crate::slurm::step_environment::{self, Exposure};
use crate::slurm::{Allocation, Site};

/// How often a share is given to a task before this process does it itself.
const TRIES: usize = 3;
const ORDERS: &str = "orders.json";

#[derive(Clone, Serialize, Deserialize)]
enum Work {
    /// Journals to databases.
    Hosts(Vec<HostJournals>, Removal),
    /// The analysis's pass over single ranks, with its work order and the timeline's [`stamp`].
    Ranks(Vec<u8>, (u64, u64)),
}

/// What the tasks of one `srun` are told.
#[derive(Serialize, Deserialize)]
struct Orders {
    run_dir: PathBuf,
    work: Work,
    shares: usize,
    /// Each share that is still to do, after the number of the task that does it.
    assigned: Vec<(usize, usize)>,
}

/// The nodes that help with a merge. Of a heterogeneous job, those of its first component.
pub struct Tasks(Allocation);

impl Tasks {
    pub fn of_this_allocation(dir: &RunDir) -> Result<Tasks> {
        let Some(allocation) = Allocation::current() else {
            refuse!(
                "--slurm needs an allocation, and SLURM_JOB_ID is not set. Try `salloc -N4 --exclusive rankscope merge \
                 --slurm {}`",
                dir.quoted()
            );
        };
        Ok(Tasks(allocation))
    }

    /// As [`rankscope_ingest::journal::convert_all`].
    pub fn convert(&self, dir: &RunDir, removal: Removal) -> Result<Vec<String>> {
        let hosts = HostJournals::list(dir.path());
        let results = self.spread(dir, hosts.len(), "host", Work::Hosts(hosts.clone(), removal))?;
        let mut converted = Vec::new();
        for result in results {
            converted.extend(serde_json::from_slice::<Vec<Converted>>(&result)?);
        }
        let finish = |(converted, host): (Converted, HostJournals)| {
            // The trouble may have been the task's node's alone.
            let converted =
                if converted.has_warnings() { host.convert(dir.path(), removal) } else { converted };
            // A task that was killed between two journals of a host would leave its successor half of them.
            converted.remove_journals()
        };
        Ok(converted.into_par_iter().zip(hosts).flat_map(finish).collect())
    }

    /// Serves as a [`shares::Delegate`].
    pub fn analyse(&self, dir: &RunDir, order: &[u8], ranks: usize) -> Result<Vec<Vec<u8>>> {
        self.spread(dir, ranks, "rank", Work::Ranks(order.into(), stamp(&dir.timeline())?))
    }

    /// The result of each share, in order.
    fn spread(&self, dir: &RunDir, items: usize, item: &str, work: Work) -> Result<Vec<Vec<u8>>> {
        let nodes = self.0.nodes[0] as usize;
        let mut orders =
            Orders { run_dir: dir.path().into(), work, shares: items.min(nodes), assigned: Vec::new() };
        let mut results: Vec<Option<Vec<u8>>> = vec![None; orders.shares];
        for attempt in 0..TRIES {
            // The node may have been at fault, so each try is on the next one.
            let missing = (0..orders.shares).filter(|&share| results[share].is_none());
            orders.assigned = missing.map(|share| ((share + attempt) % nodes, share)).collect();
            let tasks = counted(orders.assigned.len(), "task");
            match attempt {
                _ if orders.assigned.is_empty() => break,
                0 => note(format!("sharing {} among {tasks}", counted(items, item))),
                _ => note(format!("{tasks} did not finish; trying again")),
            }
            // A new folder, of whose names no node can have cached that they do not exist.
            let folder = tempfile::Builder::new().prefix(run_dir::DRAFT).tempdir_in(dir.path());
            let folder = folder.with_context(|| format!("cannot write to {}", dir.shown()))?;
            run_dir::write_json(&folder.path().join(ORDERS), &orders)?;
            if let Err(error) = self.launch(folder.path()) {
                note(format!("{error:#}"));
            }
            for &(_, share) in &orders.assigned {
                results[share] = fs::read(result_file(folder.path(), share)).ok();
            }
        }
        let missing = results.iter().filter(|result| result.is_none()).count();
        if missing > 0 {
            note(format!("{} failed {TRIES} times, so that work is done here", counted(missing, "task")));
        }
        (0..).zip(results).map(|(share, result)| result.map_or_else(|| orders.work_out(share), Ok)).collect()
    }

    /// Returns when every task has ended, however it did.
    fn launch(&self, folder: &Path) -> Result<()> {
        let site = Site::ask_patiently().map_err(anyhow::Error::msg)?.context("there is no Slurm here")?;
        let mut srun = self.0.task_on_each_node(site, 0, Exposure::Least);
        srun.arg("--disable-status").arg(std::env::current_exe()?).arg("merge-task").arg(folder);
        srun.stdin(Stdio::null()).stdout(Stdio::null()).status().map(drop).context("cannot run srun")
    }
}

impl Orders {
    fn work_out(&self, share: usize) -> Result<Vec<u8>> {
        match &self.work {
            Work::Hosts(hosts, removal) => {
                let own = shares::part(hosts, share, self.shares)?;
                let converted: Vec<_> =
                    own.par_iter().map(|it| it.convert(&self.run_dir, *removal)).collect();
                Ok(serde_json::to_vec(&converted)?)
            }
            Work::Ranks(order, expected) => {
                let path = RunDir::at(&self.run_dir)?.timeline();
                ensure!(stamp(&path)? == *expected, "this node sees an earlier {}", path.display());
                shares::work_out(&Timeline::open(&path)?, order, share, self.shares)
            }
        }
    }
}

/// The life of one task.
pub fn serve(folder: &Path) -> Result<()> {
    step_environment::restore();
    let task: usize =
        crate::shell::number("SLURM_PROCID").context("only `rankscope merge --slurm` starts this")?;
    let orders = fs::read(folder.join(ORDERS));
    let orders = orders.with_context(|| format!("this node cannot read {}", folder.display()))?;
    let orders: Orders = serde_json::from_slice(&orders)?;
    (orders.assigned.iter().filter(|(doer, _)| *doer == task))
        .try_for_each(|&(_, share)| run_dir::replace(&result_file(folder, share), &orders.work_out(share)?))
}

/// Tells a file from one that it has replaced, which another node may still have in its cache.
fn stamp(path: &Path) -> Result<(u64, u64)> {
    let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    Ok((metadata.ino(), metadata.len()))
}

fn result_file(folder: &Path, share: usize) -> PathBuf {
    folder.join(share.to_string())
}
