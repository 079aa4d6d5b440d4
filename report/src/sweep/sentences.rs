//! What changed, since which commit, and where.

use std::collections::BTreeMap;

use rankscope_analysis::{AccountKind, FindingKind};
use rankscope_history::statistics::{Doubt, Verdict};
use rankscope_history::{Assessment, Better, Circumstance, Comparison, Curve, Difference, Fact, Measure};
use rankscope_history::{
    Disturbance, FailedBuild, PEAK_MEMORY, PartChange, PartKind, PointAssessment, RunFacts, Since, SlowNode,
    TIME,
};

use super::wording::{self, amount, list, signed_percent};
use crate::account_name;
use crate::text::shortened;
use crate::words::{capitalised, counted, duration, numbered, percent, size};

/// The most characters of a name or a version in a sentence.
const MAX_NAME: usize = 81;
const MAX_ENTRIES: usize = 3;
const MAX_CALLERS: usize = 2;

/// The night in one line: `1 of 20 points regressed, 19 unchanged`.
pub fn headline(assessment: &Assessment) -> String {
    let all = counted(assessment.points.len(), "point");
    let mut counts: BTreeMap<Verdict, usize> = BTreeMap::new();
    assessment.points.iter().for_each(|point| *counts.entry(point.verdict).or_default() += 1);
    let clause = |(at, (verdict, count)): (usize, (Verdict, usize))| {
        let verb = if verdict == Verdict::Baseline { "set as the baseline" } else { verdict.name() };
        if at == 0 { format!("{count} of {all} {verb}") } else { format!("{count} {verb}") }
    };
    let mut line = counts.into_iter().enumerate().map(clause).collect::<Vec<_>>().join(", ");
    if assessment.failed_runs() > 0 {
        line += &format!("; {} failed", counted(assessment.failed_runs(), "run"));
    }
    if assessment.disturbed_runs() > 0 {
        line += &format!("; the machine disturbed {}", counted(assessment.disturbed_runs(), "run"));
    }
    line
}

/// What has kept the next night from running, if anything has.
pub fn failing_build(Assessment { night, failed_builds, .. }: &Assessment) -> Option<String> {
    let mut since = failed_builds.iter().filter(|build| build.after_night == night.number);
    let (first, more) = (since.next()?, since.count());
    let again = if more > 0 { format!(", and {} since", counted(more, "time")) } else { String::new() };
    Some(format!("{}{again}. What follows is from before that.", capitalised(&failed_build(first))))
}

/// `on 2026-03-01 at a1b2c3d, the build failed with exit status: 2`.
pub fn failed_build(FailedBuild { started, commit, failure, .. }: &FailedBuild) -> String {
    let commit = commit.as_ref().map(|commit| format!(" at {commit}")).unwrap_or_default();
    format!("on {}{commit}, {failure}", started.get(..10).unwrap_or(started))
}

/// The points that have something to say, worst first, each with what that is.
pub fn remarks(assessment: &Assessment) -> Vec<(&PointAssessment, String)> {
    let mut remarks: Vec<_> =
        assessment.points.iter().filter_map(|point| Some((point, remark(point)?))).collect();
    remarks.sort_by_key(|(point, _)| point.verdict);
    remarks
}

