//! What the sampler sleeps on: a request, or a sample of a thread whose Python stack must be read at once.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const REQUESTS: u64 = 0;
/// The shortest slice that the kernel grants.
const SLICE_NS: u64 = 100_000;

pub struct Alarm {
    all: OwnedFd,
    requests: PipeReader,
}

impl Alarm {
    /// It rings for each byte that is written to the pipe, and when that is closed.
    pub fn new() -> io::Result<(Alarm, PipeWriter)> {
        // Each thread that it watches takes a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let (all, (requests, writer)) = (epoll::create(CreateFlags::CLOEXEC)?, io::pipe()?);
        epoll::add(&all, &requests, EventData::new_u64(REQUESTS), EventFlags::IN)?;
        rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK)?;
        Ok((Alarm { all, requests }, writer))
    }

    /// Until the event is closed.
    pub fn watch(&self, event: impl AsFd, pid: u32, thread: u32) {
        let data = EventData::new_u64(u64::from(pid) << 32 | u64::from(thread));
        let _ = epoll::add(&self.all, event, data, EventFlags::IN | EventFlags::ET);
    }

    /// Returns the processes and threads that have new samples.
    pub fn sleep(&mut self, patience: Option<Duration>) -> Vec<(u32, u32)> {
        let mut events = Vec::with_capacity(64);
        let patience = patience.and_then(|it| it.try_into().ok());
        let _ = epoll::wait(&self.all, rustix::buffer::spare_capacity(&mut events), patience.as_ref());
        let all = events.iter().map(|event| event.data.u64());
        if all.clone().any(|data| data == REQUESTS) {
            let _ = self.requests.read(&mut [0; 256]);
        }
        all.filter(|&data| data != REQUESTS).map(|data| ((data >> 32) as u32, data as u32)).collect()
    }
}

/// From Linux 6.12, a thread that asks for short slices gets a busy core as soon as it wakes. Its share stays the same.
pub fn ask_for_short_slices() {
    // SAFETY: the struct is plain numbers, and states its own size.
    unsafe {
        let (mut own, size): (libc::sched_attr, _) = (std::mem::zeroed(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut own, size, 0) == 0 {
            own.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &own, 0);
        }
    }
}
