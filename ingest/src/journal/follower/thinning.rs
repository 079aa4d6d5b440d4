//! Keeps readings of a whole run, however long, in little room.

use std::collections::BTreeMap;

use rankscope_trace::NodeTime;

/// All readings of the last so many nanoseconds are kept.
const RECENT_NS: i64 = 20_000_000_000;
/// And up to so many of each series from before.
const OLDER: i64 = 128;

/// `place` gives a reading's series and its time. Each series is in order.
pub fn thin<T>(readings: &mut Vec<T>, place: impl Fn(&T) -> (u32, NodeTime)) {
    let Some(((_, first), (_, last))) = readings.first().map(&place).zip(readings.last().map(&place)) else {
        return;
    };
    // Each part keeps its first. As the run grows, two parts become one.
    let part_ns = (((last - first) / OLDER).max(1) as u64).next_power_of_two() as i64;
    let mut parts: BTreeMap<u32, i64> = BTreeMap::new();
    readings.retain(|reading| {
        let (series, time) = place(reading);
        let part = (time - first) / part_ns;
        let is_due = parts.insert(series, part) != Some(part);
        is_due || last - time < RECENT_NS
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_readings_leaves_the_latest_and_an_even_few_of_the_rest() {
        const SECOND: i64 = 1_000_000_000;
        let mut readings = Vec::new();
        for second in (0..86_400).step_by(4) {
            readings.extend((second..second + 4).map(|second| NodeTime(second * SECOND)));
            thin(&mut readings, |&time| (0, time));
        }
        assert!(
            readings.ends_with(&Vec::from_iter((86_380..86_400).map(|second| NodeTime(second * SECOND))))
        );
        assert!(readings[0] == NodeTime(0) && readings.len() <= 150, "{}", readings.len());
        assert!(readings.windows(2).all(|pair| pair[1] - pair[0] < 86_400 * SECOND / 50));
    }
}
