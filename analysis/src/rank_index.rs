//! A rank's position among a step's captured ranks. It differs from its world rank where some are missing.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// Indexes the captured ranks, and every list that has an entry for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankIndex(u32);

impl RankIndex {
    #[inline(always)]
    pub fn new(index: usize) -> RankIndex {
        RankIndex(index as u32)
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        self.0 as usize
    }

    /// The first so many.
    pub fn up_to(count: usize) -> impl Iterator<Item = RankIndex> {
        (0..count).map(RankIndex::new)
    }
}

macro_rules! indexes {
    ($list:ty) => {
        impl<T> Index<RankIndex> for $list {
            type Output = T;

            #[inline(always)]
            fn index(&self, rank: RankIndex) -> &T {
                &self[rank.get()]
            }
        }

        impl<T> IndexMut<RankIndex> for $list {
            #[inline(always)]
            fn index_mut(&mut self, rank: RankIndex) -> &mut T {
                &mut self[rank.get()]
            }
        }
    };
}

indexes!([T]);
indexes!(Vec<T>);
