//! Where each rank is when its data ends, and whom it waits for there.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::mpi_call::{self, MpiCall};
use rankscope_trace::timeline::{Outcome, Pending, Rank};
use rankscope_trace::{Ending, Event, Kind, Role, RunTime, Timeline};
use rustc_hash::FxHashMap;

use crate::ending::gpu_position::GpuPosition;
use crate::ending::gpu_wait::Scene;
use crate::ending::wait::{Site, Wait};
use crate::ending::whereabouts::{Awaited, InCall, Outside, PositionGroup, Whereabouts};
use crate::findings::thresholds::LEAST_HANG_NS;
use crate::measure::rank_time::RankTime;
use crate::{Name, RankReport};

/// Where one rank is.
pub struct Position {
    pub rank: u32,
    pub state: State,
    pub whereabouts: Whereabouts,
    /// For how long.
    pub for_ns: Option<i64>,
    /// When it last finished or began a call, or its GPU some work. `None` if that was not recorded.
    pub progressed: Option<RunTime>,
    /// The longest that it has ever been between two MPI calls.
    pub longest_pause_ns: i64,
    /// When its data ends, or when it gave up.
    pub end: RunTime,
    is_live: bool,
}

impl Position {
    /// Where nothing says for how long.
    pub fn untimed(rank: &Rank, state: State, whereabouts: Whereabouts) -> Position {
        let (for_ns, progressed, end) = (None, None, rank.end_ns);
        Position {
            rank: rank.rank,
            state,
            whereabouts,
            for_ns,
            progressed,
            longest_pause_ns: 0,
            end,
            is_live: false,
        }
    }

    /// What it waits in, and for how long it is known to have got nowhere. A piece of work that does end
    /// takes at most `limit_ns`.
    pub fn stuck(&self, limit_ns: i64) -> Option<(&Wait, i64)> {
        let State::Inside(wait) = &self.state else { return None };
        Some((wait, self.for_ns? - wait.other_pieces.saturating_mul(limit_ns)))
            .filter(|&(_, stuck_ns)| stuck_ns >= 0)
    }
}

pub enum State {
    /// In an MPI or NCCL call, or held up by GPU work that does not end.
    Inside(Wait),
    /// Running its own code.
    Outside,
    /// It ended before the others.
    Gone,
}

