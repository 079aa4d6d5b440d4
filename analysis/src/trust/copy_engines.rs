//! NCCL collectives that ran on the copy engines. A stream waits in them without a kernel, which nothing
//! records, so that waiting would pass for useful time.

use anyhow::Result;
use rankscope_trace::details::NcclCallDetails;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::{AccountKind, Doubt, Efficiency, Report, Waits, Warning};

/// If any rank made such a call, leaves out the figures that would need its waiting, and says why.
pub fn withhold_waiting(timeline: &Timeline, ranks: &[Rank], mut report: Report) -> Result<Report> {
    let user = |rank: &Rank| uses_them(timeline, rank).map(|uses| uses.then_some(rank.rank)).transpose();
    let users: Vec<u32> = ranks.par_iter().filter_map(user).collect::<Result<_>>()?;
    if users.is_empty() {
        return Ok(report);
    }
    for rank in &mut report.ranks {
        (rank.useful_ns, rank.waited_ns, rank.waits, rank.caused_ns) = (None, None, None, None);
    }
    (report.efficiency, report.waits) = (Efficiency::default(), Waits::default());
    report.account.take(AccountKind::Useful, AccountKind::Unexplained, f64::INFINITY);
    report.rank_groups.clear();
    report.trust.doubts.push(Doubt::UnseenWaiting);
    report.trust.warnings.push(Warning::CopyEngines(users));
    Ok(report)
}

fn uses_them(timeline: &Timeline, rank: &Rank) -> Result<bool> {
    let (mut calls, mut call) = (timeline.events(rank, |track| track.kind == Kind::Nccl), Event::default());
    let mut checked = FxHashSet::default();
    while calls.read(&mut call)?.is_some() {
        let is_new = checked.insert(call.details);
        if is_new
            && timeline.details(call.details).is_some_and(|details: NcclCallDetails| details.copy_engines)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
