//! The operations that have been begun, and the threads that wait for them.
//!
//! A collective runs on one of gloo's own threads. The program waits for it through its `Work`, or through a future,
//! as DDP does. A future's code is inlined, and all that shows is a sleep on a condition variable. That is a wait for
//! gloo if a thread that is running a collective ends it.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::clock::now_ns;
use rankscope_spool::gloo::Function;
use rankscope_spool::mpi::{Action, Part};

use super::record;
use crate::{lock, python};

/// Messages that are never waited for must not fill the memory.
const MOST_IN_FLIGHT: usize = 1 << 14;

static FLIGHT: Mutex<Flight> = Mutex::new(Flight::NONE);
/// Spares all other sleeps in PyTorch the lock.
static HAS_COLLECTIVES: AtomicBool = AtomicBool::new(false);

struct Flight {
    operations: Vec<Operation>,
    waiters: Vec<Waiter>,
    count: u64,
}

struct Operation {
    /// The address of its `Work`.
    work: usize,
    poster: u32,
    is_collective: bool,
    has_failed: bool,
    completion: Part,
}

struct Waiter {
    thread: u32,
    awaited: Awaited,
    /// Whether it is known to wait for gloo.
    is_certain: bool,
    /// Whether it has begun a collective that had not ended. Any other sleeper may be the idle thread of a pool.
    has_posted: bool,
    /// The collectives that have ended meanwhile, on any thread's behalf.
    ended: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Work(usize),
    Condition(usize),
}

/// For a forked child, which has none of gloo's threads.
pub fn forget() {
    HAS_COLLECTIVES.store(false, Relaxed);
    // SAFETY: no other thread is left, though one may have held the lock. All of a mutex is in cells.
    unsafe { (&raw const FLIGHT).cast_mut().write(Mutex::new(Flight::NONE)) };
}

impl Flight {
    const NONE: Flight = Flight { operations: Vec::new(), waiters: Vec::new(), count: 0 };

    fn take(&mut self, is_it: impl Fn(&Operation) -> bool) -> Option<Operation> {
        let taken = self.operations.remove(self.operations.iter().position(is_it)?);
        HAS_COLLECTIVES.store(self.operations.iter().any(|it| it.is_collective && !it.has_failed), Relaxed);
        Some(taken)
    }
}

/// Records the beginning of an operation, before it can end.
pub fn post(work: usize, function: Function, part: Part, span: [u64; 2]) {
    let (site, mut flight) = (python::site(), lock(&FLIGHT));
    let is_full = flight.operations.len() >= MOST_IN_FLIGHT;
    flight.take(|it| it.work == work || is_full);
    flight.count += 1;
    // No MPI library has such handles.
    let part = Part { request: u64::MAX - flight.count, ..part };
    let is_collective = !matches!(part.action, Action::Send | Action::Receive);
    let (poster, completion) = (own_thread(), Part { action: Action::Complete, ..part });
    flight.operations.push(Operation { work, poster, is_collective, has_failed: false, completion });
    HAS_COLLECTIVES.fetch_or(is_collective, Relaxed);
    drop(flight);
    record::call(function, span, site, [part]);
}

pub fn fail(work: usize) {
    lock(&FLIGHT).operations.iter_mut().filter(|it| it.work == work).for_each(|it| it.has_failed = true);
}

/// The thread that runs `work` is about to wake whoever sleeps on `condition`.
pub fn wake(work: usize, condition: usize) {
    let flight = &mut *lock(&FLIGHT);
    if let Some(at) = flight.waiters.iter().position(|it| it.awaited == Awaited::Condition(condition)) {
        let ended = flight.take(|it| it.work == work && !it.has_failed);
        flight.waiters[at].is_certain = true;
        flight.waiters[at].ended.extend(ended.map(|it| it.completion));
    }
}

/// A collective's thread is done with it. Two calls of a rank must not overlap, so one that is under way takes it along.
pub fn finish(work: usize) {
    let mut flight = lock(&FLIGHT);
    let Some(Operation { completion, poster, .. }) = flight.take(|it| it.work == work && !it.has_failed)
    else {
        return;
    };
    let likely = flight.waiters.iter_mut().filter(|it| it.is_certain || it.has_posted);
    match likely.max_by_key(|it| (it.awaited == Awaited::Work(work), it.is_certain)) {
        Some(waiter) => waiter.ended.push(completion),
        None => {
            let now_ns = now_ns();
            drop(flight);
            record::call(Function::Done, [now_ns; 2], poster.into(), [completion]);
        }
    }
}

/// A wait that is under way. If it is dropped without [`Wait::succeed`], an exception has ended it.
pub struct Wait {
    start_ns: u64,
    site: u64,
    /// The request of the operation that it most likely waits for.
    request: Option<u64>,
    has_succeeded: bool,
    source: Option<i32>,
}

impl Wait {
    /// `None` if it cannot be for gloo.
    pub fn begin(awaited: Awaited) -> Option<Wait> {
        if matches!(awaited, Awaited::Condition(_)) && !HAS_COLLECTIVES.load(Relaxed) {
            return None;
        }
        let (thread, mut flight) = (own_thread(), lock(&FLIGHT));
        let is_it = |it: &&Operation| match awaited {
            Awaited::Work(work) => it.work == work,
            Awaited::Condition(_) => it.is_collective && it.poster == thread && !it.has_failed,
        };
        let (own, is_certain) = (
            flight.operations.iter().find(is_it).map(|it| it.completion),
            matches!(awaited, Awaited::Work(_)),
        );
        if is_certain && own.is_none() || flight.waiters.iter().any(|it| it.thread == thread) {
            return None;
        }
        flight.waiters.push(Waiter {
            thread,
            awaited,
            is_certain,
            has_posted: own.is_some(),
            ended: Vec::new(),
        });
        let start_ns = now_ns();
        drop(flight);
        let site = python::site();
        own.inspect(|&part| record::enter(Function::Wait, start_ns, site, &[part]));
        Some(Wait { start_ns, site, request: own.map(|it| it.request), has_succeeded: false, source: None })
    }

    /// `source` is the rank that a message came from.
    pub fn succeed(mut self, source: Option<i32>) {
        (self.has_succeeded, self.source) = (true, source);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let (thread, mut flight) = (own_thread(), lock(&FLIGHT));
        let Some(at) = flight.waiters.iter().position(|it| it.thread == thread) else { return };
        let (Waiter { awaited, is_certain, mut ended, .. }, end_ns) = (flight.waiters.remove(at), now_ns());
        let is_own = |it: &Operation| Some(it.completion.request) == self.request;
        let own = flight.operations.iter().find(|it| is_own(it));
        let failed =
            own.filter(|it| is_certain && (it.has_failed || !self.has_succeeded)).map(|it| it.completion);
        if failed.is_none() && matches!(awaited, Awaited::Work(_)) {
            let with_source = |it: Part| Part { peer: self.source.unwrap_or(it.peer), ..it };
            ended.extend(flight.take(is_own).map(|it| with_source(it.completion)));
        }
        drop(flight);
        match failed {
            None if is_certain => record::call(Function::Wait, [self.start_ns, end_ns], self.site, ended),
            _ if ended.is_empty() => {}
            None => record::call(Function::Done, [end_ns; 2], thread.into(), ended),
            Some(_) => record::call(Function::Done, [self.start_ns; 2], thread.into(), ended),
        }
        failed
            .inspect(|&part| record::call(Function::FailedWait, [self.start_ns, end_ns], self.site, [part]));
        self.request.inspect(|_| record::leave());
    }
}

fn own_thread() -> u32 {
    // SAFETY: always succeeds.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}
