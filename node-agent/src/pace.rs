//! How long the spools can be left alone. On a full node each look takes some 50 µs from a rank, so a process that
//! needs one rings the bell.

use std::time::Duration;

use rankscope_spool::Bell;
use rankscope_spool::clock::now_ns;

/// Looks are never closer together than this, however often the bell rings.
const LEAST_REST: Duration = Duration::from_millis(4);
/// Short enough that a process sees its agent alive.
const QUIET_REST: Duration = Duration::from_millis(100);
/// For a process that could not ring.
const LISTING_NS: u64 = 500_000_000;
/// How long the end of one process makes that of others likely.
const ALERT_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct Pace {
    alert_until_ns: u64,
    next_listing_ns: u64,
    was_rung: bool,
}

impl Pace {
    /// For when processes are likely to end, which they cannot announce.
    pub fn stay_alert(&mut self, now_ns: u64) {
        self.alert_until_ns = now_ns + ALERT_NS;
    }

    /// Whether to look for new spools now.
    pub fn take_listing(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.next_listing_ns || self.is_alert(now_ns);
        if is_due {
            self.next_listing_ns = now_ns + LISTING_NS;
        }
        is_due
    }

    /// Sleeps until the next look.
    pub fn rest(&mut self, bell: &Bell) {
        if self.is_alert(now_ns()) {
            std::thread::sleep(LEAST_REST);
        }
        self.was_rung = bell.listen(if now_ns() < self.alert_until_ns { Duration::ZERO } else { QUIET_REST });
    }

    fn is_alert(&self, now_ns: u64) -> bool {
        self.was_rung || now_ns < self.alert_until_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_spools_are_sought_now_and_then_and_at_once_after_a_ring() {
        let (mut pace, bell) = (Pace::default(), Bell::private().unwrap());
        assert_eq!([0, 1, LISTING_NS].map(|now_ns| pace.take_listing(now_ns)), [true, false, true]);
        bell.ring();
        pace.rest(&bell);
        assert!(pace.take_listing(LISTING_NS + 1));
        pace.rest(&bell);
        assert!(!pace.take_listing(LISTING_NS + 2));
    }
}
