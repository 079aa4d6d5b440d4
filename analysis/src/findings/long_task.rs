//! A task farm whose longest task is handed out so late that the other workers run out.

use serde::{Deserialize, Serialize};

use crate::CallPath;

/// The evidence of a long last task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongTask {
    /// Its length.
    pub task_ns: i64,
    /// The mean of the others.
    pub usual_ns: i64,
    /// How many there are in all.
    pub tasks: u32,
    /// How long each other worker has nothing to do.
    pub idle_ns: i64,
    /// Where its worker spends its time.
    pub path: Option<CallPath>,
}
