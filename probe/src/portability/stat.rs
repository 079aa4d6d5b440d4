//! Stand-ins for the `stat` functions, which glibc exports only since 2.33.
//!
//! With them the probe loads on glibc 2.28 wherever it was built; `orchestrator/build.rs` sees to the
//! functions that merely moved. They are hidden, so the application keeps glibc's own.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};

hidden_symbols!(stat64, lstat64, fstat64, fstatat64, statx);

/// Leaves out the time of birth. In an Apptainer image that question may never be answered, as
/// `node-agent/src/statx.rs` explains, and the rank would hang.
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

unsafe extern "C" fn stat64(path: *const c_char, status: *mut libc::stat64) -> c_int {
    // SAFETY: the caller's arguments, with the same meaning.
    unsafe { fstatat64(AT_FDCWD, path, status, 0) }
}

unsafe extern "C" fn lstat64(path: *const c_char, status: *mut libc::stat64) -> c_int {
    // SAFETY: as above.
    unsafe { fstatat64(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) }
}

unsafe extern "C" fn fstat64(file: c_int, status: *mut libc::stat64) -> c_int {
    // SAFETY: on these architectures the kernel's `stat` is laid out as glibc's `stat64`.
    unsafe { libc::syscall(libc::SYS_fstat, file, status) as c_int }
}

unsafe extern "C" fn fstatat64(
    folder: c_int,
    path: *const c_char,
    status: *mut libc::stat64,
    flags: c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe { libc::syscall(libc::SYS_newfstatat, folder, path, status, flags) as c_int }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::mem::MaybeUninit;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    /// The standard library asks through `statx`, and so is a second opinion. It falls back on the
    /// stand-ins only on kernels and in containers without that call.
    #[test]
    fn the_stand_ins_agree_with_statx() {
        let ours = |call: &dyn Fn(*mut libc::stat64) -> i32| {
            let mut status = MaybeUninit::uninit();
            assert_eq!(call(status.as_mut_ptr()), 0);
            // SAFETY: a call that succeeds fills it.
            let status = unsafe { status.assume_init() };
            (status.st_ino, status.st_mode, status.st_size as u64, status.st_mtime_nsec)
        };
        let theirs = |it: fs::Metadata| (it.ino(), it.mode(), it.size(), it.mtime_nsec());
        let (link, name) = ("/proc/self/exe", c"/proc/self/exe".as_ptr());
        let file = File::open(link).unwrap();
        let (of_file, of_link) = (fs::metadata(link).unwrap(), fs::symlink_metadata(link).unwrap());

        // SAFETY: the name and the file are valid, and `ours` passes room for the answer.
        unsafe {
            assert_eq!(ours(&|status| libc::stat64(name, status)), theirs(of_file.clone()));
            assert_eq!(ours(&|status| libc::fstat64(file.as_raw_fd(), status)), theirs(of_file));
            assert_eq!(ours(&|status| libc::lstat64(name, status)), theirs(of_link));
        }
    }
}