/// The position of each rank that used MPI or NCCL, and if any GPU is stuck, of each that used one.
pub fn describe(timeline: &Timeline, times: &[RankTime]) -> Result<Vec<Position>> {
    let gpus: FxHashMap<u32, &GpuPosition> =
        times.iter().map(|time| (time.rank.rank, &time.gpu_position)).collect();
    let is_any_stuck = times.iter().any(|time| time.gpu_position.stalled(time.rank).is_some());
    let has_position = |time: &&RankTime| {
        let gpu = &gpus[&time.rank.rank];
        time.mpi_ns.is_some()
            || gpu.last_call.is_some()
            || time.rank.active && (is_any_stuck || time.rank.detail_end_ns.is_some())
    };
    let times: Vec<&RankTime> = times.iter().filter(has_position).collect();
    let mut pending: FxHashMap<u32, Vec<&Pending>> = FxHashMap::default();
    for operation in
        timeline.pending.iter().filter(|it| times.first().is_some_and(|time| time.rank.step == it.step))
    {
        pending.entry(operation.rank).or_default().push(operation);
    }
    let last_call = |time: &RankTime| {
        time.last_call.inside(time.rank).map(|(call, _)| call.name).or(time.last_call.returned.map(|it| it.0))
    };
    let unfinalized = times
        .iter()
        .filter(|time| time.mpi_ns.is_some() && last_call(time) != timeline.find_string(mpi_call::FINALIZE));
    let unfinalized: Vec<u32> = unfinalized.map(|time| time.rank.rank).take(Pending::MOST_AWAITED).collect();
    let step_end = times.iter().map(|time| time.rank.end_ns).max().unwrap_or_default();

    let position = |time: &&RankTime| {
        let rank = time.rank;
        let is_live = rank.ending == Ending::Open && timeline.job.outcome == Outcome::Running;
        let (gpu, pending) = (&gpus[&rank.rank], pending.get(&rank.rank).map_or(&[][..], Vec::as_slice));
        let last_nccl = gpu.last_call.as_ref().map(|call| (call.name, call.end));
        let returned = time.last_call.returned.into_iter().chain(last_nccl).max_by_key(|&(_, end)| end);
        let after = || returned.map(|(name, _)| timeline.string(name).to_string());
        let uses_gloo = timeline.tracks(rank).iter().any(|track| track.kind == Kind::Gloo);
        let outside = |after| {
            Whereabouts::Outside(Outside {
                uses_mpi: time.mpi_ns.is_some() && (rank.mpi_library.is_some() || !uses_gloo),
                uses_gloo,
                uses_nccl: last_nccl.is_some(),
                after,
            })
        };
        let stalled = gpu.stalled(rank);
        let until = stalled.as_ref().map_or(rank.end_ns, |stalled| stalled.end);
        let is_gone = rank.ending != Ending::Open && step_end - rank.end_ns > 1_000_000_000;
        // A timeout aborts the communicator or the process, and whatever the rank did then follows from that.
        let has_given_up = (is_gone || until < rank.end_ns)
            && gpu.stuck_work.first().is_some_and(|work| until - work.stalled.start >= LEAST_HANG_NS);
        let on_gpu = || {
            let (wait, whereabouts) = Scene { timeline, gpu, pending, everyone: &gpus }.wait();
            (State::Inside(wait), whereabouts, stalled.as_ref().map(|stalled| stalled.start))
        };
        let (state, whereabouts, since) = match time.last_call.waiting_in(timeline, rank)? {
            _ if has_given_up => on_gpu(),
            _ if is_gone && rank.ending == Ending::Exited => {
                (State::Gone, Whereabouts::Exited(after()), None)
            }
            _ if is_gone => (State::Gone, Whereabouts::Killed(after()), None),
            Some((call, since)) => {
                let (wait, whereabouts) = wait(timeline, call, pending, &unfinalized);
                let is_partly_known = wait.is_partly_known || rank.detail_end_ns.is_some();
                // Any sleep in PyTorch looks like a wait for gloo if it begins while a collective is under way.
                match wait.call.starts_with("gloo:") && wait.awaited.is_empty() && stalled.is_some() {
                    true => on_gpu(),
                    false => (State::Inside(Wait { is_partly_known, ..wait }), whereabouts, Some(since)),
                }
            }
            None if stalled.is_some() && until == rank.end_ns => on_gpu(),
            None if rank.ending == Ending::Exited => (State::Gone, Whereabouts::Exited(after()), None),
            None if rank.detail_end_ns.is_some() => (State::Outside, outside(None), None),
            None => (State::Outside, outside(after()), returned.map(|(_, end)| end).or(gpu.worked_until)),
        };
        let end = if has_given_up { until } else { rank.end_ns };
        let lost_until = rank.gaps.iter().filter(|gap| !gap.cause.is_of_gpu()).map(|gap| gap.end).max();
        let worked_until = gpu.worked_until.max(time.last_call.worked_until);
        let active = [since, returned.map(|(_, end)| end), worked_until, lost_until, Some(rank.start_ns)];
        let progressed = match &state {
            // A host goes on queueing work behind a kernel that is stuck.
            State::Inside(wait) if wait.site != Site::Mpi => since,
            // Past the size budget, only the call that it is in is saved, and only now and then.
            State::Outside if rank.detail_end_ns.is_some() => None,
            State::Inside(_) if rank.detail_end_ns.is_some() => since.filter(|&it| end - it >= LEAST_HANG_NS),
            State::Gone if rank.detail_end_ns.is_some() => Some(rank.end_ns),
            _ => active.into_iter().max().flatten(),
        };
        let (for_ns, longest_pause_ns) = (since.map(|since| end - since), time.last_call.longest_pause_ns);
        Ok(Position {
            rank: rank.rank,
            state,
            whereabouts,
            for_ns,
            progressed,
            longest_pause_ns,
            end,
            is_live,
        })
    };
    times.iter().map(position).collect()
}

