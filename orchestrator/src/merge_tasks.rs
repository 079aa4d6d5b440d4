//! `merge --slurm`: has the nodes of an allocation do the work that splits by host, by rank or by segment.
//!
//! Its shares are dealt out to a task on each node. The orders and each share's result are files in the run
//! directory, and a result appears whole or not at all, so a share without one is simply given out again.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rankscope_ingest::journal::{Converted, HostJournals, Removal};
use rankscope_report::words::counted;
use rankscope_trace::crew::{Helpers, Order, Split, Task};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::exit::refuse;
use crate::messages::note;
use crate::run_dir::{self, RunDir};
use crate::slurm::step_environment::{self, Exposure};
use crate::slurm::{Allocation, Site};

/// How often a share is given to a task before this process does it itself.
const TRIES: usize = 3;
const ORDERS: &str = "orders";

#[derive(Serialize, Deserialize)]
enum Work<'a> {
    /// Journals to databases, with the hosts of each share.
    Hosts { run_dir: PathBuf, hosts: Vec<Vec<HostJournals>>, removal: Removal },
    /// The merge's or the analysis's, with the [`stamp`] of its database.
    Other(#[serde(borrow)] Order<'a>, (u64, u64)),
}

/// Each share that is still to do, after the number of the task that does it.
type Assigned = Vec<(usize, usize)>;

/// The nodes that help with a merge. Of a heterogeneous job, those of its first component.
pub struct Tasks<'a> {
    allocation: Allocation,
    dir: &'a RunDir,
    /// One for each `srun`. Later ones read the spill files that its tasks leave there.
    folders: RefCell<Vec<TempDir>>,
    /// Most kinds of item are shared several times.
    announced: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Tasks<'a> {
    pub fn of_this_allocation(dir: &'a RunDir) -> Result<Tasks<'a>> {
        let Some(allocation) = Allocation::current() else {
            refuse!(
                "--slurm needs an allocation, and SLURM_JOB_ID is not set. Try `salloc -N4 --exclusive rankscope merge \
                 --slurm {}`",
                dir.quoted()
            );
        };
        Ok(Tasks { allocation, dir, folders: RefCell::default(), announced: RefCell::default() })
    }

    /// As [`rankscope_ingest::journal::convert_all`].
    pub fn convert(&self, removal: Removal) -> Result<Vec<String>> {
        let (run_dir, all) = (self.dir.path(), HostJournals::list(self.dir.path()));
        let split = Split { shares: all.len().min(self.count()), at_once: 1, items: (all.len(), "host") };
        let hosts = (0..split.shares).map(|share| all[split.part(share)].into()).collect();
        let mut converted = Vec::new();
        self.share_out(&Work::Hosts { run_dir: run_dir.into(), hosts, removal }, split, &mut |result| {
            converted.extend(serde_json::from_slice::<Vec<Converted>>(result)?);
            Ok(())
        })?;
        let finish = |(converted, host): (Converted, HostJournals)| {
            // The trouble may have been the task's node's alone.
            let converted = if converted.has_warnings() { host.convert(run_dir, removal) } else { converted };
            // A task that was killed between two journals of a host would leave its successor half of them.
            converted.remove_journals()
        };
        Ok(converted.into_par_iter().zip(all).flat_map(finish).collect())
    }

    /// Gives `take` the result of each share, in order.
    fn share_out(&self, work: &Work, split: Split, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (nodes, (items, item)) = (self.count(), split.items);
        let mut results: Vec<Option<PathBuf>> = vec![None; split.shares];
        for attempt in 0..=TRIES {
            let missing = Vec::from_iter((0..split.shares).filter(|&share| results[share].is_none()));
            // The node may have been at fault, so each try is on the next one.
            let assigned =
                Assigned::from_iter(missing.iter().map(|&share| ((share + attempt) % nodes, share)));
            let tasks = counted(BTreeSet::from_iter(assigned.iter().map(|(task, _)| task)).len(), "task");
            match attempt {
                _ if missing.is_empty() => break,
                0 if self.announced.borrow_mut().insert(item) => {
                    note(format!("sharing {} among {tasks}", counted(items, item)))
                }
                0 => {}
                TRIES => note(format!("{tasks} failed {TRIES} times, so that work is done here")),
                _ => note(format!("{tasks} did not finish; trying again")),
            }
            let folder = self.new_folder()?;
            if attempt == TRIES {
                work.work_out(&missing, &folder)?;
            } else {
                run_dir::replace(&folder.join(ORDERS), &postcard::to_stdvec(&(work, assigned))?)?;
                self.launch(&folder).unwrap_or_else(|error| note(format!("{error:#}")));
            }
            for share in missing {
                results[share] = Some(result_file(&folder, share)).filter(|path| path.exists());
            }
        }
        results.into_iter().try_for_each(|path| take(&fs::read(path.context("a share has no result")?)?))
    }

    /// A new one, of whose names no node can have cached that they do not exist.
    fn new_folder(&self) -> Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix(run_dir::DRAFT).tempdir_in(self.dir.path());
        let folder = folder.with_context(|| format!("cannot write to {}", self.dir.shown()))?;
        let path = folder.path().into();
        self.folders.borrow_mut().push(folder);
        Ok(path)
    }

    /// Returns when every task has ended, however it did.
    fn launch(&self, folder: &Path) -> Result<()> {
        let site = Site::ask_patiently().map_err(anyhow::Error::msg)?.context("there is no Slurm here")?;
        let mut srun = self.allocation.task_on_each_node(site, 0, Exposure::Least);
        srun.arg("--disable-status").arg(std::env::current_exe()?).arg("merge-task").arg(folder);
        srun.stdin(Stdio::null()).stdout(Stdio::null()).status().map(drop).context("cannot run srun")
    }
}

