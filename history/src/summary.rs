//! What is kept of a run's profile after its timeline is gone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_analysis::{Efficiency, RankReport, Report, Resources};
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, StringId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::sampled::Sampled;
use crate::{CallPath, CoreTime, Load, RunAccount};

/// The most names of one kind that are kept, longest first.
const MAX_PARTS: usize = 1000;
/// The same for call paths.
const MAX_PATHS: usize = 200;
/// A rank's own time in a part is kept from this share of the run, which bounds what a rank adds.
const LEAST_SHARE_OF_A_RANK: f64 = 0.001;

/// A run in numbers. What was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// From the first rank's start to the last rank's end, over all steps.
    pub wall_ns: Option<i64>,
    /// The report's window.
    pub window_ns: Option<i64>,
    /// The nodes that ranks ran on, in order.
    pub nodes: Vec<String>,
    /// The GPUs' models.
    pub gpu: Option<String>,
    /// Their driver's version.
    pub driver: Option<String>,
    /// The MPI library and its version.
    pub mpi: Option<String>,
    /// Those of the step that the report is about.
    pub efficiency: Efficiencies,
    /// The ranks of that step.
    pub ranks: Vec<RankSummary>,
    /// Where the time went, over all steps.
    pub parts: Vec<Part>,
    /// Its account. The first release kept none, nor what follows.
    pub account: Option<RunAccount>,
    /// For how long all ranks were stopped, over all steps.
    pub paused_ns: Option<i64>,
    /// How its ranks fared for cores.
    pub load: Option<Load>,
    /// Their memory, files and threads.
    pub inside: Inside,
}

/// What went on inside a run's ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inside {
    /// The most of any rank of any step.
    pub peak_memory_bytes: Option<i64>,
    /// By all ranks of all steps.
    pub read_bytes: Option<i64>,
    /// Likewise.
    pub written_bytes: Option<i64>,
    /// That of the step that the report is about.
    pub thread_efficiency: Option<f64>,
}

impl Inside {
    fn of(timeline: &Timeline, report: &Report) -> Result<Inside> {
        let all: Vec<Resources> =
            timeline.ranks.iter().map(|rank| Resources::of(timeline, rank)).collect::<Result<_>>()?;
        let each = |value: fn(&Resources) -> Option<u64>| {
            all.iter().filter_map(move |it| i64::try_from(value(it)?).ok())
        };
        Ok(Inside {
            peak_memory_bytes: each(|it| it.peak_memory_bytes).max(),
            read_bytes: each(|it| it.files.read_bytes).reduce(i64::saturating_add),
            written_bytes: each(|it| it.files.written_bytes).reduce(i64::saturating_add),
            thread_efficiency: report.efficiency.threads,
        })
    }
}

/// The POP efficiencies, as in `report.json`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Efficiencies {
    /// Load balance times communication.
    pub parallel: Option<f64>,
    /// The mean useful time over the largest.
    pub load_balance: Option<f64>,
    /// Serialisation times transfer.
    pub communication: Option<f64>,
    /// What an instant network would leave of it.
    pub serialisation: Option<f64>,
    /// The rest of it.
    pub transfer: Option<f64>,
}

/// One rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankSummary {
    /// Its world rank.
    pub rank: u32,
    /// Its node.
    pub node: String,
    /// Its time in the window outside MPI and not blocked on NCCL.
    pub useful_ns: Option<i64>,
}

/// The time in one function, kernel or call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// What it is.
    pub kind: PartKind,
    /// Its name.
    pub name: String,
    /// How often it ran, over all ranks; `None` where it was sampled.
    pub calls: Option<u64>,
    /// Its time, over all ranks.
    pub total_ns: i64,
    /// Its time on each rank where that is at least a thousandth of the run.
    pub by_rank: Vec<(u32, i64)>,
}

/// What a part is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// A GPU kernel that computes.
    Kernel,
    /// A copy or a memset on a GPU.
    Copy,
    /// A function of the program, with the system's libraries that it calls, outside MPI.
    Function,
    /// An NVTX range or an OpenACC region, with all that is inside it.
    Range,
    /// A rank's useful time as a whole. It is worked out for a comparison, and not stored as a part.
    Useful,
    /// The time for which a rank's main thread was ready and had no core, likewise.
    NoCore,
    /// An MPI function.
    Mpi,
    /// An NCCL kernel.
    Nccl,
}

impl Summary {
    /// Reads each rank's events and samples once. `report` is about the whole job.
    pub fn of(timeline: &Timeline, report: &Report) -> Result<Summary> {
        let Efficiency { parallel, load_balance, communication, serialisation, transfer, .. } =
            report.efficiency;
        let rank = |own: &RankReport| RankSummary {
            rank: own.rank,
            node: own.node.clone(),
            useful_ns: own.useful_ns,
        };
        let first = timeline.steps.iter().map(|step| step.start_ns).min();
        let last = timeline.steps.iter().map(|step| step.end_ns).max();
        let wall_ns = first.zip(last).map(|(first, last)| last - first);
        let nodes: BTreeSet<&String> = timeline.ranks.iter().map(|rank| &rank.node).collect();
        let mut account = RunAccount::of(timeline, report, wall_ns.unwrap_or(0))?;
        let Times { parts, busy_threads } = times(timeline, wall_ns.unwrap_or(0), &mut account)?;
        Ok(Summary {
            wall_ns,
            window_ns: report.window_ns,
            nodes: nodes.into_iter().cloned().collect(),
            gpu: distinct(timeline.gpus.iter().map(|gpu| gpu.name.as_str())),
            driver: distinct(timeline.gpus.iter().filter_map(|gpu| gpu.driver.as_deref())),
            mpi: distinct(timeline.ranks.iter().filter_map(|rank| rank.mpi_library.as_deref())),
            efficiency: Efficiencies { parallel, load_balance, communication, serialisation, transfer },
            ranks: report.ranks.iter().map(rank).collect(),
            parts,
            paused_ns: report.steps.iter().map(|step| step.paused_ns).sum(),
            load: Load::of(&account, busy_threads),
            account: Some(account),
            inside: Inside::of(timeline, report)?,
        })
    }

