//! The report as text: the answer first, then the evidence, then how far to trust it.

use rankscope_analysis::{Doubt, Failure, Finding, FindingKind, Report, Spread};
use rankscope_trace::mpi_call;
use rankscope_trace::timeline::Outcome;

use crate::Align::{Left, Right};
use crate::text::{INDENT, paragraph, shortened};
use crate::wording::{ending, positions, warnings};
use crate::words::{counted, duration, numbered, percent, ranges};
use crate::{Table, WordedFinding, printable};

const BAR: usize = 24;
const TOP_ROWS: usize = 3;
const OTHER_STEPS: usize = 5;

/// The whole report.
pub fn render(report: &Report) -> String {
    let sections = [
        title(report),
        ending(report),
        verdict(report),
        findings(report),
        positions(report),
        ranks(report),
        gpus(report),
        crate::gpu::section(report),
        crate::cause::section(report),
        crate::openacc::section(report),
        spreads("MPI call", &report.mpi_calls),
        crate::hotspots::section(report),
        crate::placement::section(report),
        late_totals(report),
        other_steps(report),
        crate::cause::summary(report) + &efficiency(report) + &trust(report),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn title(report: &Report) -> String {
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
    let outcome = format!("{:?}", report.job.outcome).to_lowercase();
    let is_certain = |it: &Failure| {
        it.signal.is_some() || it.exit_code.is_some() || it.call.as_deref() == Some(mpi_call::ABORT)
    };
    let has_ended_badly = report.ending.as_ref().is_some_and(is_certain) || report.stopped.is_some();
    let is_completed = report.job.outcome == Outcome::Completed;
    parts.push(match report.job.exit_code {
        _ if is_completed && has_ended_badly => "ended badly (exit code 0)".into(),
        _ if is_completed && report.ending.is_some() => "may have ended badly (exit code 0)".into(),
        Some(code) if code != 0 => format!("{outcome} (exit code {code})"),
        _ => outcome,
    });
    parts.join(" · ") + "\n"
}

fn ending(report: &Report) -> String {
    [ending::failure(report), ending::stop(report)]
        .iter()
        .flatten()
        .map(|text| paragraph(INDENT, text))
        .collect()
}

/// What the figures are about, where that is less than a whole job that ended well.
fn judged_part(report: &Report) -> Option<String> {
    let (failure, stop) =
        (report.ending.as_ref().map(|it| it.step), report.stopped.as_ref().map(|it| it.step));
    match report.step {
        _ if report.not_recorded_ns.is_some() => Some("the recorded part".into()),
        _ if failure.or(stop).is_none() => matches!(report.job.outcome, Outcome::Failed | Outcome::Killed)
            .then(|| "the recorded part".into()),
        Some(step) if report.steps.len() > 1 => Some(format!("step {step}")),
        _ => Some("the time until then".into()),
    }
}

/// The answer that the report leads with, wrapped for a terminal.
pub fn verdict(report: &Report) -> String {
    let part = judged_part(report);
    let subject = part.as_deref().unwrap_or("this job");
    let so_far = if report.job.outcome == Outcome::Running { " so far" } else { "" };
    let (doubts, reservations) = (&report.trust.doubts, reservations(report));
    let is_hang = report.findings.first().is_some_and(|finding| finding.kind == FindingKind::Hang);
    let text = match (report.findings.first(), report.efficiency.waiting) {
        (Some(hang), _) if is_hang => {
            let verb = if so_far.is_empty() { "ended after being" } else { "has been" };
            let state = if hang.is_deadlock() { "deadlocked" } else { "held up" };
            let cause = if hang.ranks.is_empty() {
                String::new()
            } else {
                format!(" by {}", numbered("rank", hang.ranks.clone()))
            };
            format!("This job {verb} {state}{cause} for {}.", duration(hang.saving_ns))
        }
        (None, _) if doubts.contains(&Doubt::PossibleHang) => {
            "Cannot tell whether a GPU is stuck, or only busy.".into()
        }
        (Some(finding), Some(waiting)) => format!(
            "{} of {subject}{so_far} is spent waiting. {} would save about {} ({}).",
            percent(waiting),
            remedy(finding),
            duration(finding.saving_ns),
            finding.saving_share.map(percent).unwrap_or_default(),
        ),
        (None, Some(waiting)) if report.rank_groups.iter().map(|it| it.ranks.len()).sum::<usize>() == 1 => {
            format!("{} of the one measured rank's time{so_far} is spent waiting.", percent(waiting))
        }
        (None, Some(waiting)) => {
            let cause = match rankscope_analysis::unproven_cause(report).zip(report.window_ns) {
                Some(((rank, share), _)) if report.job.gpu_light => format!(
                    "Rank {rank} causes {} of the waiting, but light mode cannot tell what a fix would save.",
                    percent(share)
                ),
                Some(((rank, share), window_ns)) => format!(
                    "Rank {rank} causes {} of the waiting, but {} is too short to tell that from chance.",
                    percent(share),
                    duration(window_ns)
                ),
                None if !reservations.is_empty() => "Cannot tell whether a rank holds the others up.".into(),
                None if part.is_some() => String::new(),
                None => "No rank holds the others up enough to matter.".into(),
            };
            let share = percent(waiting);
            format!("{cause} {share} of {subject}{so_far} is spent communicating or waiting.").trim().into()
        }
        (_, None) if doubts.contains(&Doubt::UnseenWaiting) => {
            "Cannot tell how long the ranks wait for each other, because not all waiting is seen.".into()
        }
        (_, None) if report.window_ns == Some(0) && report.ranks.iter().any(|it| it.useful_ns.is_some()) => {
            format!("Cannot tell: no stretch of time was recorded on all ranks{so_far}.")
        }
        (_, None) if report.step.is_none() => {
            if so_far.is_empty() { "No rank was captured." } else { "No rank has started yet." }.into()
        }
        (_, None) => crate::hotspots::verdict(report)
            .unwrap_or_else(|| format!("There is no MPI or GPU activity to judge{so_far}.")),
    };
    let unjudged = report.not_recorded_ns.filter(|_| !is_hang).map(|ns| {
        format!(
            "The last {} of this job was not recorded, since the size budget was spent, and is not judged.",
            duration(ns)
        )
    });
    let sentences: Vec<String> =
        unjudged.into_iter().chain([text]).chain(reservations.into_iter().filter(|_| !is_hang)).collect();
    paragraph(INDENT, &sentences.join(" "))
}

/// Sentences on what the figures do not show.
fn reservations(report: &Report) -> Vec<String> {
    let unmeasured = rankscope_analysis::unmeasured_share(report).map(|share| {
        format!("{} of the ranks' time lies in communication whose waiting was not measured.", percent(share))
    });
    let doubts = report.trust.doubts.iter().filter_map(|doubt| match *doubt {
        Doubt::LeftOut(share) => {
            Some(format!("The figures leave out {} of the job, in which events were lost.", percent(share)))
        }
        Doubt::Pairing => Some("Who waits for whom is uncertain, as the warnings explain.".into()),
        Doubt::UnseenWaiting | Doubt::PossibleHang => None,
    });
    unmeasured.into_iter().chain(doubts).collect()
}

/// Completes "… would save".
fn remedy(finding: &Finding) -> String {
    let who = numbered("rank", finding.ranks.clone());
    match finding.kind {
        FindingKind::SharedCores => format!("Giving {who} cores of their own"),
        FindingKind::Straggler
        | FindingKind::Imbalance
        | FindingKind::GrowingImbalance
        | FindingKind::SlowNode => {
            format!("Evening out {who}")
        }
        FindingKind::Jitter => "Keeping the ranks in step".into(),
        FindingKind::Serial => format!("Sharing out the serial work of {who}"),
        _ => "Fixing the first finding".into(),
    }
}

fn findings(report: &Report) -> String {
    (1..)
        .zip(&report.findings)
        .map(|(number, finding)| {
            let WordedFinding { mut text, next_step, .. } = WordedFinding::of(finding);
            if let Some(savings) =
                savings(finding).filter(|_| number > 1 || finding.saving_if_removed_ns.is_some())
            {
                text = format!("{text} {savings}");
            }
            let next_step = next_step.iter().map(|text| paragraph("     Next: ", text));
            paragraph(&format!("{INDENT}{number}. "), &text) + &next_step.collect::<String>()
        })
        .collect()
}

fn savings(finding: &Finding) -> Option<String> {
    let saving = format!("{} ({})", duration(finding.saving_ns), percent(finding.saving_share?));
    Some(match finding.saving_if_removed_ns.filter(|&ns| ns != finding.saving_ns) {
        Some(ns) => format!("Sharing it out saves {saving}, and removing it {}.", duration(ns)),
        None => format!("A fix saves {saving}."),
    })
}

fn positions(report: &Report) -> String {
    if report.positions.is_empty() || report.findings.iter().any(|finding| finding.kind == FindingKind::Hang)
    {
        return String::new();
    }
    let heading = if report.job.outcome == Outcome::Running { "Now" } else { "At the end" };
    format!("{INDENT}{heading}:\n")
        + &positions::clauses(&report.positions).iter().map(|it| paragraph("    ", it)).collect::<String>()
}

fn ranks(report: &Report) -> String {
    if report.rank_groups.is_empty() {
        return String::new();
    }
    let mut table = Table::new([
        ("rank", Left),
        ("node", Left),
        ("useful █  waiting ░", Left),
        ("", Right),
        ("useful", Right),
        ("in MPI", Right),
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
    if spreads.is_empty() {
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
    if report.after_size_budget.is_empty() { String::new() } else { table.render(INDENT) }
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

fn efficiency(report: &Report) -> String {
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
    let lines = [
        format!(
            "Parallel efficiency {parallel} = load balance {balance} x communication {communication}{factors}"
        ),
        format!(
            "Measured over {window}, apart from {startup} of start-up{warmup}{unrecorded} and {shutdown} of shut-down"
        ),
    ];
    lines.map(|line| paragraph(INDENT, &line)).concat()
}

fn trust(report: &Report) -> String {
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
        .chain(warnings)
        .chain(more)
        .collect()
}
