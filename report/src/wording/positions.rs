//! Where the ranks are.

use rankscope_analysis::{Awaited, Holdup, InCall, OnGpu, Outside, PositionGroup, Whereabouts};

use rankscope_trace::details::OpenOperation;

use crate::words::{counted, duration, numbered};

/// The most clauses about ranks that wait.
const MAX_CLAUSES: usize = 8;

/// A clause for each group. The largest is mostly the victims; the odd ones out, which must not be cut, are the news.
pub fn clauses(groups: &[PositionGroup]) -> Vec<String> {
    let mut clauses = Vec::new();
    let mut left_out: Vec<u32> = Vec::new();
    for group in groups {
        if clauses.len() < if group.whereabouts.is_waiting() { MAX_CLAUSES } else { 2 * MAX_CLAUSES } {
            clauses.push(clause(group));
        } else {
            left_out.extend(&group.ranks);
        }
    }
    left_out.sort_unstable();
    clauses.extend((!left_out.is_empty()).then(|| format!("elsewhere: {}", numbered("rank", left_out))));
    clauses
}

fn clause(group: &PositionGroup) -> String {
    let who = numbered("rank", group.ranks.clone());
    let (place, reason) = phrase(&group.whereabouts);
    let (is, has) = match (group.is_live, group.ranks.len()) {
        (true, 1) => ("is", "has"),
        (true, _) => ("are", "have"),
        (false, 1) => ("was", "had"),
        (false, _) => ("were", "had"),
    };
    match group.for_ns {
        Some(ns) => format!("{who} {has} been {place} for {}{reason}", duration(ns)),
        None => format!("{who} {is} {place}{reason}"),
    }
}

/// What completes "rank 3 is …", and what follows the time for which it has been there.
fn phrase(whereabouts: &Whereabouts) -> (String, String) {
    let after =
        |call: &Option<String>| call.as_ref().map(|call| format!(", after {call}")).unwrap_or_default();
    match whereabouts {
        Whereabouts::Exited(call) => (format!("gone (exited{})", after(call)), String::new()),
        Whereabouts::Killed(call) => (format!("gone (killed{})", after(call)), String::new()),
        &Whereabouts::Outside(Outside { uses_mpi, uses_nccl, uses_gloo, after: ref call }) => {
            let used = [(uses_mpi, "MPI"), (uses_nccl, "NCCL"), (uses_gloo, "gloo")];
            let names =
                Vec::from_iter(used.into_iter().filter_map(|(is_used, name)| is_used.then_some(name)));
            let place = if names.is_empty() {
                "on the host".into()
            } else {
                format!("outside {}", names.join(" and "))
            };
            (place, after(call))
        }
        Whereabouts::Call(InCall { call, started_by, awaited }) => {
            let article = if call.starts_with("MPI") { "an" } else { "a" };
            let request =
                started_by.as_ref().map(|first| format!(" on {article} {first}")).unwrap_or_default();
            let reason = awaited.as_ref().map(|awaited| format!(", waiting for {}", whom(awaited)));
            (format!("in {call}{request}"), reason.unwrap_or_default())
        }
        Whereabouts::Gpu(work) => on_gpu(work),
        Whereabouts::Dumped(None) => ("on the host, with no operation open".into(), String::new()),
        Whereabouts::Dumped(Some(open)) => dumped(open),
    }
}

fn dumped(open: &OpenOperation) -> (String, String) {
    let line = open.line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
    let reason = match (&open.awaited[..], &open.finished[..]) {
        _ if open.differs => ", where others have another operation or size".into(),
        ([], []) => String::new(),
        ([], finished) => format!(", which {} had finished", numbered("rank", finished.to_vec())),
        (awaited, _) => format!(", waiting for {}", numbered("rank", awaited.to_vec())),
    };
    (format!("in {}{line} of the group {}", open.name, open.group), reason)
}

fn whom(awaited: &Awaited) -> String {
    match awaited {
        Awaited::Receiver(peer) => format!("rank {peer}, which never received"),
        Awaited::Sender(peer) => format!("rank {peer}, which never sent"),
        Awaited::AnySender => "any rank, and none sent".into(),
        Awaited::Ranks(ranks) => numbered("rank", ranks.clone()),
    }
}

fn on_gpu(work: &OnGpu) -> (String, String) {
    let mut place = format!("in the {} {}", if work.is_kernel { "kernel" } else { "GPU's" }, work.name);
    let mut reason = String::new();
    let waiting = |ranks: &[u32], deed: &str| {
        let own = if ranks.len() == 1 { "its own" } else { "theirs" };
        format!(", waiting for {}, which {deed} {own}", numbered("rank", ranks.to_vec()))
    };
    match &work.holdup {
        Some(Holdup::StartedTooLate(ranks)) => reason = waiting(ranks, "started") + " too late",
        Some(Holdup::NeverStarted(ranks)) => reason = waiting(ranks, "never started"),
        Some(Holdup::AllStarted) => reason += ", which every rank in it has started",
        Some(Holdup::OrUnrecorded) => place += " or in GPU work that light mode does not record",
        Some(Holdup::OrQueued(pieces)) => {
            place += &format!(" or in the {} of work behind it", counted(*pieces, "piece"))
        }
        Some(Holdup::OrOtherGpu) => place += " or in another GPU's work",
        None => {}
    }
    if work.is_aborted {
        reason += ", when its communicator was aborted";
    }
    (place, reason)
}
