//! What is known of the communication in a gap. With it, what follows the gap can be matched.

use serde::{Deserialize, Serialize};

use crate::{NodeTime, Operation};

/// The count of a [`Gap`](crate::Gap). That of lost events has the same start and end as their gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skip<Time = NodeTime> {
    /// When the first lost call began.
    pub start: Time,
    /// When the last ended.
    pub end: Time,
    /// Whether the gap has no NCCL call and no GPU work.
    pub spares_gpus: bool,
    /// All that the calls and kernels in it began or completed.
    pub operations: Vec<Skipped>,
    /// The longest of them, or zero if that is not known.
    #[serde(default)]
    pub longest_ns: i64,
}

/// Lost operations that are alike but for their sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    /// One of them.
    pub operation: Operation,
    /// How many there were.
    pub count: u64,
    /// If they had too many tags to count each: those lie between the operation's and this one.
    pub last_tag: Option<u32>,
    /// What carried them, if they are NCCL's.
    #[serde(default)]
    pub kernel: Option<SkippedKernel>,
}

/// Kernels that communicate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SkippedKernel {
    /// The place of their track among the rank's.
    pub track: u32,
    /// Their name, if that is all that they are matched by.
    pub name: Option<String>,
}

impl<Time: Copy> Skip<Time> {
    /// The same on another clock.
    pub fn on_clock<Other>(&self, convert: impl Fn(Time) -> Other) -> Skip<Other> {
        let (start, end) = (convert(self.start), convert(self.end));
        let Skip { spares_gpus, longest_ns, .. } = *self;
        Skip { start, end, spares_gpus, operations: self.operations.clone(), longest_ns }
    }
}
