//! The memory that CUPTI writes its records to.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rankscope_spool::clock;

use super::buffer_pool::{BUFFER_BYTES, BufferPool};
use super::decode::Fields;
use super::{Tracer, memory, tracer};
use crate::{contained, lock};

/// Longer than any record, so that so many zeros mean the end.
const PIECE_BYTES: usize = 16 << 10;

/// The buffers that CUPTI holds.
#[derive(Default)]
pub struct Buffers {
    /// By address. It has a lock of its own because CUPTI asks for buffers within the application's
    /// calls, which must not wait for the sink.
    lent: Mutex<HashMap<usize, Loan>>,
    pool: BufferPool,
    loans_made: AtomicU32,
    /// When one last went out or came back.
    moved_ns: AtomicU64,
    is_forcing: AtomicBool,
}

/// A buffer that CUPTI holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loan {
    pub number: u32,
    pub since_ns: u64,
    address: usize,
}

impl Loan {
    /// What CUPTI has written so far, and some zeros. `None` if the buffer cannot be read: a tool that
    /// has taken CUPTI may have been handed it, and freed it.
    pub fn copy(self) -> Option<Vec<u8>> {
        let mut copy = Vec::new();
        for offset in (0..BUFFER_BYTES).step_by(PIECE_BYTES) {
            copy.resize(offset + PIECE_BYTES, 0);
            memory::read(self.address + offset, &mut copy[offset..])?;
            if copy[offset..] == [0; PIECE_BYTES] {
                break;
            }
        }
        Some(copy)
    }
}

impl Buffers {
    /// Oldest first.
    pub fn loans(&self) -> Vec<Loan> {
        let mut loans: Vec<Loan> = lock(&self.lent).values().copied().collect();
        loans.sort_by_key(|loan| loan.since_ns);
        loans
    }

    pub fn is_out(&self, loan: Loan) -> bool {
        lock(&self.lent).get(&loan.address) == Some(&loan)
    }

    pub fn moved_ns(&self) -> u64 {
        self.moved_ns.load(Relaxed)
    }

    /// Until when we are known to have got every record.
    pub fn complete_until_ns(&self) -> u64 {
        self.loans().into_iter().map(|loan| loan.since_ns).fold(self.moved_ns(), u64::min)
    }
}

impl Tracer {
    /// Has every buffer handed back. That gives up the times of all work that is running or queued, for
    /// good, so it is only for when none could follow: at exit, hand-over or cancellation.
    pub(super) fn force_flush(&self) -> Result<(), String> {
        self.buffers.is_forcing.store(true, SeqCst);
        let outcome = self.cupti.flush(true);
        self.buffers.is_forcing.store(false, SeqCst);
        outcome
    }
}

/// Gives CUPTI an empty buffer, or null, on which it drops records and counts them.
pub unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let find = || {
        let buffers = &tracer()?.buffers;
        let memory = buffers.pool.take()?;
        let address = memory.expose_provenance();
        let loan =
            Loan { number: buffers.loans_made.fetch_add(1, Relaxed), since_ns: clock::now_ns(), address };
        lock(&buffers.lent).insert(address, loan);
        buffers.moved_ns.store(loan.since_ns, Relaxed);
        Some(memory)
    };
    let memory = contained(find).flatten();
    // SAFETY: CUPTI passes three valid places to write.
    unsafe {
        *buffer = memory.unwrap_or_default();
        *size = memory.map_or(0, |_| BUFFER_BYTES);
        *max_records = 0;
    }
}

/// Records what CUPTI has put in a buffer.
pub extern "C" fn take_back(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    filled: usize,
) {
    contained(|| {
        let tracer = tracer()?;
        // Another tool that had CUPTI before us may have buffers out, which are not ours.
        let loan = lock(&tracer.buffers.lent).remove(&buffer.addr())?;
        tracer.buffers.moved_ns.store(clock::now_ns(), Relaxed);
        // SAFETY: we allocated it, and CUPTI has written this much and let go.
        let filled = unsafe { std::slice::from_raw_parts_mut(buffer, filled.min(BUFFER_BYTES)) };
        read(tracer, filled, loan);
        // SAFETY: it has just left the table.
        unsafe { tracer.buffers.pool.put_back(filled) };
        Some(())
    });
}

fn read(tracer: &Tracer, filled: &mut [u8], loan: Loan) {
    let is_forced = tracer.buffers.is_forcing.load(SeqCst);
    let mut sink = lock(&tracer.sink);
    sink.withdraw_copy(loan);
    let mut lost = 0;
    let is_whole = tracer.cupti.walk(filled, |bytes| {
        // SAFETY: CUPTI wrote the record, and keeps its strings while the callback runs.
        let decoded = unsafe { Fields::handed_back(bytes) }.decode(&tracer.calls, |name| sink.number(name));
        match decoded.and_then(|decoded| sink.add(decoded, loan)) {
            Some(untimed) if is_forced => sink.add_running(untimed, loan),
            // The GPU had no memory for timing it.
            untimed => lost += u64::from(untimed.is_some()),
        }
    });
    // How many records follow an incomplete one cannot be known.
    sink.count_lost(Some(loan.since_ns), lost + u64::from(!is_whole));
}
