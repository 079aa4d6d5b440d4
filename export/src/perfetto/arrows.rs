//! Arrows from a CUDA call to the GPU work that it caused.
//!
//! Slices that share a flow id form a chain, so a graph's launch needs an id for each of its kernels,
//! and must know their number before it is written. A second reader runs a fixed distance ahead to
//! count them.

use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

/// Work that has more than this much other work between its launch and itself gets no arrow.
const LOOKAHEAD: usize = 1 << 16;

/// The arrows of one rank.
pub struct Arrows<Ahead> {
    ahead: Ahead,
    /// By correlation.
    upcoming: FxHashMap<u64, Upcoming>,
    next_id: u64,
}

#[derive(Default)]
struct Upcoming {
    count: u64,
    /// Arrows that have left the launch and not yet arrived; `None` before the launch.
    under_way: Option<Range<u64>>,
}

impl<Ahead: Iterator<Item = Result<u64>>> Arrows<Ahead> {
    /// `ahead` gives the correlation of each piece of work that [`Arrows::arriving`] will be told of.
    pub fn new(ahead: Ahead, first_id: u64) -> Result<Self> {
        let mut arrows = Arrows { ahead, upcoming: FxHashMap::default(), next_id: first_id };
        arrows.look_ahead(LOOKAHEAD)?;
        Ok(arrows)
    }

    /// The arrows that start at a call. A driver call within a runtime call adds none of its own.
    pub fn leaving(&mut self, correlation: u64) -> Range<u64> {
        let Some(work) = self.upcoming.get_mut(&correlation).filter(|it| it.under_way.is_none()) else {
            return 0..0;
        };
        let ids = self.next_id..self.next_id + work.count;
        self.next_id = ids.end;
        work.under_way.insert(ids).clone()
    }

    /// The arrow that ends at a piece of work, if its launch was seen.
    pub fn arriving(&mut self, correlation: u64) -> Result<Option<u64>> {
        self.look_ahead(1)?;
        let Entry::Occupied(mut entry) = self.upcoming.entry(correlation) else { return Ok(None) };
        let work = entry.get_mut();
        let id = work.under_way.as_mut().and_then(Range::next);
        work.count -= 1;
        if work.count == 0 {
            entry.remove();
        }
        Ok(id)
    }

    /// Where the next rank's ids start, since they hold across the whole trace.
    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    fn look_ahead(&mut self, distance: usize) -> Result<()> {
        for correlation in self.ahead.by_ref().take(distance) {
            self.upcoming.entry(correlation?).or_default().count += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_gets_every_arrow_in_bounded_memory() {
        let launches = 1..=3 * LOOKAHEAD as u64;
        let mut arrows = Arrows::new(launches.clone().map(Ok), 1).unwrap();
        for correlation in launches {
            assert_eq!(arrows.leaving(correlation), correlation..correlation + 1);
            assert_eq!(arrows.arriving(correlation).unwrap(), Some(correlation));
            assert!(arrows.upcoming.len() <= LOOKAHEAD);
        }
    }
}
