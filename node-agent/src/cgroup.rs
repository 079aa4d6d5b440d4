//! Finds the memory cgroups that a process is in.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

/// The two versions name their files differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    One,
    Two,
}

pub struct Cgroups {
    pub version: Version,
    /// From the process's own upward. Empty if that cannot be found.
    pub folders: Vec<PathBuf>,
}

impl Cgroups {
    pub fn of(pid: u32) -> Cgroups {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        Cgroups::under(Path::new(ROOT), &membership, pid)
    }

    pub fn under(root: &Path, membership: &str, pid: u32) -> Cgroups {
        let path_for = |controller: &str| {
            membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers.split(',').any(|name| name == controller).then_some(path)
            })
        };
        let (version, root, path) = match path_for("memory") {
            Some(path) => (Version::One, root.join("memory"), Some(path)),
            None => (Version::Two, root.into(), path_for("")),
        };
        // In a cgroup namespace the path may lead to another cgroup.
        let holds_process = |folder: &PathBuf| {
            let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            members.lines().any(|member| member.parse() == Ok(pid))
        };
        let own = path.map(|path| root.join(path)).filter(holds_process);
        let folders =
            own.iter().flat_map(|own| own.ancestors().take_while(|folder| folder.starts_with(&root)));
        Cgroups { version, folders: folders.map(PathBuf::from).collect() }
    }
}
