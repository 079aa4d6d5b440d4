//! Turns a timeline into numbers and findings. `docs/report.md` defines each of them.

mod cause;
mod ending;
mod findings;
mod graph;
mod math;
mod measure;
mod names;
mod rank_index;
mod report;
mod trust;

use anyhow::{Result, bail};
pub use cause::report::*;
pub use cause::{unmeasured_share, unproven_cause};
pub use ending::failure::*;
pub use ending::wait::Site;
pub use ending::whereabouts::*;
pub use findings::delay::*;
pub use findings::gpu::*;
pub use findings::growing_imbalance::GrowingImbalance;
pub use findings::hang::Hang;
pub use findings::shared_cores::SharedCores;
pub use findings::slow_link::SlowLink;
pub use findings::straggler::*;
pub use findings::{Evidence, Finding, FindingKind, WorstInstance};
pub use graph::Obstacle;
pub use math::spread_over_ranks::OverRanks;
pub use measure::gpu::report::*;
pub use measure::iterations::{Iteration, IterationSource, Iterations};
pub use measure::openacc::OpenaccRegion;
pub use measure::placement::RankPlacement;
pub use measure::rank_report::RankReport;
pub use measure::{hotspots, shares};
pub use names::*;
use rankscope_trace::timeline::{ClockMethod, Outcome, Rank, Step};
use rankscope_trace::{Ending, Kind, Timeline};
pub use report::*;
pub use trust::warning::*;

use crate::ending::position;
use crate::findings::{hang, shared_cores};
use crate::measure::of_rank::OfRank;
use crate::measure::rank_pass::RankFigures;
use crate::measure::shares::Delegate;
use crate::measure::window::Window;
use crate::measure::{differences, efficiency, gpu, groups, openacc, placement};
use crate::trust::copy_engines;

/// Analyses a step, or else the longest one that used MPI or a GPU.
pub fn analyse(timeline: &Timeline, step: Option<u32>) -> Result<Report> {
    analyse_with(timeline, step, None, &mut |_| ())
}

