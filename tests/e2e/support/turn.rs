//! One test at a time has each cluster, and one this machine. Tests are processes, so the turns are locked files.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::needs::clusters;

/// It ends when it is dropped.
pub struct Turn {
    _lock: File,
}

impl Turn {
    pub fn on_this_machine() -> Turn {
        Turn::at("local")
    }

    /// All nodes share the kernel's count of kills for memory. It is taken after a lab's own turn.
    pub fn at_the_kill_counter() -> Turn {
        Turn::at("kills")
    }

    fn at(name: &str) -> Turn {
        let lock = lock_file(name);
        lock.lock().unwrap();
        Turn { _lock: lock }
    }

    /// Waits for whichever cluster is free first, and gives its folder. `None` if no cluster is up.
    pub fn on_any_cluster() -> Option<(Turn, PathBuf)> {
        let clusters = Some(clusters()).filter(|clusters| !clusters.is_empty())?;
        // Nothing waits for one of several locks, so the first test in the queue polls.
        let queue = lock_file("queue");
        queue.lock().unwrap();
        loop {
            for cluster in &clusters {
                let lock = lock_file(&cluster.to_string_lossy().replace('/', "-"));
                match lock.try_lock() {
                    Ok(()) => return Some((Turn { _lock: lock }, cluster.clone())),
                    Err(TryLockError::WouldBlock) => {}
                    Err(error) => panic!("{error}"),
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn lock_file(name: &str) -> File {
    File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("turn-{name}"))).unwrap()
}
