//! The collectives at which one rank could be cut: those of all ranks, during which it has nothing else under way.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::copy::Source;
use crate::launches::Launches;
use crate::matching::Library;
use crate::timeline::{Bounds, Seam, Unaligned};
use crate::vocabulary::{Meaning, Meanings};
use crate::{CommunicatorId, Event, Kind, NodeTime, Operation, Phase, Role, Track};

/// How many launches are remembered. The driver's queue holds about a thousand.
const LAUNCHES: usize = 1 << 12;

/// A communicator, and how many collectives came before on it.
pub type Meeting = (CommunicatorId, u64);

/// A collective that would do for this rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offer {
    pub meeting: Meeting,
    pub seam: Seam,
    /// Over all ranks these add up to zero if each message that was sent has been received, and the members of each
    /// communicator have had as many collectives. Otherwise they do so by a chance of one in 2^64.
    pub balance: u64,
    pub events_before: u64,
}

/// What a rank has begun and completed so far.
struct Books<'a> {
    source: &'a Source,
    rank: u32,
    balance: u64,
    /// By request, the communicator of each that is open.
    requests: FxHashMap<u64, CommunicatorId>,
    /// For each communicator, the collectives so far and what one adds to the balance.
    collectives: FxHashMap<CommunicatorId, (u64, u64)>,
}

/// Gives `visit` each offer before `until`, for as long as it returns true. The rank is given by its id, its world
/// rank and its step's size. Returns whether the offers hold, which they do not once it has met GPU work that may follow
/// from any earlier work.
pub fn scan(
    source: &Source,
    (id, rank, size): (usize, u32, usize),
    until: NodeTime,
    mut visit: impl FnMut(Offer) -> bool,
) -> Result<bool> {
    let (balance, requests, collectives) = Default::default();
    let mut books = Books { source, rank, balance, requests, collectives };
    let (mut events, mut event) = (source.store.events(id, Unaligned, |_, _, _| true), Event::default());
    let (mut meanings, mut launches) = (Meanings::default(), Launches::keeping(LAUNCHES));
    // An offer stands once the next event shows that nothing else began meanwhile.
    let mut offer: Option<(Offer, u64)> = None;
    // Of calls and GPU work, the last start and the last end. A synchronisation's end is kept apart.
    let (mut began, mut busy_until, mut blocked_until) = (NodeTime(-1), NodeTime(0), NodeTime(0));
    let mut range_ends: Vec<NodeTime> = Vec::new();
    // Correlations: the highest of a launch, that of GPU work, and the lowest that the last offer leaves to come.
    let (mut last_launch, mut last_started, mut first_left) = (0, 0, 1);
    for events_before in 0.. {
        let Some(track) = events.read(&mut event)? else { break };
        let meaning = meanings.of(event.name, |name| source.strings.get(name));
        let (call, is_cuda) = (meaning.gpu_call(), track.kind == Kind::CudaApi);
        if matches!(track.kind, Kind::Nccl | Kind::Openacc)
            || is_cuda && !call.queues_work() && !call.may_wait(event.end - event.start)
        {
            continue;
        }
        if let Some((offer, correlation)) = offer.take().filter(|(it, _)| event.start >= it.seam.leave) {
            first_left = correlation;
            if !visit(offer) {
                break;
            }
        }
        if event.start >= until {
            break;
        }
        // Kernels that are matched by name are judged by the whole step, and work without a launch in its segment by the
        // gap before it.
        let is_by_name = meaning == Meaning::CommunicatingKernel && event.operations.is_empty();
        if track.kind.is_on_gpu() && (is_by_name || !(first_left..=last_launch).contains(&event.correlation))
        {
            return Ok(false);
        }
        if track.kind == Kind::Range {
            range_ends.retain(|&end| end > event.start);
            range_ends.push(event.end);
            continue;
        }
        let is_quiet = || {
            let is_inside = |&end: &NodeTime| event.start < end && end < event.end;
            began < event.start
                && busy_until <= event.start
                && books.requests.is_empty()
                && !range_ends.iter().any(is_inside)
        };
        let on_host = || match track.kind {
            Kind::Kernel => {
                let &from = launches.get(event.correlation)?;
                (blocked_until >= event.end).then_some(Bounds { from, until: blocked_until })
            }
            _ => (blocked_until <= event.start && last_started >= last_launch)
                .then_some(Bounds { from: event.start, until: event.end }),
        };
        if let Some(meeting) = books.meeting(&track, &event, size).filter(|_| is_quiet())
            && let Some(on_host) = on_host().filter(|it| it.until < until)
        {
            let seam = Seam { enter: event.start, leave: event.end, on_host };
            let first_left = if track.kind == Kind::Kernel { event.correlation } else { last_launch + 1 };
            offer = Some((Offer { meeting, seam, balance: books.balance, events_before }, first_left));
        }
        last_started = last_started.max(if track.kind.is_on_gpu() { event.correlation } else { 0 });
        if is_cuda && call.queues_work() {
            launches.add(event.correlation, event.start);
            last_launch = event.correlation.max(last_launch);
        }
        let end = if is_cuda && call.blocks() { &mut blocked_until } else { &mut busy_until };
        (*end, began) = (event.end.max(*end), event.start);
        if let Some(library) = Library::of(&track) {
            event.operations.iter().for_each(|operation| books.add(library, operation));
        }
    }
    Ok(true)
}

