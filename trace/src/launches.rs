//! The latest CUDA calls by correlation, so that GPU work can find the call that caused it.

use std::cell::Cell;
use std::collections::VecDeque;

/// How many calls may lie between a launch and the start of its work. A stream's queue holds about
/// a thousand launches before the next one blocks.
const CAPACITY: usize = 1 << 16;
/// How many calls of other threads may lie between a call and one that is nested in it.
const NESTED_WITHIN: usize = 16;

/// An entry is kept after its first use, because all the work of a graph shares one launch.
///
/// Correlations count up as calls are made, and work starts in about that order. So they are kept sorted,
/// and a search begins where the last one ended.
pub struct Launches<T> {
    entries: VecDeque<(u64, T)>,
    capacity: usize,
    latest: [u64; NESTED_WITHIN],
    added: usize,
    last_found: Cell<usize>,
}

impl<T> Default for Launches<T> {
    fn default() -> Self {
        Launches::keeping(CAPACITY)
    }
}

impl<T> Launches<T> {
    /// One that forgets all but so many.
    pub fn keeping(capacity: usize) -> Self {
        let (entries, latest, added, last_found) = Default::default();
        Launches { entries, capacity, latest, added, last_found }
    }

    /// Of nested calls with one correlation the first is kept, which is the program's own.
    #[inline]
    pub fn add(&mut self, correlation: u64, launch: T) {
        let is_newest = self.entries.back().is_none_or(|last| last.0 < correlation);
        if correlation == 0 || !is_newest && self.latest.contains(&correlation) {
            return;
        }
        self.latest[self.added % NESTED_WITHIN] = correlation;
        self.added += 1;
        if self.entries.len() == self.capacity {
            self.forget_first();
        }
        if is_newest {
            return self.entries.push_back((correlation, launch));
        }
        // The count may have begun again, as in a second trace of one rank.
        match self.entries.binary_search_by_key(&correlation, |it| it.0) {
            Ok(place) => self.entries[place].1 = launch,
            Err(0) if self.entries.len() > self.capacity / 2 => self.entries = [(correlation, launch)].into(),
            Err(place) => self.entries.insert(place, (correlation, launch)),
        }
    }

    /// Forgets the oldest, for as long as they are of no more use.
    #[inline]
    pub fn forget_while(&mut self, is_spent: impl Fn(&T) -> bool) {
        while self.entries.front().is_some_and(|first| is_spent(&first.1)) {
            self.forget_first();
        }
    }

    /// `None` if it is forgotten, or was never made.
    #[inline]
    pub fn get(&self, correlation: u64) -> Option<&T> {
        self.find(correlation).map(|place| &self.entries[place].1)
    }

    /// The same, to change it.
    #[inline]
    pub fn get_mut(&mut self, correlation: u64) -> Option<&mut T> {
        self.find(correlation).map(|place| &mut self.entries[place].1)
    }

    #[inline]
    fn find(&self, correlation: u64) -> Option<usize> {
        let is_it = |&place: &usize| self.entries.get(place).is_some_and(|it| it.0 == correlation);
        let near = (self.last_found.get()..).take(4).find(is_it);
        let place = near.or_else(|| self.entries.binary_search_by_key(&correlation, |it| it.0).ok())?;
        self.last_found.set(place);
        Some(place)
    }

    fn forget_first(&mut self) {
        self.entries.pop_front();
        self.last_found.set(self.last_found.get().saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_are_kept_even_if_the_count_begins_again() {
        let mut launches = Launches::keeping(8);
        (100..120).for_each(|correlation| launches.add(correlation ^ 1, correlation ^ 1));
        let kept = |launches: &Launches<u64>| {
            Vec::from_iter((0..200).rev().filter_map(|it| launches.get(it).copied()))
        };
        assert_eq!(kept(&launches), Vec::from_iter((112..120).rev()));
        [2, 1, 3].into_iter().for_each(|correlation| launches.add(correlation, correlation));
        assert_eq!(kept(&launches), [3, 2, 1]);
    }

    #[test]
    fn a_nested_call_leaves_the_outer_one_and_a_second_trace_replaces_it() {
        let mut launches = Launches::default();
        (1..=100).for_each(|correlation| launches.add(correlation, "outer"));
        [100, 98].into_iter().for_each(|correlation| launches.add(correlation, "nested"));
        assert!((1..=100).all(|correlation| launches.get(correlation) == Some(&"outer")));
        (1..=100).for_each(|correlation| launches.add(correlation, "second"));
        assert!((1..=100).all(|correlation| launches.get(correlation) == Some(&"second")));
    }
}
