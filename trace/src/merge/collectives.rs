//! Gathers the parts of each collective. They match in order for each communicator.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Communicator, CommunicatorId, NodeTime, Operation, Role, StringId};

/// One collective, over the members that were captured.
pub struct Instance {
    pub name: StringId,
    pub communicator: CommunicatorId,
    /// The order that it is known to guarantee.
    pub role: Role,
    pub root: Option<u32>,
    /// The most that any rank moved.
    pub bytes: Option<u64>,
    pub parts: Vec<Part>,
    left: usize,
}

/// One rank's stay in a collective, on its own node's clock.
#[derive(Clone, Copy)]
pub struct Part {
    pub rank: u32,
    pub enter: NodeTime,
    pub leave: NodeTime,
}

/// Finds a part again: its communicator and place in order, then its place in the instance.
#[derive(Clone, Copy)]
pub struct Ticket((CommunicatorId, u64), usize);

pub struct Collectives<'a> {
    communicators: &'a [Communicator],
    captured: Vec<bool>,
    /// How many members of each communicator were captured.
    sizes: FxHashMap<CommunicatorId, usize>,
    retired: FxHashSet<CommunicatorId>,
    entered: FxHashMap<(CommunicatorId, u32), u64>,
    open: FxHashMap<(CommunicatorId, u64), Instance>,
    dropped: u64,
}

impl<'a> Collectives<'a> {
    pub fn new(communicators: &'a [Communicator], captured: Vec<bool>) -> Collectives<'a> {
        let (sizes, retired, entered, open) = Default::default();
        Collectives { communicators, captured, sizes, retired, entered, open, dropped: 0 }
    }

    /// A member's count of collectives on this communicator is unknown from here on.
    pub fn retire(&mut self, communicator: CommunicatorId) {
        self.retired.insert(communicator);
    }

    pub fn enter(
        &mut self,
        rank: u32,
        name: StringId,
        operation: &Operation,
        time: NodeTime,
    ) -> Option<Ticket> {
        let id = operation.communicator;
        let communicator = self.communicator(id)?;
        if !self.sizes.contains_key(&id) {
            self.sizes.insert(id, members(communicator).filter(|&member| self.is_captured(member)).count());
        }
        if self.sizes[&id] < 2 {
            return None;
        }
        let key = (id, *self.entered.entry((id, rank)).and_modify(|earlier| *earlier += 1).or_default());
        if self.retired.contains(&id) && !self.open.contains_key(&key) {
            self.dropped += 1;
            return None;
        }
        let (role, root) = (operation.role, operation.peer.rank());
        let new = || Instance { name, communicator: id, role, root, bytes: None, parts: Vec::new(), left: 0 };
        let instance = self.open.entry(key).or_insert_with(new);
        if (instance.name, instance.role, instance.root) != (name, role, root)
            || !communicator.remote.is_empty()
        {
            instance.role = Role::Collective;
        }
        instance.bytes = instance.bytes.max(operation.bytes);
        instance.parts.push(Part { rank, enter: time, leave: time });
        Some(Ticket(key, instance.parts.len() - 1))
    }

    /// Returns the collective if this was the last rank to leave it.
    pub fn leave(&mut self, Ticket(key, part): Ticket, time: NodeTime) -> Option<Instance> {
        let instance = self.open.get_mut(&key)?;
        instance.parts.get_mut(part)?.leave = time;
        instance.left += 1;
        if instance.left == self.sizes[&key.0] { self.open.remove(&key) } else { None }
    }

    /// The members that never entered; `None` if that is not known.
    pub fn absent(&self, Ticket(key @ (id, index), _): Ticket) -> Option<Vec<u32>> {
        let communicator =
            self.communicator(id).filter(|_| !self.retired.contains(&id) && self.open.contains_key(&key))?;
        let has_not_entered = |&rank: &u32| self.entered.get(&(id, rank)).is_none_or(|&last| last < index);
        let (absent, unknown): (Vec<u32>, Vec<u32>) =
            members(communicator).filter(has_not_entered).partition(|&rank| self.is_captured(rank));
        (!absent.is_empty() || unknown.is_empty()).then_some(absent)
    }

    pub fn unmatched(&self) -> u64 {
        self.dropped + self.open.values().map(|instance| instance.parts.len() as u64).sum::<u64>()
    }

    fn communicator(&self, id: CommunicatorId) -> Option<&'a Communicator> {
        self.communicators.get((id.0 as usize).checked_sub(1)?)
    }

    fn is_captured(&self, rank: u32) -> bool {
        self.captured.get(rank as usize) == Some(&true)
    }
}

fn members(communicator: &Communicator) -> impl Iterator<Item = u32> + '_ {
    communicator.members.iter().chain(communicator.remote.iter())
}

impl Instance {
    /// Pairs of parts of which the first entered before the second left. Where there are too many
    /// to list, they are those with one hub, and those of the parts that `align` makes the last in
    /// and the first out: if any pair runs backward, that one does.
    pub fn orders(&self, align: impl Fn(u32, NodeTime) -> i64) -> Vec<(Part, Part)> {
        let parts = self.parts.iter().copied();
        let root = parts.clone().find(|part| Some(part.rank) == self.root);
        match (self.role, root) {
            (Role::OneToAll, Some(root)) => parts.map(|part| (root, part)).collect(),
            (Role::AllToOne, Some(root)) => parts.map(|part| (part, root)).collect(),
            (Role::AllToAll, _) => {
                let hub = parts.clone().min_by_key(|part| part.rank);
                let last_in = parts.clone().max_by_key(|part| align(part.rank, part.enter));
                let first_out = parts.clone().min_by_key(|part| align(part.rank, part.leave));
                let with_hub = parts.flat_map(|part| hub.map(|hub| [(hub, part), (part, hub)])).flatten();
                with_hub.chain(last_in.zip(first_out)).collect()
            }
            _ => Vec::new(),
        }
    }
}
