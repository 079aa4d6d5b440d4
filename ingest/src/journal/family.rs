//! Tells a node's ranks from the processes that start them and from those that they start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use rankscope_spool::{Process, ProcessKey};

use super::identity;
use super::records::Frames;
use super::uses::Uses;

/// The processes that get no database.
#[derive(Default)]
pub struct Family {
    /// Launchers, shells and programs that only started ranks, and a rank before it woke.
    starters: BTreeSet<ProcessKey>,
    /// Processes that work for a rank, as a data loader's do.
    workers: BTreeSet<ProcessKey>,
    /// The ranks that have a worker which started CUDA.
    with_gpu_workers: BTreeSet<Life>,
    /// The ranks that have a starter which ran kernels.
    with_gpu_starters: BTreeSet<Life>,
}

/// A pid and a start, which a process keeps when it wakes and registers again.
type Life = (u32, u64);

/// A process of the node.
pub struct Member<'a> {
    /// With the pid that the agent saw.
    pub key: ProcessKey,
    /// With the pid that its own records go by, which differs in a container.
    pub own_key: ProcessKey,
    pub process: Process,
    pub frames: &'a Frames,
    /// Finding out may take a reading of all its records.
    uses: OnceLock<Uses>,
}

impl<'a> Member<'a> {
    pub fn new(key: ProcessKey, process: Process, frames: &'a Frames) -> Member<'a> {
        Member { key, own_key: key, process, frames, uses: OnceLock::new() }
    }

    /// For one whose records have been read already.
    pub fn knowing(self, uses: Uses) -> Member<'a> {
        Member { uses: uses.into(), ..self }
    }

    fn life(&self) -> Life {
        (self.key.pid, self.process.start_ns)
    }

    fn uses(&self) -> Uses {
        *self.uses.get_or_init(|| Uses::of(self.frames))
    }
}

