//! Whether the kernel has killed for memory in a process's cgroup. It counts a kill before it sends the signal.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cgroup::{Cgroups, Version};

const NODE_COUNTER: &str = "/proc/vmstat";

/// The kills that had been counted while a process was still well.
pub struct OomCounts {
    on_node: Option<u64>,
    /// The files that count a kill of this process, from its own cgroup upward, and their counts.
    in_cgroups: Vec<(PathBuf, u64)>,
    /// The node's count at the last [`recount`].
    latest: Option<u64>,
}

impl OomCounts {
    pub fn of(pid: u32) -> OomCounts {
        OomCounts::in_files(counters(Cgroups::of(pid)))
    }

    fn in_files(files: Vec<PathBuf>) -> OomCounts {
        let on_node = kills(Path::new(NODE_COUNTER));
        let in_cgroups =
            files.into_iter().filter_map(|file| kills(&file).map(|count| (file, count))).collect();
        OomCounts { on_node, in_cgroups, latest: on_node }
    }

    /// `None` if something on the node was killed for memory, and its cgroup cannot be told.
    pub fn has_risen(&self) -> Option<bool> {
        // Slurm removes a task's cgroup soon after the task.
        let in_cgroup = self.in_cgroups.iter().find_map(|(file, before)| Some(kills(file)? > *before));
        let is_node_quiet = || self.on_node.is_some() && kills(Path::new(NODE_COUNTER)) == self.on_node;
        in_cgroup.or_else(|| is_node_quiet().then_some(false))
    }
}

/// Writes off the kills that these processes have outlived for a whole period between two calls.
pub fn recount<'a>(all: impl Iterator<Item = &'a mut OomCounts>) {
    let now = kills(Path::new(NODE_COUNTER));
    for counts in all {
        if now != counts.on_node && now == counts.latest {
            *counts = OomCounts::in_files(counts.in_cgroups.drain(..).map(|(file, _)| file).collect());
        }
        counts.latest = now;
    }
}

/// In version 1 only the victim's own cgroup counts a kill. In version 2 those above it do too, and it may
/// have no counter of its own.
fn counters(Cgroups { version, folders }: Cgroups) -> Vec<PathBuf> {
    match version {
        Version::One => folders.iter().take(1).map(|folder| folder.join("memory.oom_control")).collect(),
        Version::Two => folders.iter().map(|folder| folder.join("memory.events")).collect(),
    }
}

fn kills(file: &Path) -> Option<u64> {
    rankscope_spool::usage::number(&fs::read_to_string(file).ok()?, "oom_kill")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files are as the kernel's `cgroup-v2.rst` describes them.
    #[test]
    fn in_version_2_the_nearest_counter_that_is_left_answers() {
        let root = tempfile::tempdir().unwrap();
        let count = |folder: &str, kills: u32| {
            let events = format!("low 0\nhigh 0\nmax 9\noom 4\noom_kill {kills}\noom_group_kill 0\n");
            fs::write(root.path().join(folder).join("memory.events"), events).unwrap();
        };
        fs::create_dir_all(root.path().join("job/task/leaf")).unwrap();
        fs::write(root.path().join("job/task/leaf/cgroup.procs"), "7\n42\n").unwrap();
        count("job", 2);
        count("job/task", 0);
        assert!(counters(Cgroups::under(root.path(), "0::/job/task/leaf\n", 4)).is_empty());
        let counts = OomCounts::in_files(counters(Cgroups::under(root.path(), "0::/job/task/leaf\n", 42)));

        count("job", 3);
        assert_eq!(counts.has_risen(), Some(false), "that was another task");
        count("job/task", 1);
        assert_eq!(counts.has_risen(), Some(true));
        fs::remove_dir_all(root.path().join("job/task")).unwrap();
        assert_eq!(counts.has_risen(), Some(true));
    }
}
