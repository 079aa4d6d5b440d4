//! How often a process is sampled, and how often its rings are read. On a full node, waking to read
//! them costs a rank more than the samples do.

use std::time::Duration;

use super::thread::News;

#[derive(Clone, Copy)]
struct Stage {
    period_ns: u64,
    /// The time between two readings.
    rest: Duration,
}

/// The smallest ring holds three samples.
///
/// The period is 10 ms over the square of the golden ratio, so that no round period of a program's keeps
/// step with it.
const FIRST: Stage = Stage { period_ns: 3_820_000, rest: Duration::from_millis(10) };
/// Once there are samples enough, size and overhead matter more.
const LATER: Stage = Stage { period_ns: 10_618_000, rest: Duration::from_millis(20) };
/// With so many, three standard errors of any share are at most three points.
const ENOUGH_SAMPLES: u64 = 2_500;
/// A sample of Python wakes the agent, and costs five times as much as another.
const PYTHON: [Stage; 2] =
    [Stage { period_ns: LATER.period_ns, ..FIRST }, Stage { period_ns: 38_197_000, ..LATER }];
const ENOUGH_OF_PYTHON: u64 = 700;
/// A process that has only computed for so long is read this many times less often.
const CALM_AFTER_NS: u64 = 1_000_000_000;
const CALM_FACTOR: u32 = 4;

pub struct SamplingRate {
    samples: u64,
    stirred_ns: u64,
    is_calm: bool,
    pub is_python: bool,
}

impl SamplingRate {
    pub fn new(now_ns: u64) -> SamplingRate {
        SamplingRate { samples: 0, stirred_ns: now_ns, is_calm: false, is_python: false }
    }

    pub fn observe(&mut self, now_ns: u64, news: &News) {
        self.samples += news.samples;
        if news.needs_watching || news.has_new_threads || !news.children.is_empty() {
            self.stirred_ns = now_ns;
        }
        self.is_calm = now_ns - self.stirred_ns >= CALM_AFTER_NS;
    }

    pub fn period_ns(&self) -> u64 {
        self.stage().period_ns
    }

    pub fn rest(&self) -> Duration {
        self.stage().rest * if self.is_calm { CALM_FACTOR } else { 1 }
    }

    fn stage(&self) -> Stage {
        match self.is_python {
            true => PYTHON[usize::from(self.samples >= ENOUGH_OF_PYTHON)],
            false => [FIRST, LATER][usize::from(self.samples >= ENOUGH_SAMPLES)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn only_a_process_that_just_computes_is_read_less_often_than_its_smallest_ring_fills() {
        let stirs = [
            News { needs_watching: true, ..News::default() },
            News { has_new_threads: true, ..News::default() },
            News { children: vec![7], ..News::default() },
        ];
        for (stir, samples) in stirs.iter().flat_map(|it| [(it, 1), (it, ENOUGH_SAMPLES)]) {
            let mut rate = SamplingRate::new(0);
            let mut is_close_after = |now_ms: u64, news: &News| {
                rate.observe(now_ms * MS, news);
                rate.rest().as_nanos() < u128::from(3 * rate.period_ns())
            };
            let computing = News { samples, ..News::default() };
            assert!(is_close_after(999, &computing) && !is_close_after(1000, &computing));
            assert!(is_close_after(1500, stir) && is_close_after(2499, &computing));
            assert!(!is_close_after(2500, &computing));
        }
    }
}
