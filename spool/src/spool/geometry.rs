//! Where a spool's rings and its backlog lie.

use std::ops::Range;

use super::HEADER_WORDS;
use crate::limits;
use crate::ring::CONTROL_WORDS;

const LEAST_RING_BYTES: u64 = 64 << 10;
/// The backlog is this many times the size of a full-sized ring.
const BACKLOG_FACTOR: usize = 8;
const MAX_BACKLOG_WORDS: usize = (1 << 30) / 8;

/// The sizes of a spool's parts. Spools count against the job's memory, and most ranks have one or
/// two busy threads, so later threads get smaller rings. No part takes memory until it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    ring_words: usize,
}

impl Geometry {
    /// Room for a few definitions and no threads.
    pub const DORMANT: Geometry = Geometry { ring_words: 0 };

    /// Rings of about `bytes` for the first two threads.
    pub fn with_ring_bytes(bytes: u64) -> Geometry {
        Geometry { ring_words: (bytes.clamp(LEAST_RING_BYTES, 1 << 30) as usize / 8).next_power_of_two() }
    }

    /// The same, or as much smaller as this process's limits on its address space and its files ask for.
    pub fn within_limits(self) -> Geometry {
        let limit = limits::spare_bytes().into_iter().chain(limits::file_bytes()).min();
        limit.map_or(self, |bytes| self.within(bytes))
    }

    fn within(mut self, bytes: u64) -> Geometry {
        while self.words() as u64 * 8 > bytes && self.ring_words as u64 * 8 > LEAST_RING_BYTES {
            self.ring_words /= 2;
        }
        self
    }

    pub(crate) fn ring_words(self) -> usize {
        self.ring_words
    }

    pub(crate) fn rings(self) -> usize {
        if self == Geometry::DORMANT { 1 } else { 256 }
    }

    pub(crate) fn words_of(self, ring: usize) -> usize {
        let data = match ring {
            0 if self == Geometry::DORMANT => 0,
            0 => 1 << 17,
            1..=2 => self.ring_words,
            3..=10 => self.ring_words / 8,
            _ => self.ring_words / 128,
        };
        CONTROL_WORDS + data.max(2048)
    }

    pub(crate) fn start_of(self, ring: usize) -> usize {
        HEADER_WORDS + (0..ring).map(|earlier| self.words_of(earlier)).sum::<usize>()
    }

    /// It follows the rings, and has control words as they do.
    pub(crate) fn backlog(self) -> Range<usize> {
        let start = self.start_of(self.rings());
        start..start + CONTROL_WORDS + (BACKLOG_FACTOR * self.ring_words).min(MAX_BACKLOG_WORDS)
    }

    pub(crate) fn words(self) -> usize {
        self.backlog().end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::DEFAULT_BUFFER_BYTES;

    #[test]
    fn the_default_spool_never_exceeds_its_stated_limit() {
        let geometry = Geometry::with_ring_bytes(DEFAULT_BUFFER_BYTES);
        assert!(geometry.backlog().start * 8 <= 42 << 20 && geometry.words() * 8 <= 106 << 20);
    }

    #[test]
    fn a_limit_gets_the_largest_spool_that_fits_or_else_the_smallest() {
        let geometry = Geometry::with_ring_bytes(DEFAULT_BUFFER_BYTES);
        assert_eq!(geometry.within(106 << 20), geometry);
        assert_eq!(geometry.within(100 << 20), Geometry::with_ring_bytes(DEFAULT_BUFFER_BYTES / 2));
        assert_eq!(geometry.within(0), Geometry::with_ring_bytes(0));
    }
}
