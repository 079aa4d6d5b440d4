//! The answer that a report leads with.

use rankscope_analysis::{
    AccountKind, Delay, Doubt, Evidence, Finding, FindingKind, Peers, Reason, Report, Verdict,
};
use rankscope_trace::timeline::Outcome;

use super::finding::Alike;
use super::{ending, inside, windows};
use crate::words::{duration, numbered, percent};

/// As `report.json` spells it.
pub fn kind(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::EndedBadly => "ended_badly",
        Verdict::Loss => "loss",
        Verdict::CannotTell(_) => "cannot_tell",
        Verdict::Healthy => "healthy",
    }
}

/// How the job ended, if badly, and what its time went on.
pub fn text(report: &Report) -> String {
    let sentences = [ending::failure(report), ending::stop(report), Some(on_the_time(report))];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// The second of those.
pub fn on_the_time(report: &Report) -> String {
    if let Some(hang) = report.findings.first().filter(|finding| finding.kind == FindingKind::Hang) {
        return on_a_hang(report, hang);
    }
    let answer = match (Alike::of(report).first(), &report.verdict) {
        (Some(Alike { first: Finding { evidence: Evidence::MemoryGrowth(growth), .. }, .. }), _) => {
            inside::memory_in_brief(growth)
        }
        _ if report.trust.doubts.contains(&Doubt::PossibleHang) => {
            why_not(report, &Reason::Doubt(Doubt::PossibleHang))
        }
        (Some(first), _) => format!("{} {}", largest_loss(report), on_a_fix(report, first)).trim().into(),
        (None, Verdict::CannotTell(reason)) => why_not(report, reason),
        (None, Verdict::Healthy) => healthy(report),
        (None, _) => largest_loss(report),
    };
    let unjudged = report.not_recorded_ns.map(|ns| {
        format!(
            "The last {} of this job was not recorded, since the size budget was spent, and is not judged.",
            duration(ns)
        )
    });
    let paused_ns = report.steps.iter().filter_map(|step| step.paused_ns).max().filter(|&ns| ns > 0);
    let paused = paused_ns.map(|ns| {
        format!(
            "The whole job stood still for {}, stopped or suspended. No rank is to blame for that.",
            duration(ns)
        )
    });
    let sentences = unjudged.into_iter().chain([answer]).chain(paused).chain(reservations(report));
    Vec::from_iter(sentences.filter(|sentence| !sentence.is_empty())).join(" ")
}

/// What the figures are about.
fn subject(report: &Report) -> String {
    let has_ended_badly = report.ending.is_some() || report.stopped.is_some();
    let is_one_of_several = report.steps.iter().any(|step| step.window_ns.is_none());
    match (report.step, report.job.outcome) {
        _ if report.stretch_ns.is_some() => "this stretch".into(),
        _ if report.not_recorded_ns.is_some() => "the recorded part".into(),
        (Some(step), _) if is_one_of_several => format!("step {step}"),
        _ if has_ended_badly => "the recorded time".into(),
        (_, Outcome::Failed | Outcome::Killed) => "the recorded part".into(),
        (_, Outcome::Running) => "this job so far".into(),
        _ => "this job".into(),
    }
}

fn spent(report: &Report, kind: AccountKind) -> String {
    let how = match kind {
        AccountKind::Useful => "is useful work",
        AccountKind::Waiting => "is spent waiting",
        AccountKind::ByDesign => "is waiting that its algorithm requires",
        AccountKind::Transfer => "is spent moving data between ranks",
        AccountKind::FileIo => "is spent on files",
        AccountKind::NoCore => "is lost for lack of a core",
        AccountKind::IdleThreads => "is lost to threads that wait for each other",
        AccountKind::Paused => "is a pause",
        AccountKind::Startup => "is start-up",
        AccountKind::Unexplained => "is spent blocked for no known reason",
        AccountKind::NotRecorded => "was not recorded",
    };
    format!("{} of {} {how}", percent(report.account.judged_share(kind)), subject(report))
}

/// Empty if it rounds to nothing.
fn largest_loss(report: &Report) -> String {
    use AccountKind::*;
    let any = [Waiting, ByDesign, Transfer, FileIo, NoCore, IdleThreads, Unexplained];
    let own = report.findings.first().map_or(&any[..], |finding| finding.kind.entries());
    let largest = own.iter().copied().max_by(|a, b| report.account[*a].total_cmp(&report.account[*b]));
    largest
        .filter(|&kind| report.account.judged_share(kind) >= 0.005)
        .map(|kind| spent(report, kind) + ".")
        .unwrap_or_default()
}

fn on_a_hang(report: &Report, hang: &Finding) -> String {
    let verb = if report.job.outcome == Outcome::Running { "has been" } else { "ended after being" };
    let subject = if report.steps.len() > 1 { format!("Step {}", hang.step) } else { "This job".into() };
    let state = if hang.is_deadlock() { "deadlocked" } else { "held up" };
    let cause = if hang.ranks.is_empty() {
        String::new()
    } else {
        format!(" by {}", numbered("rank", hang.ranks.clone()))
    };
    // A Flight Recorder dump gives no length.
    let length =
        if hang.saving_ns > 0 { format!(" for {}", duration(hang.saving_ns)) } else { String::new() };
    format!("{subject} {verb} {state}{cause}{length}.")
}

fn on_a_fix(report: &Report, alike: &Alike) -> String {
    let (finding, who) = (alike.first, numbered("rank", alike.first.ranks.clone()));
    let remedy = match (finding.kind, &finding.evidence) {
        (_, Evidence::Imbalance(Delay { stage: Some(stage), peers: Peers::OtherRoles(_), .. })) => {
            format!("Evening out pipeline stage {}, on {who}, with the others", stage.number)
        }
        (_, Evidence::Straggler(straggler)) if straggler.delay.stage.is_some() => {
            format!("Making {who} as quick as the rest of the stage")
        }
        (_, Evidence::DataLoading(_)) => "A data loader that keeps up".into(),
        (_, Evidence::Imbalance(delay)) if matches!(delay.peers, Peers::OtherRoles(_)) => {
            format!("Evening out {who} with the ranks that run other code")
        }
        (_, Evidence::FileIo(files)) => inside::file_remedy(finding, files),
        (_, Evidence::ThreadImbalance(imbalance)) => inside::thread_remedy(imbalance),
        (FindingKind::SharedCores | FindingKind::NoCore, _) => match finding.ranks.len() {
            0 => "Giving each rank a core of its own".into(),
            1 => format!("Giving {who} a core of its own"),
            _ => format!("Giving {who} cores of their own"),
        },
        (
            FindingKind::Straggler
            | FindingKind::Imbalance
            | FindingKind::GrowingImbalance
            | FindingKind::SlowNode,
            _,
        ) => {
            format!("Evening out {who}")
        }
        (FindingKind::SlowCore, _) => "No rank is at fault. Cores of equal speed".into(),
        (FindingKind::Jitter, _) => "Keeping the ranks in step".into(),
        (FindingKind::Serial, _) => format!("Sharing out the serial work of {who}"),
        (FindingKind::Turns, _) => "Letting the ranks work at once".into(),
        (FindingKind::Pipeline, _) => "No rank is at fault. A pipeline that is always full".into(),
        (FindingKind::LongTask, _) => "Handing out the longest task first".into(),
        _ => "Fixing the first finding".into(),
    };
    let steps = alike.steps(report).map(|steps| format!(" in {steps}")).unwrap_or_default();
    format!("{remedy}{steps} would save about {}.", alike.saving(report))
}

fn healthy(report: &Report) -> String {
    if report.ranks.iter().all(|rank| rank.useful_ns.is_none()) {
        return crate::hotspots::verdict(report)
            .unwrap_or_else(|| "There is no MPI or GPU activity to judge.".into())
            + &serial_code(report);
    }
    let cleared = if report.steps.iter().any(|step| step.ranks > 1) {
        "No rank holds the others up enough to matter. "
    } else {
        ""
    };
    format!("{cleared}{}. {}", spent(report, AccountKind::Useful), largest_loss(report)).trim().to_owned()
        + &serial_code(report)
}

/// With a space before it. Empty unless it keeps the threads idle for much of the time.
fn serial_code(report: &Report) -> String {
    let idle = report.efficiency.thread_serial.map(|share| 1.0 - share).filter(|&idle| idle >= 0.1);
    idle.map(|idle| {
        format!(" Code outside OpenMP regions leaves the threads idle for {} of their time.", percent(idle))
    })
    .unwrap_or_default()
}

fn why_not(report: &Report, reason: &Reason) -> String {
    const UNSURE: &str = "Cannot tell whether a rank holds the others up.";
    let so_far = if report.job.outcome == Outcome::Running { " so far" } else { "" };
    match reason {
        Reason::NoRanks if so_far.is_empty() => "No rank was captured.".into(),
        Reason::NoRanks => "No rank has started yet.".into(),
        Reason::NoCommunication if report.trust.ranks_expected == Some(1) && report.steps.len() == 1 => {
            format!("There is no MPI or GPU activity to judge{so_far}.")
        }
        Reason::NoCommunication => format!(
            "{UNSURE} No MPI or NCCL traffic, and little or none of gloo, was seen between the ranks{so_far}. They may use another library, or be linked \
             statically. {}",
            crate::hotspots::verdict(report).unwrap_or_default()
        )
        .trim()
        .into(),
        Reason::NoCommonTime if report.stretch_ns.is_some() => {
            "Cannot tell: all of this stretch is start-up or shut-down, or was not recorded.".into()
        }
        Reason::NoCommonTime => format!("Cannot tell: no stretch of time was recorded on all ranks{so_far}."),
        Reason::Doubt(Doubt::PossibleHang) => "Cannot tell whether a GPU is stuck, or only busy.".into(),
        Reason::Doubt(Doubt::UnseenWaiting) => {
            "Cannot tell how long the ranks wait for each other, because not all waiting is seen.".into()
        }
        Reason::Doubt(_) | Reason::Unmeasured(_) => UNSURE.into(),
        Reason::JobFailed => format!("Cannot tell why the job failed: no rank is known to have. {}", largest_loss(report)),
        &Reason::Unproven(rank, share) => {
            let but = match report.window_ns.filter(|&ns| ns < 500_000_000) {
                _ if report.job.gpu_light => "light mode cannot tell what a fix would save".into(),
                Some(ns) => format!("{} is too short to tell that from chance", duration(ns)),
                None => "too seldom, or at too little cost to the run, to be sure that it is at fault".into(),
            };
            format!("Rank {rank} causes {} of the waiting, but {but}.", percent(share))
        }
        Reason::Account(AccountKind::IdleThreads) => format!(
            "{}, but the samples show no region whose balance would shorten the run.",
            spent(report, AccountKind::IdleThreads)
        ),
        Reason::Account(AccountKind::NoCore) => format!(
            "{} {}. Look for other processes on the node, or run fewer threads.",
            crate::hotspots::verdict(report).unwrap_or_default(),
            spent(report, AccountKind::NoCore)
        )
        .trim()
        .into(),
        &Reason::LongWarmup(ns) => {
            format!("{} That is after a warm-up of {}, which is not judged and may hide a fault.", healthy(report), duration(ns))
        }
        &Reason::Account(kind) => {
            let next = match kind {
                AccountKind::Waiting => "No one change to the ranks' work would save much of it. The table of where it began may help.",
                AccountKind::Unexplained => "The calls take longer than their data needs, as over a slow or busy network.",
                _ => "The warnings say why.",
            };
            format!("{UNSURE} {}. {next}", spent(report, kind))
        }
        &Reason::IdleThreads(share) => format!(
            "Cannot tell whether the threads are in balance: {} of the CPU time is spent waiting in the OpenMP runtime.",
            percent(share)
        ),
        Reason::InStep(step, _) => format!("{UNSURE} Step {step} is not cleared, and `--step {step}` says why."),
    }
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
    unmeasured.into_iter().chain(doubts).chain(windows::skipped(report)).collect()
}
