//! Times, as types that keep one node's clock apart from the aligned one.

use serde::{Deserialize, Serialize};

/// Nanoseconds on one node's raw monotonic clock. Means nothing on another node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeTime(pub i64);

/// Nanoseconds since the run began, comparable across nodes to within the clock bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunTime(pub i64);

impl NodeTime {
    /// A reading as the kernel gives it. Damaged ones are cut down so that no sum can overflow.
    #[inline]
    pub fn from_ns(ns: u64) -> NodeTime {
        NodeTime(ns.min(1 << 61) as i64)
    }
}

impl std::ops::Sub for NodeTime {
    type Output = i64;

    fn sub(self, earlier: NodeTime) -> i64 {
        self.0 - earlier.0
    }
}

impl std::ops::Sub for RunTime {
    type Output = i64;

    fn sub(self, earlier: RunTime) -> i64 {
        self.0 - earlier.0
    }
}

/// One instant on a node's raw clock and on its wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WallAnchor {
    /// On the raw clock.
    pub raw: NodeTime,
    /// Nanoseconds since the Unix epoch.
    pub wall_ns: i64,
}

impl WallAnchor {
    /// From readings of the raw clock and the wall clock.
    pub fn from_ns((raw_ns, wall_ns): (u64, u64)) -> WallAnchor {
        WallAnchor { raw: NodeTime::from_ns(raw_ns), wall_ns: wall_ns as i64 }
    }

    /// What the wall clock would read at `time`, had it not been stepped or slewed.
    pub fn wall_ns_at(&self, time: NodeTime) -> i64 {
        self.wall_ns.saturating_add(time - self.raw)
    }
}
