//! Two nodes between which even the quickest message is slow.

use serde::{Deserialize, Serialize};

/// The evidence of a slow link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowLink {
    /// Its two ends, or the one node that several slow links have in common.
    pub nodes: Vec<String>,
    /// How many messages were waited for.
    pub messages: u32,
    /// They are smaller than this.
    pub below_bytes: u64,
    /// What the quickest took.
    pub flight_ns: i64,
    /// What it takes between other nodes.
    pub usual_ns: i64,
    /// Whether a fix saves time only together with the other findings'.
    pub needs_other_fixes: bool,
}
