//! The memory that CUPTI writes its records to.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Mutex;

use rankscope_spool::clock;

use super::decode::Fields;
use super::{Tracer, tracer};
use crate::contained;
use crate::recorder::lock;

/// A buffer comes back only when all its work has ended. The smaller it is, the less a job loses
/// that is killed while its GPU is busy.
const BUFFER_BYTES: usize = 256 << 10;

/// When each buffer that CUPTI holds was lent, by its address. It has a lock of its own because
/// CUPTI asks for buffers within the application's calls, which must not wait for the sink.
#[derive(Default)]
pub struct Buffers(Mutex<HashMap<usize, u64>>);

/// Gives CUPTI an empty buffer, or null, on which it drops records and counts them.
pub unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let allocate = || {
        let tracer = tracer()?;
        // SAFETY: takes only a number. The result is aligned to the 8 bytes that CUPTI needs.
        let memory = std::ptr::NonNull::new(unsafe { libc::malloc(BUFFER_BYTES) })?;
        lock(&tracer.buffers.0).insert(memory.addr().get(), clock::now_ns());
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
        let lent_ns = lock(&tracer.buffers.0).remove(&buffer.addr())?;
        if filled > 0 {
            // SAFETY: we allocated it, and CUPTI has written this much and let go.
            read(
                tracer,
                unsafe { std::slice::from_raw_parts_mut(buffer, filled.min(BUFFER_BYTES)) },
                lent_ns,
            );
        }
        // SAFETY: it came from `malloc`, and has just left the table.
        unsafe { libc::free(buffer.cast()) };
        Some(())
    });
}

fn read(tracer: &Tracer, filled: &mut [u8], lent_ns: u64) {
    let mut sink = lock(&tracer.sink);
    let mut lost = 0;
    let is_whole = tracer.cupti.walk(filled, |bytes| {
        // SAFETY: CUPTI wrote the record, and keeps its strings while the callback runs.
        let decoded = unsafe { Fields::new(bytes) }.decode(&tracer.calls, |name| sink.number(name));
        lost += u64::from(decoded.is_some_and(|decoded| !sink.add(decoded)));
    });
    // Analysis leaves out the span of a loss. Work that the exit cut off gets none, or one kernel that
    // never ends would void the whole run.
    let since_ns = (!tracer.flusher.is_exiting()).then_some(lent_ns);
    // How many records follow an incomplete one cannot be known.
    sink.count_lost(since_ns, lost + u64::from(!is_whole));
}
