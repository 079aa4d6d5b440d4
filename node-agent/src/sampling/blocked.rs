//! Why and where a thread is blocked. The kernel tells that without waking it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rankscope_trace::{StackId, State};

use super::address_space::{AddressSpace, Moment, Unwinding};
use super::python::PythonThread;
use super::{procfs, registers};

const PAGE_BYTES: usize = 4096;
/// Calls that wait for a file if their first argument is one, and calls that always do.
const ON_DESCRIPTOR: [libc::c_long; 8] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_readv,
    libc::SYS_writev,
    libc::SYS_fcntl,
    libc::SYS_flock,
];
const ON_FILES: [libc::c_long; 8] = [
    libc::SYS_openat,
    libc::SYS_close,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_getdents64,
    libc::SYS_io_getevents,
];

/// `None` if the thread is no longer blocked. It has no stack where users may not trace their own
/// processes, and then only an uninterruptible wait counts as I/O.
pub fn look(
    pid: u32,
    thread: u32,
    (own_id, python): (u32, &mut PythonThread),
    space: &mut AddressSpace,
    unwinding: &mut Unwinding,
) -> Option<(State, StackId)> {
    let (_, letter) = procfs::name_and_state(pid, thread).filter(|&(_, letter)| letter != 'R')?;
    let call = procfs::of_thread(pid, thread, "syscall").unwrap_or_default();
    let mut words = call.split_whitespace();
    let number = words.next().and_then(|it| it.parse().ok()).unwrap_or(-1);
    let words: Vec<u64> =
        words.filter_map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok()).collect();

    let is_file = |descriptor: &u64| {
        // Asking about the file itself could wait for the same server as the thread does.
        let path = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}"));
        path.is_ok_and(|path| path.is_absolute() && !path.starts_with("/dev"))
    };
    let is_io = letter == 'D'
        || ON_FILES.contains(&number)
        || ON_DESCRIPTOR.contains(&number) && words.first().is_some_and(is_file);
    let stack = match (&words[..], File::open(format!("/proc/{pid}/mem"))) {
        (&[.., sp, pc], Ok(memory)) => {
            space.read_python((own_id, python), unwinding);
            let moment = Moment::Blocked { futex: Some(words[0]).filter(|_| number == libc::SYS_futex) };
            space.unwind(
                pc,
                registers::from_blocked(pc, sp),
                &mut reader(&memory),
                Some((python, moment)),
                unwinding,
            )
        }
        _ => StackId(0),
    };
    Some((if is_io { State::Io } else { State::Asleep }, stack))
}

/// Reads a process's memory a page at a time.
fn reader(memory: &File) -> impl FnMut(u64) -> Result<u64, ()> {
    let (mut page, mut held) = ([0; PAGE_BYTES], None);
    move |address| {
        let (start, within) = (address & !(PAGE_BYTES as u64 - 1), address as usize % PAGE_BYTES);
        if held != Some(start) {
            held = None;
            memory.read_exact_at(&mut page, start).map_err(drop)?;
            held = Some(start);
        }
        page[within..].first_chunk().copied().map(u64::from_ne_bytes).ok_or(())
    }
}
