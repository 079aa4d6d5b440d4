//! Pairs sends with receives as MPI does: in order for each communicator, sender, receiver and tag,
//! with receives in the order in which they were posted.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Moment;
use crate::{Communicator, CommunicatorId, Operation, Peer, Phase, Role};

/// The path of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    /// Where it travels.
    pub communicator: CommunicatorId,
    /// A world rank.
    pub sender: u32,
    /// A world rank.
    pub receiver: u32,
    /// Its tag.
    pub tag: u32,
}

/// What a receive asks for. `None` is a wildcard.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pattern {
    communicator: CommunicatorId,
    sender: Option<u32>,
    receiver: u32,
    tag: Option<u32>,
}

impl Pattern {
    fn of(receiver: u32, operation: &Operation) -> Pattern {
        Pattern {
            communicator: operation.communicator,
            sender: operation.peer.rank(),
            receiver,
            tag: operation.tag,
        }
    }

    fn is_wild(&self) -> bool {
        self.sender.is_none() || self.tag.is_none()
    }

    /// The patterns that a channel satisfies, the exact one first.
    fn accepting(Channel { communicator, sender, receiver, tag }: Channel) -> [Pattern; 4] {
        [(Some(sender), Some(tag)), (None, Some(tag)), (Some(sender), None), (None, None)]
            .map(|(sender, tag)| Pattern { communicator, sender, receiver, tag })
    }
}

/// The call that began an operation.
#[derive(Clone, Copy)]
pub struct Posting {
    /// Its place among the rank's operations.
    pub serial: u64,
    pub start: Moment,
    pub end_ns: i64,
    pub request: u64,
}

impl Posting {
    /// MPI promises no order between calls that two threads make at once.
    fn precedes(&self, other: &Posting) -> bool {
        self.serial < other.serial && (self.end_ns <= other.start.ns || self.start.ns == other.start.ns)
    }
}

/// A send and the receive that took it.
pub struct Matched {
    /// Its path.
    pub channel: Channel,
    /// Its size.
    pub bytes: Option<u64>,
    /// The start of the call that sent it.
    pub sent: Moment,
    /// The request of that send; zero for a blocking one.
    pub request: u64,
    /// The start of the first probe that saw it, if one did.
    pub probed: Option<Moment>,
    /// The start of the call that began its receive.
    pub posted: Moment,
    /// The end of the call that completed that.
    pub received: Moment,
}

/// One end of a message.
#[derive(Clone, Copy)]
struct Half {
    posting: Posting,
    time: Moment,
    bytes: Option<u64>,
}

/// The ends that wait on a channel, all sends or all receives. Mostly there is only the first.
struct Queue {
    role: Role,
    first: Half,
    rest: VecDeque<Half>,
}

pub struct Mailboxes {
    /// Whether more may yet be read from each rank.
    expected: Vec<bool>,
    queues: FxHashMap<Channel, Queue>,
    /// Receives that are posted and not complete, in order.
    open: FxHashMap<Pattern, VecDeque<Posting>>,
    open_wildcards: usize,
    /// Completed receives whose place in their channel depends on what an earlier one turns out to
    /// have taken. They are in order of completion, except that each is before those that it precedes.
    held: FxHashMap<Channel, VecDeque<Half>>,
    /// By the rank and serial of such an earlier one, the channels that it holds up.
    blocked: FxHashMap<(u32, u64), Vec<Channel>>,
    /// The probes that have seen a message which no receive has taken yet.
    probes: FxHashMap<Channel, Moment>,
    dropped: u64,
}

impl Mailboxes {
    pub fn new(captured: Vec<bool>) -> Mailboxes {
        let (queues, open, held, blocked, probes) = Default::default();
        Mailboxes { expected: captured, queues, open, open_wildcards: 0, held, blocked, probes, dropped: 0 }
    }

    /// Nothing more will be read from this rank, although it went on.
    pub fn retire(&mut self, rank: u32) {
        self.expected[rank as usize] = false;
    }

