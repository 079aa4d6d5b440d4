//! Ranks that pass work along a chain, and wait while it fills and drains.

use serde::{Deserialize, Serialize};

use crate::Delay;

/// The evidence of a pipeline. No rank is at fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    /// The work that is passed along.
    pub delay: Delay,
    /// How many ranks take part.
    pub ranks: usize,
    /// Into how many stages, if they divide a model.
    pub stages: Option<usize>,
}
