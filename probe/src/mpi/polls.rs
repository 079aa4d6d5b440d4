//! Lets most polls of a tight loop go without a reading of the clock.
//!
//! Once a thread has polled in vain many times in a row, it times one poll in a batch and takes the others to have kept
//! the same pace. The kernel's coarse clock, which is only a load from memory, ends a batch that has met anything long.

/// Polls with less than this between them are one wait. With more, the program is working.
pub const GAP_NS: u64 = 2_000;
/// So many in a row make a loop.
const LEAST_STREAK: u32 = 16;
const BATCH: u32 = 64;
/// A slower loop pays little for its times.
const MOST_PERIOD_NS: u64 = 500;
/// A batch that is late by more than this has met more than an interrupt, and it is not known where. If that happens
/// again before `SELDOM` times as long has passed, all polls are timed for `WARINESS` times as long.
const INTERRUPT_NS: u64 = 20_000;
const SELDOM: u64 = 10;
const WARINESS: u64 = 50;

/// One thread's.
#[derive(Default)]
pub struct Polls {
    /// How many timed polls in a row have found nothing, and when the first of them began.
    streak: u32,
    since_ns: u64,
    /// The end of the last, and the coarse clock then.
    last_ns: u64,
    tick: u64,
    /// How many may go untimed after it, and how many of those are left.
    batch: u32,
    left: u32,
    period_ns: u64,
    suspicious_until_ns: u64,
    wary_until_ns: u64,
}

impl Polls {
    /// Whether the next poll goes untimed. `tick` reads the coarse clock.
    #[inline(always)]
    pub fn spares(&self, tick: impl FnOnce() -> u64) -> bool {
        self.left > 0 && tick() == self.tick
    }

    /// It has, and found nothing.
    #[inline(always)]
    pub fn count_untimed(&mut self) {
        self.left -= 1;
    }

    /// It has found something by `now_ns`. Any delay is taken to lie in it, which would be wrong for work before it.
    pub fn suspect(&mut self, now_ns: u64) {
        let late_ns =
            (now_ns - self.last_ns).saturating_sub(u64::from(self.batch - self.left) * self.period_ns);
        if late_ns > INTERRUPT_NS {
            self.wary_until_ns = now_ns + WARINESS * late_ns;
        }
    }

    /// Whether the thread's last call was a poll that found nothing.
    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        self.streak > 0
    }

    /// The clock has been read again. Returns when the untimed polls ended, or else the last timed one.
    pub fn catch_up(&mut self, now_ns: u64) -> u64 {
        let (count, passed_ns) = (u64::from(self.batch - self.left), now_ns.saturating_sub(self.last_ns));
        let expected_ns = count * self.period_ns;
        (self.batch, self.left) = (0, 0);
        if count == 0 {
            return self.last_ns;
        } else if passed_ns <= expected_ns + expected_ns / 2 + GAP_NS {
            self.period_ns = if count == u64::from(BATCH) { passed_ns / count } else { self.period_ns };
            return self.last_ns + passed_ns.min(expected_ns + expected_ns / 2);
        } else if passed_ns - expected_ns > INTERRUPT_NS {
            let late_ns = passed_ns - expected_ns;
            if self.last_ns < std::mem::replace(&mut self.suspicious_until_ns, now_ns + SELDOM * late_ns) {
                self.wary_until_ns = now_ns + WARINESS * late_ns;
            }
        }
        self.last_ns + expected_ns
    }

    /// A timed poll has found nothing. `goes_on` if it came straight after the last.
    #[inline]
    pub fn note_miss(&mut self, [start_ns, end_ns]: [u64; 2], goes_on: bool, tick: impl FnOnce() -> u64) {
        if !goes_on || self.streak == 0 {
            (self.streak, self.since_ns) = (0, start_ns);
        }
        (self.streak, self.last_ns) = (self.streak.saturating_add(1), end_ns);
        if self.streak == LEAST_STREAK {
            self.period_ns = (end_ns - self.since_ns) / u64::from(LEAST_STREAK);
        }
        if self.streak >= LEAST_STREAK && self.period_ns <= MOST_PERIOD_NS && end_ns >= self.wary_until_ns {
            (self.batch, self.left, self.tick) = (BATCH, BATCH, tick());
        }
    }

    /// Any other call has come.
    #[inline(always)]
    pub fn end(&mut self) {
        self.streak = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK_NS: u64 = 4_000_000;

    /// Polls of 40 ns, each after a pause. Returns the time that is taken for polling, and how many were timed.
    fn run(pauses: impl Iterator<Item = u64>) -> (u64, u64) {
        let (mut polls, mut now_ns, mut run, mut polling_ns, mut timed) =
            (Polls::default(), 1_000_000, [0; 2], 0, 0);
        for pause_ns in pauses {
            now_ns += pause_ns;
            if polls.spares(|| now_ns / TICK_NS) {
                polls.count_untimed();
            } else {
                run[1] = polls.catch_up(now_ns);
                let goes_on = now_ns - run[1] <= GAP_NS;
                polling_ns += if goes_on { 0 } else { run[1] - std::mem::replace(&mut run[0], now_ns) };
                polls.note_miss([now_ns, now_ns + 40], goes_on, || now_ns / TICK_NS);
                timed += 1;
            }
            now_ns += 40;
        }
        (polling_ns + polls.catch_up(now_ns) - run[0], timed)
    }

    #[test]
    fn a_tight_loop_is_hardly_timed_and_is_all_polling() {
        let (polling_ns, timed) = run(std::iter::repeat_n(20, 1_000_000));
        assert!(polling_ns.abs_diff(60_000_000) < 1000 && timed < 20_000, "{polling_ns} {timed}");
    }

    #[test]
    fn work_of_any_length_between_bursts_of_polls_is_no_polling() {
        for work_ns in [10_000, 300_000, 50_000_000] {
            let (polling_ns, _) = run((0..100_000).map(|poll| if poll % 100 == 99 { work_ns } else { 20 }));
            assert!(polling_ns.abs_diff(6_000_000) < 120_000, "{work_ns}: {polling_ns}");
        }
    }

    #[test]
    fn a_loop_that_works_between_all_its_polls_has_each_timed() {
        assert_eq!(run(std::iter::repeat_n(3000, 1000)), (40_000, 1000));
    }
}