    pub fn send(&mut self, sender: u32, operation: &Operation, posting: Posting) -> Option<Matched> {
        let (communicator, receiver, tag) = (operation.communicator, operation.peer.rank()?, operation.tag?);
        let half = Half { posting, time: posting.start, bytes: operation.bytes };
        self.meet(Channel { communicator, sender, receiver, tag }, Role::Send, half)
    }

    pub fn post(&mut self, receiver: u32, operation: &Operation, posting: Posting) {
        if operation.peer != Peer::Nobody {
            let pattern = Pattern::of(receiver, operation);
            self.open_wildcards += usize::from(pattern.is_wild());
            self.open.entry(pattern).or_default().push_back(posting);
        }
    }

    pub fn probe(&mut self, receiver: u32, operation: &Operation, start: Moment) {
        if let Some((sender, tag)) = operation.peer.rank().zip(operation.tag) {
            let channel = Channel { communicator: operation.communicator, sender, receiver, tag };
            self.probes.entry(channel).or_insert(start);
        }
    }

    /// Completes the receive that was begun as `posted`, and took what `outcome` says.
    pub fn receive(
        &mut self,
        receiver: u32,
        posted: &Operation,
        posting: Posting,
        outcome: &Operation,
        time: Moment,
        mut found: impl FnMut(Matched),
    ) {
        let mut waiting = Vec::new();
        if posted.phase == Phase::Post
            && posted.peer != Peer::Nobody
            && let Entry::Occupied(mut open) = self.open.entry(Pattern::of(receiver, posted))
        {
            self.open_wildcards -= usize::from(open.key().is_wild());
            if let Ok(place) = open.get().binary_search_by_key(&posting.serial, |other| other.serial) {
                open.get_mut().remove(place);
            }
            if open.get().is_empty() {
                open.remove();
            }
            waiting = self.blocked.remove(&(receiver, posting.serial)).unwrap_or_default();
        }
        let own = outcome.peer.rank().zip(outcome.tag).map(|(sender, tag)| {
            let channel = Channel { communicator: posted.communicator, sender, receiver, tag };
            (channel, Half { posting, time, bytes: outcome.bytes })
        });
        if let Some((channel, half)) = own {
            if let Some(held) = self.held.get_mut(&channel) {
                let unordered =
                    held.iter().enumerate().rev().take_while(|(_, it)| !it.posting.precedes(&posting));
                let first =
                    unordered.filter(|(_, it)| posting.precedes(&it.posting)).map(|(place, _)| place).min();
                held.insert(first.unwrap_or(held.len()), half);
            } else if self.blocker(channel, &half).is_some() {
                self.held.insert(channel, [half].into());
                waiting.push(channel);
            } else {
                self.meet(channel, Role::Receive, half).into_iter().for_each(&mut found);
            }
        }
        for channel in waiting {
            let Some(mut held) = self.held.remove(&channel) else { continue };
            while let Some(half) = held.pop_front() {
                if let Some(open) = self.blocker(channel, &half) {
                    held.push_front(half);
                    self.held.insert(channel, held);
                    self.blocked.entry((receiver, open.serial)).or_default().push(channel);
                    break;
                }
                self.meet(channel, Role::Receive, half).into_iter().for_each(&mut found);
            }
        }
    }

    fn blocker(&self, channel: Channel, half: &Half) -> Option<Posting> {
        self.earliest_open(channel).filter(|open| open.precedes(&half.posting))
    }

    fn earliest_open(&self, channel: Channel) -> Option<Posting> {
        let patterns =
            Pattern::accepting(channel).into_iter().take(if self.open_wildcards > 0 { 4 } else { 1 });
        patterns
            .filter_map(|pattern| self.open.get(&pattern)?.front().copied())
            .min_by_key(|open| open.serial)
    }

