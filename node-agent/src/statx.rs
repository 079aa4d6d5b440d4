//! Keeps the standard library from asking for a file's time of birth, which nothing here uses.
//!
//! Only that question makes the kernel send a FUSE server a `STATX` request, and squashfuse with libfuse 3.18.2
//! never answers one. That is how Apptainer mounts an image, so the sampler would wait until the job ends.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// Takes the place of glibc's for this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    status: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments, with the same meaning.
    unsafe { libc::syscall(libc::SYS_statx, folder, path, flags, mask & !libc::STATX_BTIME, status) as c_int }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    /// tmpfs has such times since Linux 5.18, and gives them only when asked.
    #[test]
    fn the_standard_library_does_not_ask_when_a_file_was_born() {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        file.set_len(7).unwrap();
        let status = file.metadata().unwrap();
        assert_eq!((status.size(), status.created().ok()), (7, None));
    }
}
