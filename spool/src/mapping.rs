//! Memory that processes share, and the lock by which one shows that it is alive.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

/// A mapping that a forked child does not inherit.
pub(crate) struct Mapping {
    start: NonNull<AtomicU64>,
    words: usize,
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
        Ok(Mapping { start: start.cast(), words })
    }

    /// Like [`reserve`] without the file, on Linux 5.14 and later.
    pub(crate) fn populate(&self, words: std::ops::Range<usize>) -> io::Result<()> {
        // SAFETY: always succeeds.
        let page_words = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize / 8;
        let part = &self.words()[words.start - words.start % page_words..words.end];
        // SAFETY: the range lies within the mapping, and its content does not change.
        match unsafe {
            libc::madvise(part.as_ptr().cast_mut().cast(), size_of_val(part), libc::MADV_POPULATE_WRITE)
        } {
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
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a valid place to write.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if bytes > limit.rlim_cur { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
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
