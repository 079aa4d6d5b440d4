//! A real limit on memory.

use std::fs;
use std::path::PathBuf;

/// A memory cgroup of version 1 below the test's own.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_limit(bytes: u64) -> Option<Cgroup> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = membership.lines().find_map(|line| line.split_once(":memory:"))?.1;
        let path = PathBuf::from(format!("/sys/fs/cgroup/memory{own}/rankscope-test-{}", std::process::id()));
        let cgroup = fs::create_dir(&path).ok().map(|()| Cgroup(path))?;
        fs::write(cgroup.0.join("memory.limit_in_bytes"), bytes.to_string()).ok()?;
        fs::write(cgroup.0.join("memory.swappiness"), "0").ok().map(|()| cgroup)
    }

    /// A script that runs its arguments in it.
    pub fn starter(&self) -> String {
        format!("#!/bin/sh\necho $$ >{}/cgroup.procs && exec \"$@\"\n", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
