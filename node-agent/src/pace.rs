//! How long the rings can be left alone. On a full node each look takes some 50 µs from a rank.

use std::time::Duration;

const BUSY_REST: Duration = Duration::from_millis(1);
const ALERT_REST: Duration = Duration::from_millis(4);
const QUIET_REST: Duration = Duration::from_millis(16);
/// Listing the spools is half of what a look costs, so of the quiet ones only every fourth does it.
const QUIET_LISTING_NS: u64 = 60_000_000;
/// A ring of this size outlasts the longest rest at eight million calls a second.
const ROOMY_BYTES: usize = 8 << 20;
/// Less than this share of a ring may be a single record.
const LEAST_FILL: f32 = 0.05;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Pace {
    busy_until_ns: u64,
    alert_until_ns: u64,
    next_listing_ns: u64,
}

impl Pace {
    /// For when processes are likely to start, which should be sampled from their beginning.
    pub fn expect_processes(&mut self, now_ns: u64) {
        self.stay_alert(now_ns + SECOND_NS / 5);
    }

    /// Takes note of a spool whose fullest ring has gained the share `fill` in `age_ns`.
    pub fn observe(&mut self, now_ns: u64, (fill, age_ns): (f32, u64), least_ring_bytes: usize) {
        let fills_within = |ns: u64| fill > LEAST_FILL && (age_ns as f32) < fill * ns as f32;
        if fills_within(10 * ALERT_REST.as_nanos() as u64) {
            self.busy_until_ns = now_ns + SECOND_NS;
        }
        if fills_within(SECOND_NS) || least_ring_bytes < ROOMY_BYTES {
            self.stay_alert(now_ns + SECOND_NS);
        }
    }

    /// Whether to look for new spools now.
    pub fn take_listing(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.next_listing_ns || self.rest(now_ns) < QUIET_REST;
        if is_due {
            self.next_listing_ns = now_ns + QUIET_LISTING_NS;
        }
        is_due
    }

    pub fn rest(&self, now_ns: u64) -> Duration {
        match (now_ns < self.busy_until_ns, now_ns < self.alert_until_ns) {
            (true, _) => BUSY_REST,
            (_, true) => ALERT_REST,
            _ => QUIET_REST,
        }
    }

    fn stay_alert(&mut self, until_ns: u64) {
        self.alert_until_ns = self.alert_until_ns.max(until_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_spools_are_sought_now_and_then_and_at_once_when_they_are_expected() {
        let mut pace = Pace::default();
        let looks = (0..6).map(|nth| pace.take_listing(nth * QUIET_REST.as_nanos() as u64));
        assert_eq!(looks.collect::<Vec<_>>(), [true, false, false, false, true, false]);
        pace.expect_processes(81_000_000);
        assert!(pace.take_listing(81_000_000) && pace.take_listing(82_000_000));
    }

    #[test]
    fn a_ring_is_looked_at_several_times_before_it_could_fill_and_an_idle_one_seldom() {
        let rest_after = |lasts_ms: u64, ring_bytes| {
            let mut pace = Pace::default();
            pace.observe(SECOND_NS, (0.125, lasts_ms * 125_000), ring_bytes);
            assert_eq!(pace.rest(3 * SECOND_NS), QUIET_REST);
            pace.rest(SECOND_NS + 1).as_millis() as u64
        };
        for lasts_ms in [10, 39, 41, 150, 999, 5000] {
            assert!(10 * rest_after(lasts_ms, ROOMY_BYTES) <= lasts_ms, "{lasts_ms}");
        }
        assert!(rest_after(5000, ROOMY_BYTES) > rest_after(5000, ROOMY_BYTES / 8));
    }
}
