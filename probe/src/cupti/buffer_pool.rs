//! The buffers that CUPTI does not hold. All are full of zeros, as it has been promised.

use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Mutex;

use crate::lock;

/// CUPTI asks for a buffer within a launch, so they are large enough for that to be rare. Every flush
/// closes them, and only the pages that were written take up memory.
pub const BUFFER_BYTES: usize = 8 << 20;
/// So many keep their pages, which spares the application the page faults of a new one.
const MOST_WARM: usize = 8;
/// No system has larger ordinary pages.
const PAGE_BYTES: usize = 64 << 10;

/// Their addresses. None is ever freed, which would change the size from which `malloc` maps memory.
#[derive(Default)]
pub struct BufferPool {
    warm: Mutex<Vec<usize>>,
    cold: Mutex<Vec<usize>>,
}

impl BufferPool {
    pub fn take(&self) -> Option<*mut u8> {
        let used = lock(&self.warm).pop().or_else(|| lock(&self.cold).pop());
        used.map(with_exposed_provenance_mut).or_else(allocate)
    }

    /// # Safety
    /// `filled` is the start of a buffer from [`BufferPool::take`], and all that was written to it.
    pub unsafe fn put_back(&self, filled: &mut [u8]) {
        let stays_warm = lock(&self.warm).len() < MOST_WARM;
        if stays_warm {
            filled.fill(0);
        } else {
            // SAFETY: by the caller's promise.
            unsafe { drop_pages(filled.as_mut_ptr()) };
        }
        lock(if stays_warm { &self.warm } else { &self.cold }).push(filled.as_mut_ptr().expose_provenance());
    }
}

/// Not from `mmap`, since a tool that takes CUPTI unseen may pass it to `free`. Nor from `calloc`, which may
/// write to every page.
fn allocate() -> Option<*mut u8> {
    let mut memory = null_mut();
    // SAFETY: `memory` is a valid place to write, and then a new buffer.
    unsafe {
        (libc::posix_memalign(&mut memory, PAGE_BYTES, BUFFER_BYTES) == 0).then_some(())?;
        drop_pages(memory.cast());
    }
    Some(memory.cast())
}

/// Leaves zeros.
///
/// # Safety
/// `buffer` is one of ours, and nobody else is using it.
unsafe fn drop_pages(buffer: *mut u8) {
    // SAFETY: by the caller's promise. Memory that is locked keeps its pages.
    unsafe {
        if libc::madvise(buffer.cast(), BUFFER_BYTES, libc::MADV_DONTNEED) != 0 {
            buffer.write_bytes(0, BUFFER_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_come_back_clear_whether_or_not_they_kept_their_pages() {
        let pool = BufferPool::default();
        for _ in 0..2 {
            let buffers: Vec<*mut u8> = (0..2 * MOST_WARM).map(|_| pool.take().unwrap()).collect();
            for buffer in buffers {
                // SAFETY: the buffer is this long, and the test's alone.
                unsafe {
                    let filled = std::slice::from_raw_parts_mut(buffer, 100_000);
                    assert!(filled.iter().all(|&byte| byte == 0));
                    filled.fill(7);
                    pool.put_back(filled);
                }
            }
            assert_eq!([lock(&pool.warm).len(), lock(&pool.cold).len()], [MOST_WARM; 2]);
        }
    }
}
