//! How much more memory a process can have before the kernel kills something.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rankscope_spool::usage::number;

use super::{text, value};
use crate::cgroup::{Cgroups, Version};

/// The one with least left comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room {
    pub left_bytes: u64,
    pub limit_bytes: u64,
}

/// A cgroup that has a limit, or the node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Cgroup(Version, PathBuf),
    Node,
}

impl Limit {
    /// All that a process is under.
    pub fn all(Cgroups { version, folders }: Cgroups) -> Vec<Limit> {
        let is_set = |folder: &PathBuf| limit_bytes(version, folder).is_some();
        folders
            .into_iter()
            .filter(is_set)
            .map(|folder| Limit::Cgroup(version, folder))
            .chain([Limit::Node])
            .collect()
    }

    /// The kernel gives up cached files before it kills, so only other pages count as used.
    fn room(&self) -> Option<Room> {
        let Limit::Cgroup(version, folder) = self else {
            let info = text("/proc/meminfo")?;
            return Some(Room {
                left_bytes: number(&info, "MemAvailable")?,
                limit_bytes: number(&info, "MemTotal")?,
            });
        };
        let (stat, limit_bytes) = (text(folder.join("memory.stat"))?, limit_bytes(*version, folder)?);
        let [private, shared] = match version {
            Version::One => ["total_rss", "total_shmem"],
            Version::Two => ["anon", "shmem"],
        };
        let used_bytes = number(&stat, private)? + number(&stat, shared).unwrap_or(0);
        Some(Room { left_bytes: limit_bytes.saturating_sub(used_bytes), limit_bytes })
    }
}

/// For no limit, version 2 has a word and version 1 a huge number.
fn limit_bytes(version: Version, folder: &std::path::Path) -> Option<u64> {
    let file = if version == Version::One { "memory.limit_in_bytes" } else { "memory.max" };
    value(folder.join(file)).filter(|&bytes| bytes < 1 << 60)
}

/// Reads each limit once, however many ranks are under it.
#[derive(Default)]
pub struct Rooms(BTreeMap<Limit, Option<Room>>);

impl Rooms {
    pub fn least(&mut self, limits: &[Limit]) -> Option<Room> {
        limits.iter().filter_map(|limit| *self.0.entry(limit.clone()).or_insert_with(|| limit.room())).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files are as the kernel's `cgroup-v2.rst` describes them.
    #[test]
    fn in_version_2_the_limit_with_least_left_counts_and_the_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        let task = root.path().join("job/step/task");
        std::fs::create_dir_all(&task).unwrap();
        std::fs::write(task.join("cgroup.procs"), "42\n").unwrap();
        for (folder, limit, anon) in
            [("job", "9000", 7000), ("job/step", "5000", 2000), ("job/step/task", "max", 2000)]
        {
            let folder = root.path().join(folder);
            std::fs::write(folder.join("memory.max"), format!("{limit}\n")).unwrap();
            std::fs::write(folder.join("memory.stat"), format!("anon {anon}\nfile 1500\nshmem 500\n"))
                .unwrap();
        }
        let limits = Limit::all(Cgroups::under(root.path(), "0::/job/step/task\n", 42));
        assert_eq!(Rooms::default().least(&limits), Some(Room { left_bytes: 1500, limit_bytes: 9000 }));
    }
}
