//! How long the rings can be left alone. On a full node each look takes some 50 µs from a rank.

use std::time::Duration;

const ALERT_REST: Duration = Duration::from_millis(4);
const QUIET_REST: Duration = Duration::from_millis(16);
/// Listing the spools is half of what a look costs, so of the quiet ones only every fourth does it.
const QUIET_LISTING_NS: u64 = 60_000_000;
/// Less than this share of a ring may be a single record.
const LEAST_FILL: f32 = 0.05;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Pace {
    alert_until_ns: u64,
    next_listing_ns: u64,
}

impl Pace {
    /// For when processes are likely to start, which should be sampled from their beginning.
    pub fn expect_processes(&mut self, now_ns: u64) {
        self.stay_alert(now_ns + SECOND_NS / 5);
    }

    /// Takes note of a spool whose fullest ring has gained the share `fill` in `age_ns`.
    pub fn observe(&mut self, now_ns: u64, fill: f32, age_ns: u64) {
        if fill > LEAST_FILL && (age_ns as f32) < fill * SECOND_NS as f32 {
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
        if now_ns < self.alert_until_ns { ALERT_REST } else { QUIET_REST }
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
    fn a_ring_that_fills_within_a_second_is_looked_at_often_and_any_other_seldom() {
        let rest_after = |lasts_ms: u64| {
            let mut pace = Pace::default();
            pace.observe(SECOND_NS, 0.125, lasts_ms * 125_000);
            assert_eq!(pace.rest(3 * SECOND_NS), QUIET_REST);
            pace.rest(SECOND_NS + 1)
        };
        assert_eq!([10, 999, 1001].map(rest_after), [ALERT_REST, ALERT_REST, QUIET_REST]);
    }
}
