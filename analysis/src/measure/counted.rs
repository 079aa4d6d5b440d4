//! What a counter that is read now and then has counted between any two moments.

use rankscope_trace::RunTime;

/// Each reading's time, and how far the counter had risen by then.
#[derive(Default)]
pub struct Counted(Vec<(RunTime, f64)>);

impl Counted {
    /// The readings are in order. A count that falls has begun again.
    pub fn of(readings: impl IntoIterator<Item = (RunTime, Option<u64>)>) -> Counted {
        let (mut last, mut risen) = (None, 0.0);
        let point = |(time, count): (RunTime, Option<u64>)| {
            let count = count?;
            risen += count.saturating_sub(last.replace(count).unwrap_or(count)) as f64;
            Some((time, risen))
        };
        Counted(readings.into_iter().filter_map(point).collect())
    }

    /// The same for a counter that was zero at `start`.
    pub fn since(start: RunTime, readings: impl IntoIterator<Item = (RunTime, Option<u64>)>) -> Counted {
        Counted::of([(start, Some(0))].into_iter().chain(readings))
    }

    /// It is taken to rise evenly between two readings. `None` without two.
    pub fn between(&self, from: RunTime, to: RunTime) -> Option<f64> {
        (self.0.len() > 1).then(|| self.at(to) - self.at(from))
    }

    /// The readings that enclose a span, or else the first and the last.
    pub fn around(&self, from: RunTime, to: RunTime) -> Option<(RunTime, RunTime)> {
        let before = self.0.get(self.0.partition_point(|it| it.0 < from).saturating_sub(1))?;
        let after = self.0.get(self.0.partition_point(|it| it.0 < to)).or(self.0.last())?;
        Some((before.0, after.0))
    }

    fn at(&self, time: RunTime) -> f64 {
        let next = self.0.partition_point(|it| it.0 <= time);
        match (self.0[..next].last(), self.0.get(next)) {
            (Some(&(start, low)), Some(&(end, high))) => {
                low + (high - low) * (time - start) as f64 / (end - start) as f64
            }
            (before, after) => before.or(after).map_or(0.0, |it| it.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_rises_evenly_between_readings_and_may_begin_again() {
        let readings = [(10, Some(100)), (20, Some(300)), (25, None), (30, Some(0)), (40, Some(50))];
        let counted = Counted::of(readings.map(|(ns, count)| (RunTime(ns), count)));
        let between = |from, to| counted.between(RunTime(from), RunTime(to)).unwrap();
        assert_eq!(
            [between(0, 15), between(15, 35), between(-5, 99), between(50, 60)],
            [100.0, 125.0, 250.0, 0.0]
        );
        assert_eq!(Counted::since(RunTime(0), [(RunTime(9), None)]).between(RunTime(0), RunTime(9)), None);
    }
}
