//! The raw clock at a third of the cost, for threads that read it many times a millisecond.
//!
//! Where the kernel itself derives the clock from the CPU's counter, the two are proportional. So a
//! thread reads the real clock about once a millisecond, and in between adds the counter's ticks.
//! The result is within some tens of nanoseconds of the real clock, and never runs backward.

use std::sync::OnceLock;

use rankscope_spool::clock::now_ns;

/// Ticks for which one reading of the real clock is trusted, once the rate is well known.
const HORIZON_TICKS: u64 = 1 << 21;
/// A reading of the real clock that took more ticks than this was interrupted, and is not built on.
const CLEAN_TICKS: u64 = 300;

/// One thread's clock.
pub struct QuickClock {
    has_counter: bool,
    /// The first clean reading and the latest, as ticks and nanoseconds.
    first: Option<(u64, u64)>,
    base: (u64, u64),
    /// Nanoseconds a tick, times 2³².
    rate: u64,
    horizon_ticks: u64,
    latest_ns: u64,
}

impl QuickClock {
    pub fn new() -> QuickClock {
        static HAS_COUNTER: OnceLock<bool> = OnceLock::new();
        let source = || std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let has_counter = *HAS_COUNTER
            .get_or_init(|| cfg!(target_arch = "x86_64") && source().is_ok_and(|it| it == b"tsc\n"));
        QuickClock { has_counter, first: None, base: (0, 0), rate: 0, horizon_ticks: 0, latest_ns: 0 }
    }

    #[inline(always)]
    pub fn now_ns(&mut self) -> u64 {
        if !self.has_counter {
            return now_ns();
        }
        let elapsed = ticks().wrapping_sub(self.base.0);
        let ns = if elapsed < self.horizon_ticks {
            self.base.1 + ((elapsed * self.rate) >> 32)
        } else {
            self.read_real()
        };
        self.latest_ns = self.latest_ns.max(ns);
        self.latest_ns
    }

    #[cold]
    fn read_real(&mut self) -> u64 {
        let (before, ns, after) = (ticks(), now_ns(), ticks());
        if after.wrapping_sub(before) <= CLEAN_TICKS {
            self.base = (before.midpoint(after), ns);
            // The raw clock stands still while a machine sleeps, so the rate is measured afresh now and then.
            let is_usable = |&(ticks, _): &(u64, u64)| self.base.0.wrapping_sub(ticks) < 1 << 33;
            let first = *self.first.insert(self.first.filter(is_usable).unwrap_or(self.base));
            let span = self.base.0 - first.0;
            self.rate = ((u128::from(ns.saturating_sub(first.1)) << 32) / u128::from(span.max(1))) as u64;
            // The error of the two readings is spread over their span, so go only a little beyond it.
            self.horizon_ticks = if self.rate < 1 << 40 { (span / 16).min(HORIZON_TICKS) } else { 0 };
        }
        ns
    }
}

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and the kernel's own clock relies on it here.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_with_the_real_clock_and_never_runs_backward() {
        // What the clock fit allows for.
        const READING_ERROR_NS: u64 = 100;
        let (mut clock, mut previous) = (QuickClock::new(), 0);
        for round in 0..1_000_000 {
            let (before, quick, after) = (now_ns(), clock.now_ns(), now_ns());
            assert!(
                quick >= previous && (before - READING_ERROR_NS..=after + READING_ERROR_NS).contains(&quick),
                "{before} {quick} {after}"
            );
            previous = quick;
            if round % 100_000 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
        }
    }
}
