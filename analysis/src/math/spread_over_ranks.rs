//! The least, mean and most of a time over ranks, in constant memory.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// How a time differs between ranks. A rank that never does the thing has no time in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct OverRanks {
    /// The least time on any rank.
    pub min_ns: i64,
    /// That rank.
    pub min_rank: u32,
    /// The mean.
    pub mean_ns: i64,
    /// The most.
    pub max_ns: i64,
    /// That rank.
    pub max_rank: u32,
}

/// Ranks are known by their place in a list, and must be added in its order.
#[derive(Clone, Copy, Default)]
pub(crate) struct ByRank {
    total_ns: i64,
    /// The rank that is being added to, and its time so far.
    current: (usize, i64),
    least: Option<(i64, usize)>,
    most: (i64, Reverse<usize>),
}

impl ByRank {
    pub fn add(&mut self, index: usize, ns: i64) {
        self.move_to(index);
        self.current.1 += ns;
        self.total_ns = self.total_ns.saturating_add(ns);
    }

    pub fn total_ns(&self) -> i64 {
        self.total_ns
    }

    /// `ranks` is the list, and is not empty.
    pub fn over(mut self, ranks: &[u32]) -> OverRanks {
        self.move_to(ranks.len());
        let ((min_ns, least), (max_ns, Reverse(most))) = (self.least.unwrap_or_default(), self.most);
        let mean_ns = self.total_ns / ranks.len() as i64;
        OverRanks { min_ns, min_rank: ranks[least], mean_ns, max_ns, max_rank: ranks[most] }
    }

    fn move_to(&mut self, next: usize) {
        let (index, ns) = self.current;
        if next > index {
            let skipped = (next > index + 1).then_some((0, index + 1));
            self.least = [self.least, Some((ns, index)), skipped].into_iter().flatten().min();
            self.most = self.most.max((ns, Reverse(index)));
            self.current = (next, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_is_skipped_has_no_time() {
        let over = |times: &[(usize, i64)]| {
            let mut sum = ByRank::default();
            times.iter().for_each(|&(index, ns)| sum.add(index, ns));
            let it = sum.over(&[10, 11, 12]);
            (it.min_ns, it.min_rank, it.mean_ns, it.max_ns, it.max_rank)
        };
        assert_eq!(over(&[(0, 5), (1, 2), (1, 6), (2, 2)]), (2, 12, 5, 8, 11));
        assert_eq!(over(&[(1, 3), (2, 3)]), (0, 10, 2, 3, 11));
        assert_eq!(over(&[(0, 3), (2, 6)]), (0, 11, 3, 6, 12));
        assert_eq!(over(&[(0, 3), (1, 3)]), (0, 12, 2, 3, 10));
    }
}