impl Books<'_> {
    /// Which collective an event is, if it is a whole one that holds all of the step's ranks until the last has come.
    #[inline]
    fn meeting(&self, track: &Track, event: &Event<NodeTime>, size: usize) -> Option<Meeting> {
        let &[Operation { role: Role::AllToAll, phase: Phase::Whole, communicator, .. }] =
            &event.operations[..]
        else {
            return None;
        };
        let group = self.source.communicators.get((communicator.0 as usize).checked_sub(1)?)?;
        let is_of_all = group.members.len() == size && group.remote.is_empty();
        (is_of_all && Library::of(track).is_some() && !event.unfinished && event.start < event.end)
            .then(|| (communicator, self.collectives.get(&communicator).map_or(0, |it| it.0)))
    }

    #[inline]
    fn add(&mut self, library: Library, operation: &Operation) {
        let &Operation { role, phase, peer, tag, request, .. } = operation;
        let communicator = match phase {
            Phase::Whole => operation.communicator,
            Phase::Post => *self.requests.entry(request).insert_entry(operation.communicator).get(),
            Phase::Complete => self.requests.remove(&request).unwrap_or_default(),
        };
        let channel = |sender: u32, receiver: u32, tag: u32| {
            let envelope = scramble(u64::from(communicator.0) << 33 | u64::from(tag) << 1 | library as u64);
            scramble(envelope ^ (u64::from(sender) << 32 | u64::from(receiver)))
        };
        let change = match (role, phase, peer.rank().zip(tag)) {
            _ if communicator == CommunicatorId(0) => 0,
            (Role::Send, Phase::Whole | Phase::Post, Some((peer, tag))) => channel(self.rank, peer, tag),
            (Role::Receive, Phase::Whole | Phase::Complete, Some((peer, tag))) => {
                channel(peer, self.rank, tag).wrapping_neg()
            }
            (_, Phase::Whole | Phase::Post, _) if role.is_collective() => self.enter(communicator),
            _ => 0,
        };
        self.balance = self.balance.wrapping_add(change);
    }

    /// Each member of a communicator has a weight, and that of the first makes them add up to zero.
    fn enter(&mut self, id: CommunicatorId) -> u64 {
        let (count, weight) = self.collectives.entry(id).or_insert_with(|| {
            let group = self.source.communicators.get(id.0 as usize - 1);
            let mut members = group.into_iter().flat_map(|it| it.members.iter().chain(it.remote.iter()));
            let weight = |rank: u32| scramble(!(u64::from(id.0) << 32 | u64::from(rank)));
            let is_first = members.next() == Some(self.rank);
            (0, if is_first { members.map(weight).fold(0, u64::wrapping_sub) } else { weight(self.rank) })
        });
        *count += 1;
        *weight
    }
}

/// A hash that is far from linear, so that different counts do not cancel in a sum.
#[inline]
fn scramble(value: u64) -> u64 {
    let fold = |value: u64| {
        let product = u128::from(value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(value))
}