/// The same, and gives `spans` every wait and every piece of the critical path, in no particular order.
/// With `delegate`, other processes do the work that splits by rank.
pub fn analyse_with(
    timeline: &Timeline,
    step: Option<u32>,
    delegate: Option<Delegate>,
    spans: &mut dyn FnMut(Span),
) -> Result<Report> {
    let (ending, stopped) = ending::find(timeline, step)?;
    let step = choose_step(timeline, step)?;
    let ranks = step.map(|step| timeline.ranks_of(step.step)).unwrap_or_default();
    let size = step.map_or(0, |step| step.ranks);
    let mut window = Window::of(timeline, ranks)?;
    let ready = window.start;
    let mut iterations = Iterations::find(timeline, ranks, &window)?;
    let warmup_ns = iterations.as_mut().map(|it| it.set_warmup_apart(timeline, ranks, &mut window));
    let split = |(rank, RankFigures { times, gpus })| {
        (OfRank { rank, figures: times }, OfRank { rank, figures: gpus })
    };
    let (times, usages): (Vec<_>, Vec<_>) =
        ranks.iter().zip(shares::gather(timeline, ranks, &window, delegate)?).map(split).unzip();

    let mut rank_reports: Vec<RankReport> = times.iter().map(|time| time.report(timeline)).collect();
    let causes = cause::trace(
        timeline,
        (size, ranks),
        (&window, &times),
        &mut rank_reports,
        iterations.as_mut(),
        spans,
    )?;
    let gpu = gpu::complete(timeline, &usages, &window, &mut rank_reports);
    let positions = position::describe(timeline, &times)?;
    let limit_ns = hang::limit_ns(timeline, &times, &positions)?;
    position::complete(&positions, limit_ns, &mut rank_reports);
    let hang = hang::find(limit_ns, &positions);
    let findings: Vec<Finding> = causes
        .findings
        .into_iter()
        .chain(findings::gpu::all(timeline, &usages, &window, &causes.exposed_nccl_wait_ns)?)
        .chain(shared_cores::find(timeline, ranks, window.length_ns()))
        .collect();
    let mut trust = trust::assess(timeline, step, &times, &window);
    trust.warnings.extend(causes.warnings);
    if let Some(step) = step {
        trust.judge_pairing(timeline, step, causes.ends_apart_ns, window.length_ns());
    }
    if hang.is_none() {
        trust.note_possible_hang(hang::in_doubt(limit_ns, &positions));
    }
    let job = &timeline.job;
    let is_measured = times.iter().any(|time| time.useful_ns.is_some());
    let bad_steps = [ending.as_ref().map(|it| it.step), stopped.as_ref().map(|it| it.step)];
    let ended_well = matches!(job.outcome, Outcome::Completed | Outcome::Imported)
        && step.is_none_or(|step| !bad_steps.contains(&Some(step.step)));
    let report = Report {
        format: 1,
        job: JobReport {
            name: job.name.clone(),
            outcome: ending::outcome(timeline, ending.as_ref()),
            exit_code: job.exit_code,
            gpu_light: job.is_gpu_light && gpu::is_used(timeline, ranks),
        },
        ending,
        stopped,
        step: step.map(|step| step.step),
        steps: timeline.steps.iter().map(step_report).collect(),
        trust,
        nodes: nodes(timeline, ranks),
        window_ns: step.map(|_| window.length_ns()),
        window_start_ns: step.map(|_| window.start.0),
        startup_ns: step.filter(|_| is_measured).map(|step| ready - step.start_ns),
        warmup_ns,
        not_recorded_ns: Some(window.not_recorded_ns).filter(|&ns| ns > 0),
        shutdown_ns: step
            .filter(|_| is_measured)
            .map(|step| (step.end_ns - window.end - window.not_recorded_ns).max(0)),
        efficiency: efficiency::of(timeline, &times, &window, size, causes.instant_network_ns),
        rank_groups: groups::of_ranks(&rank_reports, window.length_ns()),
        gpu_groups: groups::of_gpus(&rank_reports),
        gpu,
        openacc: openacc::regions(timeline, ranks)?,
        ranks: rank_reports,
        waits: causes.waits,
        causes: causes.causes,
        critical_path: causes.critical_path,
        iterations,
        communication: causes.communication,
        nccl: causes.nccl,
        mpi_calls: differences::between_ranks(timeline, &times, Kind::Mpi),
        kernels: differences::between_ranks(timeline, &times, Kind::Kernel),
        profile: hotspots::for_report(timeline, ranks)?,
        placement: placement::describe(timeline, ranks),
        after_size_budget: differences::late_totals(ranks),
        positions: if ended_well { Vec::new() } else { position::summarise(&positions) },
        // Ranks that are stuck do no useful work, which would read as an imbalance.
        findings: match hang {
            Some(hang) => vec![hang],
            None => findings::in_order(findings, window.length_ns()),
        },
    };
    copy_engines::withhold_waiting(timeline, ranks, report)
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
    let figures = shares::gather(timeline, ranks, &Window::of(timeline, ranks)?, None)?;
    let times: Vec<_> =
        ranks.iter().zip(figures).map(|(rank, figures)| OfRank { rank, figures: figures.times }).collect();
    let positions = position::describe(timeline, &times)?;
    let is_in_doubt = times.iter().any(|time| time.last_call.may_work_between_polls());
    let hang = hang::standstill(hang::limit_ns(timeline, &times, &positions)?, timeout_ns, &positions);
    Ok(hang.filter(|_| !is_in_doubt))
}

/// The step that [`analyse`] reports on.
pub fn choose_step(timeline: &Timeline, wanted: Option<u32>) -> Result<Option<&Step>> {
    let steps = &timeline.steps;
    let Some(wanted) = wanted else {
        let is_active = |step: &Step| timeline.ranks_of(step.step).iter().any(|rank| rank.active);
        return Ok(steps.iter().max_by_key(|step| (is_active(step), step.end_ns - step.start_ns)));
    };
    match (steps.iter().find(|step| step.step == wanted), steps.len()) {
        (Some(step), _) => Ok(Some(step)),
        (None, 0) => bail!("there is no step {wanted}: this run has none"),
        (None, 1) => bail!("there is no step {wanted}: this run has step 0"),
        (None, count) => bail!("there is no step {wanted}: this run has steps 0-{}", count - 1),
    }
}

fn step_report(step: &Step) -> StepReport {
    StepReport {
        step: step.step,
        command: step.command.clone(),
        ranks: step.ranks,
        start_ns: step.start_ns.0,
        duration_ns: step.end_ns - step.start_ns,
    }
}

/// The step's nodes, and the reference that their offsets are relative to.
fn nodes(timeline: &Timeline, ranks: &[Rank]) -> Vec<NodeReport> {
    let used: rustc_hash::FxHashSet<&str> = ranks.iter().map(|rank| rank.node.as_str()).collect();
    let nodes = timeline
        .nodes
        .iter()
        .filter(|node| node.method == ClockMethod::Reference || used.contains(node.name.as_str()));
    nodes
        .map(|node| NodeReport {
            name: node.name.clone(),
            clock: Clock {
                method: node.method,
                offset_ns: node.offset_ns,
                bound_ns: node.bound_ns,
                drift_ppm: node.drift_ppm,
            },
        })
        .collect()
}
