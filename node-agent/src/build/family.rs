//! Tells a node's ranks from the processes that start them and from those that they start.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_spool::{Definition, Process, ProcessKey};

use super::identity;
use super::records::Frames;

/// The processes that get no database.
#[derive(Default)]
pub struct Family {
    /// Launchers, shells and wrappers that only started a rank, and a rank before it woke.
    starters: BTreeSet<ProcessKey>,
    /// Processes that work for a rank, as a data loader's do.
    workers: BTreeSet<ProcessKey>,
    /// By a rank's [`Life`], how many of its workers started CUDA.
    gpu_workers: BTreeMap<Life, usize>,
}

/// A pid and a start, which a process keeps when it wakes and registers again.
type Life = (u32, u64);
type Member<'a> = (ProcessKey, Process, &'a Frames);

impl Family {
    /// `processes` is in order of registration.
    pub fn of(processes: &[Member]) -> Family {
        let mut family = Family::default();
        let lives: BTreeMap<Life, &Member> =
            processes.iter().map(|it| ((it.0.pid, it.1.start_ns), it)).collect();
        let mut employers: BTreeMap<Life, Life> = BTreeMap::new();
        let mut by_start: Vec<_> = lives.iter().collect();
        by_start.sort_by_key(|((_, start_ns), _)| *start_ns);
        for (&life, (_, process, frames)) in by_start {
            let Some((above, (key, ancestor, _))) = nearest_ancestor(&lives, process) else { continue };
            if identity::is_torchrun_rank(&process.launcher)
                && !identity::is_torchrun_rank(&ancestor.launcher)
            {
                // torchrun itself may have started CUDA, to count the GPUs.
                family
                    .starters
                    .extend(process.ancestors.first().filter(|&&parent| parent == key.pid).map(|_| key));
            } else if works_for(process, ancestor) || employers.contains_key(&above) {
                let (communicates, has_gpu) = uses(frames);
                if !communicates {
                    let rank = employers.get(&above).copied().unwrap_or(above);
                    employers.insert(life, rank);
                    *family.gpu_workers.entry(rank).or_default() += usize::from(has_gpu);
                }
            }
        }

        let mut asleep = BTreeMap::new();
        for (key, process, _) in processes {
            if employers.contains_key(&(key.pid, process.start_ns)) {
                family.workers.insert(*key);
                continue;
            }
            family
                .starters
                .extend(process.ancestors.iter().chain([&key.pid]).filter_map(|pid| asleep.remove(pid)));
            if !process.awake {
                asleep.insert(key.pid, *key);
            }
        }
        family
    }

    pub fn is_rank(&self, key: &ProcessKey) -> bool {
        !self.starters.contains(key) && !self.workers.contains(key)
    }

    /// What the report should say about a rank's workers.
    pub fn warning(&self, key: &ProcessKey, process: &Process) -> Option<String> {
        self.gpu_workers.get(&(key.pid, process.start_ns)).filter(|&&count| count > 0).map(|_| {
            "child processes also used CUDA. They are not ranks, so their GPU work is not in the profile"
                .into()
        })
    }
}

/// The closest one that registered, as it last did.
fn nearest_ancestor<'a>(
    lives: &BTreeMap<Life, &'a Member<'a>>,
    process: &Process,
) -> Option<(Life, &'a Member<'a>)> {
    process.ancestors.iter().find_map(|&pid| {
        let (&life, &member) = lives.range((pid, 0)..=(pid, process.start_ns)).next_back()?;
        // Otherwise it only had the same pid.
        member.2.ended_ns().is_none_or(|end_ns| end_ns >= process.start_ns).then_some((life, member))
    })
}

/// Whether a process is a worker of its ancestor's, unless it uses MPI or NCCL itself.
fn works_for(process: &Process, ancestor: &Process) -> bool {
    let who = |it: &Process| (identity::launch(&it.launcher), identity::rank_and_size(&it.launcher));
    // A sleeping ancestor that no launcher started would leave a profile with nothing in it.
    let is_rank = ancestor.awake || process.is_offshoot && (!process.awake || !who(ancestor).0.is_empty());
    is_rank && who(process) == who(ancestor)
}

/// Whether a process used MPI or NCCL, and whether it used CUDA.
fn uses(frames: &Frames) -> (bool, bool) {
    let mut has_gpu = false;
    let communicates = frames.definitions().any(|definition| {
        has_gpu |= matches!(definition, Definition::Gpu(_));
        matches!(definition, Definition::MpiFunctions(_) | Definition::NcclCommunicator { .. })
    });
    (communicates, has_gpu)
}