pub fn remark(point: &PointAssessment) -> Option<String> {
    let failed = point.failures.first().map(|why| {
        let runs = counted(point.failures.len() + point.runs_completed, "run");
        format!("{} of {runs} failed: {why}", point.failures.len())
    });
    let clauses: Vec<String> = explanation(point).into_iter().chain(failed).collect();
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// What changed, since when and why; or why there is no answer. `None` if there is nothing to say.
pub fn explanation(point: &PointAssessment) -> Option<String> {
    let Some(measure) = point.deciding() else {
        return disturbed(point)
            .or((point.runs_completed > 0).then(|| "its runs left no time to judge".into()));
    };
    let change = measure.judgement.effect.map_or(0.0, |effect| effect.change);
    let what = match measure.name.as_str() {
        TIME => slower_or_faster(change),
        PEAK_MEMORY => {
            format!("peak memory {} {}", amount(change), if change > 0.0 { "higher" } else { "lower" })
        }
        name => format!("{name} {} {}", amount(change), if change > 0.0 { "higher" } else { "lower" }),
    };
    let mut clauses = Vec::from_iter(
        measure.judgement.doubt.map(|doubt| format!("{what}, but {}", reason(doubt, measure))),
    );
    if let (Some(since), Some(difference), PEAK_MEMORY) = (&point.since, &point.difference, &measure.name[..])
    {
        let [value, baseline] =
            [measure.judgement.value, measure.judgement.baseline.unwrap_or(0.0)].map(size);
        clauses.push(format!("{what} since {}: {value} against {baseline}", when(since)));
        clauses.extend(circumstances(difference));
    } else if let (Some(since), Some(difference)) = (&point.since, &point.difference) {
        let why = point
            .slow_node
            .as_ref()
            .map_or_else(|| cause(&difference.cause), |node| format!(": {}", slow_node(node)));
        clauses.push(format!("{what} since {}{why}", when(since)));
        clauses.extend(account(difference));
        clauses.extend(point.latest_step.as_ref().map(|step| {
            format!(
                "the latest step is {} since {}{}",
                signed_percent(step.change),
                when(&step.since),
                cause(&step.cause)
            )
        }));
        clauses.extend(circumstances(difference));
    }
    if !point.unmeasured.is_empty() {
        clauses.push(format!("no run gave a value above zero for {}", point.unmeasured.join(", ")));
    }
    clauses.extend(disturbed(point));
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

fn disturbed(point: &PointAssessment) -> Option<String> {
    let (example, runs) = (disturbance(point.disturbances.first()?), point.disturbances.len());
    Some(match point.runs_completed {
        all if all == runs => {
            format!("the machine disturbed every run, so tonight is not judged ({example})")
        }
        all => format!("the machine disturbed {runs} of {all} runs, and the others are judged ({example})"),
    })
}

/// `the job was paused for 2.0 s`.
pub fn disturbance(disturbance: &Disturbance) -> String {
    match *disturbance {
        Disturbance::Paused { paused_ns } => format!("the job was paused for {}", duration(paused_ns)),
        Disturbance::NoCore { lack, usual_lack } => format!(
            "a rank had no core for {} of the time that it wanted one, where {} is usual",
            percent(lack),
            percent(usual_lack)
        ),
    }
}

/// `` 12% slower at a1b2c3d than at 9f8e7d6: `relax` +31% on all ranks ``. A run that stopped early may only seem faster, so that comes first.
pub fn comparison(Comparison { before, after, difference }: &Comparison) -> Vec<String> {
    let incomplete = |run: &RunFacts| {
        let outcome = format!("{:?}", run.outcome).to_lowercase();
        (!run.is_complete()).then(|| format!("the run {} did not complete ({outcome})", quoted(&run.run)))
    };
    let incomplete = Vec::from_iter([before, after].into_iter().filter_map(incomplete));
    let change = difference.change.filter(|&change| change != 0.0);
    let mut text = change.map_or("the same wall time".into(), slower_or_faster);
    if let Some((old, new)) =
        before.commit.as_ref().zip(after.commit.as_ref()).filter(|(old, new)| old != new)
    {
        text += &format!(" at {new} than at {old}");
    }
    text += &cause(&difference.cause);
    match incomplete.is_empty() {
        true => vec![text],
        false => vec![
            format!("{}, so the two may not have done the same work", incomplete.join(", and ")),
            format!("as far as they ran, {text}"),
        ],
    }
}

/// `in the account, waiting for rank 1 +1.15 s, files +1.03 s`, and then what the slower side's report found.
pub fn account(difference: &Difference) -> Vec<String> {
    let entry = |kind: &AccountKind| {
        let entry = difference.account.iter().find(|entry| entry.kind == *kind)?;
        let late = match &difference.late_ranks[..] {
            ranks @ [_, ..] if *kind == AccountKind::Waiting => {
                format!(" for {}", numbered("rank", ranks.iter().copied()))
            }
            _ => String::new(),
        };
        Some(format!(
            "{}{late} {}",
            account_name(*kind),
            wording::signed_duration(entry.after_ns - entry.before_ns)
        ))
    };
    let entries = Vec::from_iter(difference.moved.iter().take(MAX_ENTRIES).filter_map(entry));
    let entries = (!entries.is_empty()).then(|| format!("in the account, {}", entries.join(", ")));
    let finding =
        difference.finding.and_then(pattern).map(|pattern| format!("in the slower case, {pattern}"));
    entries.into_iter().chain(finding).collect()
}

/// `None` for the kinds that say no more than the part and its ranks do.
fn pattern(kind: FindingKind) -> Option<&'static str> {
    Some(match kind {
        FindingKind::LongTask => "a long task is handed out last",
        FindingKind::ThreadImbalance => "threads wait for each other in an OpenMP region",
        FindingKind::Jitter => "lateness moves from rank to rank",
        FindingKind::Turns => "ranks work one at a time",
        FindingKind::Serial => "one rank works while all the others wait",
        FindingKind::Pipeline => "ranks wait while a pipeline fills and drains",
        FindingKind::SlowLink => "messages between two nodes are slow",
        FindingKind::SlowCore => "some cores run more slowly than the others",
        FindingKind::SlowGpu => "the same kernels take longer on one GPU",
        FindingKind::SharedGpu => "ranks share a GPU while another is idle",
        FindingKind::SharedCores => "ranks or threads are pinned to the same cores",
        _ => return None,
    })
}

fn slower_or_faster(change: f64) -> String {
    format!("{} {}", amount(change), if change > 0.0 { "slower" } else { "faster" })
}

fn reason(doubt: Doubt, measure: &Measure) -> String {
    match doubt {
        Doubt::RunsDisagree => "only in some of its runs".into(),
        Doubt::Borderline => "chance could do that to one of so many points. Another night will tell".into(),
        Doubt::Recovering => "tonight was near the baseline again".into(),
        Doubt::TooFewRuns => "too few of its runs gave a value".into(),
        Doubt::TooNoisy => {
            let effect = measure.judgement.effect;
            let most = effect
                .map_or(0.0, |effect| if measure.better == Better::Lower { effect.high } else { effect.low });
            format!("the noise could hide {}. More repeats or longer runs would help", signed_percent(most))
        }
    }
}

/// The commit, unless the night before had the same one and it cannot be to blame.
fn when(since: &Since) -> String {
    let date = format!("night {} ({})", since.night, since.date);
    match &since.commit {
        Some(commit) if since.commit != since.previous_commit || commit.dirty => commit.to_string(),
        Some(commit) => format!("{date}, with the commit still at {commit}"),
        None => date,
    }
}

/// `` : `relax` +31% on all ranks ``, or nothing.
fn cause(part: &Option<PartChange>) -> String {
    let Some(part) = part else { return String::new() };
    let name = match part.kind {
        PartKind::Useful | PartKind::NoCore => part.name.clone(),
        _ => quoted(&part.name),
    };
    let amount = part.change.map_or_else(|| format!("+{} (new)", duration(part.after_ns)), signed_percent);
    let calls = part.calls_change.filter(|change| change.abs() >= 0.05);
    let calls = calls.map(|change| format!(", with {} calls", signed_percent(change)));
    let callers =
        part.callers[part.callers.len().saturating_sub(MAX_CALLERS)..].iter().map(|name| quoted(name));
    let callers =
        (!part.callers.is_empty()).then(|| format!(", under {}", Vec::from_iter(callers).join(" > ")));
    format!(": {name} {amount} on {}{}", place(part), calls.or(callers).unwrap_or_default())
}

fn quoted(name: &str) -> String {
    format!("`{}`", shortened(&name.replace('`', "'"), MAX_NAME))
}

/// `all ranks`, or `ranks 4-5 (node n3)`.
pub fn place(part: &PartChange) -> String {
    let ranks = || numbered("rank", part.ranks.iter().copied());
    match &part.node {
        _ if part.ranks.is_empty() => "the mean rank".into(),
        _ if part.all_ranks && part.ranks.len() > 1 => "all ranks".into(),
        Some(node) => format!("{} (node {node})", ranks()),
        None => ranks(),
    }
}

pub fn circumstances(difference: &Difference) -> Vec<String> {
    let either = |values: &[String]| shortened(&values.join(" or "), MAX_NAME);
    let clause = |circumstance: &Circumstance| match circumstance {
        Circumstance::Changed { fact, before, after } => {
            let what = match fact {
                Fact::Gpu => "the GPU",
                Fact::Driver => "the GPU driver",
                Fact::Mpi => "the MPI library",
                Fact::Ranks => "the number of ranks",
                Fact::Nodes => "the number of nodes",
            };
            format!("{what} changed from {} to {}", either(before), either(after))
        }
        Circumstance::JobFileEdited => "the job file was edited".into(),
        Circumstance::SpikeBefore(night) => {
            format!("night {night} was slower still, so unless the machine did that, the change began there")
        }
        Circumstance::UntriedNodes(names) => {
            format!("every run since then used {}, and none of the baseline's did", nodes(names))
        }
        Circumstance::OtherNodes { before, after } => {
            format!("it ran on {}, and not on {}", list(after), list(before))
        }
    };
    difference.circumstances.iter().map(clause).collect()
}

/// `only runs on node n3 are slow (3 of 3 there, 0 of 2 elsewhere)`.
pub fn slow_node(node: &SlowNode) -> String {
    let SlowNode { runs, slow_runs, other_runs, other_slow_runs, .. } = *node;
    format!(
        "{}runs on {} are slow ({slow_runs} of {runs} there, {other_slow_runs} of {other_runs} elsewhere)",
        if other_slow_runs == 0 { "only " } else { "" },
        nodes(&node.nodes)
    )
}

fn nodes(names: &[String]) -> String {
    format!("{} {}", if names.len() == 1 { "node" } else { "nodes" }, list(names))
}

/// `50% efficient from 1 rank to 4 ranks: load balance gives way, from 100% to 50%`.
pub fn curve(curve: &Curve) -> String {
    let (first, last) = (&curve.points[0], &curve.points[curve.points.len() - 1]);
    let [smallest, largest] = [first, last].map(|point| wording::size(curve, point));
    let mut text = format!("{} efficient from {smallest} to {largest}", percent(last.efficiency));
    if let Some(decline) = curve.gives_way {
        let name = wording::factor(decline.factor);
        text += &format!(": {name} gives way, from {} to {}", percent(decline.from), percent(decline.to));
    }
    text
}
