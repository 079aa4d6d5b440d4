//! The report as text: the answer first, then the evidence, then how far to trust it.

use rankscope_analysis::{Failure, Finding, FindingKind, Report, Spread};
use rankscope_trace::timeline::Outcome;

use crate::Align::{Left, Right};
use crate::text::{INDENT, paragraph, shortened};
use crate::wording::finding::Alike;
use crate::wording::{account, ending, positions, verdict, warnings, windows};
use crate::words::{capitalised, counted, duration, percent, ranges};
use crate::{Table, WordedFinding, printable};

const BAR: usize = 24;
const TOP_ROWS: usize = 3;
const MOST_FINDINGS: usize = 8;
const OTHER_STEPS: usize = 5;

/// The whole report.
pub fn render(report: &Report) -> String {
    let sections = [
        title(report),
        ending(report),
        verdict(report),
        findings(report),
        account(report),
        in_windows(report),
        positions(report),
        ranks(report),
        gpus(report),
        crate::gpu::section(report),
        crate::cause::section(report),
        crate::openacc::section(report),
        crate::inside::regions(report),
        spreads(if report.library() == "MPI" { "MPI call" } else { "gloo call" }, &report.mpi_calls),
        crate::hotspots::section(report),
        crate::placement::section(report),
        late_totals(report),
        other_steps(report),
        crate::cause::summary(report)
            + &crate::inside::summary(report)
            + &efficiency(report)
            + &trust(report),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// One finding by itself, as in a message.
pub fn render_finding(finding: &Finding) -> String {
    let worded = WordedFinding::of(finding);
    let share = finding.saving_share.filter(|_| finding.kind != FindingKind::Hang && finding.saving_ns > 0);
    let saving = share.map(|share| format!(" A fix would save about {} of that time.", percent(share)));
    paragraph("", &(worded.text.clone() + &saving.unwrap_or_default())) + &advice("", &worded)
}

/// A command stays on one line, so that it can be pasted.
fn advice(indent: &str, finding: &WordedFinding) -> String {
    let next_step = finding.next_step.iter().map(|text| paragraph(&format!("{indent}Next: "), text));
    next_step
        .chain(finding.debug_command.iter().map(|it| format!("{indent}To attach: {}\n", printable(it))))
        .collect()
}

fn in_windows(report: &Report) -> String {
    let trend = report.windows.as_ref().map(|windows| crate::status::trend(&windows.trend));
    trend.unwrap_or_default()
        + &windows::kept(report).map(|text| paragraph(INDENT, &text)).unwrap_or_default()
}

pub(crate) fn title(report: &Report) -> String {
    let mut parts = vec![printable(&report.job.name)];
    if let Some(step) = report.steps.iter().find(|step| Some(step.step) == report.step) {
        if report.steps.len() > 1 {
            parts.push(format!("step {} ({})", step.step, printable(&step.command)));
        }
        let nodes: std::collections::BTreeSet<_> = report.ranks.iter().map(|rank| &rank.node).collect();
        parts.extend([
            match report.job.outcome {
                // Its nodes are its files' clocks, several of which may have been on one machine.
                Outcome::Imported => counted(step.ranks, "rank"),
                _ => format!("{} on {}", counted(step.ranks, "rank"), counted(nodes.len(), "node")),
            },
            duration(step.duration_ns),
        ]);
    }
    parts.extend(report.stretch_ns.map(|[from, to]| format!("from {} to {}", duration(from), duration(to))));
    let outcome = format!("{:?}", report.job.outcome).to_lowercase();
    let has_ended_badly = report.ending.as_ref().is_some_and(Failure::is_certain) || report.stopped.is_some();
    let is_completed = report.job.outcome == Outcome::Completed;
    parts.push(match report.job.exit_code {
        _ if is_completed && has_ended_badly => "ended badly (exit code 0)".into(),
        _ if is_completed && report.ending.is_some() => "may have ended badly (exit code 0)".into(),
        Some(code) if code != 0 => format!("{outcome} (exit code {code})"),
        _ => outcome,
    });
    parts.join(" · ") + "\n"
}

pub(crate) fn ending(report: &Report) -> String {
    [ending::failure(report), ending::stop(report)]
        .iter()
        .flatten()
        .map(|text| paragraph(INDENT, text))
        .collect()
}

pub(crate) fn verdict(report: &Report) -> String {
    let text = verdict::on_the_time(report);
    if text.is_empty() { text } else { paragraph(INDENT, &text) }
}

pub(crate) fn findings(report: &Report) -> String {
    let all = Alike::of(report);
    let describe = |(number, alike): (usize, &Alike)| {
        let worded = WordedFinding::of(alike.first);
        let mut text = worded.text.clone();
        if let Some(steps) = alike.steps(report) {
            text = format!("{}: {text}", capitalised(&steps));
        }
        let saving = alike.saving(report);
        match alike.saving_if_removed_ns().filter(|&ns| ns != alike.saving_ns()) {
            Some(ns) => text += &format!(" Sharing it out saves {saving}, and removing it {}.", duration(ns)),
            None if number > 1 && alike.first.saving_share > Some(0.0) => {
                text += &format!(" A fix saves {saving}.")
            }
            None => {}
        }
        paragraph(&format!("{INDENT}{number}. "), &text) + &advice("     ", &worded)
    };
    let more =
        (all.len() > MOST_FINDINGS).then(|| format!("{INDENT}report.json has the smaller findings.\n"));
    (1..).zip(&all).take(MOST_FINDINGS).map(describe).chain(more).collect()
}

pub(crate) fn account(report: &Report) -> String {
    account::line(&report.account)
        .map(|line| paragraph(&format!("{INDENT}Where the time goes   "), &line))
        .unwrap_or_default()
}

pub(crate) fn positions(report: &Report) -> String {
    if report.positions.is_empty() || report.findings.iter().any(|finding| finding.kind == FindingKind::Hang)
    {
        return String::new();
    }
    let heading = if report.job.outcome == Outcome::Running { "Now" } else { "At the end" };
    format!("{INDENT}{heading}:\n")
        + &positions::clauses(&report.positions).iter().map(|it| paragraph("    ", it)).collect::<String>()
}

pub(crate) fn ranks(report: &Report) -> String {
    if report.rank_groups.is_empty() {
        return String::new();
    }
    let mut table = Table::new([
        ("rank", Left),
        ("node", Left),
        ("useful █  the rest ░", Left),
        ("", Right),
        ("useful", Right),
        (if report.library() == "MPI" { "in MPI" } else { "in gloo" }, Right),
        ("waited", Right),
        ("caused", Right),
    ]);
    for group in &report.rank_groups {
        let filled = ((group.useful_share * BAR as f64).round() as usize).min(BAR);
        let who = ranges(group.ranks.clone());
        table.add([
            if who.chars().count() > 14 { counted(group.ranks.len(), "rank") } else { who },
            match &group.nodes[..] {
                [one] => shortened(one, 14),
                several => counted(several.len(), "node"),
            },
            "█".repeat(filled) + &"░".repeat(BAR - filled),
            percent(group.useful_share),
            duration(group.useful_ns),
            group.mpi_ns.map_or("-".into(), duration),
            group.waited_ns.map_or("-".into(), duration),
            group.caused_ns.map_or("-".into(), duration),
        ]);
    }
    table.render(INDENT)
}

fn gpus(report: &Report) -> String {
    if report.gpu_groups.is_empty() {
        return String::new();
    }
    let figures = ["span", "compute", "NCCL", "memory", "idle"].map(|title| (title, Right));
    let mut table = Table::new([("rank", Left), ("GPU", Left)].into_iter().chain(figures));
    for group in &report.gpu_groups {
        let gpus = match &group.uuids[..] {
            [one] => shortened(one, 13),
            several => counted(several.len(), "GPU"),
        };
        let shares = [group.compute, group.communication, group.memory, group.idle].map(percent);
        table.add([ranges(group.ranks.clone()), gpus, duration(group.span_ns)].into_iter().chain(shares));
    }
    table.render(INDENT)
}

fn spreads(what: &str, spreads: &[Spread]) -> String {
    if spreads.first().is_none_or(|spread| spread.max_ns == 0) {
        return String::new();
    }
    let columns = [
        (what, Left),
        ("calls", Right),
        ("least", Right),
        ("on", Left),
        ("mean", Right),
        ("most", Right),
        ("on", Left),
    ];
    let mut table = Table::new(columns);
    for spread in spreads.iter().take(TOP_ROWS).filter(|spread| spread.max_ns > 0) {
        table.add([
            shortened(spread.name.strip_prefix("void ").unwrap_or(&spread.name), 36),
            spread.count.to_string(),
            duration(spread.min_ns),
            format!("rank {}", spread.min_rank),
            duration(spread.mean_ns),
            duration(spread.max_ns),
            format!("rank {}", spread.max_rank),
        ]);
    }
    table.render(INDENT)
}

fn late_totals(report: &Report) -> String {
    let mut table = Table::new([("after the size budget", Left), ("calls", Right), ("all ranks", Right)]);
    for total in report.after_size_budget.iter().take(TOP_ROWS) {
        table.add([shortened(&total.name, 36), total.count.to_string(), duration(total.time_ns as i64)]);
    }
    if report.after_size_budget.is_empty() || report.windows.is_some() {
        String::new()
    } else {
        table.render(INDENT)
    }
}

fn other_steps(report: &Report) -> String {
    let others: Vec<_> = report.steps.iter().filter(|step| Some(step.step) != report.step).collect();
    let describe = |step: &&rankscope_analysis::StepReport| {
        format!(
            "{} ({}, {}, {})",
            step.step,
            shortened(&step.command, 30),
            counted(step.ranks, "rank"),
            duration(step.duration_ns)
        )
    };
    let mut list: Vec<String> = others.iter().take(OTHER_STEPS).map(describe).collect();
    if others.len() > OTHER_STEPS {
        list.push(format!("and {} more", others.len() - OTHER_STEPS));
    }
    if list.is_empty() {
        String::new()
    } else {
        paragraph(INDENT, &format!("Other steps, for --step: {}", list.join(", ")))
    }
}

pub(crate) fn efficiency(report: &Report) -> String {
    let efficiency = &report.efficiency;
    let [Some(parallel), Some(balance), Some(communication)] =
        [efficiency.parallel, efficiency.load_balance, efficiency.communication].map(|it| it.map(percent))
    else {
        return String::new();
    };
    let [window, startup, shutdown] =
        [report.window_ns, report.startup_ns, report.shutdown_ns].map(|it| duration(it.unwrap_or(0)));
    let factors = efficiency.serialisation.zip(efficiency.transfer).map(|(serialisation, transfer)| {
        format!(" (serialisation {} x transfer {})", percent(serialisation), percent(transfer))
    });
    let warmup = report.warmup_ns.filter(|&ns| ns > 0).map(|ns| format!(", {} of warm-up", duration(ns)));
    let unrecorded = report.not_recorded_ns.map(|ns| format!(", {} not recorded", duration(ns)));
    let unrecorded = unrecorded.unwrap_or_default();
    let (factors, warmup) = (factors.unwrap_or_default(), warmup.unwrap_or_default());
    let of_ranks = if efficiency.hybrid.is_some() { " of the ranks" } else { "" };
    let lines = [
        format!(
            "Parallel efficiency{of_ranks} {parallel} = load balance {balance} x communication {communication}{factors}"
        ),
        format!(
            "Measured over {window}, apart from {startup} of start-up{warmup}{unrecorded} and {shutdown} of shut-down"
        ),
    ];
    lines.map(|line| paragraph(INDENT, &line)).concat()
}

pub(crate) fn trust(report: &Report) -> String {
    let trust = &report.trust;
    let mut parts = Vec::new();
    if let Some(expected) = trust.ranks_expected {
        parts.push(format!("{} of {}", trust.ranks_captured, counted(expected, "rank")));
        parts.push(match trust.events_lost {
            Some(0) => "no events lost".into(),
            Some(lost) => format!("{} lost", counted(lost, "event")),
            None => "an unknown number of events lost".into(),
        });
        parts.push(match trust.clock_bound_ns {
            Some(0) => "one clock".into(),
            Some(bound) => format!("clocks within {}", duration(bound)),
            None => "clocks not bounded".into(),
        });
        parts.extend(
            (trust.causality_violations > 0)
                .then(|| format!("{} out of order", counted(trust.causality_violations, "message"))),
        );
    }
    let warnings = warnings::warnings(trust);
    let warnings = warnings.iter().take(12).map(|warning| paragraph("  warning: ", warning));
    let more = (trust.warnings.len() > 12)
        .then(|| format!("{INDENT}report.json has {} more\n", counted(trust.warnings.len() - 12, "warning")));
    (!parts.is_empty())
        .then(|| format!("{INDENT}{}\n", parts.join(" · ")))
        .into_iter()
        .chain(windows::captures(report).map(|text| paragraph(INDENT, &text)))
        .chain(warnings)
        .chain(more)
        .collect()
}
