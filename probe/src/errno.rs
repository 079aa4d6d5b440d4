//! Keeps our own system calls out of the application's `errno`.

/// Runs `work`, and leaves `errno` as it was.
pub fn kept<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: that is this thread's variable.
    unsafe {
        let before = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = before;
        result
    }
}
