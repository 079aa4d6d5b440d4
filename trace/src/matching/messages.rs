//! Pairs sends with receives as MPI does: in order for each communicator, sender, receiver and tag,
//! with receives in the order in which they were posted.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::{Moment, is_set};
use crate::{Communicator, CommunicatorId, Operation, Peer, Role};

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
    /// The same for all operations of one call, such as `MPI_Startall`.
    pub call: u64,
    pub start: Moment,
    pub end_ns: i64,
}

impl Posting {
    /// MPI promises no order between calls that two threads make at once.
    fn precedes(&self, other: &Posting) -> bool {
        self.serial < other.serial && (self.end_ns <= other.start.ns || self.call == other.call)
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

/// Where a receive that was posted is listed until it completes.
#[derive(Clone, Copy)]
pub enum Listed {
    Nowhere,
    OnPath(u32),
    /// With the sender and the tag that it asks for.
    Wild(Option<u32>, Option<u32>),
}

/// A receive that has completed.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub posting: Posting,
    pub listed: Listed,
    pub communicator: CommunicatorId,
    /// The sender and the tag of what it took.
    pub source: Option<(u32, u32)>,
    pub bytes: Option<u64>,
    /// If not zero, it stands for so many receives whose times are not known.
    pub lost: u64,
}

/// One end of a message.
#[derive(Clone, Copy)]
struct Half {
    start: Moment,
    /// The end of a receive. A send has its request for a mark.
    end: Moment,
    bytes: Option<u64>,
    /// If not zero, it stands for so many ends that only keep their places in the order.
    lost: u64,
}

/// What is under way on a channel. Most are used again and again, so they keep their queues.
struct Path {
    channel: Channel,
    /// The ends that wait for a partner, which are all sends or all receives.
    waiting: VecDeque<Half>,
    has_sends: bool,
    /// Receives that ask for exactly this channel and are not complete, in order.
    open: VecDeque<Posting>,
    /// Completed receives whose place in the channel depends on what an earlier one turns out to
    /// have taken. They are in order of completion, except that each is before those that it precedes.
    held: VecDeque<(Posting, Half)>,
}

pub struct Mailboxes {
    /// Whether more may yet be read from each rank.
    expected: Vec<bool>,
    paths: Vec<Path>,
    numbers: FxHashMap<Channel, u32>,
    spare: Vec<u32>,
    /// With this many paths, those with nothing under way are given up. A tag may be used only once.
    crowded: usize,
    /// Receives with a wildcard that are posted and not complete, in order.
    wild: FxHashMap<Pattern, VecDeque<Posting>>,
    /// By the rank and serial of an open receive, the paths whose held receives it holds up.
    blocked: FxHashMap<(u32, u64), Vec<u32>>,
    /// The probes that have seen a message which no receive has taken yet.
    probes: FxHashMap<Channel, Moment>,
    /// By communicator, sender and receiver, the tags whose order is no longer known.
    uncounted: FxHashMap<(CommunicatorId, u32, u32), RangeInclusive<u32>>,
    dropped: u64,
}

impl Mailboxes {
    pub fn new(expected: Vec<bool>) -> Mailboxes {
        let (paths, numbers, spare, wild, blocked, probes, uncounted) = Default::default();
        let crowded = 4096 + 32 * expected.len();
        Mailboxes { expected, paths, numbers, spare, crowded, wild, blocked, probes, uncounted, dropped: 0 }
    }

    /// Nothing more will be read from this rank, although it went on.
    pub fn retire(&mut self, rank: u32) {
        self.expected[rank as usize] = false;
    }

    /// Messages with tags from the channel's to `last_tag` were lost, and it is not known how many of each.
    pub fn lose_count(&mut self, Channel { communicator, sender, receiver, tag }: Channel, last_tag: u32) {
        let tags = self.uncounted.entry((communicator, sender, receiver)).or_insert(tag..=last_tag);
        *tags = tag.min(*tags.start())..=last_tag.max(*tags.end());
    }

    /// `lost` is as in a [`Receipt`].
    #[inline]
    pub fn send(
        &mut self,
        sender: u32,
        operation: &Operation,
        start: Moment,
        lost: u64,
        found: impl FnOnce(Matched),
    ) {
        if let Some((receiver, tag)) = operation.peer.rank().zip(operation.tag) {
            let path = self.path(Channel { communicator: operation.communicator, sender, receiver, tag });
            let half =
                Half { start, end: Moment { ns: 0, mark: operation.request }, bytes: operation.bytes, lost };
            self.meet(path, true, half, found);
        }
    }

