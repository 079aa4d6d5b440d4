//! Mutual exclusion between processes on any hosts that share a folder.
//!
//! File locks will not do, since Lustre and NFS are often mounted without them. A lease is a numbered file,
//! and belongs to whoever made the one with the highest number. Making the next one is atomic, so of two
//! that find a holder dead, only one takes its place.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

const HEARTBEAT: Duration = Duration::from_secs(3);
/// A holder on another host is dead after this long without a heartbeat. It is timed on our own clock.
/// NFS's cache of attributes does not hide a heartbeat, since each look opens the file afresh.
const SILENCE: Duration = Duration::from_secs(30);

/// Held until it is dropped, or its process dies.
pub struct Lease {
    folder: PathBuf,
    number: u64,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    /// Waits for the lease that `folder` stands for. `on_wait` is told once who holds it.
    pub fn acquire(folder: &Path, on_wait: impl FnOnce(&str)) -> Result<Lease> {
        Lease::acquire_after(folder, SILENCE, on_wait)
            .with_context(|| format!("cannot take the lock {}", folder.display()))
    }

    fn acquire_after(folder: &Path, silence: Duration, on_wait: impl FnOnce(&str)) -> io::Result<Lease> {
        fs::create_dir_all(folder)?;
        let (began, mut on_wait) = (Instant::now(), Some(on_wait));
        let (mut last_seen, mut unchanged_since) = (None, Instant::now());
        loop {
            let latest = numbers(folder)?.max().unwrap_or(0);
            let (owner, beat) = match read(&folder.join(latest.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => (String::new(), None),
                other => other?,
            };
            if last_seen.replace((latest, beat)) != Some((latest, beat)) {
                unchanged_since = Instant::now();
            }
            let is_held =
                !owner.is_empty() && is_alive(&owner).unwrap_or(unchanged_since.elapsed() < silence);
            if is_held {
                if let Some(on_wait) = on_wait.take() {
                    on_wait(owner.lines().next().unwrap_or_default());
                }
                thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_secs(2)));
            } else if let Some(lease) = Lease::claim(folder, latest + 1)? {
                return Ok(lease);
            }
        }
    }

    fn claim(folder: &Path, number: u64) -> io::Result<Option<Lease>> {
        let mut builder = tempfile::Builder::new();
        let mut draft = builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let pid = std::process::id();
        let start = start_of(pid).unwrap_or_default();
        write!(draft, "process {pid} on {}\n{}\n{pid}\n{start}\n", host(), machine())?;
        draft.as_file().sync_all()?;
        let file = match draft.persist_noclobber(folder.join(number.to_string())) {
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            other => other?,
        };
        let (stop, stopped) = mpsc::channel();
        let beating = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = file.set_modified(SystemTime::now());
            }
            // Emptied and not removed, so that its number is never given out again.
            let _ = file.set_len(0);
        })?;
        let lease = Lease { folder: folder.into(), number, heartbeat: Some((stop, beating)) };
        // We may have been so slow that this number was used and cleared away in the meantime.
        if !lease.is_held() {
            return Ok(None);
        }
        for older in numbers(folder)?.filter(|&older| older < number) {
            let _ = fs::remove_file(folder.join(older.to_string()));
        }
        Ok(Some(lease))
    }

    /// False if another host took this process for dead, as after a long suspension.
    pub fn is_held(&self) -> bool {
        numbers(&self.folder).is_ok_and(|numbers| numbers.max() == Some(self.number))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, beating)) = self.heartbeat.take() {
            drop(stop);
            let _ = beating.join();
        }
    }
}

fn numbers(folder: &Path) -> io::Result<impl Iterator<Item = u64>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

fn read(path: &Path) -> io::Result<(String, Option<SystemTime>)> {
    let file = File::open(path)?;
    Ok((io::read_to_string(&file)?, file.metadata()?.modified().ok()))
}

/// `None` if the owner's process cannot be seen from here.
fn is_alive(owner: &str) -> Option<bool> {
    let [_, their_machine, pid, start] = owner.lines().collect::<Vec<_>>()[..] else { return None };
    let pid = pid.parse().ok().filter(|_| their_machine == machine())?;
    Some(start_of(pid).is_some_and(|ours| ours == start))
}

fn host() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// Equal for processes that can see each other: containers share host names, and `hidepid` hides other users.
fn machine() -> String {
    use std::os::unix::fs::MetadataExt;
    let user = fs::metadata("/proc/self").map(|it| it.uid()).unwrap_or_default();
    format!("{} {} {user}", host(), fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
}

/// When a living process began, which tells it from a later one with its pid.
fn start_of(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18).map(String::from)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn only_one_holds_it_at_a_time() {
        let (folder, is_inside) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let take_turns = || {
            for _ in 0..10 {
                let _lease = Lease::acquire(folder.path(), |_| ()).unwrap();
                assert!(!is_inside.swap(true, Ordering::SeqCst));
                thread::sleep(Duration::from_millis(1));
                is_inside.store(false, Ordering::SeqCst);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(take_turns))));
    }

    #[test]
    fn a_dead_holder_is_replaced_at_once_here_and_after_a_silence_elsewhere() {
        let folder = tempfile::tempdir().unwrap();
        let first = Lease::acquire(folder.path(), |_| ()).unwrap();
        let same_pid_earlier = format!("old\n{}\n{}\n1\n", machine(), std::process::id());
        fs::write(folder.path().join("1"), same_pid_earlier).unwrap();
        let second = Lease::acquire(folder.path(), |_| panic!("it waited")).unwrap();
        assert_eq!((first.is_held(), second.is_held()), (false, true));

        fs::write(folder.path().join("2"), "process 7 on login2\nlogin2 pid:[1] 0\n7\n1\n").unwrap();
        let (began, silence, mut holder) = (Instant::now(), Duration::from_millis(100), String::new());
        let third = Lease::acquire_after(folder.path(), silence, |it| holder = it.into()).unwrap();
        assert!(began.elapsed() >= silence && third.is_held());
        assert_eq!(holder, "process 7 on login2");
    }
}
