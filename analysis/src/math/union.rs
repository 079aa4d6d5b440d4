//! The length of a union of intervals, in constant memory.

use rankscope_trace::RunTime;
use serde::{Deserialize, Serialize};

/// Intervals must be added in order of start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Union {
    pub length_ns: i64,
    covered_until: RunTime,
}

impl Default for Union {
    fn default() -> Union {
        Union { length_ns: 0, covered_until: RunTime(i64::MIN) }
    }
}

impl Union {
    /// `measure` gives the length that counts between two times.
    #[inline]
    pub fn add(&mut self, start: RunTime, end: RunTime, measure: impl Fn(RunTime, RunTime) -> i64) {
        if end > self.covered_until {
            self.length_ns += measure(start.max(self.covered_until), end);
            self.covered_until = end;
        }
    }

    pub fn covered_until(&self) -> RunTime {
        self.covered_until
    }
}
