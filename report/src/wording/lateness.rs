//! Findings about late ranks: who, doing what, the evidence, and what to try.

use rankscope_analysis::{
    ActivityKind, Delay, Evidence, Excess, Finding, FindingKind, Manner, Name, Sampled, SlowLink, Straggler,
    brief,
};
use rankscope_trace::State;

use super::{Explanation, names};
use crate::words::{capitalised, counted, duration, numbered};

pub(super) fn explain(finding: &Finding, delay: &Delay) -> Explanation {
    let mut sentences = Vec::from_iter(delay.excess.iter().map(|excess| account(finding, excess)));
    if let Some(ns) = delay.excess.as_ref().and_then(|excess| excess.elsewhere_ns) {
        sentences.push(format!("Another {} of the difference lies elsewhere.", duration(ns as i64)));
    }
    sentences.extend(delay.sampled.as_ref().map(sampled));
    if let Some((count, ns)) = delay.iterations.zip(finding.late_ns) {
        sentences.push(format!(
            "Over {count} iterations, that holds the others up by a median of {} in each.",
            duration(ns)
        ));
    }
    if let Some(site) = &delay.most_waiting {
        sentences.push(format!(
            "Most waiting is in {}.",
            names::located(&brief(&site.call), site.location.as_ref())
        ));
    }
    Explanation::new(
        sentences.join(" ") + &reservations(finding, delay.needs_other_fixes),
        next_step(finding, delay),
    )
}

pub(super) fn slow_link(finding: &Finding, link: &SlowLink) -> Explanation {
    let text = format!(
        "The quickest of {} under {} bytes {} {} took {}. Between other nodes it takes {}.{}",
        counted(link.messages, "message"),
        link.below_bytes,
        if link.nodes.len() == 1 { "to or from" } else { "between" },
        link.nodes.join(" and "),
        duration(link.flight_ns),
        duration(link.usual_ns),
        reservations(finding, link.needs_other_fixes),
    );
    let node = finding.nodes.first().or(link.nodes.first()).map_or("", String::as_str);
    Explanation::new(
        text,
        format!("Run again with --exclude={node} to confirm it, and report the fault to the site."),
    )
}

fn reservations(finding: &Finding, needs_other_fixes: bool) -> String {
    let hidden = needs_other_fixes.then_some(" A fix saves time only together with the other findings'.");
    let clocks = " Each delay is within what the nodes' clocks may be wrong by, so the saving is uncertain.";
    hidden.into_iter().chain(finding.below_clock_bound.then_some(clocks)).collect()
}

/// Who spends how long on what.
fn account(finding: &Finding, excess: &Excess) -> String {
    let time = |ns: f64| duration(ns as i64);
    let who = numbered("rank", finding.ranks.clone());
    let (spends, works) = if finding.ranks.len() == 1 { ("spends", "works") } else { ("each spend", "work") };
    let others = if excess.other_ranks == 1 { "the other rank" } else { "the others" };
    let (subject, what) = (capitalised(&who), activity(excess));
    let (late, usual) = (time(excess.late_ns), time(excess.usual_ns));
    let comparison = format!("{subject} {spends} {late} {what}, and {others} {usual}.");
    match &finding.evidence {
        Evidence::Jitter(_) => format!(
            "Lateness moves between {who}, so their totals look even. Each time {what}, the slowest sets the pace: \
             together that is {late}, where the average rank needs {usual}."
        ),
        Evidence::Serial(_) => {
            format!("{subject} {works} alone for {late} {what}, while {others} can only wait.")
        }
        Evidence::SlowNode(_) => format!("All the ranks on {} are slow. {comparison}", nodes(&finding.nodes)),
        Evidence::GrowingImbalance(growing) => format!(
            "{comparison} The difference grows from {} in the first third of the run to {} in the last.",
            duration(growing.first_ns),
            duration(growing.last_ns)
        ),
        Evidence::Straggler(Straggler { manner: Manner::Episode, .. }) => {
            comparison + " The difference arises in only a few stretches of the run."
        }
        &Evidence::Straggler(Straggler { manner: Manner::SlowWorker(tasks), .. }) => format!(
            "{subject} {spends} {} on a task {what}, and the other workers {}, so it gets through fewer.",
            time(excess.late_ns / f64::from(tasks)),
            time(excess.usual_ns / f64::from(tasks)),
        ),
        _ => comparison,
    }
}

/// Completes "rank 3 spends 2 s …".
fn activity(excess: &Excess) -> String {
    let name = brief(&names::name(&excess.name));
    match (excess.kind, &excess.name) {
        (ActivityKind::Range, _) => format!("in the range `{name}`"),
        (_, Name::Host | Name::BeforeKernel(_)) => name,
        (ActivityKind::Code, _) => format!("in the code {name}"),
        (ActivityKind::Kernel, Name::Given(_)) => format!("in the kernel {name}"),
        _ => format!("in {name}"),
    }
}

fn nodes(nodes: &[String]) -> String {
    match nodes {
        [one] => format!("node {one}"),
        _ if nodes.len() > 4 => {
            format!("{} and {} more", nodes[..3].join(", "), counted(nodes.len() - 3, "node"))
        }
        _ => format!("nodes {}", nodes.join(", ")),
    }
}

fn sampled(sampled: &Sampled) -> String {
    let (state, function) = match sampled {
        Sampled::Function(function, line) => {
            let at = line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
            return format!("The extra time is mostly in {}{at}.", brief(function));
        }
        Sampled::Elsewhere(state, function) => (state, function),
    };
    let how = match state {
        State::Runnable => "off the CPU, sharing a core",
        State::Io => "off the CPU, waiting for files",
        State::Asleep => "off the CPU, asleep",
        State::Kernel | State::Running => "in the operating system, in system calls or page faults",
    };
    let within = function.as_ref().map(|function| format!(", under {}", brief(function))).unwrap_or_default();
    format!("The extra time is mostly spent {how}{within}.")
}

fn next_step(finding: &Finding, delay: &Delay) -> String {
    match (finding.kind, finding.state, &delay.excess) {
        (FindingKind::SlowNode, ..) => {
            return format!(
                "Run again with --exclude={}. If the same ranks are slow on another node, they have more work.",
                finding.nodes.join(",")
            );
        }
        (_, Some(State::Runnable), _) => {
            "Give each rank cores of its own, as with srun --cpus-per-task=N --cpu-bind=cores, and see what else \
             runs on its node."
        }
        (FindingKind::Jitter, ..) => {
            "Look for work that differs from step to step, such as uneven batches or garbage collection, or \
             synchronise less often so that delays average out."
        }
        (FindingKind::Serial, ..) => "Share this work among the ranks, do it less often, or let the others go on meanwhile.",
        (FindingKind::GrowingImbalance, ..) => "Rebalance at intervals during the run, and not only at its start.",
        (_, Some(State::Io), _) => "Read or write ahead of time, in the background, or from all ranks alike.",
        (_, Some(State::Asleep), _) => "Find what it sleeps for there: a timer, a lock, a data loader or another process.",
        (FindingKind::Imbalance, ..) => "Divide the work by its measured cost, and not by volume or count.",
        (.., Some(Excess { kind: ActivityKind::Kernel, .. })) => {
            "See whether this kernel has more to do on that rank. If not, its GPU is slower: try the job without it."
        }
        (.., Some(Excess { name: Name::BeforeKernel(_), .. })) => {
            "Its GPU is starved by the host, often by data loading. NVTX ranges around the phases of a step would \
             name the code."
        }
        _ => "See whether it has more data or a duty that the others lack. If not, try the job without its node.",
    }
    .into()
}
