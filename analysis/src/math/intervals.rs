//! A union of intervals that may come a little out of order.

use std::collections::VecDeque;

use rankscope_trace::RunTime;

/// Apart and in order.
#[derive(Default)]
pub struct Intervals(VecDeque<(RunTime, RunTime)>);

impl Intervals {
    /// Returns how much that adds, by `measure`.
    #[inline]
    pub fn add(&mut self, start: RunTime, end: RunTime, measure: impl Fn(RunTime, RunTime) -> i64) -> i64 {
        if start >= end {
            return 0;
        }
        if self.0.back().is_none_or(|last| last.1 < start) {
            self.0.push_back((start, end));
            return measure(start, end);
        }
        let added = measure(start, end) - self.within(start, end, measure);
        let touched = self.0.partition_point(|it| it.1 < start)..self.0.partition_point(|it| it.0 <= end);
        let joined = self.0.drain(touched.clone()).fold((start, end), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.0.insert(touched.start, joined);
        added
    }

    /// How much of the time from `start` to `end` is covered.
    pub fn within(&self, start: RunTime, end: RunTime, measure: impl Fn(RunTime, RunTime) -> i64) -> i64 {
        let touched = self.0.range(self.0.partition_point(|it| it.1 <= start)..).take_while(|it| it.0 < end);
        touched.map(|&(from, to)| measure(from.max(start), to.min(end))).sum()
    }

    pub fn keep_latest(&mut self, count: usize) {
        while self.0.len() > count {
            self.0.pop_front();
        }
    }

    pub fn forget_before(&mut self, time: RunTime) {
        while self.0.front().is_some_and(|first| first.1 < time) {
            self.0.pop_front();
        }
    }
}
