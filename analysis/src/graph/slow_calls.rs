//! MPI calls that took longer than their matched partners explain.
//!
//! Libraries have trees, bounded queues and locks, and make progress only while they are called. So such a call
//! waited for a rank that it can depend on, if that rank was away from MPI meanwhile and came back just before the
//! call ended. What is still left beyond a plausible transfer is unexplained.

use rankscope_trace::mpi_call;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{CommunicatorId, Event, Peer, Role, RunTime, Timeline};
use smallvec::SmallVec;

use super::batch::IS_BLOCKED;
use super::lane::{Done, End, Lane, Lanes, Point, lane};
use super::{Activities, Activity, NodeId, Side};
use crate::WaitKind;
use crate::findings::thresholds::{
    LEAST_CALL_NS, LONG_ABSENCE_NS, PLAUSIBLE_CALL_NS, PLAUSIBLE_NS_PER_BYTE, TIMES_USUAL,
};
use crate::measure::call_times::{CallTimes, bytes_of};
use crate::rank_index::RankIndex;

/// How many ranks are searched for one call, and how many of each one's nodes.
const MOST_RANKS: usize = 256;
const MOST_NODES: usize = 512;

/// A call that is longer than its kind and size need.
pub struct SlowCall {
    /// What they need.
    pub usual_ns: i64,
    /// The most that can pass for transfer. `None` for a file call, which takes as long as the disk does.
    plausible_ns: Option<i64>,
    kind: WaitKind,
    /// The ranks that it names.
    peers: SmallVec<[u32; 4]>,
    group: Group,
}

/// The other ranks that a call can depend on.
#[derive(Clone, Copy)]
enum Group {
    Nobody,
    /// Those of a window, if they give up a lock.
    LockHolders(CommunicatorId),
    /// Those of a window, if they may have written to it.
    Writers(CommunicatorId),
    Members(CommunicatorId),
    /// Nothing is known about the call.
    Everybody,
}

impl SlowCall {
    /// `is_polling` says that it stands for a loop that watches a window.
    #[inline]
    pub fn of(call: &Event, times: &CallTimes, is_file: bool, is_polling: bool) -> Option<SlowCall> {
        if call.end - call.start <= LEAST_CALL_NS || call.unfinished || is_file && call.operations.is_empty()
        {
            return None;
        }
        let usual_ns = LEAST_CALL_NS + if is_file { 0 } else { TIMES_USUAL * times.usual_ns(call) };
        if call.end - call.start <= usual_ns {
            return None;
        }
        let (mut peers, mut kind) = (SmallVec::new(), WaitKind::Collective);
        let mut group = if call.operations.is_empty() { Group::Everybody } else { Group::Nobody };
        for operation in &call.operations {
            group = match (operation.role, operation.peer) {
                (Role::Send | Role::Receive | Role::Probe, _) => group,
                (Role::Remote, Peer::Rank(_)) if !is_polling => Group::LockHolders(operation.communicator),
                (Role::Remote, _) if is_polling => Group::Writers(operation.communicator),
                _ => Group::Members(operation.communicator),
            };
            kind = match operation.role {
                Role::Receive | Role::Probe => WaitKind::LateSender,
                Role::Send if kind != WaitKind::LateSender => WaitKind::LateReceiver,
                _ => kind,
            };
            peers.extend(operation.peer.rank().filter(|peer| peers.len() < 32 && !peers.contains(peer)));
        }
        let moving_ns = (bytes_of(call).min(1 << 40) as i64) * PLAUSIBLE_NS_PER_BYTE;
        let plausible_ns = (!is_file).then_some(usual_ns + PLAUSIBLE_CALL_NS + moving_ns);
        Some(SlowCall { usual_ns, plausible_ns, kind, peers, group })
    }
}

/// A rank's last entry into MPI before some moment.
struct Entry {
    point: Point,
    /// Whether it has just given up a lock.
    has_unlocked: bool,
    may_have_written: bool,
    away_ns: i64,
}

pub struct SlowCalls<'a> {
    timeline: &'a Timeline,
    ranks: &'a [Rank],
    pending: Vec<(End, SlowCall)>,
}

