//! Finds the stretches in which the process was stopped or frozen.
//!
//! A signal or a freezer halts the drain thread with all the others, so one of its short rests then lasts long. A rank
//! that sleeps does not hold that thread up. A lack of CPU does, but the kernel's counts tell that from a stop.

use std::ops::Range;

use rankscope_spool::clock::now_ns;

/// A round that takes less than this had no stop worth the name.
const LEAST_ROUND_NS: u64 = 250_000_000;

/// Belongs to a thread that goes round a loop, and rests once in each round.
pub struct StopWatch {
    /// As the round began.
    last: Reading,
    /// How long the thread had waited for a core, when that was last asked.
    queued_ns: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    time_ns: u64,
    /// How often this thread has given up its core by itself.
    sleeps: i64,
    main_thread_cpu_ns: u64,
}

impl StopWatch {
    pub fn start() -> StopWatch {
        StopWatch { last: Reading::now(), queued_ns: 0 }
    }

    /// Begins the round again, after work that may have waited for a disk.
    pub fn restart(&mut self) {
        self.last = Reading::now();
    }

    /// Ends a round. Returns its span if the process was stopped in it.
    pub fn end_round(&mut self) -> Option<Range<u64>> {
        let now = Reading::now();
        let began = std::mem::replace(&mut self.last, now);
        let newly_queued_ns = || {
            let total_ns = queued_ns()?;
            Some(total_ns.saturating_sub(std::mem::replace(&mut self.queued_ns, total_ns)))
        };
        was_stopped(began, now, newly_queued_ns).then_some(began.time_ns..now.time_ns)
    }
}

/// `most_queued_ns` bounds how long the thread waited for a core between the readings.
fn was_stopped(began: Reading, ended: Reading, most_queued_ns: impl FnOnce() -> Option<u64>) -> bool {
    let length_ns = ended.time_ns - began.time_ns;
    // A `fork` of much memory makes this thread wait for a lock, while the process is hard at work.
    let has_worked = ended.main_thread_cpu_ns.saturating_sub(began.main_thread_cpu_ns) > length_ns / 2;
    // A stop wakes a thread and puts it to sleep again. From Linux 6.1, the freezer of cgroup version 1 leaves it asleep.
    let was_halted = ended.sleeps - began.sleeps > 1;
    length_ns >= LEAST_ROUND_NS
        && !has_worked
        && (was_halted || most_queued_ns().is_some_and(|queued_ns| queued_ns < length_ns / 4))
}

impl Reading {
    fn now() -> Reading {
        // SAFETY: both structs are plain numbers, which the calls fill or leave at zero.
        let (usage, cpu) = unsafe {
            let (mut usage, mut cpu): (libc::rusage, libc::timespec) = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            libc::clock_gettime(cpu_clock_of_thread(libc::getpid()), &mut cpu);
            (usage, cpu)
        };
        let main_thread_cpu_ns = cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64;
        Reading { time_ns: now_ns(), sleeps: usage.ru_nvcsw, main_thread_cpu_ns }
    }
}

/// The kernel's `make_thread_cpuclock`. The C library offers it only for a `pthread_t`.
fn cpu_clock_of_thread(thread: libc::pid_t) -> libc::clockid_t {
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    const CPUCLOCK_PERTHREAD_MASK: libc::clockid_t = 4;
    !thread << 3 | CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED
}

/// How long this thread has waited for a core in all. It takes a descriptor from the job, so it is seldom asked.
fn queued_ns() -> Option<u64> {
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    // A kernel that keeps no such count shows zero.
    counts.split(' ').nth(1)?.parse().ok().filter(|&ns| ns > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_round_is_a_stop_unless_the_thread_lacked_a_core_or_the_process_worked() {
        const MS: u64 = 1_000_000;
        let judge = |length_ms: u64, sleeps, worked_ms: u64, queued_ms: Option<u64>| {
            let began = Reading { time_ns: 0, sleeps: 0, main_thread_cpu_ns: 0 };
            let ended = Reading { time_ns: length_ms * MS, sleeps, main_thread_cpu_ns: worked_ms * MS };
            was_stopped(began, ended, || queued_ms.map(|ms| ms * MS))
        };
        assert!(judge(550, 2, 50, None), "stopped by a signal");
        assert!(judge(550, 1, 50, Some(20)), "frozen in its sleep");
        assert!(!judge(55, 2, 0, Some(0)), "an ordinary round");
        assert!(!judge(550, 1, 0, Some(500)), "starved");
        assert!(!judge(550, 1, 0, None), "perhaps starved");
        assert!(!judge(550, 2, 500, Some(0)), "held up by the main thread");
    }
}
