//! Figures, with the rank that they are of.

use std::ops::Deref;

use rankscope_trace::timeline::Rank;

pub struct OfRank<'a, T> {
    pub rank: &'a Rank,
    pub figures: T,
}

impl<T> Deref for OfRank<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.figures
    }
}
