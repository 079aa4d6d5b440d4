//! Gathers the parts of each collective. They match in order for each communicator.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Moment, is_set};
use crate::{Communicator, CommunicatorId, Event, Operation, Role, StringId};

/// One collective, over the members that were captured.
pub struct Instance {
    /// The call or kernel of the first to be read.
    pub name: StringId,
    /// Its details.
    pub details: StringId,
    /// Where it happens; `None` if it was inferred from the names of kernels.
    pub communicator: Option<CommunicatorId>,
    /// How many members that has, captured or not.
    pub size: usize,
    /// The order that it is known to guarantee.
    pub role: Role,
    /// The world rank of its root.
    pub root: Option<u32>,
    /// The most that any rank moved.
    pub bytes: Option<u64>,
    /// One for each captured member.
    pub parts: Vec<Part>,
    /// How many of them have left.
    pub(crate) left: usize,
}

/// One member's stay in a collective.
#[derive(Clone, Copy)]
pub struct Part {
    /// Its world rank.
    pub rank: u32,
    /// The start of the call that began it.
    pub enter: Moment,
    /// The end of the call that completed it.
    pub leave: Moment,
}

/// Finds a part again.
#[derive(Clone, Copy)]
pub struct Ticket {
    communicator: CommunicatorId,
    /// Its collective's place in the communicator's order.
    order: u64,
    /// Its own place in the instance.
    part: usize,
}

/// One who takes part in a communicator's collectives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Member {
    pub rank: u32,
    /// The GPU, if it is a kernel that takes part.
    pub device: Option<u32>,
}

#[derive(Default)]
struct Progress {
    /// How many members were captured.
    captured: usize,
    /// Whether one of them has lost count.
    is_retired: bool,
    /// How many each member has entered.
    entered: FxHashMap<Member, u64>,
    /// The places in the order that some member has lost, from the first of each run to after its last.
    lost: BTreeMap<u64, u64>,
}

impl Progress {
    #[inline]
    fn is_lost(&self, place: u64) -> bool {
        !self.lost.is_empty() && self.lost.range(..=place).next_back().is_some_and(|(_, &end)| place < end)
    }

    fn lose(&mut self, mut first: u64, mut end: u64) {
        while let Some((&other_first, &other_end)) =
            self.lost.range(..=end).next_back().filter(|it| *it.1 >= first)
        {
            self.lost.remove(&other_first);
            (first, end) = (first.min(other_first), end.max(other_end));
        }
        self.lost.insert(first, end);
    }
}

pub struct Collectives<'a> {
    communicators: &'a [Communicator],
    /// Stands for any number above theirs.
    everybody: Communicator,
    captured: Vec<bool>,
    retired: Vec<bool>,
    progress: FxHashMap<CommunicatorId, Progress>,
    open: FxHashMap<(CommunicatorId, u64), Instance>,
    dropped: u64,
}

impl<'a> Collectives<'a> {
    pub fn new(communicators: &'a [Communicator], everybody: Communicator, captured: Vec<bool>) -> Self {
        let (retired, progress, open) = (vec![false; captured.len()], Default::default(), Default::default());
        Collectives { communicators, everybody, captured, retired, progress, open, dropped: 0 }
    }

    /// A rank's count of collectives is unknown from here on.
    pub fn retire(&mut self, rank: u32) {
        self.retired[rank as usize] = true;
        let mut progress = std::mem::take(&mut self.progress);
        for (&id, progress) in progress.iter_mut().filter(|(_, it)| !it.is_retired) {
            progress.is_retired = self.members(id).any(|member| member == rank);
        }
        self.progress = progress;
    }

    pub fn enter<Time>(
        &mut self,
        member: Member,
        event: &Event<Time>,
        operation: &Operation,
        at: Moment,
    ) -> Option<Ticket> {
        let (id, size) = (operation.communicator, self.size(operation.communicator));
        let is_inter = !self.communicator(id)?.remote.is_empty();
        let key = (id, self.advance(member, id, 1)?);
        let progress = &self.progress[&id];
        if progress.is_lost(key.1) || progress.is_retired && !self.open.contains_key(&key) {
            self.dropped += 1;
            return None;
        }
        let (role, root) = (operation.role, operation.peer.rank());
        let instance = self.open.entry(key).or_insert_with(|| Instance {
            name: event.name,
            details: event.details,
            communicator: (id.0 as usize <= self.communicators.len()).then_some(id),
            size,
            role,
            root,
            bytes: None,
            parts: Vec::with_capacity(progress.captured),
            left: 0,
        });
        // A group's kernel may be named after any of its operations.
        let is_same_call = instance.name == event.name || member.device.is_some();
        if (instance.role, instance.root) != (role, root) || !is_same_call || is_inter {
            instance.role = Role::Collective;
        }
        if is_inter {
            // Only the other group names the root: its own says `MPI_ROOT` or `MPI_PROC_NULL`.
            instance.root = instance.root.or(root);
        }
        instance.bytes = instance.bytes.max(operation.bytes);
        instance.parts.push(Part { rank: member.rank, enter: at, leave: at });
        Some(Ticket { communicator: id, order: key.1, part: instance.parts.len() - 1 })
    }

