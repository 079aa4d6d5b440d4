//! Where the spools of one run meet the agent of their node.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::bell::Bell;
use crate::mapping::is_locked;
use crate::settings::{SPOOL_ROOT, file_name_part};

const PREFIX: &str = "rankscope-";
const LOCK: &str = "agent";
pub(crate) const BELL: &str = "bell";

/// The agent makes this directory and holds a lock in it. A process puts its spool there only while
/// that lock is held, so that no spool is left in memory with nobody to remove it.
pub struct SpoolDirectory {
    path: PathBuf,
}

impl SpoolDirectory {
    /// The directory for a run on this node. Its name has no user id, which a container may change.
    pub fn of_run(run_id: &str) -> SpoolDirectory {
        SpoolDirectory { path: root().join(format!("{PREFIX}{}", file_name_part(run_id))) }
    }

    /// Frees the memory that this user's earlier runs left on this node, when a rank and its agent
    /// were both killed.
    pub fn remove_abandoned() {
        let entries = fs::read_dir(root()).into_iter().flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
        // A younger one may be about to be claimed, or to be rescued by its own run.
        let is_old = |it: &fs::DirEntry| {
            it.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 600))
        };
        for directory in ours.filter(is_old).map(|entry| SpoolDirectory { path: entry.path() }) {
            if directory.is_private() && !directory.has_agent() {
                let is_dead = |path: &PathBuf| File::open(path).is_ok_and(|file| !is_locked(&file));
                directory
                    .spools()
                    .iter()
                    .filter(|path| is_dead(path))
                    .for_each(|path| drop(fs::remove_file(path)));
                directory.remove_if_empty();
            }
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that the agent keeps locked.
    pub fn lock_path(&self) -> PathBuf {
        self.path.join(LOCK)
    }

    /// Becomes the run's agent on this node for as long as the returned file is open.
    pub fn claim(&self) -> io::Result<File> {
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ if !self.is_private() => return Err(io::Error::other("it belongs to another user")),
            _ => {}
        }
        let lock = File::options().write(true).create(true).truncate(false).open(self.lock_path())?;
        // A process that checks for an agent holds the lock for an instant.
        for _ in 0..50 {
            if lock.try_lock().is_ok() {
                // Without it only stacks are lost, and only on some systems.
                let _ = crate::mapping::check_file_size(16).and_then(|()| crate::tracer::introduce(&lock));
                return Ok(lock);
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Err(io::Error::other("another agent has it"))
    }

    /// What processes ring, for the agent that has claimed the directory.
    pub fn hang_bell(&self) -> io::Result<Bell> {
        Bell::hang(&self.path.join(BELL))
    }

    /// Whether an agent is running.
    pub fn has_agent(&self) -> bool {
        self.is_private() && File::open(self.lock_path()).is_ok_and(|lock| is_locked(&lock))
    }

    /// The spools in it.
    pub fn spools(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "spool")).collect()
    }

    /// Removes the directory, unless spools remain in it.
    pub fn remove_if_empty(&self) {
        if self.spools().is_empty() {
            for name in [LOCK, BELL, crate::spool::handover::SOCKET] {
                let _ = fs::remove_file(self.path.join(name));
            }
            let _ = fs::remove_dir(&self.path);
        }
    }

    /// Anyone can make a directory in `/dev/shm`, so a name alone proves nothing.
    fn is_private(&self) -> bool {
        fs::symlink_metadata(&self.path)
            .is_ok_and(|it| it.is_dir() && it.uid() == uid() && it.mode() & 0o077 == 0)
    }
}

fn root() -> PathBuf {
    std::env::var_os(SPOOL_ROOT).map_or_else(|| "/dev/shm".into(), PathBuf::from)
}

fn uid() -> u32 {
    // SAFETY: always succeeds.
    unsafe { libc::geteuid() }
}
