//! What is missing from a run or doubtful in it.

use rankscope_trace::Loss;
use serde::{Deserialize, Serialize};

use crate::graph::Obstacle;

/// How complete the data is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Trust {
    /// How many ranks the step had.
    pub ranks_expected: Option<u32>,
    /// How many were profiled.
    pub ranks_captured: u32,
    /// How many events were lost; `None` if some were and their number is unknown.
    pub events_lost: Option<u64>,
    /// How many messages and collectives run backward on the aligned clock.
    pub causality_violations: u64,
    /// The widest clock bound; `None` if a node has none.
    pub clock_bound_ns: Option<i64>,
    /// What keeps the verdict from clearing the job. The warnings have the details.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub doubts: Vec<Doubt>,
    /// What is missing or doubtful, and why.
    #[cfg_attr(feature = "typescript", ts(as = "Vec<String>"))]
    pub warnings: Vec<Warning>,
}

/// A reason why the figures may not show what is wrong with a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Doubt {
    /// Ranks waited for each other where nothing records it.
    UnseenWaiting,
    /// A GPU may be stuck, or only busy.
    PossibleHang,
    /// This share of the job is left out, since events were lost.
    LeftOut(f64),
    /// Collectives may be paired wrongly, or on clocks that are off.
    Pairing,
}

/// Something that is missing or doubtful.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Warning {
    /// What an earlier stage noted about the job.
    Recorded(String),
    /// No rank was captured, for the reasons that were noted.
    NoRank(Vec<String>),
    /// What holds for each of these ranks.
    Ranks(Vec<u32>, RankNote),
    /// Another tool took CUPTI from these ranks, at this time.
    OtherTool(Vec<u32>, i64),
    /// A few of this rank's events go on for so long after all other traces.
    Overhang(u32, i64),
    /// Only NCCL's kernels were recorded.
    GpuLight,
    /// The size budget was spent at this time.
    SizeBudget(i64),
    /// So many clocks of imported files could not be aligned.
    UnalignedFiles(usize),
    /// So many nodes' times rest on their wall clocks.
    WallClocks(usize),
    /// The kernels of this series could not be matched.
    Unpaired(String, Obstacle),
    /// Some collectives were matched by name and order.
    Inferred,
    /// Ranks leave their collectives so far apart in all.
    EndsApart(i64),
    /// Clocks were moved so far, with so many operations left over.
    LeftOver(i64, u64),
    /// Clocks were moved so far, which is more than the traces last.
    MovedFar(i64),
    /// These ranks' GPUs may be stuck, or only busy.
    PossibleHang(Vec<u32>),
    /// These ranks ran collectives on the copy engines, where waiting is not seen.
    CopyEngines(Vec<u32>),
}

/// Something that is missing from a rank or doubtful in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RankNote {
    /// What an earlier stage noted.
    Recorded(String),
    /// It shows no calls.
    NoCalls(NoCalls),
    /// Some of its events were lost.
    Lost(Loss),
    /// Its data stops before its end.
    DataStops,
    /// Much of its time lies between polls, and counts as useful.
    MuchPolling,
    /// No trace of it was imported.
    NotImported,
    /// It left no data, for the reasons that were noted.
    NoData(Vec<String>),
}

/// A rank that shows no calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NoCalls {
    /// Its program.
    pub command: String,
    /// Whether other ranks called MPI.
    pub is_mpi_job: bool,
    /// Whether its data stops before its end.
    pub is_cut_short: bool,
    /// Why the probe was lost, if that was noted.
    pub reasons: Vec<String>,
}
