//! Ties the end of each call to the posts of its partners, and works out which it waited for.

use rankscope_trace::matching::{Instance, Library, Match, Matched, Matcher, Party};
use rankscope_trace::{Event, Phase, Role, RunTime, Timeline, Track};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lane::{Draft, Lanes, Point};
use super::{NodeId, Wait};
use crate::WaitKind;
use crate::vocabulary::{self, Meaning};

/// No MPI library sends a message of this size before its receive is posted.
const RENDEZVOUS_BYTES: u64 = 256 << 10;
/// Every library sends a smaller one at once. A larger one may move only while both ends are in MPI.
const EAGER_BYTES: u64 = 1 << 10;

/// Is told of every match while the graph is built.
pub trait Observer {
    fn message(&mut self, message: &Matched);
    fn collective(&mut self, library: Library, instance: &Instance);
}

/// The posts of all members of a collective, which many of them need.
pub struct Meeting {
    pub posts: Vec<NodeId>,
    pub time: RunTime,
    /// How many nodes that need it are not on the tape yet.
    pub readers: usize,
    /// Its own node, once that is.
    pub node: Option<NodeId>,
}

/// In a draft's `needs`, this lane stands for the meeting with the index as its key.
pub const MEETING: u32 = u32::MAX;

/// What a call has to be tied to when it ends.
#[derive(Default)]
pub struct Expected {
    unmatched: Option<(u32, WaitKind)>,
    is_blind: Option<WaitKind>,
    /// The request and receiver of each send that it completes.
    sends: SmallVec<[(u64, u32); 1]>,
}

/// A send: its rank's place, its request or else its first node, and its receiver.
type SendKey = (u32, u64, u32);

/// Either of these may be read first.
enum Handshake {
    /// The start and end of the call that completed the send.
    Completed(Point, NodeId),
    /// The receive's post, and the same two for the call that completed it.
    Posted { post: Point, completion: Option<(Point, NodeId)>, bytes: u64 },
}

pub struct Links<'a> {
    timeline: &'a Timeline,
    observer: &'a mut dyn Observer,
    /// By library and world rank.
    has_data: [Vec<bool>; 2],
    handshakes: FxHashMap<SendKey, Handshake>,
    pub meetings: FxHashMap<u32, Meeting>,
    meeting_count: u32,
    /// The start and end of each `MPI_Finalize`.
    finalizes: Vec<(Point, Point)>,
}

