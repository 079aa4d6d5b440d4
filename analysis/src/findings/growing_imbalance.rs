//! Work that becomes more uneven as the run goes on.

use serde::{Deserialize, Serialize};

use crate::Delay;

/// The evidence of a growing imbalance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrowingImbalance {
    /// What is uneven.
    pub delay: Delay,
    /// The excess in the first third of the run.
    pub first_ns: i64,
    /// And in the last.
    pub last_ns: i64,
}
