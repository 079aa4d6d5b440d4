//! Statistics and unions of intervals, for all stages.

pub mod intervals;
pub mod spread_over_ranks;
pub mod statistics;
pub mod union;
