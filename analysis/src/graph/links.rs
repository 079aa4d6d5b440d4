//! Ties the end of each call to the posts of its partners, and works out which it waited for.

use rankscope_trace::matching::{Instance, Library, Match, Matched, Matcher, Participant};
use rankscope_trace::mpi_call::{self, MpiCall};
use rankscope_trace::vocabulary::Meaning;
use rankscope_trace::{Event, Phase, Role, RunTime, Timeline, Track};
use rustc_hash::FxHashMap;

use super::NodeId;
use super::by_name::Pairing;
use super::lane::{End, Lanes, Point, Tie, TieId, Unmatched};
use crate::WaitKind;

/// No MPI library sends a message of this size before its receive is posted.
const RENDEZVOUS_BYTES: u64 = 256 << 10;
/// Every library sends a smaller one at once. A larger one may move only while both ends are in MPI.
const EAGER_BYTES: u64 = 1 << 10;

/// Is told of every match while the graph is built.
pub trait Observer: Send {
    /// `is_awaited` says whether its receiver was waiting for most of its flight.
    fn message(&mut self, message: &Matched, is_awaited: bool);
    fn collective(&mut self, library: Library, instance: &Instance);
}

/// The posts of all members of a collective, which many of them need.
pub struct Meeting {
    pub posts: Vec<NodeId>,
    /// How many of them are known to have their place in the order.
    pub checked: usize,
    pub time: RunTime,
    /// How many nodes that need it have none yet.
    pub readers: usize,
    /// Its own node, once it has one.
    pub node: Option<NodeId>,
}

/// In a tie's `needs`, this lane stands for the meeting with the index as its key.
pub const MEETING: u32 = u32::MAX;

/// What a call has to be tied to when it ends.
#[derive(Default)]
pub struct Expected {
    unmatched: Option<Unmatched>,
    is_blind: Option<WaitKind>,
    /// The request and receiver of each send that it completes.
    sends: Vec<(u64, u32)>,
    is_probe: bool,
    is_finalize: bool,
}

impl Expected {
    #[inline]
    pub fn is_nothing(&self) -> bool {
        self.unmatched.is_none()
            && self.is_blind.is_none()
            && self.sends.is_empty()
            && !self.is_probe
            && !self.is_finalize
    }
}

/// A send of a lane: its request or else its first node, and its receiver.
type SendKey = (u64, u32);

/// Either of these may be read first.
#[derive(Clone, Copy)]
enum Handshake {
    /// The start and end of the call that completed the send.
    Completed(Point, TieId),
    /// The receive's post, and the same two for the call that completed it if they matter.
    Posted { post: Point, completion: Option<(Point, TieId)>, is_rendezvous: bool },
}

pub struct Links<'a> {
    timeline: &'a Timeline,
    pairing: &'a Pairing,
    observer: &'a mut dyn Observer,
    /// By library and world rank.
    has_data: [Vec<bool>; 2],
    /// By the sender's lane.
    handshakes: Vec<FxHashMap<SendKey, Handshake>>,
    /// The end of each probe that saw something, by its start.
    probes: FxHashMap<NodeId, TieId>,
    pub meetings: FxHashMap<u32, Meeting>,
    meeting_count: u32,
    /// The start and end of each `MPI_Finalize`.
    finalizes: Vec<(Point, End)>,
}

