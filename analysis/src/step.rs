//! Takes one step of a job through the stages.

use anyhow::Result;
use rankscope_trace::timeline::{ClockMethod, Outcome, Rank, Step};
use rankscope_trace::{Kind, Timeline};

use crate::ending::position;
use crate::findings::hang;
use crate::measure::of_rank::OfRank;
use crate::measure::rank_pass::RankFigures;
use crate::measure::shares::{self, Delegate};
use crate::measure::window::Window;
use crate::measure::{differences, efficiency, gpu, groups, hotspots, openacc, placement};
use crate::trust::copy_engines;
use crate::{
    Account, Clock, Failure, Iterations, JobReport, NodeReport, RankReport, Report, Span, StepReport, Stop,
    Verdict, cause, ending, findings, trust,
};

/// The report's account and findings are this step's alone, and its verdict is still to be made.
pub fn analyse(
    timeline: &Timeline,
    step: Option<&Step>,
    (ending, stopped): (Option<Failure>, Option<Stop>),
    delegate: Option<Delegate>,
    spans: &mut dyn FnMut(Span),
) -> Result<Report> {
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
        (&window, &times, &usages),
        &mut rank_reports,
        iterations.as_mut(),
        spans,
    )?;
    let gpu = gpu::complete(timeline, &usages, &window, &mut rank_reports);
    let positions = position::describe(timeline, &times)?;
    let limit_ns = hang::limit_ns(timeline, &times, &positions)?;
    position::complete(&positions, limit_ns, &mut rank_reports);
    let hang = hang::find(limit_ns, &positions);
    let account = step.map(|step| Account::of(step, &window, (&times, &usages), &causes)).unwrap_or_default();
    // Ranks that are stuck do no useful work, which would read as an imbalance.
    let is_hung = hang.is_some();
    let mut findings =
        hang.map_or_else(|| findings::in_order(causes.findings, window.length_ns()), |hang| vec![hang]);
    findings.iter_mut().for_each(|finding| finding.step = step.map_or(0, |step| step.step));
    let mut trust = trust::assess(timeline, step, &times, &window);
    trust.warnings.extend(causes.warnings);
    if let Some(step) = step {
        trust.judge_pairing(timeline, step, causes.ends_apart_ns, window.length_ns());
    }
    if !is_hung {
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
        verdict: Verdict::Healthy,
        account,
        ending,
        stopped,
        step: step.map(|step| step.step),
        steps: timeline
            .steps
            .iter()
            .map(|it| step_report(it, step.filter(|own| own.step == it.step).map(|_| &window)))
            .collect(),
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
        findings,
    };
    copy_engines::withhold_waiting(timeline, ranks, report)
}

fn step_report(step: &Step, window: Option<&Window>) -> StepReport {
    StepReport {
        step: step.step,
        command: step.command.clone(),
        ranks: step.ranks,
        start_ns: step.start_ns.0,
        duration_ns: step.end_ns - step.start_ns,
        window_ns: window.map(Window::length_ns),
        paused_ns: window.map(|window| window.paused_ns(step.start_ns, step.end_ns)),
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
