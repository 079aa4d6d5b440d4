//! Ranks that hold the others up. This is all the evidence of an imbalance, jitter, turns, serial work or a slow node.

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
    /// And what Python stacks do.
    pub python: Option<PythonReason>,
    /// Whether they have more to do.
    pub workload: Workload,
    /// Their stage of a pipeline.
    pub stage: Option<Stage>,
    /// Whom they are compared with.
    pub peers: Peers,
    /// How many iterations the finding's `late_ns` is the median of, if it is above zero.
    pub iterations: Option<usize>,
    /// Where the most waiting is.
    pub most_waiting: Option<CallSite>,
    /// Whether a fix saves time only together with the other findings'.
    pub needs_other_fixes: bool,
}

/// One stage of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// From zero.
    pub number: u32,
    /// How many there are.
    pub stages: u32,
    /// How many ranks each has.
    pub ranks: u32,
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
pub struct Sampled {
    /// On the CPU or off it.
    pub state: State,
    /// Where, if that is known.
    pub path: Option<CallPath>,
}

/// What extra time is, in the terms of a PyTorch user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonReason {
    /// Which.
    pub cause: PythonCause,
    /// What the loader's workers are doing, or the thread that holds the GIL.
    pub behind: Option<CallPath>,
}

/// The usual reasons why a rank of a training job is late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum PythonCause {
    /// It waits for a batch, or makes one.
    DataLoader,
    /// Python collects garbage.
    GarbageCollection,
    /// Another thread holds the GIL.
    Gil,
    /// It saves the model.
    Checkpoint,
    /// It compiles the model or a kernel.
    Compilation,
    /// Both passes of the model take longer.
    LargerBatch,
}

/// A function with its callers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallPath {
    /// From the outermost to the function itself.
    pub functions: Vec<String>,
    /// Its line with the most extra time.
    pub line: Option<String>,
    /// The library function under which that time is spent.
    pub callee: Option<String>,
    /// The function with that time, if the user's own is only the top level of a script. It may be the callee.
    pub inner: Option<String>,
    /// Its part of the extra time.
    pub share: f64,
    /// Its time on a late rank.
    pub late_ns: f64,
    /// And on another.
    pub usual_ns: f64,
}

impl CallPath {
    /// The library's functions that are worth naming, from the outer inward.
    pub fn callees(&self) -> impl Iterator<Item = &String> {
        self.callee.iter().chain(self.inner.iter().filter(|&inner| Some(inner) != self.callee.as_ref()))
    }

    /// A finding's place and its path.
    pub(crate) fn names(&self) -> (Option<Name>, Vec<String>) {
        (
            self.inner.as_ref().or(self.functions.last()).cloned().map(Name::Given),
            self.functions.iter().chain(self.callees()).cloned().collect(),
        )
    }
}

/// Whether late ranks have more work, or are slower at the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Workload {
    /// The others hardly do it at all.
    OwnDuty,
    /// They do it so many times as often.
    MoreOften(f64),
    /// Ranks on their own nodes take less time over it.
    More,
    /// They run so many times the instructions of the others, which explains their time.
    MoreInstructions(f64),
    /// They run about as many, and get fewer done in a cycle.
    Slower {
        /// Their instructions for each cycle.
        per_cycle: f64,
        /// The others'.
        usual: f64,
    },
    /// Their node or GPU may be the slower.
    Unknown,
}

/// The ranks that late ones are compared with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Peers {
    /// All run like code.
    All,
    /// These run the same code as they do, and some others do not.
    OwnRole(Vec<u32>),
    /// These run other code.
    OtherRoles(Vec<u32>),
}
