//! The latest CUDA calls by correlation, so that GPU work can find the call that caused it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

/// How many calls may lie between a launch and the start of its work. A stream's queue holds about
/// a thousand launches before the next one blocks.
const CAPACITY: usize = 1 << 16;

/// An entry is kept after its first use, because all the work of a graph shares one launch.
pub struct Launches<T> {
    by_correlation: FxHashMap<u64, T>,
    order: VecDeque<u64>,
}

impl<T> Default for Launches<T> {
    fn default() -> Self {
        Launches { by_correlation: FxHashMap::default(), order: VecDeque::new() }
    }
}

impl<T> Launches<T> {
    /// Of nested calls with one correlation the first is kept, which is the program's own.
    pub fn add(&mut self, correlation: u64, launch: T) {
        if correlation == 0 || self.by_correlation.contains_key(&correlation) {
            return;
        }
        if self.order.len() == CAPACITY {
            self.order.pop_front().and_then(|oldest| self.by_correlation.remove(&oldest));
        }
        self.by_correlation.insert(correlation, launch);
        self.order.push_back(correlation);
    }

    pub fn get(&self, correlation: u64) -> Option<&T> {
        self.by_correlation.get(&correlation)
    }

    pub fn get_mut(&mut self, correlation: u64) -> Option<&mut T> {
        self.by_correlation.get_mut(&correlation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_are_kept() {
        let (mut launches, last) = (Launches::default(), 2 * CAPACITY as u64);
        (0..=last).for_each(|correlation| launches.add(correlation, correlation));
        assert_eq!(launches.by_correlation.len(), CAPACITY);
        assert_eq!([last / 2, last / 2 + 1].map(|it| launches.get(it).copied()), [None, Some(last / 2 + 1)]);
    }
}
