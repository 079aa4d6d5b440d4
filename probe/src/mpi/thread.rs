//! What a thread records MPI calls with: its ring and scratch space.

use std::cell::Cell;

use rankscope_spool::Producer;
use rankscope_spool::mpi::{MAX_PARTS, Part};
use rankscope_spool::record::{Header, Kind};

use super::binding::Bindings;
use super::library::Status;
use super::polls::Polls;
use crate::pool::{Pool, Pooled};
use crate::quick_clock::QuickClock;
use crate::recorder;

const CALL_WORDS: usize = 4;

/// What one thread records with.
pub struct Lane {
    pub ring: Producer<'static>,
    pub clock: QuickClock,
    pub polls: Polls,
    /// When the core's speed is next to be measured.
    pub next_lap_ns: u64,
    /// The handles that a wait was given; MPI overwrites those that it completes.
    pub requests: Vec<u64>,
    /// Stands in where the application ignores statuses.
    pub statuses: Vec<Status>,
    /// The record of the call that is ending.
    words: [u64; CALL_WORDS + MAX_PARTS * Part::WORDS],
    pub bindings: Bindings,
}

/// How far a lane's `words` have been filled. It is apart from them, on the stack, so that the compiler
/// knows the length of most calls' records.
pub struct Record {
    length: usize,
}

impl Record {
    pub const EMPTY: Record = Record { length: CALL_WORDS };

    #[inline(always)]
    pub fn begin(lane: &mut Lane, start_ns: u64, end_ns: u64, site: u64) {
        lane.words[1..CALL_WORDS].copy_from_slice(&[start_ns, end_ns, site]);
    }

    #[inline(always)]
    pub fn add(&mut self, lane: &mut Lane, part: Part) {
        if self.length == lane.words.len() {
            self.push(lane, Kind::MpiParts, 0);
        }
        lane.words[self.length..self.length + Part::WORDS].copy_from_slice(&part.to_words());
        self.length += Part::WORDS;
    }

    #[inline(always)]
    pub fn has_parts(&self) -> bool {
        self.length > CALL_WORDS
    }

    #[inline(always)]
    pub fn push(&mut self, Lane { ring, words, .. }: &mut Lane, kind: Kind, function: u16) {
        ring.end_polls();
        words[0] = Header::new(kind, function, self.length).0;
        ring.push_or_count(&words[..self.length], (kind == Kind::MpiCall).into());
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

static LANES: Pool<Lane> = Pool::new();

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
            let claim = || LANES.claim(recorder::current()?.spool);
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

impl Pooled for Lane {
    fn new(ring: Producer<'static>) -> Lane {
        Lane {
            ring,
            clock: QuickClock::new(),
            polls: Polls::default(),
            next_lap_ns: 0,
            requests: Vec::with_capacity(256),
            statuses: vec![[0; 4]; 256],
            words: [0; _],
            bindings: Bindings::new(),
        }
    }

    fn ring(&mut self) -> &mut Producer<'static> {
        &mut self.ring
    }

    fn release() {
        let lane = local().lane.take();
        if !lane.is_null() {
            // SAFETY: it came from the pool, and its thread has let go of it.
            let mut lane = unsafe { Box::from_raw(lane) };
            lane.ring.end_polls();
            lane.polls = Polls::default();
            LANES.hand_on(lane);
        }
    }
}