    #[inline]
    pub fn post(&mut self, receiver: u32, operation: &Operation, posting: Posting) -> Listed {
        match (operation.peer, operation.tag) {
            (Peer::Nobody, _) => Listed::Nowhere,
            (Peer::Rank(sender), Some(tag)) => {
                let path = self.path(Channel { communicator: operation.communicator, sender, receiver, tag });
                push(&mut self.paths[path as usize].open, posting);
                Listed::OnPath(path)
            }
            (peer, tag) => {
                self.wild.entry(Pattern::of(receiver, operation)).or_default().push_back(posting);
                Listed::Wild(peer.rank(), tag)
            }
        }
    }

    pub fn probe(&mut self, receiver: u32, operation: &Operation, start: Moment) {
        if let Some((sender, tag)) = operation.peer.rank().zip(operation.tag) {
            let channel = Channel { communicator: operation.communicator, sender, receiver, tag };
            self.probes.entry(channel).or_insert(start);
        }
    }

    #[inline]
    pub fn receive(&mut self, receiver: u32, receipt: &Receipt, end: Moment, mut found: impl FnMut(Matched)) {
        let &Receipt { posting, listed, communicator, source, bytes, lost } = receipt;
        match listed {
            Listed::Nowhere => {}
            Listed::OnPath(path) => strike_off(&mut self.paths[path as usize].open, posting),
            Listed::Wild(sender, tag) => {
                if let Entry::Occupied(mut open) =
                    self.wild.entry(Pattern { communicator, sender, receiver, tag })
                {
                    strike_off(open.get_mut(), posting);
                    if open.get().is_empty() {
                        open.remove();
                    }
                }
            }
        }
        let mut newly_held = None;
        if let Some((sender, tag)) = source {
            let channel = Channel { communicator, sender, receiver, tag };
            let path = match listed {
                Listed::OnPath(path) if self.paths[path as usize].channel == channel => path,
                _ => self.path(channel),
            };
            let half = Half { start: posting.start, end, bytes, lost };
            if self.paths[path as usize].held.is_empty() && self.blocker(path, &posting).is_none() {
                self.meet(path, false, half, &mut found);
            } else {
                newly_held = self.hold(path, posting, half);
            }
        }
        if newly_held.is_some() || !self.blocked.is_empty() {
            let freed = self.blocked.remove(&(receiver, posting.serial)).unwrap_or_default();
            freed.into_iter().chain(newly_held).for_each(|path| self.release(path, &mut found));
        }
    }

    /// Returns the path if nothing was held on it before.
    fn hold(&mut self, path: u32, posting: Posting, half: Half) -> Option<u32> {
        let held = &mut self.paths[path as usize].held;
        let unordered = held.iter().enumerate().rev().take_while(|(_, it)| !it.0.precedes(&posting));
        let first = unordered.filter(|(_, it)| posting.precedes(&it.0)).map(|(place, _)| place).min();
        held.insert(first.unwrap_or(held.len()), (posting, half));
        (held.len() == 1).then_some(path)
    }

    /// Lets a path's held receives go, up to one that is still held up.
    fn release(&mut self, path: u32, found: &mut dyn FnMut(Matched)) {
        while let Some(&(posting, half)) = self.paths[path as usize].held.front() {
            if let Some(open) = self.blocker(path, &posting) {
                let receiver = self.paths[path as usize].channel.receiver;
                return self.blocked.entry((receiver, open.serial)).or_default().push(path);
            }
            self.paths[path as usize].held.pop_front();
            self.meet(path, false, half, &mut *found);
        }
    }

    #[inline]
    fn blocker(&self, path: u32, posting: &Posting) -> Option<&Posting> {
        self.earliest_open(&self.paths[path as usize]).filter(|open| open.precedes(posting))
    }

    #[inline]
    fn earliest_open<'a>(&'a self, path: &'a Path) -> Option<&'a Posting> {
        if self.wild.is_empty() {
            return path.open.front();
        }
        let patterns = Pattern::accepting(path.channel);
        let wild = patterns[1..].iter().filter_map(|pattern| self.wild.get(pattern)?.front());
        wild.chain(path.open.front()).min_by_key(|open| open.serial)
    }

    #[inline(always)]
    fn meet(&mut self, path: u32, is_send: bool, mut half: Half, found: impl FnOnce(Matched)) {
        let path = &mut self.paths[path as usize];
        let channel = path.channel;
        if !self.uncounted.is_empty()
            && let Some(tags) = self.uncounted.get(&(channel.communicator, channel.sender, channel.receiver))
            && tags.contains(&channel.tag)
        {
            self.dropped += u64::from(half.lost == 0);
            return;
        }
        while path.has_sends != is_send
            && let Some(other) = path.waiting.front_mut().filter(|other| other.lost | half.lost != 0)
        {
            self.dropped += u64::from(half.lost == 0 || other.lost == 0);
            let count = half.count().min(other.count());
            if !other.take(count) {
                path.waiting.pop_front();
            }
            if !half.take(count) {
                return;
            }
        }
        let other = if path.has_sends == is_send { None } else { path.waiting.pop_front() };
        let Some(other) = other else {
            let partner = if is_send { channel.receiver } else { channel.sender };
            if is_set(&self.expected, partner) && channel.communicator != CommunicatorId(0) {
                path.has_sends = is_send;
                push(&mut path.waiting, half);
            } else {
                self.dropped += u64::from(half.lost == 0);
            }
            return;
        };
        let (send, receive) = if is_send { (half, other) } else { (other, half) };
        let is_earlier = |probe: &Moment| probe.ns <= receive.start.ns;
        let has_probe = !self.probes.is_empty() && self.probes.get(&channel).is_some_and(is_earlier);
        found(Matched {
            channel,
            bytes: send.bytes.or(receive.bytes),
            sent: send.start,
            request: send.end.mark,
            probed: has_probe.then(|| self.probes.remove(&channel)).flatten(),
            posted: receive.start,
            received: receive.end,
        });
    }

