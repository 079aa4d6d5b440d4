//! Memory for the probe. Rust aborts where it gets none, and a job that has used all of its own up may still
//! mean to exit in good order. So there is a reserve, which is never given back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const RESERVE_BYTES: usize = 512 << 10;

static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

struct WithReserve;

fn from_reserve(layout: Layout) -> *mut u8 {
    let first = (&raw mut RESERVE).cast::<u8>();
    let start = |used: usize| (first.addr() + used).next_multiple_of(layout.align()) - first.addr();
    let grow = |used| Some(start(used) + layout.size()).filter(|&end| end <= RESERVE_BYTES);
    let used = USED_BYTES.fetch_update(Relaxed, Relaxed, grow);
    used.map_or(std::ptr::null_mut(), |used| first.wrapping_add(start(used)))
}

fn is_in_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const RESERVE).addr()) < RESERVE_BYTES
}

// SAFETY: each part of the reserve is handed out once, and all other blocks are the system's.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let block = unsafe { System.alloc_zeroed(layout) };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_in_reserve(block) {
            // SAFETY: as above.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