impl<'a> Links<'a> {
    pub fn new(
        timeline: &'a Timeline,
        (size, rank_count): (u32, usize),
        participants: &[Participant],
        pairing: &'a Pairing,
        observer: &'a mut dyn Observer,
    ) -> Links<'a> {
        let has_data = [Library::Mpi, Library::Nccl].map(|library| {
            let mut has_data = vec![false; size as usize];
            for participant in participants.iter().filter(|participant| participant.rank < size) {
                has_data[participant.rank as usize] = participant.uses(library);
            }
            has_data
        });
        let (handshakes, (probes, meetings, finalizes)) =
            (vec![Default::default(); 3 * rank_count], Default::default());
        Links {
            timeline,
            pairing,
            observer,
            has_data,
            handshakes,
            probes,
            meetings,
            meeting_count: 0,
            finalizes,
        }
    }

    /// Replaces `expected` with what goes for an event.
    #[inline]
    pub fn expect(
        &self,
        expected: &mut Expected,
        matcher: &Matcher,
        (track, event): (&Track, &Event),
        meaning: Meaning,
    ) {
        expected.sends.clear();
        (expected.unmatched, expected.is_blind) = (None, None);
        expected.is_probe = meaning == Meaning::Mpi(MpiCall::Probe);
        expected.is_finalize = meaning == Meaning::Mpi(MpiCall::Finalize) && track.kind.is_message_passing();
        let Some(library) = Library::of(track) else { return };
        if meaning == Meaning::CommunicatingKernel && event.operations.is_empty() {
            expected.is_blind = Some(WaitKind::Collective);
        }
        let ends_here = |it: &&rankscope_trace::Operation| it.phase != Phase::Post || event.unfinished;
        for operation in event.operations.iter().filter(ends_here).filter(|it| matcher.has_partner(it)) {
            let kind = match operation.role {
                Role::Send => WaitKind::LateReceiver,
                Role::Receive | Role::Probe => WaitKind::LateSender,
                _ => WaitKind::Collective,
            };
            let peer = operation.peer.rank().filter(|_| kind != WaitKind::Collective);
            let is_missing = |peer: u32| self.has_data[library as usize].get(peer as usize) != Some(&true);
            if event.unfinished || peer.is_some_and(is_missing) {
                expected.is_blind = Some(kind);
            } else if operation.role == Role::Send {
                expected.sends.extend(peer.map(|peer| (operation.request, peer)));
            } else if operation.role != Role::Probe {
                expected.unmatched.get_or_insert(Unmatched { count: 0, kind }).count += 1;
            }
        }
    }

    /// Notes the end of a call or a kernel, before any match that it completes.
    #[inline]
    pub fn complete(&mut self, expected: &Expected, start: Point, end: End, lanes: &mut Lanes) {
        if let Some(tie) = lanes.tie(end.tie) {
            (tie.unmatched, tie.is_blind) = (expected.unmatched, expected.is_blind);
        }
        self.finalizes.extend(expected.is_finalize.then_some((start, end)));
        if expected.is_probe {
            self.probes.insert(start.id, end.tie);
        }
        for &(request, receiver) in &expected.sends {
            self.shake((start.id, request, receiver), Handshake::Completed(start, end.tie), lanes);
        }
    }

    #[inline]
    pub fn add(&mut self, found: &Match, lanes: &mut Lanes) {
        match found {
            Match::Message(_, message) => self.add_message(message, lanes),
            // Its kernels stay unmatched.
            Match::Collective(_, instance)
                if instance.communicator.is_none() && !self.pairing.fits(instance) => {}
            Match::Collective(library, instance) => {
                self.observer.collective(*library, instance);
                self.add_collective(instance, lanes);
            }
        }
    }

    /// `MPI_Finalize` counts as a barrier.
    pub fn finalize(&mut self, lanes: &mut Lanes) {
        let parts = std::mem::take(&mut self.finalizes);
        if parts.len() > 1 {
            self.meet(&parts, |_| true, Some(0), lanes);
        }
    }

    /// Forgets the probes and sends whose end is in a batch and that no receive has taken.
    pub fn forget_taken(&mut self, lanes: &Lanes) {
        self.probes.retain(|_, end| !lanes.is_tie_taken(*end));
        for handshakes in self.handshakes.iter_mut().filter(|it| !it.is_empty()) {
            handshakes.retain(|_, half| match half {
                Handshake::Completed(_, end) => !lanes.is_tie_taken(*end),
                Handshake::Posted { post, .. } => !lanes.is_taken(post.id),
            });
        }
    }

    fn add_message(&mut self, message: &Matched, lanes: &mut Lanes) {
        let (sent, post, bytes) =
            (Point::from(message.sent), Point::from(message.posted), message.bytes.unwrap_or(0));
        if !self.probes.is_empty() {
            // A matched probe is itself the post.
            for probe in message.probed.map(Point::from).into_iter().chain([post]) {
                let end = self.probes.get(&probe.id).and_then(|&end| lanes.tie(end));
                end.into_iter().for_each(|it| it.wait_for(sent, WaitKind::LateSender));
            }
        }
        let (end, mut completion, mut is_awaited) = (End::from(message.received).tie, None, false);
        if let Some(receive) = lanes.tie(end) {
            let start = receive.from.filter(|_| bytes > EAGER_BYTES);
            completion = start.map(|id| (Point { id, time: receive.began }, end));
            is_awaited = receive.began - sent.time <= receive.time - receive.began;
            receive.count_match();
            receive.wait_for(sent, WaitKind::LateSender);
        }
        self.observer.message(message, is_awaited);
        let half = Handshake::Posted { post, completion, is_rendezvous: bytes >= RENDEZVOUS_BYTES };
        self.shake((sent.id, message.request, message.channel.receiver), half, lanes);
    }

    /// The send is given by a node of its lane, which is its start if it has no request.
    #[inline(always)]
    fn shake(&mut self, (node, request, receiver): (NodeId, u64, u32), half: Handshake, lanes: &mut Lanes) {
        use Handshake::{Completed, Posted};
        let key = (if request == 0 { !u64::from(node.index) } else { request }, receiver);
        let handshakes = &mut self.handshakes[node.lane as usize];
        match (handshakes.remove(&key), half) {
            (Some(Completed(start, end)), Posted { post, completion, is_rendezvous })
            | (Some(Posted { post, completion, is_rendezvous }), Completed(start, end)) => {
                let is_during = |it: &Tie, partner: Point| it.began < partner.time && partner.time < it.time;
                if let Some(receive) =
                    completion.and_then(|it| lanes.tie(it.1)).filter(|it| is_during(it, start))
                {
                    receive.wait_for(start, WaitKind::LateSender);
                }
                let Some(send) = lanes.tie(end) else { return };
                if let Some((other_start, _)) = completion.filter(|it| is_during(send, it.0)) {
                    send.wait_for(other_start, WaitKind::LateReceiver);
                }
                if post.time < send.time && (post.time > send.began || is_rendezvous) {
                    send.wait_for(post, WaitKind::LateReceiver);
                }
            }
            _ => drop(handshakes.insert(key, half)),
        }
    }

    fn add_collective(&mut self, instance: &Instance, lanes: &mut Lanes) {
        let parts: Vec<(Point, End)> =
            instance.parts.iter().map(|it| (it.enter.into(), it.leave.into())).collect();
        let group = instance.communicator.and_then(|id| self.timeline.communicators.get(id.0 as usize - 1));
        // Between two groups, the root has a number only in the other.
        let root_rank = instance.root.filter(|_| group.is_none_or(|group| group.remote.is_empty()));
        let root = instance.parts.iter().position(|part| Some(part.rank) == root_rank);
        let name = self.timeline.string(instance.name);
        let last_post = parts.iter().map(|(post, _)| post.time).max().unwrap_or_default();
        let did_meet = parts.iter().all(|(_, end)| end.time >= last_post);
        let role = match instance.role {
            // Kernels that were matched by name may miss each other by as much as their clocks may be wrong.
            Role::AllToAll if instance.communicator.is_none() && !did_meet => Role::Collective,
            Role::Collective if root_rank.is_some() && mpi_call::is_scatter(name) => Role::OneToAll,
            Role::Collective if root_rank.is_some() => Role::AllToOne,
            Role::Collective if did_meet => Role::AllToAll,
            role => role,
        };
        let is_whole = parts.len() == instance.size;
        for (index, (_, end)) in parts.iter().enumerate() {
            let knows_partners = match role {
                Role::OneToAll => root.is_some(),
                Role::AllToOne => is_whole || root != Some(index),
                _ => is_whole,
            };
            lanes.tie(end.tie).filter(|_| knows_partners).into_iter().for_each(Tie::count_match);
        }
        match (role, root) {
            (Role::AllToAll, _) => {
                let communicator = instance.communicator.map_or(0, |id| id.0);
                self.meet(&parts, |_| true, Some(communicator), lanes);
            }
            (Role::AllToOne, Some(root)) => self.meet(&parts, |index| index == root, None, lanes),
            (Role::OneToAll, Some(root)) => {
                for (_, (_, end)) in parts.iter().enumerate().filter(|&(index, _)| index != root) {
                    lanes
                        .tie(end.tie)
                        .into_iter()
                        .for_each(|it| it.wait_for(parts[root].0, WaitKind::Collective));
                }
            }
            _ => {}
        }
        if role == Role::AllToAll {
            return;
        }
        // Data goes along trees, and a large piece only once it is asked for. So a call that took longer than it
        // had to waited for the last rank that came before it ended.
        let mut posts: Vec<Point> = parts.iter().map(|&(post, _)| post).collect();
        posts.sort_by_key(|post| post.time);
        for (_, end) in &parts {
            let latest = posts[..posts.partition_point(|post| post.time <= end.time)].last();
            if let Some((waiter, &post)) = lanes.tie(end.tie).zip(latest)
                && (role == Role::Collective || waiter.time - waiter.ready > waiter.usual_ns)
            {
                waiter.wait_for(post, WaitKind::Collective);
            }
        }
    }

    /// The parts that `waits` picks cannot end before all have been posted.
    fn meet(
        &mut self,
        parts: &[(Point, End)],
        waits: impl Fn(usize) -> bool,
        all_of: Option<u32>,
        lanes: &mut Lanes,
    ) {
        let Some(last) = parts.iter().map(|&(post, _)| post).max_by_key(|post| (post.time, !post.id.lane))
        else {
            return;
        };
        self.meeting_count = self.meeting_count.wrapping_add(1);
        let meeting = Point { id: NodeId { lane: MEETING, index: self.meeting_count }, time: last.time };
        let mut readers = 0;
        for (_, (_, end)) in parts.iter().enumerate().filter(|&(index, _)| waits(index)) {
            let Some(waiter) = lanes.tie(end.tie) else { continue };
            if waiter.needs.last() != Some(&meeting.id) {
                waiter.need(meeting);
                readers += 1;
            }
            waiter.consider(last, WaitKind::Collective, all_of);
        }
        if readers > 0 {
            let posts = parts.iter().map(|(post, _)| post.id).collect();
            self.meetings.insert(
                meeting.id.index,
                Meeting { posts, checked: 0, time: last.time, readers, node: None },
            );
        }
    }
}
