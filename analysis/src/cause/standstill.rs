//! Lays the waiting in calls that never returned on the ranks that cause it. Such a call has no match, so the graph
//! takes it for waiting with no known cause.

use std::cmp::Reverse;

use rankscope_trace::RunTime;

use super::Causes;
use crate::ending::position::{Position, State};
use crate::ending::wait::Site;
use crate::ending::whereabouts::{Awaited, InCall};
use crate::findings::thresholds::LEAST_HANG_NS;
use crate::measure::window::Window;
use crate::{
    ActivityKind, CallSite, Cause, Finding, MOST_ROWS, Name, RankReport, Span, SpanKind, WaitKind,
    Whereabouts, WorstInstance,
};

/// Several ranks that cause one hang share it evenly. `reports` are in order.
pub fn charge(
    hang: &mut Finding,
    positions: &[Position],
    window: &Window,
    causes: &mut Causes,
    reports: &mut [RankReport],
) {
    // It would end in a call that waits, and never reach the rank that is waited for.
    causes.critical_path = None;
    reports.iter_mut().for_each(|report| report.critical_path_ns = None);
    let Some(&culprit) = hang.ranks.first() else { return };

    let stalls: Vec<(&Position, RunTime)> =
        positions.iter().filter_map(|it| Some((it, waiting_since(it)?))).collect();
    let mut caused_ns = 0;
    for &(position, since) in &stalls {
        let Ok(index) = reports.binary_search_by_key(&position.rank, |report| report.rank) else { continue };
        let Some(unmeasured_ns) = reports[index].unmeasured_ns.as_mut().filter(|ns| **ns > 0) else {
            continue;
        };
        let stalled_ns = window.measure(since, position.end).min(*unmeasured_ns);
        let blocked_ns = &mut causes.blocked[index].unmeasured_ns;
        *blocked_ns -= (*blocked_ns as f64 * stalled_ns as f64 / *unmeasured_ns as f64) as i64;
        *unmeasured_ns -= stalled_ns;
        caused_ns += stalled_ns;
    }
    let waiting = stalls.iter().map(|(position, _)| position.rank).filter(|rank| !hang.ranks.contains(rank));
    let (start, end) = (stalls.iter().map(|it| it.1).min(), stalls.iter().map(|it| it.0.end).max());
    hang.worst = start.zip(end).map(|(start, end)| WorstInstance {
        start_ns: start.0,
        end_ns: end.0,
        rank: culprit,
        waiting: waiting.take(WorstInstance::MOST_WAITING).collect(),
    });
    if caused_ns == 0 {
        return;
    }

    for ns in [&mut causes.waits.unexplained_ns, &mut causes.waits.unmeasured_ns].into_iter().flatten() {
        *ns -= caused_ns;
    }
    for report in reports.iter_mut().filter(|report| hang.ranks.binary_search(&report.rank).is_ok()) {
        *report.caused_ns.get_or_insert(0) += caused_ns / hang.ranks.len() as i64;
    }
    let name = positions.iter().find(|position| position.rank == culprit).map_or(Name::Host, stuck_in);
    let ranks = hang.ranks.clone();
    causes.causes.push(Cause { kind: ActivityKind::Hang, name, caused_ns, ranks, functions: Vec::new() });
    causes.causes.sort_by_key(|cause| Reverse(cause.caused_ns));
    causes.causes.truncate(MOST_ROWS.causes);
}

/// The window ends with the first rank to die, and the others wait on.
pub fn beyond(window: &Window, positions: &[Position]) -> impl Iterator<Item = Span> {
    positions.iter().filter_map(|position| {
        let State::Inside(wait) = &position.state else { return None };
        let start = RunTime(position.end.0 - position.for_ns?).max(window.end);
        let kind = match &position.whereabouts {
            _ if wait.is_collective => WaitKind::Collective,
            Whereabouts::Call(InCall { awaited: Some(Awaited::Receiver(_)), .. }) => WaitKind::LateReceiver,
            _ => WaitKind::LateSender,
        };
        (start < position.end && !wait.awaited.is_empty()).then(|| Span {
            kind: SpanKind::Wait(kind),
            rank: position.rank,
            on_gpu: matches!(wait.site, Site::NcclKernel | Site::GpuQueue),
            start,
            end: position.end,
            cause: (wait.awaited.len() == 1).then(|| wait.awaited[0]),
        })
    })
}

/// `None` unless it is known whom the rank waits for, and it is not just passing through a call.
fn waiting_since(position: &Position) -> Option<RunTime> {
    let is_waiting = matches!(&position.state, State::Inside(wait) if !wait.awaited.is_empty());
    let for_ns = position.for_ns.filter(|&ns| is_waiting && ns >= LEAST_HANG_NS / 4)?;
    Some(RunTime(position.end.0 - for_ns))
}

fn stuck_in(position: &Position) -> Name {
    let after = match (&position.state, &position.whereabouts) {
        (State::Inside(wait), _) if wait.call.is_empty() => return Name::QueuedGpuWork,
        (State::Inside(wait), _) => return Name::Given(wait.call.clone()),
        (_, Whereabouts::Outside(outside)) => outside.after.clone(),
        (_, Whereabouts::Exited(after) | Whereabouts::Killed(after)) => after.clone(),
        _ => None,
    };
    after.map_or(Name::Host, |call| Name::After(CallSite { call, location: None }))
}