impl Helpers for Tasks<'_> {
    fn count(&self) -> usize {
        self.allocation.nodes[0] as usize
    }

    fn spread(&self, order: Order, split: Split, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.share_out(&Work::Other(order, stamp(order.database)?), split, take)
    }
}

impl Work<'_> {
    fn work_out(&self, shares: &[usize], folder: &Path) -> Result<()> {
        let deliver = &|share, result: &[u8]| run_dir::replace(&result_file(folder, share), result);
        match *self {
            _ if shares.is_empty() => Ok(()),
            Work::Hosts { ref run_dir, ref hosts, removal } => shares.iter().try_for_each(|&share| {
                let converted: Vec<_> =
                    hosts[share].par_iter().map(|it| it.convert(run_dir, removal)).collect();
                deliver(share, &serde_json::to_vec(&converted)?)
            }),
            Work::Other(order, expected) => {
                ensure!(
                    stamp(order.database)? == expected,
                    "this node sees an earlier {}",
                    order.database.display()
                );
                let task = Task { order, shares, folder, deliver };
                rankscope_trace::merge::serve(&task).unwrap_or_else(|| rankscope_analysis::serve(&task))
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
    let (work, assigned): (Work, Assigned) = postcard::from_bytes(&orders)?;
    work.work_out(
        &Vec::from_iter(assigned.iter().filter(|(doer, _)| *doer == task).map(|&(_, share)| share)),
        folder,
    )
}

/// Tells a file from one that it has replaced, which another node may still have in its cache.
fn stamp(path: &Path) -> Result<(u64, u64)> {
    // NFS asks its server only when a file is opened.
    let metadata = fs::File::open(path).and_then(|file| file.metadata());
    let metadata = metadata.with_context(|| format!("cannot read {}", path.display()))?;
    Ok((metadata.ino(), metadata.len()))
}

fn result_file(folder: &Path, share: usize) -> PathBuf {
    folder.join(share.to_string())
}
