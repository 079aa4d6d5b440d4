//! One thread's perf event, and the ring that the kernel writes its records to.
//! `linux/perf_event.h` has the layouts.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::address_space::Mapping;
use super::{procfs, registers};

const SOFTWARE: u32 = 1;
/// Virtual machines often have no cycle counter, and this leaves the counters to the job.
const TASK_CLOCK: u64 = 1;
/// Time, the user's registers and the user's stack.
const SAMPLE_TYPE: u64 = 1 << 2 | 1 << 12 | 1 << 13;
const EXCLUDE_KERNEL: u64 = 1 << 5;
/// exclude_hv, mmap, comm, task, sample_id_all, comm_exec, use_clockid and context_switch.
const FLAGS: u64 = 1 << 6 | 1 << 8 | 1 << 9 | 1 << 13 | 1 << 18 | 1 << 24 | 1 << 25 | 1 << 26;
const CLOSE_ON_EXEC: libc::c_ulong = 8;
/// Words of the ring's first page.
const HEAD: usize = 128;
const TAIL: usize = 129;
/// In a record's header: a switch away or an `exec`, and a switch that the thread did not ask for.
const OUT_OR_EXEC: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;

#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 4],
    registers: u64,
    stack_bytes: u32,
    clock: i32,
}

/// How a thread is sampled.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub period_ns: u64,
    /// How much of the stack each sample copies.
    pub stack_bytes: usize,
    /// A power of two, and at least a page.
    pub ring_bytes: usize,
}

/// What the kernel reports.
pub enum Record<'a> {
    Sample {
        in_kernel: bool,
        registers: &'a [u64],
        stack: &'a [u64],
    },
    SwitchIn,
    SwitchOut {
        preempted: bool,
    },
    Map(Mapping),
    Exec,
    /// The thread has started another, in this process.
    Fork {
        pid: u32,
    },
    Exit,
    Lost,
}

pub struct Event {
    pub shape: Shape,
    pub sees_kernel: bool,
    /// The first page, then the ring. The mapping keeps the event alive.
    memory: NonNull<u64>,
    page_bytes: usize,
}

pub fn page_bytes() -> usize {
    // SAFETY: only asks.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// What kept an event from opening.
pub enum Refusal {
    Gone,
    /// The user's locked memory is used up.
    NoMemory,
    /// With what to tell the user.
    Forbidden(String),
}

impl Event {
    pub fn open(thread: u32, shape: Shape) -> Result<Event, Refusal> {
        let opened = open(thread, shape, 0).map(|file| (file, true));
        let (file, sees_kernel) = opened
            .or_else(|_| open(thread, shape, EXCLUDE_KERNEL).map(|file| (file, false)))
            .map_err(refusal)?;
        let (page_bytes, access) = (page_bytes(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping, at a place of the kernel's choice.
        let memory = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                page_bytes + shape.ring_bytes,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        let memory =
            NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED).ok_or(Refusal::NoMemory)?;
        Ok(Event { shape, sees_kernel, memory, page_bytes })
    }

    /// How many bytes wait to be read.
    pub fn unread_bytes(&self) -> usize {
        self.field(HEAD).load(Acquire).wrapping_sub(self.field(TAIL).load(Relaxed)) as usize
    }

    /// Hands over each new record with its time on the kernel's own raw clock.
    pub fn read(&self, scratch: &mut Vec<u64>, mut visit: impl FnMut(u64, Record)) {
        let (head, mut tail) = (self.field(HEAD).load(Acquire) / 8, self.field(TAIL).load(Relaxed) / 8);
        let ring_words = self.shape.ring_bytes / 8;
        // SAFETY: these words lie in the ring between tail and head, which the kernel leaves alone.
        let part = |at: usize, words: usize| unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().add(self.page_bytes / 8 + at), words)
        };
        while tail < head {
            let at = tail as usize % ring_words;
            let words = ((part(at, 1)[0] >> 48) / 8).clamp(1, head - tail) as usize;
            let record = if at + words <= ring_words {
                part(at, words)
            } else {
                scratch.clear();
                scratch.extend(part(at, ring_words - at));
                scratch.extend(part(0, at + words - ring_words));
                &scratch[..]
            };
            if let Some((time_ns, record)) = parse(record) {
                visit(time_ns, record);
            }
            tail += words as u64;
        }
        self.field(TAIL).store(head * 8, Release);
    }

    fn field(&self, word: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the first page, which is mapped for as long as `self` lives.
        unsafe { AtomicU64::from_ptr(self.memory.as_ptr().add(word)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the mapping that `open` made, to which no reference is left.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.page_bytes + self.shape.ring_bytes) };
    }
}

fn open(thread: u32, shape: Shape, more_flags: u64) -> io::Result<OwnedFd> {
    if !registers::IS_SUPPORTED {
        return Err(io::Error::other("only x86-64 and 64-bit Arm are sampled"));
    }
    let attributes = Attributes {
        kind: SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: TASK_CLOCK,
        period: shape.period_ns,
        sample_type: SAMPLE_TYPE,
        flags: FLAGS | more_flags,
        registers: registers::SAMPLED,
        stack_bytes: shape.stack_bytes as u32,
        clock: libc::CLOCK_MONOTONIC_RAW,
        ..Attributes::default()
    };
    // SAFETY: the attributes state their own size, and a descriptor that is returned is ours.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &attributes, thread, -1, -1, CLOSE_ON_EXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

fn refusal(error: io::Error) -> Refusal {
    Refusal::Forbidden(match (error.raw_os_error(), procfs::kernel_setting("perf_event_paranoid")) {
        (Some(libc::ESRCH), _) => return Refusal::Gone,
        (Some(libc::EACCES | libc::EPERM), Some(level @ 3..)) => format!(
            "the kernel forbids perf events: kernel.perf_event_paranoid is {level}. An administrator can set it to 2"
        ),
        (Some(libc::EACCES | libc::EPERM), _) => {
            "perf events are forbidden, as by a container's seccomp profile, or for a program that is setuid or \
             not readable"
                .into()
        }
        _ => format!("perf events do not work here: {error}"),
    })
}

/// Every record but a sample ends with its time.
fn parse(words: &[u64]) -> Option<(u64, Record<'_>)> {
    let (&header, body) = words.split_first()?;
    let flags = (header >> 32) as u16;
    let record = match (header as u32, body) {
        (1, &[_, start, length, offset, ref name @ .., _]) => {
            let name: Vec<u8> =
                name.iter().flat_map(|it| it.to_ne_bytes()).take_while(|&it| it != 0).collect();
            let path = String::from_utf8_lossy(&name).into();
            Record::Map(Mapping { start, end: start.saturating_add(length), offset, path })
        }
        (2, _) => Record::Lost,
        (3, _) if flags & OUT_OR_EXEC != 0 => Record::Exec,
        (4, _) => Record::Exit,
        (7, &[pids, ..]) => Record::Fork { pid: pids as u32 },
        (9, &[time_ns, abi, ref rest @ ..]) => {
            let count = if abi == 0 { 0 } else { registers::SAMPLED.count_ones() as usize };
            let stack = match rest.get(count..)? {
                &[_, ref room @ .., filled] => room.get(..filled as usize / 8)?,
                _ => &[],
            };
            return Some((
                time_ns,
                Record::Sample { in_kernel: flags & 7 == 1, registers: &rest[..count], stack },
            ));
        }
        (14, _) if flags & OUT_OR_EXEC != 0 => Record::SwitchOut { preempted: flags & PREEMPTED != 0 },
        (14, _) => Record::SwitchIn,
        _ => return None,
    };
    Some((*body.last()?, record))
}
