//! What a test needs from the machine. Without it the test says that it was skipped, or in CI fails.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// The four-node cluster of `slurm/cluster.sh`, which needs root.
    Cluster,
    /// To mount file systems and to become other users.
    Root,
    /// The memory controller of cgroup version 1, and the right to make a cgroup in it.
    MemoryCgroup,
    /// The same for its freezer.
    Freezer,
    /// A program on the path.
    Program(&'static str),
    /// A folder that `tests/install.sh` makes under `target/tools`.
    Tool(&'static str),
    /// A folder of other people's recordings, which are not in the repository, under [`data`].
    Data(&'static str),
}

/// Returns from the test unless all the needs are met.
macro_rules! require {
    ($($need:expr),+ $(,)?) => {
        if ![$($need),+].into_iter().all($crate::support::is_met) {
            return;
        }
    };
}
pub(crate) use require;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn tools() -> PathBuf {
    repository().join("target/tools")
}

pub fn data() -> PathBuf {
    std::env::var_os("RANKSCOPE_TEST_DATA").map_or(repository().join("../shared/data"), PathBuf::from)
}

/// The folders of the clusters that are up. `tests/run.sh` starts two.
pub fn clusters() -> Vec<PathBuf> {
    let first = std::env::var("CLUSTER_DIR").unwrap_or("/var/tmp/rankscope-cluster".into());
    let second = format!("{first}-2");
    [first, second].into_iter().map(PathBuf::from).filter(|folder| folder.join("run").exists()).collect()
}

pub fn is_met(need: Need) -> bool {
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    let is_met = match need {
        Need::Cluster => {
            let answers = |cluster: &PathBuf| {
                succeeds(Command::new("scontrol").arg("ping").env("SLURM_CONF", cluster.join("slurm.conf")))
            };
            !clusters().is_empty() && clusters().iter().all(answers)
        }
        Need::Root => succeeds(Command::new("unshare").args(["--mount", "true"])),
        Need::MemoryCgroup => succeeds(Command::new("test").args(["-w", "/sys/fs/cgroup/memory/tasks"])),
        Need::Freezer => succeeds(Command::new("test").args(["-w", "/sys/fs/cgroup/freezer/tasks"])),
        Need::Program(name) => succeeds(Command::new("sh").args(["-c", "command -v \"$0\"", name])),
        Need::Data(name) => data().join(name).is_dir(),
        Need::Tool(name) => tools().join(name).join(".complete").exists(),
    };
    if !is_met {
        let line =
            format!("skipped {}: it needs {need:?}\n", std::thread::current().name().unwrap_or("a test"));
        assert!(std::env::var_os("CI").is_none(), "in CI nothing may be {line}");
        // Test runners hide a passing test's output, so `make test` reads this file.
        let list = std::fs::File::options()
            .create(true)
            .append(true)
            .open(repository().join("target/skipped-tests"));
        list.and_then(|mut list| list.write_all(line.as_bytes())).unwrap_or(());
        eprint!("{line}");
    }
    is_met
}
