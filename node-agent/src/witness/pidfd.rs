//! A handle on a process that says when it has ended (Linux 5.3), and how (Linux 6.15).

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct Pidfd(OwnedFd);

impl Pidfd {
    pub fn open(pid: u32) -> Option<Pidfd> {
        // SAFETY: a plain system call.
        let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        // SAFETY: the descriptor is new, and nobody else has it.
        (descriptor >= 0).then(|| Pidfd(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
    }

    /// `None` until the process has been reaped.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        // SAFETY: it holds only numbers.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        info.mask = wanted;
        // SAFETY: the request's number holds the size of `info`.
        let has_answered = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) } == 0;
        (has_answered && info.mask & wanted != 0).then(|| ExitStatus::from_raw(info.exit_code))
    }
}

/// The keys of those whose process has ended.
pub fn ended<'a, Key>(all: impl Iterator<Item = (Key, &'a Pidfd)>) -> Vec<Key> {
    let request = |pidfd: &Pidfd| libc::pollfd { fd: pidfd.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let (keys, mut requests): (Vec<Key>, Vec<_>) = all.map(|(key, pidfd)| (key, request(pidfd))).unzip();
    // SAFETY: the length is the vector's.
    unsafe { libc::poll(requests.as_mut_ptr(), requests.len() as libc::nfds_t, 0) };
    keys.into_iter().zip(requests).filter(|(_, request)| request.revents != 0).map(|(key, _)| key).collect()
}
