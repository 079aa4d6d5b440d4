//! What a fix within a rank would take off its time.

use anyhow::Result;
use rankscope_trace::Sample;

use crate::rank_index::RankIndex;

pub struct Relief<'a> {
    pub rank: RankIndex,
    /// It comes out of the stretches whose samples are marked. Those are asked about in order.
    pub sampled_ns: f64,
    pub is_marked: Box<dyn FnMut(&Sample) -> bool + 'a>,
    /// The share that goes of the time in MPI's file calls.
    pub file_call_share: f64,
}

/// The wall time that reliefs save. They are in order of rank.
pub type Price<'a> = &'a dyn Fn(Vec<Relief>) -> Result<i64>;
