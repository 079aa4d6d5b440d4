//! What `/proc` says about a process that may be dying.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// The kernel's flags for a task that is in `do_exit`, and for one that has taken a fatal signal.
const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;

/// A process, and not another that is given its pid later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pid: u32,
    start_time: u64,
}

/// Some fields of `/proc/PID/stat`.
pub struct Stat {
    is_zombie: bool,
    flags: u64,
    threads: u64,
    start_time: u64,
    memory_bytes: u64,
    pending_signals: u64,
    exit_code: u64,
}

impl Identity {
    pub fn of(pid: u32) -> Option<Identity> {
        Stat::read(pid).map(|stat| Identity { pid, start_time: stat.start_time })
    }

    /// `None` once it has been reaped.
    pub fn stat(self) -> Option<Stat> {
        Stat::read(self.pid).filter(|stat| stat.start_time == self.start_time)
    }

    /// A process in a container may have another pid here than it has for itself. This takes the same
    /// permission as reading an exit code, which without it would show as zero.
    pub fn has_mapped(self, inode: u64) -> bool {
        let maps = fs::read(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        let is_spool = |line: &str| {
            let mut fields = line.split(' ');
            fields.nth(1) == Some("rw-s") && fields.nth(2).is_some_and(|field| field.parse() == Ok(inode))
        };
        self.pid != std::process::id() && String::from_utf8_lossy(&maps).lines().any(is_spool)
    }
}

impl Stat {
    fn read(pid: u32) -> Option<Stat> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The name may itself hold brackets and spaces. proc(5) gives the field after it the number 3.
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse().ok();
        let stat = Stat {
            is_zombie: matches!(*fields.first()?, "Z" | "X"),
            flags: field(9)?,
            threads: field(20)?,
            start_time: field(22)?,
            memory_bytes: field(23)?,
            pending_signals: field(31)?,
            exit_code: field(52)?,
        };
        // One that is being reaped shows no threads, and may show no exit code.
        (stat.threads > 0).then_some(stat)
    }

    /// How it ends, once its main thread has begun to.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        // The kernel sets the flag a moment before the code, so a zero is final only once the memory is gone.
        let is_set = self.flags & PF_EXITING != 0 && (self.exit_code != 0 || self.memory_bytes == 0);
        is_set.then(|| ExitStatus::from_raw(self.exit_code as i32))
    }

    /// Whether it is dying or about to. Any fatal signal leaves `SIGKILL` pending on every thread.
    pub fn is_doomed(&self) -> bool {
        self.flags & (PF_EXITING | PF_SIGNALED) != 0 || self.pending_signals & 1 << (libc::SIGKILL - 1) != 0
    }

    /// Whether nothing is left of it but its status.
    pub fn is_over(&self) -> bool {
        self.is_zombie && self.threads == 1
    }
}