impl<'a> SlowCalls<'a> {
    pub fn new(timeline: &'a Timeline, ranks: &'a [Rank]) -> SlowCalls<'a> {
        SlowCalls { timeline, ranks, pending: Vec::new() }
    }

    pub fn add(&mut self, end: End, call: SlowCall) {
        self.pending.push((end, call));
    }

    /// Settles the calls that have ended by `limit`. All ranks have been read, and matched, beyond it.
    pub fn settle(&mut self, limit: RunTime, lanes: &mut Lanes, activities: &Activities) {
        let mut pending = std::mem::take(&mut self.pending);
        for (end, call) in pending.extract_if(.., |(end, _)| end.time <= limit) {
            let Some(tie) = lanes.tie(end.tie).filter(|it| it.is_blind.is_none() && it.unmatched.is_none())
            else {
                continue;
            };
            let Some(plausible_ns) = call.plausible_ns.filter(|_| tie.time - tie.ready > call.usual_ns)
            else {
                continue;
            };
            let (ready, own_lane) = (tie.ready, end.tie.lane);
            let awaited = self.awaited(&call, own_lane, (ready, end.time), lanes, activities);
            let Some(tie) = lanes.tie(end.tie) else { continue };
            if let Some(Entry { point, has_unlocked, .. }) = awaited {
                // Only a long absence says that the other rank had to get that far.
                let needs_progress =
                    tie.needs.is_empty() && call.kind == WaitKind::Collective && !has_unlocked;
                tie.is_loose = needs_progress && point.time - ready < LONG_ABSENCE_NS;
                tie.wait_for(point, call.kind);
            }
            tie.implausible_ns = (tie.time - tie.ready - plausible_ns).max(0);
        }
        self.pending = pending;
    }

    /// Of the ranks that fit, one that gave up a lock comes first, and then the one that was away for longest.
    fn awaited(
        &self,
        call: &SlowCall,
        own_lane: u32,
        (from, to): (RunTime, RunTime),
        lanes: &Lanes,
        activities: &Activities,
    ) -> Option<Entry> {
        let members = |id: CommunicatorId| {
            let group = self.timeline.communicators.get((id.0 as usize).wrapping_sub(1));
            group.into_iter().flat_map(|group| group.members.iter().chain(group.remote.iter()))
        };
        let others: Vec<u32> = match call.group {
            Group::Nobody => Vec::new(),
            Group::LockHolders(id) | Group::Writers(id) | Group::Members(id) => {
                members(id).take(MOST_RANKS).collect()
            }
            Group::Everybody => self.ranks.iter().map(|rank| rank.rank).take(MOST_RANKS).collect(),
        };
        let just_before = RunTime(to.0 - LEAST_CALL_NS.max((to - from) / 4));
        let entry = |&rank: &u32| {
            let index = RankIndex::new(self.ranks.binary_search_by_key(&rank, |it| it.rank).ok()?);
            let number = Some(lane(index, Side::Host)).filter(|&number| number != own_lane)?;
            let entry =
                self.last_entry(&lanes.lanes[number as usize], number, [from, just_before, to], activities)?;
            let can_release = match call.group {
                Group::LockHolders(_) => entry.has_unlocked,
                Group::Writers(_) => entry.may_have_written,
                _ => true,
            };
            (entry.away_ns >= (to - from) / 2 && (can_release || call.peers.contains(&rank))).then_some(entry)
        };
        let entries = call.peers.iter().chain(&others).filter_map(entry);
        entries.max_by_key(|entry| (entry.has_unlocked, entry.away_ns))
    }

    /// `None` unless it comes after `just_before`.
    fn last_entry(
        &self,
        lane: &Lane,
        number: u32,
        [from, just_before, to]: [RunTime; 3],
        activities: &Activities,
    ) -> Option<Entry> {
        let mut found: Option<Entry> = None;
        let mut inside_ns = 0;
        let last =
            lane.drafts.partition_point(|draft| draft.time < to).min(lane.drafts.len().checked_sub(1)?);
        for index in (0..=last).rev().take(MOST_NODES) {
            let began = index.checked_sub(1).map_or(lane.taken_until, |before| lane.drafts[before].time);
            if let Done::Other(activity, flags) = lane.drafts[index].doing.unpack()
                && flags & IS_BLOCKED != 0
            {
                inside_ns += (lane.drafts[index].time.min(to) - began.max(from)).max(0);
                if index > 0 && began > just_before.max(from) {
                    let point = Point {
                        id: NodeId { lane: number, index: lane.taken + index as u32 - 1 },
                        time: began,
                    };
                    let entry = found.get_or_insert(Entry {
                        point,
                        has_unlocked: false,
                        may_have_written: false,
                        away_ns: 0,
                    });
                    if let Activity::Mpi { name, .. } = activities.get(activity) {
                        entry.has_unlocked |= mpi_call::is_unlock(self.timeline.string(name));
                        entry.may_have_written |= mpi_call::may_write_window(self.timeline.string(name));
                    }
                }
            }
            if began <= from || found.is_none() && began <= just_before {
                break;
            }
        }
        found.map(|entry| Entry { away_ns: to - from - inside_ns, ..entry })
    }
}
