//! The perf event that samples one thread's time. `linux/perf_event.h` has the layouts of its records.

use std::io;
use std::os::fd::OwnedFd;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_header};

use super::procfs::{self, Mapping};
use super::registers;
use super::ring::{Ring, open_event};

/// What a sample holds.
pub const SAMPLED: u32 = sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;

/// How a thread is sampled.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub period_ns: u64,
    /// How much of the stack each sample copies.
    pub stack_bytes: usize,
    /// A power of two, and at least a page.
    pub ring_bytes: usize,
    /// Whether each sample wakes the agent.
    pub is_urgent: bool,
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
    ring: Ring,
    /// Kept only for an urgent one, since a node may have more threads than the agent may have descriptors.
    pub file: Option<OwnedFd>,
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
        let opened = open(thread, shape, true).map(|file| (file, true));
        let (file, sees_kernel) =
            opened.or_else(|_| open(thread, shape, false).map(|file| (file, false))).map_err(refusal)?;
        let ring = Ring::map(&file, shape.ring_bytes).or(Err(Refusal::NoMemory))?;
        Ok(Event { shape, sees_kernel, ring, file: shape.is_urgent.then_some(file) })
    }

    /// How many bytes wait to be read.
    pub fn unread_bytes(&self) -> usize {
        self.ring.unread_bytes()
    }

    /// The time of the latest unread sample, and for how long the thread has run between that and `now_ns`.
    pub fn latest_sample(&self, scratch: &mut Vec<u64>, now_ns: u64) -> Option<(u64, u64)> {
        let (mut latest, mut ran_ns, mut running_since) = (None, 0, None);
        self.ring.peek(scratch, |header, words| match parse(header, words) {
            Some((time_ns, Record::Sample { .. })) => {
                (latest, ran_ns, running_since) = (Some(time_ns), 0, Some(time_ns))
            }
            Some((time_ns, Record::SwitchIn)) => running_since = Some(time_ns),
            Some((time_ns, Record::SwitchOut { .. })) => {
                ran_ns += running_since.take().map_or(0, |since_ns| time_ns.saturating_sub(since_ns))
            }
            _ => {}
        });
        Some((latest?, ran_ns + running_since.map_or(0, |since_ns| now_ns.saturating_sub(since_ns))))
    }

    /// Hands over each new record with its time on the kernel's own raw clock.
    pub fn read(&self, scratch: &mut Vec<u64>, mut visit: impl FnMut(u64, Record)) {
        self.ring.read(scratch, |header, words| {
            if let Some((time_ns, record)) = parse(header, words) {
                visit(time_ns, record);
            }
        });
    }
}

fn open(thread: u32, shape: Shape, sees_kernel: bool) -> io::Result<OwnedFd> {
    if !registers::IS_SUPPORTED {
        return Err(io::Error::other("only x86-64 and 64-bit Arm are sampled"));
    }
    let mut attributes = perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        // Virtual machines often have no cycle counter.
        config: sys::PERF_COUNT_SW_TASK_CLOCK.into(),
        sample_type: SAMPLED.into(),
        sample_regs_user: registers::SAMPLED,
        sample_stack_user: shape.stack_bytes as u32,
        clockid: libc::CLOCK_MONOTONIC_RAW,
        ..perf_event_attr::default()
    };
    attributes.sample_period = shape.period_ns;
    attributes.wakeup_events = shape.is_urgent.into();
    attributes.set_exclude_kernel((!sees_kernel).into());
    attributes.set_exclude_hv(1);
    attributes.set_mmap(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_context_switch(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    open_event(attributes, thread, None)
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
pub fn parse(
    perf_event_header { type_, misc, .. }: perf_event_header,
    body: &[u64],
) -> Option<(u64, Record<'_>)> {
    let has = |flag: u32| u32::from(misc) & flag != 0;
    let record = match (type_, body) {
        (sys::PERF_RECORD_MMAP, &[_, start, length, offset, ref name @ .., _]) => {
            let name: Vec<u8> =
                name.iter().flat_map(|it| it.to_ne_bytes()).take_while(|&it| it != 0).collect();
            let path = String::from_utf8_lossy(&name).into();
            Record::Map(Mapping { start, end: start.saturating_add(length), offset, path })
        }
        (sys::PERF_RECORD_LOST, _) => Record::Lost,
        (sys::PERF_RECORD_COMM, _) if has(sys::PERF_RECORD_MISC_COMM_EXEC) => Record::Exec,
        (sys::PERF_RECORD_EXIT, _) => Record::Exit,
        (sys::PERF_RECORD_FORK, &[pids, ..]) => Record::Fork { pid: pids as u32 },
        (sys::PERF_RECORD_SAMPLE, &[time_ns, abi, ref rest @ ..]) => {
            let count = if abi == 0 { 0 } else { registers::SAMPLED.count_ones() as usize };
            let stack = match rest.get(count..)? {
                &[_, ref room @ .., filled] => room.get(..filled as usize / 8)?,
                _ => &[],
            };
            let in_kernel =
                u32::from(misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL;
            return Some((time_ns, Record::Sample { in_kernel, registers: &rest[..count], stack }));
        }
        (sys::PERF_RECORD_SWITCH, _) if has(sys::PERF_RECORD_MISC_SWITCH_OUT) => {
            Record::SwitchOut { preempted: has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) }
        }
        (sys::PERF_RECORD_SWITCH, _) => Record::SwitchIn,
        _ => return None,
    };
    Some((*body.last()?, record))
}
