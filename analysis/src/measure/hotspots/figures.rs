//! What `report.json` and `hotspots --json` say about CPU time. Shares are of the work of all ranks.

use serde::{Deserialize, Serialize};

use crate::OverRanks;

/// Where a step's CPU time went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CpuProfile {
    /// `None` if no rank was sampled.
    pub cpu: Option<CpuTime>,
    /// Functions, by their self time and then their total.
    pub hotspots: Vec<Hotspot>,
    /// Lines of the user's own code, likewise.
    pub hot_lines: Vec<HotLine>,
    /// Why samples or names are missing, and what would bring them.
    #[cfg_attr(feature = "typescript", ts(as = "Vec<String>"))]
    pub sampling_notes: Vec<SamplingNote>,
}

/// Why samples or names are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SamplingNote {
    /// Why these ranks, or all, have no samples.
    Failed(Option<Vec<u32>>, String),
    /// What the agent noted about these ranks, or all.
    Recorded(Option<Vec<u32>>, String),
    /// So much of these ranks' threads' time has no samples.
    Lost(Vec<u32>, i64),
    /// This module has no symbols, for this share of the work.
    Stripped(String, f64),
    /// This module has no line numbers.
    NoLines(String),
}

/// Sums over all threads of the sampled ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CpuTime {
    /// How many ranks were sampled.
    pub ranks: u32,
    /// How many samples the work rests on; `None` where only totals are known.
    pub samples: Option<u64>,
    /// Time on the CPU that is none of the following.
    pub work_ns: i64,
    /// On the CPU inside MPI. This and the rest are `None` where only totals are known.
    pub mpi_ns: Option<i64>,
    /// On the CPU, waiting for a GPU.
    pub gpu_wait_ns: Option<i64>,
    /// On the CPU in the OpenMP runtime.
    pub openmp_wait_ns: Option<i64>,
    /// Ready to run, with no CPU.
    pub runnable_ns: Option<i64>,
    /// Waiting for files.
    pub io_ns: Option<i64>,
    /// Whether cycles and instructions were counted; `None` where that was not tried, or is of no use.
    pub has_counters: Option<bool>,
    /// The function of the user's own that has the most time, with the runtime calls that it makes.
    pub leader: Option<Leader>,
}

/// The first place to look.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Leader {
    /// The function, with its hottest line.
    pub place: String,
    /// Its share.
    pub share: f64,
    /// As in [`Hotspot`].
    pub max_speedup: Option<f64>,
}

/// A function.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Hotspot {
    /// Its name.
    pub function: String,
    /// The file of its hottest line.
    pub file: Option<String>,
    /// That line.
    pub line: Option<u32>,
    /// Its times.
    #[serde(flatten)]
    pub times: Times,
    /// How often other functions called it, if the program counted.
    pub calls: Option<u64>,
    /// How often it called itself.
    pub recursive_calls: Option<u64>,
    /// Its executable or library.
    pub module: String,
    /// How many times faster the job would be if it took no time, by Amdahl's law. `None` if it is all
    /// that the job does.
    pub max_speedup: Option<f64>,
    /// Instructions for each cycle in the function itself, on the ranks' main threads. `None` without hardware counters, or
    /// with too few of their samples.
    pub instructions_per_cycle: Option<f64>,
    /// The same for each rank that has samples enough.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub instructions_per_cycle_by_rank: Vec<(u32, f64)>,
    /// Who calls it, with the most time first.
    pub callers: Vec<Caller>,
}

/// A line. Its self time includes the language's runtime, such as `sin` or `memcpy`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct HotLine {
    /// Its function.
    pub function: String,
    /// Its file.
    pub file: String,
    /// Its number.
    pub line: u32,
    /// Its times.
    #[serde(flatten)]
    pub times: Times,
    /// Its text, if the file could be read on the cluster.
    pub source: Option<String>,
}

/// The time in a function or a line itself, and with all that it calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Times {
    /// Its own share.
    pub self_share: f64,
    /// With what it calls.
    pub total_share: f64,
    /// Its own time, over all ranks.
    pub self_ns: i64,
    /// With what it calls.
    pub total_ns: i64,
    /// How the first differs between ranks.
    pub self_by_rank: OverRanks,
    /// And the second.
    pub total_by_rank: OverRanks,
}

/// One caller of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Caller {
    /// Its name.
    pub function: String,
    /// Its part of the function's total time.
    pub share: f64,
    /// How often it called, if the program counted.
    pub calls: Option<u64>,
}
