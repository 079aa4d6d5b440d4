//! The ring that the kernel writes a perf event's records to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_header, perf_event_mmap_page};
use perf_event_open_sys::perf_event_open;

/// The first page, then the ring. The mapping keeps the event alive.
pub struct Ring {
    memory: MmapRaw,
    page_bytes: usize,
}

pub fn page_bytes() -> usize {
    // SAFETY: only asks.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Opens an event on a thread, perhaps in the group of another.
pub fn open_event(
    mut attributes: perf_event_attr,
    thread: u32,
    leader: Option<RawFd>,
) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let (thread, flags) = (thread as libc::pid_t, sys::PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: the attributes state their own size.
    match unsafe { perf_event_open(&mut attributes, thread, -1, leader.unwrap_or(-1), flags) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nobody else has it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

impl Ring {
    /// `bytes` is a power of two, and at least a page.
    pub fn map(event: &OwnedFd, bytes: usize) -> io::Result<Ring> {
        let page_bytes = page_bytes();
        Ok(Ring { memory: MmapOptions::new().len(page_bytes + bytes).map_raw(event)?, page_bytes })
    }

    /// How many bytes wait to be read.
    pub fn unread_bytes(&self) -> usize {
        self.head().load(Acquire).wrapping_sub(self.tail().load(Relaxed)) as usize
    }

    /// Hands over each new record, as its header and the words after that.
    pub fn read(&self, scratch: &mut Vec<u64>, visit: impl FnMut(perf_event_header, &[u64])) {
        self.tail().store(self.peek(scratch, visit), Release);
    }

    /// The same, but they stay in the ring. Returns where they end.
    pub fn peek(&self, scratch: &mut Vec<u64>, mut visit: impl FnMut(perf_event_header, &[u64])) -> u64 {
        let (head, mut tail) = (self.head().load(Acquire) / 8, self.tail().load(Relaxed) / 8);
        let ring_words = (self.memory.len() - self.page_bytes) / 8;
        // SAFETY: these words lie in the ring between tail and head, which the kernel leaves alone.
        let part = |at: usize, words: usize| unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().cast::<u64>().add(self.page_bytes / 8 + at),
                words,
            )
        };
        while tail < head {
            let at = tail as usize % ring_words;
            let header = header(part(at, 1)[0]);
            let words = u64::from(header.size / 8).clamp(1, head - tail) as usize;
            let record = if at + words <= ring_words {
                part(at, words)
            } else {
                scratch.clear();
                scratch.extend(part(at, ring_words - at));
                scratch.extend(part(0, at + words - ring_words));
                &scratch[..]
            };
            visit(header, &record[1..]);
            tail += words as u64;
        }
        head * 8
    }

    /// How many bytes the kernel has written.
    fn head(&self) -> &AtomicU64 {
        self.field(offset_of!(perf_event_mmap_page, data_head))
    }

    /// How many it may write over.
    fn tail(&self) -> &AtomicU64 {
        self.field(offset_of!(perf_event_mmap_page, data_tail))
    }

    fn field(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the first page, which is mapped for as long as `self` lives.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }
}

fn header(word: u64) -> perf_event_header {
    // SAFETY: it is three integers that fill a word, so any bits will do.
    unsafe { std::mem::transmute::<u64, perf_event_header>(word) }
}
