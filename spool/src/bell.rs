//! How a process wakes its node's agent, which can then sleep for long.
//!
//! It is a futex in a file that both have mapped, so ringing needs no descriptor and never waits.

use std::fs::File;
use std::io;
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::mapping::{self, Mapping};

/// Any number of processes ring it, and one listens.
pub struct Bell(Mapping);

impl Bell {
    /// One that only this process can ring.
    pub fn private() -> io::Result<Bell> {
        Mapping::new(None, 1).map(Bell)
    }

    /// Makes the file if there is none.
    pub(crate) fn hang(path: &std::path::Path) -> io::Result<Bell> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        mapping::check_file_size(8)?;
        mapping::reserve(&file, 0, 1)?;
        Mapping::new(Some(&file), 1).map(Bell)
    }

    pub(crate) fn find(path: &std::path::Path) -> Option<Bell> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        // Touching a page that the agent has not reserved would be a `SIGBUS`.
        (file.metadata().ok()?.len() >= 8).then(|| Mapping::new(Some(&file), 1).ok().map(Bell))?
    }

    /// Costs a system call only if the listener has heard every earlier ring.
    pub fn ring(&self) {
        if self.word().swap(1, SeqCst) == 0 {
            // SAFETY: the word outlives the call.
            unsafe { libc::syscall(libc::SYS_futex, self.word().as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    }

    /// Returns whether it was rung since the last call, or within `patience`.
    pub fn listen(&self, patience: Duration) -> bool {
        let patience =
            libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos() as _ };
        let (word, unused) = (self.word().as_ptr(), null::<u32>());
        // SAFETY: the word and the timeout outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 0, &patience, unused, 0) };
        self.word().swap(0, SeqCst) != 0
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, and is only ever reached at this size.
        unsafe { AtomicU32::from_ptr(self.0.words()[0].as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_through_another_mapping_is_heard_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("bell");
        assert!(Bell::find(&path).is_none());
        let (listener, ringer) = (Bell::hang(&path).unwrap(), Bell::find(&path).unwrap());
        let heard = std::thread::scope(|scope| {
            scope.spawn(|| ringer.ring());
            listener.listen(Duration::from_secs(600))
        });
        assert!(heard && !listener.listen(Duration::ZERO));
    }
}
