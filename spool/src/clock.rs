//! The clocks that everything on a node is read from.

/// Nanoseconds on `CLOCK_MONOTONIC_RAW`, which NTP neither steps nor slews.
#[inline]
pub fn now_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC_RAW)
}

/// A clock that moves only at the kernel's ticks, a few milliseconds apart, and costs next to nothing.
#[inline]
pub fn coarse_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// The CPU time that this thread has had.
pub fn thread_cpu_ns() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Nanoseconds since the Unix epoch.
pub fn wall_ns() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// One instant on both clocks: raw nanoseconds, and nanoseconds since the Unix epoch.
pub fn raw_and_wall_ns() -> (u64, u64) {
    // The quickest of three is unlikely to have been preempted between its reads.
    let attempt = || {
        let (before, wall, after) = (now_ns(), wall_ns(), now_ns());
        (after - before, before.midpoint(after), wall)
    };
    let (_, raw, wall) = attempt().min(attempt()).min(attempt());
    (raw, wall)
}

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write, and these clocks exist on every Linux.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