    fn meet(&mut self, channel: Channel, role: Role, half: Half) -> Option<Matched> {
        let partner = if role == Role::Send { channel.receiver } else { channel.sender };
        let may_come = self.expects(partner) && channel.communicator != CommunicatorId(0);
        match self.queues.entry(channel) {
            Entry::Occupied(mut queue) if queue.get().role != role => {
                let other = match queue.get_mut().rest.pop_front() {
                    Some(next) => std::mem::replace(&mut queue.get_mut().first, next),
                    None => queue.remove().first,
                };
                let (send, receive) = if role == Role::Send { (half, other) } else { (other, half) };
                let is_earlier = |probe: &Moment| probe.ns <= receive.posting.start.ns;
                let has_probe = !self.probes.is_empty() && self.probes.get(&channel).is_some_and(is_earlier);
                return Some(Matched {
                    channel,
                    bytes: send.bytes.or(receive.bytes),
                    sent: send.time,
                    request: send.posting.request,
                    probed: has_probe.then(|| self.probes.remove(&channel)).flatten(),
                    posted: receive.posting.start,
                    received: receive.time,
                });
            }
            _ if !may_come => self.dropped += 1,
            Entry::Occupied(mut queue) => queue.get_mut().rest.push_back(half),
            Entry::Vacant(place) => drop(place.insert(Queue { role, first: half, rest: VecDeque::new() })),
        }
        None
    }

    fn expects(&self, rank: u32) -> bool {
        self.expected.get(rank as usize) == Some(&true)
    }

    pub fn unmatched(&self) -> u64 {
        let queued: usize = self.queues.values().map(|queue| 1 + queue.rest.len()).sum();
        self.dropped + (queued + self.held.values().map(VecDeque::len).sum::<usize>()) as u64
    }

    /// What is still in flight after the sweep.
    pub fn leftovers(&self) -> Leftovers<'_> {
        let mut sent: FxHashMap<Pattern, i64> = FxHashMap::default();
        let sends = self.queues.iter().filter(|(_, queue)| queue.role == Role::Send);
        let sends = sends.map(|(&channel, queue)| (channel, 1 + queue.rest.len() as i64));
        for (channel, count) in
            sends.chain(self.held.iter().map(|(&channel, held)| (channel, -(held.len() as i64))))
        {
            Pattern::accepting(channel)
                .into_iter()
                .for_each(|pattern| *sent.entry(pattern).or_default() += count);
        }
        Leftovers { mailboxes: self, sent }
    }
}

pub struct Leftovers<'a> {
    mailboxes: &'a Mailboxes,
    /// How many messages that no completed receive took would satisfy each pattern.
    sent: FxHashMap<Pattern, i64>,
}

impl Leftovers<'_> {
    /// The ranks that an unfinished send, receive or probe waits for; `None` if that is not known.
    pub fn awaited(
        &self,
        rank: u32,
        operation: &Operation,
        posting: Posting,
        among: &Communicator,
    ) -> Option<Vec<u32>> {
        let mailboxes = self.mailboxes;
        let partners: Vec<u32> = match operation.peer {
            Peer::Nobody => return None,
            Peer::Rank(peer) => vec![peer],
            Peer::Any => {
                among.members.iter().chain(among.remote.iter()).filter(|&other| other != rank).collect()
            }
        };
        let has_arrived = match operation.role {
            Role::Send => {
                let channel = Channel {
                    communicator: among.id,
                    sender: rank,
                    receiver: partners[0],
                    tag: operation.tag?,
                };
                let is_queued = mailboxes.queues.get(&channel).is_some_and(|queue| queue.role == Role::Send);
                !is_queued || mailboxes.earliest_open(channel).is_some()
            }
            Role::Receive | Role::Probe => {
                let pattern = Pattern::of(rank, operation);
                let ahead = mailboxes
                    .open
                    .get(&pattern)
                    .into_iter()
                    .flatten()
                    .filter(|it| it.serial < posting.serial);
                self.sent.get(&pattern).is_some_and(|&sent| sent > ahead.count() as i64)
            }
            _ => return None,
        };
        partners
            .iter()
            .all(|&partner| mailboxes.expects(partner))
            .then(|| if has_arrived { Vec::new() } else { partners })
    }
}
