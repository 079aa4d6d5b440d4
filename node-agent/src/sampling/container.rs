//! Processes in a container with pids of its own, which have one number there and another for the agent.

use std::os::unix::fs::MetadataExt;

use rankscope_spool::ProcessKey;
use rankscope_trace::agent_frames::Inside;

use super::procfs;

/// The agent's number for the process that made a spool. Many may have the pid that it gave.
pub fn pid_of_owner(key: ProcessKey) -> Option<u32> {
    let spool = format!("/{}", key.file_name());
    let maps_it = |pid: &u32| procfs::maps(*pid).is_some_and(|maps| maps.contains(&spool));
    let namesakes =
        || procfs::numbered_entries("/proc").into_iter().filter(|&pid| own_id(pid, pid) == Some(key.pid));
    Some(key.pid).filter(maps_it).or_else(|| namesakes().find(maps_it))
}

/// The number by which a thread knows itself. `None` if it is in the agent's namespace.
pub fn own_id(pid: u32, thread: u32) -> Option<u32> {
    procfs::status(pid, thread, "NSpid")?.split_whitespace().skip(1).last()?.parse().ok()
}

/// `None` for a process in the agent's namespace.
pub fn inside(pid: u32) -> Option<Inside> {
    let parent = |&pid: &u32| procfs::status(pid, pid, "PPid")?.parse().ok().filter(|&parent| parent > 1);
    Some(Inside {
        own_pid: own_id(pid, pid)?,
        namespace: std::fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?.ino(),
        ancestors: std::iter::successors(parent(&pid), parent).take(16).collect(),
    })
}
