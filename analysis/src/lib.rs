//! Turns a timeline into numbers and findings. `docs/report.md` defines each of them.

mod account;
mod cause;
mod ending;
mod findings;
mod graph;
mod math;
mod measure;
mod names;
mod rank_index;
mod report;
mod step;
mod trust;
mod verdict;
pub mod windows;

pub use account::{Account, AccountKind};
use anyhow::{Result, bail};
pub use cause::parallel::{ParallelPlace, Parallelism};
pub use cause::report::*;
pub use ending::failure::*;
pub use ending::wait::Site;
pub use ending::whereabouts::*;
pub use findings::data_loading::DataLoading;
pub use findings::delay::*;
pub use findings::file_io::{FileCause, FileIo, FileTraffic};
pub use findings::gpu::*;
pub use findings::growing_imbalance::GrowingImbalance;
pub use findings::hang::Hang;
pub use findings::long_task::LongTask;
pub use findings::memory_growth::MemoryGrowth;
pub use findings::no_core::NoCore;
pub use findings::node_signs::{NodeCounter, NodeSign};
pub use findings::pipeline::Pipeline;
pub use findings::shared_cores::SharedCores;
pub use findings::slow_core::SlowCore;
pub use findings::slow_link::SlowLink;
pub use findings::straggler::*;
pub use findings::thread_imbalance::ThreadImbalance;
pub use findings::{Evidence, Finding, FindingKind, WorstInstance};
pub use graph::Obstacle;
pub use math::spread_over_ranks::OverRanks;
pub use measure::gpu::report::*;
pub use measure::hotspots;
pub use measure::iterations::{Iteration, IterationSource, Iterations};
pub use measure::node_usage::NodeUsage;
pub use measure::openacc::OpenaccRegion;
pub use measure::placement::RankPlacement;
pub use measure::rank_report::RankReport;
pub use measure::resources::{FileCounts, Resources};
pub use measure::threads::OpenmpRegion;
pub use names::*;
use rankscope_trace::crew::{Crew, Task, Work};
use rankscope_trace::timeline::{Rank, Step};
use rankscope_trace::{Ending, Timeline};
pub use report::*;
pub use trust::warning::*;
pub use verdict::{Reason, Verdict, unmeasured_share};

use crate::cause::{Filling, Replays, Study};
use crate::ending::position;
use crate::findings::hang;
use crate::findings::thresholds::MOST_UNCLEAR;
use crate::measure::of_rank::OfRank;
use crate::measure::shares::{self, RankPasses};
use crate::measure::window::Window;

/// Judges one step, or else the whole job. The details are then those of its longest step that used MPI or a GPU.
pub fn analyse(timeline: &Timeline, step: Option<u32>) -> Result<Report> {
    analyse_with(timeline, step, Crew::default(), &mut |_| ())
}

/// The same, and gives `spans` every wait and every piece of the critical path of that step, in no particular order.
pub fn analyse_with(
    timeline: &Timeline,
    step: Option<u32>,
    crew: Crew,
    spans: &mut dyn FnMut(Span),
) -> Result<Report> {
    let ending = ending::find(timeline, step)?;
    let mut report = step::analyse(timeline, choose_step(timeline, step)?, ending, crew, spans)?;
    let mut doubts = Vec::new();
    let is_other =
        |other: &&Step| step.is_none() && Some(other.step) != report.step && is_looked_at(timeline, other);
    for other in Vec::from_iter(timeline.steps.iter().filter(is_other)) {
        let own = step::analyse(
            timeline,
            Some(other),
            (None, None),
            crew.for_segments(timeline.cuts(other.step)?.len() + 1),
            &mut |_| (),
        )?;
        doubts.extend(verdict::doubt(&own).map(|reason| (own.account.total_ns(), other.step, reason)));
        report.steps[other.step as usize] = own.steps[other.step as usize].clone();
        report.account += own.account;
        report.findings.extend(own.findings);
    }
    report.findings.sort_by_key(|finding| (finding.kind != FindingKind::Hang, -finding.weight_ns()));
    // A short step, such as one that copies files, need not be cleared by itself. The account still has it.
    let is_much = doubts.iter().map(|(ns, ..)| ns).sum::<f64>() > MOST_UNCLEAR * report.account.total_ns();
    let largest = doubts.into_iter().filter(|_| is_much).max_by(|a, b| a.0.total_cmp(&b.0));
    report.verdict =
        Verdict::of(&report, largest.map(|(_, step, reason)| Reason::InStep(step, Box::new(reason))));
    Ok(report)
}

