//! Memory that processes share, and the lock by which one shows that it is alive.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

/// A mapping that a forked child does not inherit.
pub(crate) struct Mapping {
    start: NonNull<AtomicU64>,
    words: usize,
    is_shared: bool,
}

// SAFETY: the memory is only ever reached as atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the start of `file`, or private zeroed memory if there is none.
    pub(crate) fn new(file: Option<&File>, words: usize) -> io::Result<Mapping> {
        let (flags, fd) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing that is in use gets replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), words * 8, access, flags, fd, 0) };
        let start =
            NonNull::new(start).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        // A child would otherwise keep the file's lock held, and its parent would seem to live on.
        // SAFETY: the range is the mapping just made.
        unsafe { libc::madvise(start.as_ptr(), words * 8, libc::MADV_DONTFORK) };
        Ok(Mapping { start: start.cast(), words, is_shared: file.is_some() })
    }

    /// Like [`reserve`] without the file. The error is `InvalidInput` before Linux 5.14.
    pub(crate) fn populate(&self, words: Range<usize>) -> io::Result<()> {
        self.advise(words.start - words.start % page_words()..words.end, libc::MADV_POPULATE_WRITE)
    }

    /// Gives back the memory of the whole pages among these words, whose content is of no more use.
    pub(crate) fn discard(&self, words: Range<usize>) {
        let pages = words.start.next_multiple_of(page_words())..words.end - words.end % page_words();
        if !pages.is_empty() {
            let _ = self.advise(pages, if self.is_shared { libc::MADV_REMOVE } else { libc::MADV_DONTNEED });
        }
    }

    fn advise(&self, words: Range<usize>, advice: libc::c_int) -> io::Result<()> {
        let part = &self.words()[words];
        // SAFETY: the range lies within the mapping, which is only ever reached as atomics.
        match unsafe { libc::madvise(part.as_ptr().cast_mut().cast(), size_of_val(part), advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every borrow of the memory has ended.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.words * 8) };
    }
}

fn page_words() -> usize {
    // SAFETY: always succeeds.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize / 8 }
}

/// Backs part of a file with real pages, so that a full file system is an error now and not a
/// `SIGBUS` later.
pub(crate) fn reserve(file: &File, first_word: usize, words: usize) -> io::Result<()> {
    // SAFETY: a plain system call on an open file.
    match unsafe {
        libc::posix_fallocate(file.as_raw_fd(), first_word as libc::off_t * 8, words as libc::off_t * 8)
    } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Fails if a file may not grow this large, which the kernel would answer with a fatal `SIGXFSZ`.
pub(crate) fn check_file_size(bytes: u64) -> io::Result<()> {
    let is_allowed = crate::limits::file_bytes().is_none_or(|limit| bytes <= limit);
    if is_allowed { Ok(()) } else { Err(io::ErrorKind::FileTooLarge.into()) }
}

/// Whether another open file holds an exclusive lock on `file`. Unlike a pid, this means the same
/// inside a container and is never reused.
pub(crate) fn is_locked(file: &File) -> bool {
    let free = file.try_lock_shared().is_ok();
    if free {
        let _ = file.unlock();
    }
    !free
}
