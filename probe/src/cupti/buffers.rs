//! The memory that CUPTI writes its records to.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::clock;

use super::decode::Fields;
use super::{Tracer, tracer};
use crate::contained;
use crate::recorder::lock;

/// A buffer comes back only when all its work has ended. The smaller it is, the less a job loses
/// that is killed while its GPU is busy.
const BUFFER_BYTES: usize = 256 << 10;

/// Why buffers are coming back, which says what a record without times means.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flush {
    /// The GPU had no memory for timing it.
    #[default]
    Ordinary,
    /// It has not ended, and the process goes on.
    Stall,
    /// The exit has cut it off.
    Exit,
}

/// The buffers that CUPTI holds.
#[derive(Default)]
pub struct Buffers {
    /// When each was lent, by its address. It has a lock of its own because CUPTI asks for buffers
    /// within the application's calls, which must not wait for the sink.
    lent: Mutex<HashMap<usize, u64>>,
    /// When one last went out or came back.
    moved_ns: AtomicU64,
    flush: Mutex<Flush>,
}

/// A buffer that CUPTI holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Loan {
    address: usize,
    since_ns: u64,
}

impl Loan {
    /// The checksum of a buffer with nothing in it.
    pub const EMPTY: u64 = 0;

    /// `None` if the buffer cannot be read. The kernel reads it for us, since it may be freed at any
    /// moment: by us on another thread, or by a tool that has taken CUPTI and was handed it.
    pub fn checksum(self) -> Option<u64> {
        let mut copy = vec![0u64; BUFFER_BYTES / 8];
        let [to, from] = [copy.as_mut_ptr().cast(), std::ptr::with_exposed_provenance_mut(self.address)]
            .map(|iov_base| libc::iovec { iov_base, iov_len: BUFFER_BYTES });
        // SAFETY: `to` is ours to write, and a bad `from` is only an error.
        let read = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
        (read == BUFFER_BYTES as isize).then(|| copy.into_iter().fold(Loan::EMPTY, mix))
    }
}

fn mix(sum: u64, word: u64) -> u64 {
    (sum.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Buffers {
    pub fn loans(&self) -> Vec<Loan> {
        lock(&self.lent).iter().map(|(&address, &since_ns)| Loan { address, since_ns }).collect()
    }

    /// Changes whenever CUPTI writes a record for us.
    pub fn fingerprint(&self) -> Option<u64> {
        let sum =
            self.loans().into_iter().try_fold(0u64, |sum, loan| Some(sum.wrapping_add(loan.checksum()?)))?;
        Some(mix(sum, self.moved_ns()))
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
    /// Has buffers handed back: those that are finished, or for any but an ordinary flush, all.
    pub(super) fn flush(&self, why: Flush) -> Result<(), String> {
        if why == Flush::Ordinary {
            return self.cupti.flush(false);
        }
        *lock(&self.buffers.flush) = why;
        let outcome = self.cupti.flush(true);
        *lock(&self.buffers.flush) = Flush::Ordinary;
        outcome
    }
}

/// Gives CUPTI an empty buffer, or null, on which it drops records and counts them.
pub unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let allocate = || {
        let buffers = &tracer()?.buffers;
        // SAFETY: takes only numbers. The result is aligned to the 8 bytes that CUPTI needs.
        let memory = std::ptr::NonNull::new(unsafe { libc::calloc(1, BUFFER_BYTES) })?;
        let now_ns = clock::now_ns();
        lock(&buffers.lent).insert(memory.expose_provenance().get(), now_ns);
        buffers.moved_ns.store(now_ns, Relaxed);
        Some(memory.as_ptr().cast::<u8>())
    };
    let memory = contained(allocate).flatten();
    // SAFETY: CUPTI passes three valid places to write.
    unsafe {
        *buffer = memory.unwrap_or_default();
        *size = memory.map_or(0, |_| BUFFER_BYTES);
        *max_records = 0;
    }
}

/// Records what CUPTI has put in a buffer, and frees it.
pub extern "C" fn take_back(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    filled: usize,
) {
    contained(|| {
        let tracer = tracer()?;
        // Another tool that had CUPTI before us may have buffers out, which are not ours to free.
        let lent_ns = lock(&tracer.buffers.lent).remove(&buffer.addr())?;
        tracer.buffers.moved_ns.store(clock::now_ns(), Relaxed);
        if filled > 0 {
            // SAFETY: we allocated it, and CUPTI has written this much and let go.
            let filled = unsafe { std::slice::from_raw_parts_mut(buffer, filled.min(BUFFER_BYTES)) };
            read(tracer, filled, lent_ns);
        }
        // SAFETY: it came from `calloc`, and has just left the table.
        unsafe { libc::free(buffer.cast()) };
        Some(())
    });
}

fn read(tracer: &Tracer, filled: &mut [u8], lent_ns: u64) {
    let why = *lock(&tracer.buffers.flush);
    let mut sink = lock(&tracer.sink);
    let mut lost = 0;
    let is_whole = tracer.cupti.walk(filled, |bytes| {
        // SAFETY: CUPTI wrote the record, and keeps its strings while the callback runs.
        let decoded = unsafe { Fields::new(bytes) }.decode(&tracer.calls, |name| sink.number(name));
        match decoded.and_then(|decoded| sink.add(decoded)) {
            Some(untimed) if why == Flush::Stall => sink.add_running(untimed, lent_ns),
            untimed => lost += u64::from(untimed.is_some()),
        }
    });
    // Analysis leaves out the span of a loss. Work that the exit cut off gets none, or one kernel that
    // never ends would void the whole run.
    let since_ns = (why != Flush::Exit).then_some(lent_ns);
    // How many records follow an incomplete one cannot be known.
    sink.count_lost(since_ns, lost + u64::from(!is_whole));
}
