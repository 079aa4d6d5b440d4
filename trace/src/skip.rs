//! What is known of the MPI calls in a gap. With it, the calls after the gap can be matched.

use serde::{Deserialize, Serialize};

use crate::{NodeTime, Operation};

/// The count of a [`Gap`](crate::Gap) that has the same start and end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skip<Time = NodeTime> {
    /// When the first lost call began.
    pub start: Time,
    /// When the last ended.
    pub end: Time,
    /// Whether the gap has no NCCL call and no GPU work.
    pub spares_gpus: bool,
    /// All that the lost MPI calls began or completed.
    pub operations: Vec<Skipped>,
}

/// Lost operations that are alike but for their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    /// One of them.
    pub operation: Operation,
    /// How many there were.
    pub count: u64,
    /// If they had too many tags to count each: those lie between the operation's and this one.
    pub last_tag: Option<u32>,
}

impl<Time: Copy> Skip<Time> {
    /// The same on another clock.
    pub fn on_clock<Other>(&self, convert: impl Fn(Time) -> Other) -> Skip<Other> {
        let (start, end) = (convert(self.start), convert(self.end));
        Skip { start, end, spares_gpus: self.spares_gpus, operations: self.operations.clone() }
    }
}
