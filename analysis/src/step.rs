//! Takes one step of a job through the stages.

use anyhow::Result;
use rankscope_trace::crew::Crew;
use rankscope_trace::timeline::{ClockMethod, Node, Outcome, Rank, Step};
use rankscope_trace::{Kind, Timeline};
use rustc_hash::FxHashMap;

use crate::ending::position;
use crate::findings::{hang, memory_growth, node_signs};
use crate::measure::of_rank::OfRank;
use crate::measure::rank_pass::RankFigures;
use crate::measure::shares;
use crate::measure::window::Window;
use crate::measure::{
    differences, efficiency, gpu, groups, hotspots, openacc, placement, rank_time, threads,
};
use crate::trust::copy_engines;
use crate::{
    Account, Clock, Failure, Iterations, JobReport, NodeReport, NodeUsage, RankReport, Report, Span,
    StepReport, Stop, Verdict, cause, ending, findings, trust, windows,
};

/// The year 2001. A file whose clock reads less than that counts from some machine's start.
const EARLIEST_WALL_NS: i64 = 1_000_000_000_000_000_000;

/// The report's account and findings are this step's alone, and its verdict is still to be made.
pub fn analyse(
    timeline: &Timeline,
    step: Option<&Step>,
    (ending, stopped): (Option<Failure>, Option<Stop>),
    crew: Crew,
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
    let (mut times, usages): (Vec<_>, Vec<_>) =
        ranks.iter().zip(shares::gather(timeline, ranks, &window, crew)?).map(split).unzip();
    rank_time::settle_files(timeline, &mut times, &window)?;

    let mut rank_reports: Vec<RankReport> =
        times.iter().map(|time| time.report(timeline, &window)).collect::<Result<_>>()?;
    let mut causes = cause::trace(
        timeline,
        (size, ranks),
        (&window, &times, &usages),
        &mut rank_reports,
        iterations.as_mut(),
        crew,
        spans,
    )?;
    let gpu = gpu::complete(timeline, &usages, &window, &mut rank_reports);
    let is_end_seen = step.is_none_or(|step| ending::is_seen(timeline, step));
    let positions = position::describe(timeline, if is_end_seen { &times } else { &[] })?;
    let limit_ns = hang::limit_ns(timeline, &times, &positions)?;
    position::complete(&positions, limit_ns, &mut rank_reports);
    cause::standstill::beyond(&window, &positions).for_each(spans);
    let hang =
        hang::find(limit_ns, &positions).map(|it| hang::with_last_line(timeline, ranks, it)).transpose()?;
    let mut hang = hang.or(hang::in_dumps(&ending::dump::positions(timeline, ranks)?));
    if let Some(hang) = &mut hang {
        cause::standstill::charge(hang, &positions, &window, &mut causes, &mut rank_reports);
    }
    let account =
        step.map(|step| Account::of(timeline, step, &window, (&times, &usages), &causes)).unwrap_or_default();
    // Ranks that are stuck do no useful work, which would read as an imbalance.
    let is_hung = hang.is_some();
    let losses = causes.findings.into_iter().chain(memory_growth::find(timeline, ranks, &window)?).collect();
    let mut findings = hang.map_or_else(|| findings::in_order(losses, window.length_ns()), |hang| vec![hang]);
    let nodes = nodes(timeline, ranks, &window)?;
    for finding in &mut findings {
        (finding.step, finding.node_signs) =
            (step.map_or(0, |step| step.step), node_signs::of(finding, &nodes));
    }
    let span = step
        .filter(|_| times.iter().any(|time| time.useful_ns.is_some()))
        .map(|step| timeline.within_stretch(step.start_ns, step.end_ns));
    let of_ranks = efficiency::of(timeline, &times, &window, size, causes.instant_network_ns);
    let mut trust = trust::assess(timeline, step, &times, &window);
    trust.warnings.extend(causes.warnings);
    if let Some(step) = step {
        trust.judge_pairing(timeline, step, causes.ends_apart_ns, window.length_ns());
    }
    if !is_hung {
        trust.note_possible_hang(hang::in_doubt(limit_ns, &positions));
    }
    let job = &timeline.job;
    let bad_steps = [ending.as_ref().map(|it| it.step), stopped.as_ref().map(|it| it.step)];
    let ended_well = matches!(job.outcome, Outcome::Completed | Outcome::Imported)
        && step.is_none_or(|step| !bad_steps.contains(&Some(step.step)));
    let mut report = Report {
        format: 1,
        job: JobReport {
            name: job.name.clone(),
            outcome: ending::outcome(timeline, ending.as_ref()),
            exit_code: job.exit_code,
            gpu_light: job.is_gpu_light && gpu::is_used(timeline, ranks),
            gpu_captures: job.captures.iter().map(|span| span.map(|time| time.0)).collect(),
            start_wall_ns: Some(job.start_wall_ns).filter(|&ns| ns >= EARLIEST_WALL_NS),
            slurm_job: job.slurm_job.clone(),
            night: job.night,
            commit: job.commit.clone(),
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
        nodes,
        stretch_ns: timeline.stretch().map(|(from, to)| [from.0, to.0]),
        window_ns: step.map(|_| window.length_ns()),
        window_start_ns: step.map(|_| window.start.0),
        startup_ns: span.map(|(start, _)| ready - start),
        warmup_ns,
        not_recorded_ns: Some(window.not_recorded_ns).filter(|&ns| ns > 0),
        shutdown_ns: span.map(|(_, end)| (end - window.end - window.not_recorded_ns).max(0)),
        windows: None,
        efficiency: efficiency::with_threads(of_ranks, &times, &window),
        rank_groups: groups::of_ranks(&rank_reports, window.length_ns()),
        gpu_groups: groups::of_gpus(&rank_reports),
        gpu,
        openacc: openacc::regions(timeline, ranks)?,
        openmp: threads::regions(&times),
        ranks: rank_reports,
        waits: causes.waits,
        causes: causes.causes,
        critical_path: causes.critical_path,
        iterations,
        communication: causes.communication,
        parallelism: causes.parallelism,
        nccl: causes.nccl,
        mpi_calls: differences::between_ranks(timeline, &times, Kind::Mpi),
        kernels: differences::between_ranks(timeline, &times, Kind::Kernel),
        profile: hotspots::for_report(timeline, ranks)?,
        placement: placement::describe(timeline, ranks),
        after_size_budget: differences::late_totals(ranks),
        positions: if ended_well { Vec::new() } else { position::summarise(&positions) },
        findings,
    };
    windows::complete(timeline, ranks, &mut report)?;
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
fn nodes(timeline: &Timeline, ranks: &[Rank], window: &Window) -> Result<Vec<NodeReport>> {
    let mut used: FxHashMap<&str, Vec<&Rank>> =
        ranks.iter().map(|rank| (rank.node.as_str(), Vec::new())).collect();
    for rank in &timeline.ranks {
        used.entry(&rank.node).and_modify(|there| there.push(rank));
    }
    let describe = |node: &Node| {
        let Node { method, offset_ns, bound_ns, drift_ppm, .. } = *node;
        let usage = used
            .get(&node.name[..])
            .map(|there| NodeUsage::of(timeline, &node.name, there, window))
            .transpose()?;
        Ok(NodeReport {
            name: node.name.clone(),
            clock: Clock { method, offset_ns, bound_ns, drift_ppm },
            usage: usage.unwrap_or_default(),
        })
    };
    let is_shown = |node: &&Node| node.method == ClockMethod::Reference || used.contains_key(&node.name[..]);
    timeline.nodes.iter().filter(is_shown).map(describe).collect()
}