    #[inline]
    fn path(&mut self, channel: Channel) -> u32 {
        self.numbers.get(&channel).copied().unwrap_or_else(|| self.new_path(channel))
    }

    #[inline(never)]
    fn new_path(&mut self, channel: Channel) -> u32 {
        if self.numbers.len() >= self.crowded {
            self.numbers.retain(|_, &mut number| {
                let path = &self.paths[number as usize];
                let is_idle = path.waiting.is_empty() && path.open.is_empty() && path.held.is_empty();
                self.spare.extend(is_idle.then_some(number));
                !is_idle
            });
            self.crowded = self.crowded.max(2 * self.numbers.len());
        }
        let number = self.spare.pop().unwrap_or_else(|| {
            let (waiting, has_sends, open, held) = Default::default();
            self.paths.push(Path { channel, waiting, has_sends, open, held });
            self.paths.len() as u32 - 1
        });
        self.paths[number as usize].channel = channel;
        self.numbers.insert(channel, number);
        number
    }

    pub fn unmatched(&self) -> u64 {
        let ends =
            self.paths.iter().flat_map(|path| path.waiting.iter().chain(path.held.iter().map(|it| &it.1)));
        self.dropped + ends.filter(|half| half.lost == 0).count() as u64
    }

    /// What is still in flight after the sweep.
    pub fn leftovers(&self) -> Leftovers<'_> {
        let mut sent: FxHashMap<Pattern, i64> = FxHashMap::default();
        for path in &self.paths {
            let count = path.sends() as i64 - path.held.iter().map(|it| it.1.count()).sum::<u64>() as i64;
            for pattern in Pattern::accepting(path.channel).into_iter().filter(|_| count != 0) {
                *sent.entry(pattern).or_default() += count;
            }
        }
        Leftovers { mailboxes: self, sent }
    }

    fn find(&self, Pattern { communicator, sender, receiver, tag }: Pattern) -> Option<&Path> {
        let number = self.numbers.get(&Channel { communicator, sender: sender?, receiver, tag: tag? })?;
        Some(&self.paths[*number as usize])
    }
}

impl Half {
    fn count(&self) -> u64 {
        self.lost.max(1)
    }

    /// Uses up so many of the ends that it stands for, and returns whether any are left.
    fn take(&mut self, count: u64) -> bool {
        self.lost = self.count() - count;
        self.lost > 0
    }
}

impl Path {
    fn sends(&self) -> u64 {
        if self.has_sends { self.waiting.iter().map(Half::count).fold(0, u64::saturating_add) } else { 0 }
    }
}

/// Where all ranks write to all, there are millions of queues that never hold more than one.
#[inline(always)]
fn push<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.capacity() == 0 {
        queue.reserve_exact(1);
    }
    queue.push_back(item);
}

#[inline]
fn strike_off(open: &mut VecDeque<Posting>, posting: Posting) {
    if open.front().is_some_and(|first| first.serial == posting.serial) {
        open.pop_front();
    } else if let Ok(place) = open.binary_search_by_key(&posting.serial, |other| other.serial) {
        open.remove(place);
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
                let (sender, tag) = (Some(rank), Some(operation.tag?));
                let path =
                    mailboxes.find(Pattern { communicator: among.id, sender, receiver: partners[0], tag });
                path.is_none_or(|path| path.sends() == 0 || mailboxes.earliest_open(path).is_some())
            }
            Role::Receive | Role::Probe => {
                let pattern = Pattern::of(rank, operation);
                let open = mailboxes.find(pattern).map(|path| &path.open).or(mailboxes.wild.get(&pattern));
                let ahead = open.into_iter().flatten().filter(|it| it.serial < posting.serial);
                self.sent.get(&pattern).is_some_and(|&sent| sent > ahead.count() as i64)
            }
            _ => return None,
        };
        partners
            .iter()
            .all(|&partner| is_set(&mailboxes.expected, partner))
            .then(|| if has_arrived { Vec::new() } else { partners })
    }
}
