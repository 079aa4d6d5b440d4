//! Findings about late ranks: who, doing what, the evidence, and what to try.

use rankscope_analysis::{
    ActivityKind, CallPath, CallSite, Delay, Evidence, Excess, Finding, FindingKind, Location, LongTask,
    Manner, Name, Peers, Pipeline, Sampled, SlowCore, SlowLink, Straggler, Workload, brief,
};
use rankscope_trace::State;

use super::{Explanation, names, python};
use crate::words::{capitalised, counted, duration, numbered, percent};

pub(super) fn explain(finding: &Finding, delay: &Delay) -> Explanation {
    let mut sentences = Vec::from_iter(delay.excess.iter().map(|excess| comparison(finding, delay, excess)));
    if let Some(ns) = delay.excess.as_ref().and_then(|excess| excess.elsewhere_ns) {
        sentences.push(format!("Another {} of the difference lies elsewhere.", duration(ns as i64)));
    }
    sentences
        .extend(delay.python.as_ref().map(python::sentence).or_else(|| off_the_cpu(delay.sampled.as_ref()?)));
    sentences.extend(match delay.workload {
        Workload::MoreOften(ratio) => Some(format!("It goes through that code {ratio:.1}x as often.")),
        Workload::MoreInstructions(ratio) => Some(format!("It runs {ratio:.2}x as many instructions.")),
        Workload::Slower { per_cycle, usual } => Some(format!(
            "It runs about as many instructions, but only {per_cycle:.2} in a cycle against {usual:.2}."
        )),
        _ => None,
    });
    if let Some((count, ns)) = delay.iterations.zip(finding.late_ns) {
        sentences.push(format!(
            "Over {count} iterations, that holds the others up by a median of {} in each.",
            duration(ns)
        ));
    }
    // Without a line, the calling function is most often a library's wrapper.
    if let Some(CallSite { call, location }) = &delay.most_waiting {
        let line = location.as_ref().filter(|location| matches!(location, Location::Line(_)));
        sentences.push(format!("Most waiting is in {}.", names::located(&brief(call), line)));
    }
    Explanation::new(
        sentences.join(" ") + &reservations(finding, delay.needs_other_fixes),
        next_step(finding, delay),
    )
}

pub(super) fn long_task(finding: &Finding, task: &LongTask) -> Explanation {
    let text = format!(
        "Near the end, {} is given a task of {}{}, where the other {} take {} on average. The other workers run out, and \
         each idles for {}.",
        numbered("rank", finding.ranks.clone()),
        duration(task.task_ns),
        task.path.as_ref().map(|path| format!(" in {}", call_path(path))).unwrap_or_default(),
        task.tasks - 1,
        duration(task.usual_ns),
        duration(task.idle_ns),
    );
    Explanation::new(text, "Hand out the longest tasks first, or split them.")
}