impl Family {
    /// `members` is in order of registration.
    pub fn of(members: &[Member]) -> Family {
        let mut family = Family::default();
        let lives: BTreeMap<Life, &Member> = members.iter().map(|it| (it.life(), it)).collect();
        let mut employers: BTreeMap<Life, &Member> = BTreeMap::new();
        let mut by_start: Vec<&Member> = lives.values().copied().collect();
        by_start.sort_by_key(|it| it.process.start_ns);
        for member in by_start {
            let Some(above) = nearest_ancestor(&lives, &member.process) else { continue };
            let (process, employer) = (&member.process, employers.get(&above.life()).copied());
            if identity::is_torchrun_rank(&process.launcher)
                && !identity::is_torchrun_rank(&above.process.launcher)
            {
                // torchrun itself may have started CUDA, to count the GPUs.
                if process.ancestors.first() == Some(&above.key.pid) {
                    family.starters.insert(above.key);
                }
            } else if works_for(process, &above.process) || employer.is_some() {
                let (rank, uses) = (employer.unwrap_or(above), member.uses());
                // Those that write checkpoints for the ranks make a gloo group of their own.
                let has_own_job = uses.has_more_than_gloo || uses.communicates && !rank.uses().has_peers;
                // A static NCCL may not be seen, so the kernels have to show who does the job.
                let is_rank = has_own_job || uses.ran_kernels && !rank.uses().ran_kernels;
                if !is_rank {
                    employers.insert(member.life(), rank);
                    // A forked worker may leave before CUPTI has named its GPU, but NVTX cannot have woken it.
                    let has_gpu = uses.has_gpu || process.awake && process.is_offshoot && !uses.communicates;
                    family.with_gpu_workers.extend(has_gpu.then_some(rank.life()));
                    continue;
                }
            }
            let ancestors = std::iter::successors(Some(above), |it| nearest_ancestor(&lives, &it.process));
            // Those that sleep are dealt with below. The limit is for damaged records, which may form a ring.
            let awake = ancestors.take(process.ancestors.len()).filter(|it| it.process.awake);
            for starter in awake.take_while(|it| only_started(it, member)) {
                family.starters.insert(starter.key);
                family.with_gpu_starters.extend(starter.uses().ran_kernels.then_some(member.life()));
            }
        }

        let mut asleep = BTreeMap::new();
        for Member { key, process, .. } in members {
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

    /// What the report should say about a rank's workers and starters.
    pub fn warnings(&self, rank: &Member) -> Vec<String> {
        let all = [
            (
                &self.with_gpu_workers,
                "child processes also used CUDA. They are not ranks, so their GPU work is not in the profile",
            ),
            (
                &self.with_gpu_starters,
                "the process that started the ranks also ran kernels. It is not a rank, so they are not in the profile",
            ),
        ];
        all.iter().filter(|(ranks, _)| ranks.contains(&rank.life())).map(|&(_, text)| text.into()).collect()
    }
}

/// The closest one that registered, as it last did.
fn nearest_ancestor<'a>(lives: &BTreeMap<Life, &'a Member<'a>>, process: &Process) -> Option<&'a Member<'a>> {
    process.ancestors.iter().find_map(|&pid| {
        let (_, &member) = lives.range((pid, 0)..=(pid, process.start_ns)).next_back()?;
        // Otherwise it only had the same pid.
        member.frames.ended_ns().is_none_or(|end_ns| end_ns >= process.start_ns).then_some(member)
    })
}

/// Whether an ancestor that woke, as by asking whether there is a GPU, left the job to this rank.
fn only_started(ancestor: &Member, rank: &Member) -> bool {
    let uses = rank.uses();
    let has_a_job = uses.communicates || uses.ran_kernels && rank.process.is_offshoot;
    has_a_job && !ancestor.uses().communicates && (uses.has_peers || !ancestor.uses().ran_kernels)
}

/// Whether a process is a worker of its ancestor's, unless what it does makes it a rank.
fn works_for(process: &Process, ancestor: &Process) -> bool {
    let who = |it: &Process| (identity::launch(&it.launcher), identity::rank_and_size(&it.launcher));
    // A sleeping ancestor that no launcher started would leave a profile with nothing in it.
    let is_rank = ancestor.awake || process.is_offshoot && (!process.awake || !who(ancestor).0.is_empty());
    is_rank && who(process) == who(ancestor)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process is its parent's pid and letters: `g` for starting CUDA, `k` for kernels, `c` for
    /// communicating and `p` for having peers. Pids count from 1. Returns the ranks, and how many warnings each has.
    fn ranks(launcher: &[(&str, &str)], tree: &[(u32, &str)]) -> Vec<(u32, usize)> {
        let parent = |pid: &u32| Some(tree[*pid as usize - 1].0).filter(|&parent| parent > 0);
        let describe = |(pid, (above, letters)): (u32, &(u32, &str))| Process {
            start_ns: pid.into(),
            ancestors: std::iter::successors(parent(&pid), parent).collect(),
            launcher: launcher.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            awake: !letters.is_empty(),
            is_offshoot: *above > 0,
            ..Process::default()
        };
        let frames = Frames::default();
        let member = |(pid, entry): (u32, &(u32, &str))| {
            let [has_gpu, ran_kernels, communicates, has_peers] =
                ['g', 'k', 'c', 'p'].map(|letter| entry.1.contains(letter));
            let uses =
                Uses { has_more_than_gloo: communicates, has_gpu, ran_kernels, communicates, has_peers }
                    .into();
            let key = ProcessKey { created_ns: pid.into(), pid };
            Member { uses, ..Member::new(key, describe((pid, entry)), &frames) }
        };
        let members: Vec<_> = (1..).zip(tree).map(member).collect();
        let family = Family::of(&members);
        let ranks = members.iter().filter(|member| family.is_rank(&member.key));
        ranks.map(|rank| (rank.key.pid, family.warnings(rank).len())).collect()
    }

    #[test]
    fn a_parent_that_woke_and_then_spawned_ranks_is_none() {
        assert_eq!(ranks(&[], &[(0, "g"), (1, "gkcp"), (1, "gkcp")]), [(2, 0), (3, 0)]);
        assert_eq!(ranks(&[], &[(0, "gk"), (1, "g"), (2, "gkcp")]), [(3, 1)]);
        assert_eq!(ranks(&[], &[(0, "gkcp"), (1, "gkcp")]), [(1, 0), (2, 0)]);
        assert_eq!(ranks(&[], &[(0, "gk"), (1, "c")]), [(1, 0), (2, 0)]);
    }

    #[test]
    fn children_that_run_the_only_kernels_are_ranks() {
        let srun = [("SLURM_STEP_ID", "0")];
        assert_eq!(ranks(&[], &[(0, "g"), (1, "gk"), (1, "gk"), (2, "gk")]), [(2, 1), (3, 0)]);
        assert_eq!(ranks(&srun, &[(0, ""), (1, "gk"), (1, "gk")]), [(2, 0), (3, 0)]);
        assert_eq!(ranks(&srun, &[(0, ""), (1, "g")]), [(1, 1)]);
        assert_eq!(ranks(&[], &[(0, "gk"), (1, "gk")]), [(1, 1)]);
    }
}
