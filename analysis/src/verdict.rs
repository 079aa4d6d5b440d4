//! What follows from the account and the findings. "Healthy" is a claim that needs evidence.

use rankscope_trace::timeline::Outcome;
use serde::{Deserialize, Serialize};

use crate::cause::is_much;
use crate::findings::thresholds::{
    LEAST_GLOO_CALLS, LEAST_SAVING_NS, LEAST_SHARE, MOST_NS_PER_GLOO_CALL, MOST_UNCLEAR, MOST_UNPROVEN,
};
use crate::{AccountKind, Doubt, Failure, FindingKind, Report};

/// The answer about a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// A rank crashed, was killed or hung.
    EndedBadly,
    /// There is a finding.
    Loss,
    /// There is none, and no evidence that there should be none.
    CannotTell(Reason),
    /// Little of the time is waiting, unexplained or not recorded.
    Healthy,
}

/// Why a job without a finding is not cleared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    /// No rank was captured.
    NoRanks,
    /// No MPI call or GPU work was seen, or none between several ranks.
    NoCommunication,
    /// No stretch of time was recorded on all ranks.
    NoCommonTime,
    /// The warnings say more.
    Doubt(Doubt),
    /// The job failed, though no rank is known to have.
    JobFailed,
    /// This rank causes so much of the waiting, but not often enough to tell that from chance.
    Unproven(u32, f64),
    /// This share of the ranks' time lies in calls whose partners are not known.
    Unmeasured(f64),
    /// Too much is waiting, unexplained or not recorded, and this entry is the largest. Or it is a lack of cores
    /// that no replay could price.
    Account(AccountKind),
    /// This share of the CPU time is spent by threads that wait for each other, in teams that could not be told apart.
    IdleThreads(f64),
    /// This much of the start was set apart as warm-up, which could hide a fault.
    LongWarmup(i64),
    /// What keeps another step from being cleared.
    InStep(u32, Box<Reason>),
}

impl Verdict {
    /// `others` has what is in doubt about the steps that the report has no details of.
    pub(crate) fn of(report: &Report, others: Option<Reason>) -> Verdict {
        let is_hung = report.findings.iter().any(|finding| finding.kind == FindingKind::Hang);
        let has_failed = report.job.outcome != Outcome::Completed
            || report.ending.as_ref().is_some_and(Failure::is_certain);
        if is_hung || report.stopped.is_some() || report.ending.is_some() && has_failed {
            Verdict::EndedBadly
        } else if !report.findings.is_empty() {
            Verdict::Loss
        } else {
            let has_job_failed =
                report.ending.is_some() || matches!(report.job.outcome, Outcome::Failed | Outcome::Killed);
            // The account is that of all steps, so another's doubt says more than it does.
            let (of_all, own) = match doubt(report) {
                reason @ Some(Reason::Account(_)) => (reason, None),
                reason => (None, reason),
            };
            let reason = own.or(others).or(of_all).or(has_job_failed.then_some(Reason::JobFailed));
            reason.map_or(Verdict::Healthy, Verdict::CannotTell)
        }
    }
}

