//! Ranks that hold the others up. This is all the evidence of an imbalance, jitter, serial work or a slow node.

use rankscope_trace::State;
use serde::{Deserialize, Serialize};

use crate::{ActivityKind, CallSite, Name};

/// What late ranks do that the others do not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    /// What they spend most of their extra time on.
    pub excess: Option<Excess>,
    /// What samples say about that.
    pub sampled: Option<Sampled>,
    /// How many iterations the finding's `late_ns` is the median of, if it is above zero.
    pub iterations: Option<usize>,
    /// Where the most waiting is.
    pub most_waiting: Option<CallSite>,
    /// Whether a fix saves time only together with the other findings'.
    pub needs_other_fixes: bool,
}

/// An activity that takes longer on the late ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    /// What sort it is.
    pub kind: ActivityKind,
    /// Which.
    pub name: Name,
    /// Its time on a late rank.
    pub late_ns: f64,
    /// And on another.
    pub usual_ns: f64,
    /// How many ranks they are compared with.
    pub other_ranks: usize,
    /// The difference in all other activities, if that is a large part.
    pub elsewhere_ns: Option<f64>,
}

/// What accounts for most of the extra time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampled {
    /// A function, and its hottest line if that is known.
    Function(String, Option<String>),
    /// A state other than running, and the function that it was in if that is known.
    Elsewhere(State, Option<String>),
}
