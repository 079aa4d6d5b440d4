//! Ranks that are late because their cores are slower, and not because they have more to do.

use rankscope_trace::State;
use serde::{Deserialize, Serialize};

use super::thresholds::{CORE_SPEEDS, LEAST_CORE_SLOWDOWN, NOTABLE_REST};
use crate::{Delay, Workload};

/// The evidence of slow cores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowCore {
    /// The ranks that ran on them.
    pub ranks: Vec<u32>,
    /// How many times as long the probe's fixed loop took there as on the other ranks' cores.
    pub slowdown: f64,
    /// The same for the ranks' work.
    pub work_slowdown: f64,
}

impl SlowCore {
    /// Whether that is enough for all of the delay. A slow core slows every function, and more work lies in a few.
    pub(crate) fn explains(&self, delay: &Delay) -> bool {
        // A program that shares a core also shares its caches, and so loses up to the square of what the loop does.
        let most = self.slowdown.powi(2) * (1.0 + CORE_SPEEDS);
        let Some(sampled) = delay.sampled.as_ref().filter(|it| it.state == State::Running) else {
            return false;
        };
        self.slowdown >= LEAST_CORE_SLOWDOWN
            && self.work_slowdown <= most
            && matches!(delay.workload, Workload::More | Workload::Slower { .. } | Workload::Unknown)
            && sampled.path.iter().all(|path| path.late_ns <= (1.0 + NOTABLE_REST) * most * path.usual_ns)
    }
}
