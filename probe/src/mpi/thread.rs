//! Each thread's ring and scratch space. A thread gets them on its first call, and hands them on
//! when it ends, so that programs which start many short threads do not run out.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use rankscope_spool::Producer;
use rankscope_spool::mpi::{MAX_PARTS, Part};
use rankscope_spool::record::{Header, Kind};

use super::binding::Bindings;
use super::library::Status;
use crate::quick_clock::QuickClock;
use crate::recorder::{self, lock};

const CALL_WORDS: usize = 4;

/// What one thread records with.
pub struct Lane {
    pub ring: Producer<'static>,
    pub clock: QuickClock,
    /// The handles that a wait was given; MPI overwrites those that it completes.
    pub requests: Vec<u64>,
    /// Stands in where the application ignores statuses.
    pub statuses: Vec<Status>,
    pub record: Record,
    pub bindings: Bindings,
}

/// The record of the call that is ending.
pub struct Record {
    words: [u64; CALL_WORDS + MAX_PARTS * Part::WORDS],
    length: usize,
    lost: bool,
}

impl Record {
    #[inline(always)]
    pub fn begin(&mut self, start_ns: u64, end_ns: u64, site: u64) {
        self.words[1..CALL_WORDS].copy_from_slice(&[start_ns, end_ns, site]);
        (self.length, self.lost) = (CALL_WORDS, false);
    }

    #[inline(always)]
    pub fn add(&mut self, ring: &mut Producer, part: Part) {
        if self.length == self.words.len() {
            self.push(ring, Kind::MpiParts, 0);
        }
        self.words[self.length..self.length + Part::WORDS].copy_from_slice(&part.to_words());
        self.length += Part::WORDS;
    }

    #[inline(always)]
    pub fn has_parts(&self) -> bool {
        self.length > CALL_WORDS
    }

    #[inline(always)]
    pub fn push(&mut self, ring: &mut Producer, kind: Kind, function: u16) {
        ring.end_polls();
        self.words[0] = Header::new(kind, function, self.length).0;
        self.lost = self.lost || !ring.push_or_count(&self.words[..self.length], 1);
        self.length = CALL_WORDS;
    }
}

/// Has no destructor, so that calls from other destructors are safe.
pub struct Local {
    /// Whether the thread is inside an MPI call. Calls that MPI makes to itself are not recorded.
    pub busy: Cell<bool>,
    lane: Cell<*mut Lane>,
    refused: Cell<bool>,
}

thread_local! {
    static LOCAL: Local =
        const { Local { busy: Cell::new(false), lane: Cell::new(std::ptr::null_mut()), refused: Cell::new(false) } };
}

#[allow(clippy::vec_box, reason = "a lane is reached through a pointer while its thread lives")]
static SPARE: Mutex<Vec<Box<Lane>>> = Mutex::new(Vec::new());

/// This thread's state. `Local` is not `Sync`, so the reference cannot leave the thread.
#[inline]
pub fn local() -> &'static Local {
    // SAFETY: with no destructor, it is valid for as long as the thread runs.
    LOCAL.with(|local| unsafe { &*std::ptr::from_ref(local) })
}

impl Local {
    /// This thread's lane, or null if the spool has no room for it. It is the caller's alone while
    /// `busy` is set.
    #[inline(always)]
    pub fn lane(&self) -> *mut Lane {
        if self.lane.get().is_null() && !self.refused.get() {
            self.lane.set(crate::contained(claim).flatten().unwrap_or_default());
            self.refused.set(self.lane.get().is_null());
        }
        self.lane.get()
    }

    /// For a forked child, in which the ring's memory does not exist.
    pub fn forget(&self) {
        self.lane.set(std::ptr::null_mut());
    }
}

#[cold]
fn claim() -> Option<*mut Lane> {
    let announcement = [Header::new(Kind::Thread, 0, 2).0, crate::lane::thread_id().into()];
    let mut spare = lock(&SPARE);
    let lane = match spare.iter_mut().position(|lane| lane.ring.try_push(&announcement)) {
        Some(index) => spare.remove(index),
        None => {
            let mut ring = recorder::current()?.spool.add_ring()?;
            ring.try_push(&announcement);
            let record = Record { words: [0; _], length: CALL_WORDS, lost: false };
            Box::new(Lane {
                ring,
                clock: QuickClock::new(),
                requests: Vec::with_capacity(256),
                statuses: vec![[0; 4]; 256],
                record,
                bindings: Bindings::new(),
            })
        }
    };
    let lane = Box::into_raw(lane);
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let make_key = || {
        let mut key = 0;
        // SAFETY: `key` is a valid place to write.
        (unsafe { libc::pthread_key_create(&mut key, Some(release)) } == 0).then_some(key)
    };
    if let Some(key) = KEY.get_or_init(make_key) {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(*key, lane.cast()) };
    }
    Some(lane)
}

unsafe extern "C" fn release(_: *mut c_void) {
    let local = local();
    let lane = local.lane.replace(std::ptr::null_mut());
    if lane.is_null() {
        return;
    }
    // SAFETY: it came from `Box::into_raw` in `claim`, and its thread has let go of it.
    let mut lane = unsafe { Box::from_raw(lane) };
    crate::contained(|| {
        lane.ring.end_polls();
        lock(&SPARE).push(lane);
    });
}
