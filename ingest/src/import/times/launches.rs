//! The latest calls, or the latest work, by correlation.

use rustc_hash::FxHashMap;

use super::Seen;

/// A stream's queue holds about a thousand launches, and there are other calls between them.
const GENERATION: usize = 1 << 15;

/// Forgets all but the latest one or two [`GENERATION`]s.
#[derive(Default)]
pub struct ByCorrelation {
    newer: FxHashMap<u64, Seen>,
    older: FxHashMap<u64, Seen>,
}

impl ByCorrelation {
    /// Of nested calls with one correlation the first is kept, which is the program's own. The count may begin
    /// again, in traces that were joined.
    #[inline]
    pub fn add(&mut self, seen: Seen) {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        if seen.correlation != 0 && self.get(seen.correlation).is_none_or(|known| known.end < seen.start) {
            self.newer.insert(seen.correlation, seen);
        }
    }

    #[inline]
    pub fn get(&self, correlation: u64) -> Option<&Seen> {
        self.newer.get(&correlation).or_else(|| self.older.get(&correlation))
    }

    #[inline]
    pub fn take(&mut self, correlation: u64) -> Option<Seen> {
        self.newer.remove(&correlation).or_else(|| self.older.remove(&correlation))
    }
}