/// Gives the ranks that are in no MPI call the kernel or NCCL call that they are in. Both are in order.
pub fn complete(positions: &[Position], limit_ns: i64, reports: &mut [RankReport]) {
    for position in positions {
        if let Ok(index) = reports.binary_search_by_key(&position.rank, |report| report.rank)
            && let report @ RankReport { last_call: None, .. } = &mut reports[index]
            && let Some((wait, stuck_ns)) = position.stuck(limit_ns)
        {
            let call =
                if wait.call.is_empty() { Name::QueuedGpuWork } else { Name::Given(wait.call.clone()) };
            (report.last_call, report.last_call_ns) = (Some(call), Some(stuck_ns));
        }
    }
}

fn wait(timeline: &Timeline, call: &Event, pending: &[&Pending], unfinalized: &[u32]) -> (Wait, Whereabouts) {
    let name = timeline.string(call.name);
    let mut wait = Wait { call: name.into(), ..Wait::default() };
    let in_call = |started_by, awaited| Whereabouts::Call(InCall { call: name.into(), started_by, awaited });
    if name == mpi_call::FINALIZE {
        return (Wait { awaited: unfinalized.into(), is_collective: true, ..wait }, in_call(None, None));
    }
    // A wait for several requests does not publish which, so it is taken to be for all that are open.
    let is_for_all = call.operations.is_empty() && MpiCall::of(name).is_some_and(MpiCall::completes_requests);
    let own = pending
        .iter()
        .filter(|it| is_for_all || call.operations.iter().any(|operation| operation.request == it.request));
    wait.is_partly_known = own.clone().any(|it| it.waiting_for.is_none());
    let held_up: Vec<&&Pending> =
        own.filter(|it| it.waiting_for.as_ref().is_some_and(|ranks| !ranks.is_empty())).collect();
    let Some(first) = held_up.iter().min_by_key(|it| (it.role != Role::Receive, it.request)) else {
        return (wait, in_call(None, None));
    };
    wait.awaited = held_up.iter().flat_map(|it| it.waiting_for.iter().flatten().copied()).collect();
    wait.awaited.sort_unstable();
    wait.awaited.dedup();
    wait.is_collective = first.role.is_collective();
    wait.needs_only_one =
        name.ends_with("any") || name.ends_with("some") || !wait.is_collective && first.peer.is_none();
    let awaited = match (first.role, first.peer) {
        (Role::Send, Some(peer)) => Awaited::Receiver(peer),
        (Role::Receive | Role::Probe, Some(peer)) => Awaited::Sender(peer),
        (Role::Receive | Role::Probe, None) => Awaited::AnySender,
        _ => Awaited::Ranks(first.waiting_for.iter().flatten().copied().collect()),
    };
    (wait, in_call((first.name != name).then(|| first.name.clone()), Some(awaited)))
}

/// The ranks that are in the same place, the largest group first.
pub fn summarise(positions: &[Position]) -> Vec<PositionGroup> {
    let mut alike: BTreeMap<(&Whereabouts, bool), Vec<&Position>> = BTreeMap::new();
    for position in positions {
        alike.entry((&position.whereabouts, position.is_live)).or_default().push(position);
    }
    let group = |members: Vec<&Position>| PositionGroup {
        ranks: members.iter().map(|member| member.rank).collect(),
        whereabouts: members[0].whereabouts.clone(),
        is_live: members[0].is_live,
        for_ns: members.iter().filter_map(|member| member.for_ns).min(),
    };
    let mut groups: Vec<PositionGroup> = alike.into_values().map(group).collect();
    groups.sort_by_key(|group| {
        (std::cmp::Reverse(group.ranks.len()), group.whereabouts.is_waiting(), group.ranks[0])
    });
    groups
}