    /// Counts so many more collectives for a member, and returns the place of the first. `None` if nobody else was captured.
    #[inline]
    fn advance(&mut self, member: Member, id: CommunicatorId, count: u64) -> Option<u64> {
        if !self.progress.contains_key(&id) {
            let captured = self.members(id).filter(|&member| is_set(&self.captured, member)).count();
            let is_retired = self.members(id).any(|member| is_set(&self.retired, member));
            self.progress.insert(id, Progress { captured, is_retired, ..Progress::default() });
        }
        let entered =
            self.progress.get_mut(&id).filter(|it| it.captured > 1)?.entered.entry(member).or_default();
        Some(std::mem::replace(entered, entered.saturating_add(count)))
    }

    /// A member has entered so many collectives at times that are not known.
    pub fn skip(&mut self, member: Member, id: CommunicatorId, count: u64) {
        if let Some(first) = self.advance(member, id, count) {
            self.lose(id, first, first.saturating_add(count));
        }
    }

    /// A member has left a collective at a time that is not known.
    pub fn abandon(&mut self, Ticket { communicator: id, order: place, .. }: Ticket) {
        self.lose(id, place, place.saturating_add(1));
    }

    fn lose(&mut self, id: CommunicatorId, first: u64, end: u64) {
        self.progress.entry(id).and_modify(|progress| progress.lose(first, end));
        let lost: Vec<Instance> = match end - first {
            1 => self.open.remove(&(id, first)).into_iter().collect(),
            _ => self
                .open
                .extract_if(|key, _| key.0 == id && (first..end).contains(&key.1))
                .map(|it| it.1)
                .collect(),
        };
        self.dropped += lost.iter().map(|instance| instance.parts.len() as u64).sum::<u64>();
    }

    /// Returns the collective if this was the last rank to leave it.
    pub fn leave(&mut self, Ticket { communicator, order, part }: Ticket, at: Moment) -> Option<Instance> {
        let key = (communicator, order);
        let instance = self.open.get_mut(&key)?;
        instance.parts.get_mut(part)?.leave = at;
        instance.left += 1;
        if instance.left == self.progress[&key.0].captured { self.open.remove(&key) } else { None }
    }

    /// The members that never entered; `None` if that is not known.
    pub fn absent(&self, Ticket { communicator: id, order, .. }: Ticket) -> Option<Vec<u32>> {
        let instance = self.open.get(&(id, order)).filter(|_| !self.progress[&id].is_retired)?;
        let mut entered: FxHashMap<u32, i64> = FxHashMap::default();
        instance.parts.iter().for_each(|part| *entered.entry(part.rank).or_default() += 1);
        let is_first_absence =
            |&rank: &u32| *entered.entry(rank).and_modify(|it| *it -= 1).or_insert(-1) == -1;
        let (absent, unknown): (Vec<u32>, Vec<u32>) =
            self.members(id).filter(is_first_absence).partition(|&rank| is_set(&self.captured, rank));
        (!absent.is_empty() || unknown.is_empty()).then_some(absent)
    }

    pub fn unmatched(&self) -> u64 {
        self.dropped + self.open.values().map(|instance| instance.parts.len() as u64).sum::<u64>()
    }

    pub fn communicator(&self, id: CommunicatorId) -> Option<&Communicator> {
        Some(self.communicators.get((id.0 as usize).checked_sub(1)?).unwrap_or(&self.everybody))
    }

    pub fn size(&self, id: CommunicatorId) -> usize {
        self.communicator(id).map_or(0, |it| it.members.len() + it.remote.len())
    }

    fn members(&self, id: CommunicatorId) -> impl Iterator<Item = u32> + '_ {
        self.communicator(id).into_iter().flat_map(|it| it.members.iter().chain(it.remote.iter()))
    }
}
