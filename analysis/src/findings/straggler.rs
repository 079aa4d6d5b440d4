//! A few ranks that stand out from the rest, which are alike.

use serde::{Deserialize, Serialize};

use crate::Delay;

/// The evidence of a straggler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Straggler {
    /// What it is late with.
    pub delay: Delay,
    /// When.
    pub manner: Manner,
}

/// When a straggler is late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manner {
    /// All through the run.
    Throughout,
    /// In only a few stretches.
    Episode,
    /// At each of so many tasks, so that it is given fewer.
    SlowWorker(u32),
}