impl<'a> Links<'a> {
    pub fn new(
        timeline: &'a Timeline,
        size: u32,
        parties: &[Party],
        observer: &'a mut dyn Observer,
    ) -> Links<'a> {
        let has_data = [Library::Mpi, Library::Nccl].map(|library| {
            let mut has_data = vec![false; size as usize];
            for party in parties.iter().filter(|party| party.rank < size) {
                has_data[party.rank as usize] = party.uses(library);
            }
            has_data
        });
        let (handshakes, meetings, finalizes) = Default::default();
        Links { timeline, observer, has_data, handshakes, meetings, meeting_count: 0, finalizes }
    }

    #[inline]
    pub fn expect(&self, matcher: &Matcher, track: &Track, event: &Event) -> Expected {
        let mut expected = Expected::default();
        let Some(library) = Library::of(track) else { return expected };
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
                expected.unmatched.get_or_insert((0, kind)).0 += 1;
            }
        }
        expected
    }

    /// Notes the end of an MPI call.
    #[inline]
    pub fn returned(&mut self, meaning: Meaning, start: Point, end: Point, lanes: &mut Lanes) {
        match meaning {
            Meaning::Finalize => self.finalizes.push((start, end)),
            Meaning::Probe => lanes.get(start.id).into_iter().for_each(|it| it.probe_end = Some(end.id)),
            _ => {}
        }
    }

    /// Notes the end of a call or a kernel, before any match that it completes.
    #[inline]
    pub fn complete(&mut self, expected: Expected, start: Point, end: Point, lanes: &mut Lanes) {
        if let Some(draft) = lanes.get(end.id) {
            (draft.unmatched, draft.is_blind) = (expected.unmatched, expected.is_blind);
        }
        for (request, receiver) in expected.sends {
            self.shake(send_key(start.id, request, receiver), Handshake::Completed(start, end.id), lanes);
        }
    }

    pub fn add(&mut self, found: Match, lanes: &mut Lanes) {
        match found {
            Match::Message(_, message) => self.add_message(&message, lanes),
            Match::Collective(library, instance) => {
                self.observer.collective(library, &instance);
                self.add_collective(&instance, lanes);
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

    /// Forgets the sends whose end is on the tape and that no receive has taken.
    pub fn forget_written(&mut self, lanes: &Lanes) {
        self.handshakes.retain(|_, half| match half {
            Handshake::Completed(_, end) => !lanes.is_written(*end),
            Handshake::Posted { post, .. } => !lanes.is_written(post.id),
        });
    }

    fn add_message(&mut self, message: &Matched, lanes: &mut Lanes) {
        self.observer.message(message);
        let (sent, post, bytes) =
            (Point::from(message.sent), Point::from(message.posted), message.bytes.unwrap_or(0));
        // A matched probe is itself the post.
        let probes = message.probed.map(Point::from).into_iter().chain([post]);
        let probes: SmallVec<[NodeId; 2]> = probes.filter_map(|it| lanes.get(it.id)?.probe_end).collect();
        for probe in probes {
            lanes.get(probe).into_iter().for_each(|it| tie(it, sent, WaitKind::LateSender));
        }
        let mut completion = None;
        if let Some(draft) = lanes.get(Point::from(message.received).id) {
            completion = draft.node.from.map(|id| (Point { id, time: draft.node.began }, draft.node.id));
            count_match(draft);
            tie(draft, sent, WaitKind::LateSender);
        }
        let key = send_key(sent.id, message.request, message.channel.receiver);
        self.shake(key, Handshake::Posted { post, completion, bytes }, lanes);
    }

    fn shake(&mut self, key: SendKey, half: Handshake, lanes: &mut Lanes) {
        use Handshake::{Completed, Posted};
        match (self.handshakes.remove(&key), half) {
            (Some(Completed(start, end)), Posted { post, completion, bytes })
            | (Some(Posted { post, completion, bytes }), Completed(start, end)) => {
                if let Some((other_start, other_end)) = completion.filter(|_| bytes > EAGER_BYTES) {
                    for (end, partner, kind) in
                        [(other_end, start, WaitKind::LateSender), (end, other_start, WaitKind::LateReceiver)]
                    {
                        let is_during =
                            |it: &&mut Draft| it.node.began < partner.time && partner.time < it.node.time;
                        lanes.get(end).filter(is_during).into_iter().for_each(|it| tie(it, partner, kind));
                    }
                }
                let Some(draft) = lanes.get(end) else { return };
                if post.time < draft.node.time && (post.time > draft.node.began || bytes >= RENDEZVOUS_BYTES)
                {
                    tie(draft, post, WaitKind::LateReceiver);
                }
            }
            (_, half) => drop(self.handshakes.insert(key, half)),
        }
    }

    fn add_collective(&mut self, instance: &Instance, lanes: &mut Lanes) {
        let parts: Vec<(Point, Point)> =
            instance.parts.iter().map(|it| (it.enter.into(), it.leave.into())).collect();
        let root = instance.parts.iter().position(|part| Some(part.rank) == instance.root);
        let name = self.timeline.string(instance.name);
        let last_post = parts.iter().map(|(post, _)| post.time).max().unwrap_or_default();
        let did_meet = parts.iter().all(|(_, end)| end.time >= last_post);
        let role = match instance.role {
            // Kernels that were matched by name may have had nothing to do with each other.
            Role::AllToAll if instance.communicator.is_none() && !did_meet => Role::Collective,
            Role::Collective if instance.root.is_some() && name.contains("catter") => Role::OneToAll,
            Role::Collective if instance.root.is_some() => Role::AllToOne,
            Role::Collective if did_meet || vocabulary::creates_communicator(name) => Role::AllToAll,
            role => role,
        };
        let is_whole = parts.len() == instance.size;
        for (index, draft) in parts.iter().enumerate().map(|(index, (_, end))| (index, end.id)) {
            let knows_partners = match role {
                Role::OneToAll => root.is_some(),
                Role::AllToOne => is_whole || root != Some(index),
                _ => is_whole,
            };
            lanes.get(draft).filter(|_| knows_partners).into_iter().for_each(count_match);
        }
        match (role, root) {
            (Role::AllToAll, _) => {
                let communicator = instance.communicator.map_or(0, |id| id.0);
                self.meet(&parts, |_| true, Some(communicator), lanes);
            }
            (Role::AllToOne, Some(root)) => self.meet(&parts, |index| index == root, None, lanes),
            (Role::OneToAll, Some(root)) => {
                for (_, (_, end)) in parts.iter().enumerate().filter(|&(index, _)| index != root) {
                    lanes.get(end.id).into_iter().for_each(|it| tie(it, parts[root].0, WaitKind::Collective));
                }
            }
            (Role::Collective, _) => {
                // Nobody waited for a rank that came after it had left.
                let mut posts: Vec<Point> = parts.iter().map(|&(post, _)| post).collect();
                posts.sort_by_key(|post| post.time);
                for (_, end) in &parts {
                    let latest = posts[..posts.partition_point(|post| post.time <= end.time)].last();
                    if let Some((draft, &post)) = lanes.get(end.id).zip(latest) {
                        tie(draft, post, WaitKind::Collective);
                    }
                }
            }
            _ => {}
        }
    }

    /// The parts that `waits` picks cannot end before all have been posted.
    fn meet(
        &mut self,
        parts: &[(Point, Point)],
        waits: impl Fn(usize) -> bool,
        all_of: Option<u32>,
        lanes: &mut Lanes,
    ) {
        let Some(last) = parts.iter().map(|&(post, _)| post).max_by_key(|post| post.time) else { return };
        self.meeting_count = self.meeting_count.wrapping_add(1);
        let meeting = Point { id: NodeId { lane: MEETING, index: self.meeting_count }, time: last.time };
        let mut readers = 0;
        for (_, (_, end)) in parts.iter().enumerate().filter(|&(index, _)| waits(index)) {
            let Some(draft) = lanes.get(end.id) else { continue };
            if draft.node.needs.last() != Some(&meeting.id) {
                draft.need(meeting);
                readers += 1;
            }
            consider(draft, last, WaitKind::Collective, all_of);
        }
        if readers > 0 {
            let posts = parts.iter().map(|(post, _)| post.id).collect();
            self.meetings.insert(meeting.id.index, Meeting { posts, time: last.time, readers, node: None });
        }
    }
}

fn send_key(start: NodeId, request: u64, receiver: u32) -> SendKey {
    (start.lane, if request == 0 { !u64::from(start.index) } else { request }, receiver)
}

fn count_match(draft: &mut Draft) {
    draft.unmatched = draft.unmatched.filter(|&(count, _)| count > 1).map(|(count, kind)| (count - 1, kind));
}

fn tie(draft: &mut Draft, post: Point, kind: WaitKind) {
    draft.need(post);
    if post.time > draft.node.began {
        consider(draft, post, kind, None);
    }
}

/// A call that completes several operations is charged once, to its latest partner.
fn consider(draft: &mut Draft, post: Point, kind: WaitKind, meeting: Option<u32>) {
    let rank = |until: RunTime, kind| (until, kind == WaitKind::LateSender);
    if draft.node.wait.is_none_or(|known| rank(post.time, kind) > rank(known.until, known.kind)) {
        draft.node.wait = Some(Wait { cause: Some(post.id), until: post.time, meeting, ..Wait::none(kind) });
    }
}

impl Wait {
    pub(super) fn none(kind: WaitKind) -> Wait {
        let (cause, until, known_ns, unknown_ns, counted_ns, meeting) = Default::default();
        Wait { kind, cause, until, known_ns, unknown_ns, counted_ns, meeting }
    }
}