/// What keeps a report's step and account from being cleared, whatever its findings.
pub fn doubt(report: &Report) -> Option<Reason> {
    let Some(expected) = report.trust.ranks_expected else { return Some(Reason::NoRanks) };
    if let Some(&doubt) = report.trust.doubts.iter().min_by_key(|&&doubt| doubt != Doubt::PossibleHang) {
        return Some(Reason::Doubt(doubt));
    }
    let is_measured = report.ranks.iter().any(|rank| rank.useful_ns.is_some());
    let has_met = report.ranks.iter().any(|rank| rank.mpi_ns.is_some()) || report.waits.has_partners;
    let has_met = has_met && !is_gloo_aside(report);
    if is_measured && report.window_ns == Some(0) {
        return Some(Reason::NoCommonTime);
    } else if !has_met && (expected > 1 || !is_measured && report.profile.cpu.is_none()) {
        return Some(Reason::NoCommunication);
    }
    let unclear =
        [AccountKind::Waiting, AccountKind::IdleThreads, AccountKind::Unexplained, AccountKind::NotRecorded];
    let share = |kind: AccountKind| report.account.judged_share(kind);
    let largest = unclear.into_iter().max_by(|a, b| share(*a).total_cmp(&share(*b)));
    let idle_threads =
        report.profile.cpu.as_ref().filter(|_| report.openmp.is_empty()).and_then(|cpu| {
            Some(cpu.openmp_wait_ns? as f64 / (cpu.openmp_wait_ns? + cpu.work_ns).max(1) as f64)
        });
    let is_long =
        |&ns: &i64| expected > 1 && ns as f64 > MOST_UNCLEAR * (ns + report.window_ns.unwrap_or(0)) as f64;
    let lacks_cores = !is_measured && share(AccountKind::NoCore) > MOST_UNCLEAR;
    unproven_cause(report)
        .or(unmeasured_share(report).map(Reason::Unmeasured))
        .or(largest.filter(|_| unclear.map(share).iter().sum::<f64>() > MOST_UNCLEAR).map(Reason::Account))
        .or(idle_threads.filter(|&share| share > MOST_UNCLEAR).map(Reason::IdleThreads))
        .or(lacks_cores.then_some(Reason::Account(AccountKind::NoCore)))
        .or(report.warmup_ns.filter(is_long).map(Reason::LongWarmup))
}

/// Jobs keep a gloo group for a few barriers, beside the library that carries their traffic.
fn is_gloo_aside(report: &Report) -> bool {
    let calls = report.mpi_calls.iter().map(|it| it.count).sum::<u64>() / report.ranks.len().max(1) as u64;
    let is_rare =
        calls < LEAST_GLOO_CALLS || calls < (report.window_ns.unwrap_or(0) / MOST_NS_PER_GLOO_CALL) as u64;
    (report.library() == "gloo" || report.mpi_calls.is_empty()) && report.kernels.is_empty() && is_rare
}

/// The share of the ranks' time that lies in calls and kernels whose waiting was not measured, if that is too
/// much to clear any rank.
pub fn unmeasured_share(report: &Report) -> Option<f64> {
    let (unmeasured_ns, window_ns) = (report.waits.unmeasured_ns?, report.window_ns?);
    let ranks = report.ranks.iter().filter(|rank| rank.waited_ns.is_some()).count();
    is_much(unmeasured_ns, window_ns, ranks).then(|| unmeasured_ns as f64 / (window_ns as f64 * ranks as f64))
}

/// A rank that causes most of the waiting is no finding if the run is too short, or if it does so only once or
/// twice. In light mode, a host that is held up by its GPU's full queue seems to work, and a replay gains nothing.
fn unproven_cause(report: &Report) -> Option<Reason> {
    let (window_ns, others) = (report.window_ns? as f64, report.ranks.len().checked_sub(1)? as f64);
    let waited_ns: i64 = report.ranks.iter().filter_map(|it| it.waited_ns).sum();
    let mut causes: Vec<(i64, u32)> =
        report.ranks.iter().filter_map(|it| Some((it.caused_ns?, it.rank))).collect();
    causes.sort_unstable();
    let [.., (next_ns, _), (caused_ns, rank)] = causes[..] else { return None };
    let is_in_doubt = LEAST_SHARE * window_ns < LEAST_SAVING_NS as f64 || report.job.gpu_light;
    let would_matter = is_in_doubt && caused_ns as f64 >= LEAST_SHARE * window_ns * (others + 1.0)
        || (caused_ns - next_ns) as f64 >= MOST_UNPROVEN * window_ns * others;
    let is_designed = report.account[AccountKind::ByDesign] > report.account[AccountKind::Waiting];
    let rank = report
        .waits
        .unproven
        .or((would_matter && caused_ns > waited_ns / 2 && !is_designed).then_some(rank))?;
    let (caused_ns, _) = causes.into_iter().find(|&(_, other)| other == rank)?;
    Some(Reason::Unproven(rank, caused_ns as f64 / waited_ns.max(1) as f64))
}