    /// The useful time of all ranks together, if that of each is known.
    pub(crate) fn useful_ns(&self) -> Option<i64> {
        self.ranks.iter().map(|rank| rank.useful_ns).sum::<Option<i64>>().filter(|_| !self.ranks.is_empty())
    }
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    let texts: BTreeSet<&str> = texts.filter(|text| !text.is_empty()).collect();
    (!texts.is_empty()).then(|| Vec::from_iter(texts).join("; "))
}

/// Calls and time by kind and name.
type Totals = FxHashMap<(PartKind, String), (Option<u64>, i64)>;

struct Times {
    parts: Vec<Part>,
    busy_threads: u32,
}

/// Also gives the account what samples say.
fn times(timeline: &Timeline, wall_ns: i64, account: &mut RunAccount) -> Result<Times> {
    let least_ns = (wall_ns as f64 * LEAST_SHARE_OF_A_RANK) as i64;
    let mut in_order: Vec<&Rank> = timeline.ranks.iter().collect();
    in_order.sort_by_key(|rank| rank.rank);
    let mut parts: FxHashMap<(PartKind, String), Part> = FxHashMap::default();
    let (mut paths, mut busy_threads) = (FxHashMap::<CallPath, Vec<(u32, i64)>>::default(), 0);
    // The ranks that have one number in different steps count as one.
    for steps in in_order.chunk_by(|a, b| a.rank == b.rank) {
        let (mut totals, mut own_paths) = (Totals::default(), FxHashMap::<CallPath, i64>::default());
        for rank in steps {
            add_events(timeline, rank, &mut totals)?;
            let sampled = Sampled::of(timeline, rank)?;
            for (path, time_ns) in sampled.paths {
                totals.entry((PartKind::Function, path.function.clone())).or_default().1 += time_ns;
                *own_paths.entry(path).or_default() += time_ns;
            }
            let own = account.ranks.entry(rank.rank).or_default();
            own.cores = own.cores.into_iter().chain(sampled.cores).reduce(CoreTime::plus);
            busy_threads += sampled.busy_threads;
        }
        for (path, time_ns) in own_paths.into_iter().filter(|&(_, time_ns)| time_ns >= least_ns) {
            paths.entry(path).or_default().push((steps[0].rank, time_ns));
        }
        for (key, (calls, time_ns)) in totals {
            let part = parts.entry(key).or_insert_with_key(|(kind, name)| Part {
                kind: *kind,
                name: name.clone(),
                calls: calls.map(|_| 0),
                total_ns: 0,
                by_rank: Vec::new(),
            });
            part.calls = part.calls.zip(calls).map(|(sum, calls)| sum.saturating_add(calls));
            part.total_ns = part.total_ns.saturating_add(time_ns);
            part.by_rank.extend((time_ns >= least_ns).then_some((steps[0].rank, time_ns)));
        }
    }
    account.paths = paths.into_iter().collect();
    account.paths.sort_by_cached_key(|(path, by_rank)| {
        (Reverse(by_rank.iter().map(|(_, ns)| ns).sum::<i64>()), path.clone())
    });
    account.paths.truncate(MAX_PATHS);
    let mut parts: Vec<Part> = parts.into_values().collect();
    parts.sort_by(|a, b| (a.kind, Reverse(a.total_ns), &a.name).cmp(&(b.kind, Reverse(b.total_ns), &b.name)));
    let longest = parts.chunk_by(|a, b| a.kind == b.kind).flat_map(|kind| kind.iter().take(MAX_PARTS));
    Ok(Times { parts: longest.cloned().collect(), busy_threads })
}

fn add_events(timeline: &Timeline, rank: &Rank, totals: &mut Totals) -> Result<()> {
    let mut by_id: FxHashMap<(Kind, StringId), (u64, i64)> = FxHashMap::default();
    for event in timeline.events(rank, |track| kind_of(track.kind, "").is_some()) {
        let (track, event) = event?;
        let (calls, time_ns) = by_id.entry((track.kind, event.name)).or_default();
        *calls = calls.saturating_add(event.count());
        *time_ns = time_ns.saturating_add(event.end - event.start);
    }
    let detailed = by_id.into_iter().map(|((kind, name), sums)| (kind, timeline.string(name), sums));
    let late = rank.late_totals.iter().map(|it| (it.kind, it.name.as_str(), (it.count, it.time_ns as i64)));
    for (kind, name, (calls, time_ns)) in detailed.chain(late) {
        let Some(kind) = kind_of(kind, name) else { continue };
        let total = totals.entry((kind, name.into())).or_default();
        *total = (Some(total.0.unwrap_or(0).saturating_add(calls)), total.1.saturating_add(time_ns));
    }
    Ok(())
}

/// Calls to CUDA and NCCL are left out: their time is that of the GPU work that they wait for.
fn kind_of(kind: Kind, name: &str) -> Option<PartKind> {
    match kind {
        Kind::Mpi | Kind::Gloo => Some(PartKind::Mpi),
        Kind::Kernel if CommunicatingKernel::of(name).is_some() => Some(PartKind::Nccl),
        Kind::Kernel => Some(PartKind::Kernel),
        Kind::Memcpy | Kind::Memset => Some(PartKind::Copy),
        Kind::Range | Kind::Openacc => Some(PartKind::Range),
        Kind::Nccl | Kind::CudaApi => None,
    }
}