pub(super) fn slow_core(finding: &Finding, slow: &SlowCore) -> Explanation {
    let text = format!(
        "The work of {} takes {:.2}x as long as the others', but a fixed loop takes {:.2}x as long there too. The slower \
         cores can explain all of it, so no rank is blamed.",
        numbered("rank", slow.ranks.clone()),
        slow.work_slowdown,
        slow.slowdown,
    );
    let next_step = format!(
        "Run again before you change the code. If the cores stay slow, look on {} for a busy second hardware thread, a lowered \
         clock, or cores of two kinds.",
        nodes(&finding.nodes)
    );
    Explanation::new(text, next_step)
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

/// `KSPSolve > MatMult (matrix.c:31) > dgemm_`.
pub(super) fn call_path(path: &CallPath) -> String {
    let shown = &path.functions[path.functions.len().saturating_sub(3)..];
    let is_start = |function: &&String| *function == "main" || function.starts_with("<module ");
    let shown = &shown[shown.iter().take_while(is_start).count().min(shown.len().saturating_sub(1))..];
    let line = path.line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
    let callee: String = path.callees().map(|callee| format!(" > {}", brief(callee))).collect();
    format!("{}{line}{callee}", Vec::from_iter(shown.iter().map(|function| brief(function))).join(" > "))
}

/// Who spends how long on what.
fn comparison(finding: &Finding, delay: &Delay, excess: &Excess) -> String {
    let time = |ns: f64| duration(ns as i64);
    let who = numbered("rank", finding.ranks.clone());
    let (spends, works) = if finding.ranks.len() == 1 { ("spends", "works") } else { ("each spend", "work") };
    let others = match &delay.peers {
        Peers::OwnRole(ranks) if delay.stage.is_some() => &format!(
            "{}, also in pipeline stage {},",
            numbered("rank", ranks.clone()),
            delay.stage.map_or(0, |it| it.number)
        ),
        Peers::OwnRole(ranks) => &format!("{}, with the same code,", numbered("rank", ranks.clone())),
        Peers::OtherRoles(ranks) => &numbered("rank", ranks.clone()),
        Peers::All if excess.other_ranks == 1 => "the other rank",
        Peers::All => "the others",
    };
    // The function leads where samples have one. It stands for the whole only if it has most of the extra time.
    let path = delay.sampled.as_ref().and_then(|sampled| sampled.path.as_ref());
    let what = match path {
        Some(path) if excess.kind == ActivityKind::Code => format!("in {}", call_path(path)),
        Some(path) => format!("in {}, {}", call_path(path), activity(excess)),
        None => activity(excess),
    };
    let (subject, late, usual) = (capitalised(&who), time(excess.late_ns), time(excess.usual_ns));
    let comparison = match path.filter(|path| excess.kind == ActivityKind::Code && path.share < 0.9) {
        Some(path) => format!(
            "{subject} {spends} {} {what}, and {others} {}. That is {} of the difference between {late} and {usual} of work.",
            time(path.late_ns),
            time(path.usual_ns),
            percent(path.share)
        ),
        None => match path.filter(|_| excess.kind == ActivityKind::Code) {
            Some(path) => format!(
                "{subject} {spends} {} {what}, and {others} {}.",
                time(path.late_ns),
                time(path.usual_ns)
            ),
            None => format!("{subject} {spends} {late} {what}, and {others} {usual}."),
        },
    };
    match &finding.evidence {
        Evidence::Jitter(_) if excess.late_ns > excess.usual_ns => format!(
            "Lateness moves between {who}, so their totals look even. Each time {what}, the slowest sets the pace: \
             together that is {late}, where the average rank needs {usual}."
        ),
        Evidence::Jitter(_) => format!(
            "Lateness moves between {who}, so their totals look even. They wait for each other's time {what}."
        ),
        Evidence::Turns(_) => format!("{subject} take turns {what}: one works while the others wait for it."),
        Evidence::Pipeline(Pipeline { stages: Some(stages), .. }) => format!(
            "The {stages} stages of the pipeline wait while it fills and drains in each step. A rank works for an average of {usual}, \
             mostly {what}."
        ),
        Evidence::Pipeline(pipeline) => format!(
            "{} pass their work along a chain, with an average of {usual} {what}. Each waits while the chain fills and drains.",
            counted(pipeline.ranks, "rank")
        ),
        Evidence::Serial(_) => {
            let alone = time(excess.late_ns - excess.usual_ns);
            format!("{subject} {works} alone for {alone} {what}, while {others} can only wait.")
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
        _ if matches!(delay.peers, Peers::OtherRoles(_)) && delay.stage.is_some() => {
            let (number, last) = delay.stage.map_or((0, 0), |it| (it.number, it.stages - 1));
            format!("Stage {number} is the longest of the pipeline's stages 0-{last}. {comparison}")
        }
        _ if matches!(delay.peers, Peers::OtherRoles(_)) => format!(
            "The ranks have roles with different code, and the roles are out of balance. {subject} {works} for {late}, mostly {what}, \
             and {others} for {usual} on other things."
        ),
        _ => comparison,
    }
}

/// Completes "rank 3 spends 2 s …".
fn activity(excess: &Excess) -> String {
    let name = brief(&names::name(&excess.name));
    match (excess.kind, &excess.name) {
        (ActivityKind::Range, _) => format!("in the range `{name}`"),
        (_, Name::Host | Name::BeforeKernel(_) | Name::OwnCode) => name,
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

fn off_the_cpu(sampled: &Sampled) -> Option<String> {
    let how = match sampled.state {
        State::Running => return None,
        State::Runnable => "off the CPU, sharing a core",
        State::Io => "off the CPU, waiting for files",
        State::Asleep => "off the CPU, asleep",
        State::Kernel => "in the operating system, in system calls or page faults",
    };
    Some(format!("That time is mostly spent {how}."))
}

fn next_step(finding: &Finding, delay: &Delay) -> String {
    if let Some(cause) = finding.python_cause().filter(|_| finding.kind != FindingKind::SlowNode) {
        return python::next_step(cause).into();
    }
    let excess = delay.excess.as_ref();
    match (finding.kind, finding.state, delay.workload) {
        (FindingKind::SlowNode, ..) => {
            return format!(
                "Run again with --exclude={}. If the same ranks are slow on another node, they have more work.",
                finding.nodes.join(",")
            );
        }
        _ if matches!(finding.evidence, Evidence::Pipeline(Pipeline { stages: Some(_), .. })) => {
            "Use more micro-batches in a step, or a schedule that interleaves the stages."
        }
        (FindingKind::Pipeline, ..) => "Pass the work on in more and smaller pieces, or begin the next sweep before the last has drained.",
        (FindingKind::Turns, ..) => "Remove what keeps them in order, such as a token, a lock or a barrier in a loop over the ranks.",
        (.., Workload::Slower { .. }) => "It has no more to do. See whether its memory is on another NUMA node, or it shares a cache or a core.",
        (_, Some(State::Runnable), _) => {
            "Give each rank cores of its own, as with srun --cpus-per-task=N --cpu-bind=cores, and see what else \
             runs on its node."
        }
        _ if delay.stage.is_some_and(|it| it.ranks == 1) => {
            "Move layers from this stage to the others. With one rank in a stage, a slow processor would look the same: \
             run the stages on other nodes to tell."
        }
        _ if delay.stage.is_some() && matches!(delay.peers, Peers::OtherRoles(_)) => {
            "All the ranks of the stage are late alike, so move layers from it to the others."
        }
        (FindingKind::Straggler, Some(State::Running) | None, Workload::More | Workload::Unknown) if delay.stage.is_some() => {
            "Its stage is not too long, since the others there keep up. Try the job without its node, or see whether its batches are larger."
        }
        (FindingKind::Jitter, ..) => {
            "Look for work that differs from step to step, such as uneven batches or garbage collection, or \
             synchronise less often so that delays average out."
        }
        _ if matches!(delay.peers, Peers::OtherRoles(_)) => "Give the busy role more of the ranks, or move some of its work to the others.",
        (FindingKind::Serial, ..) => "Share this work among the ranks, do it less often, or let the others go on meanwhile.",
        (FindingKind::GrowingImbalance, ..) => "Rebalance at intervals during the run, and not only at its start.",
        (_, Some(State::Io), _) => "Read or write ahead of time, in the background, or from all ranks alike.",
        (_, Some(State::Asleep), _) => "Find what it sleeps for there: a timer, a lock, a data loader or another process.",
        _ if excess.is_some_and(|it| matches!(it.name, Name::BeforeKernel(_))) => {
            "Its GPU is starved by the host, often by data loading. NVTX ranges around the phases of a step would \
             name the code."
        }
        (.., Workload::OwnDuty) => "The others hardly do this. Share it among the ranks, do it less often, or do it in the background.",
        (.., Workload::MoreOften(_)) => "It has more pieces of the work. Choose a number of pieces, or of ranks, that divides evenly.",
        (FindingKind::Imbalance, ..) => "Divide the work by its measured cost, and not by volume or count.",
        (.., Workload::MoreInstructions(_)) => "It has more to do. Give it less of the data.",
        (.., Workload::More) => "See whether it has more of the data than the others on its node, and give it less. If not, its caches or its memory are slower.",
        _ if excess.is_some_and(|it| it.kind == ActivityKind::Kernel) => {
            "See whether this kernel has more to do on that rank. If not, its GPU is slower: try the job without it."
        }
        _ if excess.is_some_and(|it| it.kind == ActivityKind::Copy) => {
            "See whether that rank copies more. If not, its GPU's link is slower, or is shared."
        }
        _ if matches!(&finding.evidence, Evidence::Straggler(Straggler { manner: Manner::SlowWorker(_), .. })) => {
            "See whether its tasks are larger than the others'. If not, something slows it down."
        }
        _ => "See whether it has more data than the others. If not, its node is slower: try the job without that node.",
    }
    .into()
}