/// Does the task of one of the helpers of [`analyse_with`].
pub fn serve(task: &Task) -> Result<()> {
    let timeline = || Timeline::open(task.order.database);
    match task.order.name {
        RankPasses::NAME => task.serve::<RankPasses>(&timeline()?),
        Study::NAME => task.serve::<Study>(&timeline()?),
        Filling::NAME => task.serve::<Filling>(&()),
        Replays::NAME => task.serve::<Replays>(&timeline()?),
        name => bail!("this rankscope knows no work called {name}"),
    }
}

/// The hang of a running job, if it has lasted `timeout_ns` and nothing is left to wait for: in each step that
/// still runs, no rank makes progress or some are deadlocked.
pub fn standstill(timeline: &Timeline, timeout_ns: i64) -> Result<Option<Finding>> {
    /// Past the size budget a rank saves every 30 s, so one that is silent for longer has died unseen.
    const SILENCE_NS: i64 = 35_000_000_000;
    let Some(latest) = timeline.steps.iter().max_by_key(|step| step.end_ns) else { return Ok(None) };
    let is_live =
        |rank: &Rank| rank.active && rank.ending == Ending::Open && latest.end_ns - rank.end_ns < SILENCE_NS;
    let mut hang = None;
    for step in &timeline.steps {
        let ranks = timeline.ranks_of(step.step);
        if ranks.iter().any(is_live) || step.step == latest.step && ranks.iter().any(|rank| rank.active) {
            let Some(found) = standstill_of(timeline, ranks, timeout_ns)? else { return Ok(None) };
            hang.get_or_insert(found);
        }
    }
    Ok(hang)
}

fn standstill_of(timeline: &Timeline, ranks: &[Rank], timeout_ns: i64) -> Result<Option<Finding>> {
    let figures = shares::gather(timeline, ranks, &Window::of(timeline, ranks)?, Crew::default())?;
    let times: Vec<_> =
        ranks.iter().zip(figures).map(|(rank, figures)| OfRank { rank, figures: figures.times }).collect();
    let positions = position::describe(timeline, &times)?;
    let is_in_doubt = times.iter().any(|time| time.last_call.may_work_between_polls());
    let hang = hang::standstill(hang::limit_ns(timeline, &times, &positions)?, timeout_ns, &positions);
    hang.filter(|_| !is_in_doubt).map(|it| hang::with_last_line(timeline, ranks, it)).transpose()
}

/// Whether any of a step lies in the stretch that was asked for.
pub fn is_looked_at(timeline: &Timeline, step: &Step) -> bool {
    timeline.stretch().is_none_or(|(from, to)| step.start_ns < to && step.end_ns > from)
}

/// The step that [`analyse`] reports on.
pub fn choose_step(timeline: &Timeline, wanted: Option<u32>) -> Result<Option<&Step>> {
    let steps = &timeline.steps;
    let Some(wanted) = wanted else {
        let is_active = |step: &Step| timeline.ranks_of(step.step).iter().any(|rank| rank.active);
        let length_ns = |step: &Step| {
            let (start, end) = timeline.within_stretch(step.start_ns, step.end_ns);
            end - start
        };
        return Ok(steps
            .iter()
            .max_by_key(|step| (is_looked_at(timeline, step), is_active(step), length_ns(step))));
    };
    match (steps.iter().find(|step| step.step == wanted), steps.len()) {
        (Some(step), _) => Ok(Some(step)),
        (None, 0) => bail!("there is no step {wanted}: this run has none"),
        (None, 1) => bail!("there is no step {wanted}: this run has step 0"),
        (None, count) => bail!("there is no step {wanted}: this run has steps 0-{}", count - 1),
    }
}
