//! How far each rank has got in each group, and from that, who keeps its oldest open operation from ending.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::details::OpenOperation;

use super::dump::{COMPLETED, Dump, Entry};

/// A group's counters on another rank are not taken for this one's if they are further off than this.
const FURTHEST: i64 = 10_000;

/// What other ranks need to know of a dump.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    members: BTreeMap<String, Vec<u32>>,
    /// By group: the numbers of the last collective that was begun, and of the last that ended.
    counts: BTreeMap<String, [i64; 2]>,
    /// The same for groups that are known only by the process's own number, since no entry is left that names them.
    unnamed: Vec<(u64, [i64; 2])>,
    /// Those that are not known to have ended, in order. All but the last have been let go of.
    doubtful: Vec<Operation>,
}

#[derive(Clone, Debug)]
struct Operation {
    name: String,
    group: (String, String),
    own_group_number: u64,
    /// `None` for a message.
    sequence: Option<i64>,
    batch: (u64, i64, i64),
    /// The other ends of the batch's messages.
    peers: BTreeSet<usize>,
    is_meeting: bool,
    /// Whether it is over, and may have ended or failed.
    is_retired: bool,
    /// How many elements, where every rank must give as many.
    elements: Option<i64>,
    line: Option<String>,
}

impl Standing {
    pub fn of(dump: &Dump) -> Standing {
        let members = dump
            .pg_config
            .iter()
            .map(|(name, it)| (name.clone(), serde_json::from_str(&it.ranks).unwrap_or_default()));
        let mut standing = Standing { members: members.collect(), ..Standing::default() };
        let mut statuses: BTreeMap<u64, [i64; 2]> = BTreeMap::new();
        for (number, it) in &dump.pg_status {
            statuses.extend(
                number
                    .parse()
                    .ok()
                    .zip(Some([it.last_enqueued_collective.value(), it.last_completed_collective.value()])),
            );
        }
        for entry in &dump.entries {
            statuses.remove(&entry.pg_id);
            let has_ended = entry.state == COMPLETED;
            let is_retired = entry.retired && !entry.has_state();
            if entry.is_collective() {
                let number = entry.collective_seq_id;
                let [begun, ended] = standing
                    .counts
                    .entry(entry.process_group.0.clone())
                    .or_insert([number, number.saturating_sub(1)]);
                (*begun, *ended) =
                    (number.max(*begun), if has_ended || is_retired { number.max(*ended) } else { *ended });
            }
            if !has_ended && standing.doubtful.last().is_none_or(|it| it.is_retired) {
                standing.doubtful.push(Operation::of(entry, is_retired));
            }
            let batch = standing.doubtful.last_mut().filter(|it| !has_ended && it.batch == entry.batch());
            batch.into_iter().for_each(|it| it.peers.extend(entry.peer()));
        }
        Standing { unnamed: statuses.into_iter().collect(), ..standing }
    }

    /// How many ranks its job had at least.
    pub fn least_ranks(&self) -> u32 {
        self.members.values().flatten().max().map_or(0, |last| last.saturating_add(1))
    }

    /// Processes number their groups in the order of making, which is mostly the same, and all members count alike.
    fn counts(&self, operation: &Operation, sequence: i64) -> Option<[i64; 2]> {
        let distance = |&&(number, [begun, ended]): &&(u64, [i64; 2])| {
            (
                sequence.saturating_sub(begun).saturating_sub(1).max(ended.saturating_sub(sequence)).max(0),
                number != operation.own_group_number,
            )
        };
        let nearest = || {
            self.unnamed.iter().min_by_key(distance).filter(|it| distance(it).0 <= FURTHEST).map(|it| it.1)
        };
        self.counts.get(&operation.group.0).copied().or_else(nearest)
    }
}

impl Operation {
    fn of(entry: &Entry, is_retired: bool) -> Operation {
        let elements = || {
            entry
                .input_sizes
                .iter()
                .map(|it| it.iter().fold(1, |a, &b| b.saturating_mul(a)))
                .fold(0, i64::saturating_add)
        };
        Operation {
            name: entry.name().into(),
            group: entry.process_group.clone(),
            own_group_number: entry.pg_id,
            sequence: entry.is_collective().then_some(entry.collective_seq_id),
            batch: entry.batch(),
            peers: BTreeSet::new(),
            is_meeting: entry.is_meeting(),
            is_retired,
            elements: entry.name().ends_with("all_reduce").then(elements),
            line: entry.line(),
        }
    }
}

/// The dumps of a job of so many ranks, by rank.
pub struct Job<'a> {
    ranks: BTreeMap<u32, &'a Standing>,
    size: u32,
    oldest: BTreeMap<u32, &'a Operation>,
}

impl<'a> Job<'a> {
    pub fn new(ranks: BTreeMap<u32, &'a Standing>, size: u32) -> Job<'a> {
        let mut job = Job { ranks, size, oldest: BTreeMap::new() };
        job.oldest =
            job.ranks.iter().filter_map(|(&rank, own)| Some((rank, job.oldest_open(own)?))).collect();
        job
    }

    /// One that was let go of has failed, and not ended, if a rank that it needs never began it or is still in it.
    fn oldest_open(&self, own: &'a Standing) -> Option<&'a Operation> {
        let has_failed = |operation: &Operation| {
            operation.sequence.filter(|_| operation.is_meeting).is_some_and(|sequence| {
                let members = self.members(own, operation);
                let mut counts =
                    members.iter().filter_map(|rank| self.ranks.get(rank)?.counts.get(&operation.group.0));
                counts.any(|&[_, ended]| ended < sequence)
            })
        };
        // Only the last few can have failed, and a group may be large.
        let recent = &own.doubtful[own.doubtful.len().saturating_sub(64)..];
        recent.iter().find(|operation| !operation.is_retired || has_failed(operation))
    }

    fn members(&self, own: &Standing, operation: &Operation) -> Vec<u32> {
        let listed = own.members.get(&operation.group.0).filter(|ranks| !ranks.is_empty());
        let is_world = operation.group.1 == "default_pg" || own.members.contains_key(&operation.group.0);
        // Gloo's dumps do not list their groups by name.
        let has_used =
            |rank: &u32| self.ranks.get(rank).is_some_and(|it| it.counts.contains_key(&operation.group.0));
        listed.cloned().unwrap_or_else(|| (0..self.size).filter(|rank| is_world || has_used(rank)).collect())
    }

    /// `None` if all that the rank has begun has ended.
    pub fn open_operation(&self, rank: u32) -> Option<OpenOperation> {
        let (own, operation) = (self.ranks.get(&rank)?, *self.oldest.get(&rank)?);
        let (members, (name, description)) = (self.members(own, operation), &operation.group);
        let mut open = OpenOperation {
            name: operation.name.clone(),
            group: if ["", "undefined"].contains(&&description[..]) { name } else { description }.clone(),
            line: operation.line.clone(),
            is_collective: operation.sequence.is_some(),
            ..OpenOperation::default()
        };
        let Some(sequence) = operation.sequence else {
            open.awaited.extend(operation.peers.iter().filter_map(|&peer| members.get(peer)));
            return Some(open);
        };
        let (mut missing, mut kinds) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new());
        for member in members {
            let Some(theirs) = self.ranks.get(&member) else {
                missing.push(member);
                continue;
            };
            match self.oldest.get(&member).filter(|it| it.group.0 == *name && it.sequence == Some(sequence)) {
                Some(same) => kinds.entry((&same.name, same.elements)).or_default().push(member),
                None if theirs.counts(operation, sequence).is_some_and(|[_, ended]| ended >= sequence) => {
                    open.finished.push(member)
                }
                None => open.awaited.push(member),
            }
        }
        if operation.is_meeting && !open.finished.is_empty() {
            open.awaited.clear();
        } else if open.awaited.is_empty() && kinds.len() > 1 {
            let alike = kinds.get(&(&operation.name, operation.elements)).map_or(0, Vec::len);
            let others = kinds.values().filter(|ranks| !ranks.contains(&rank));
            open.differs = others.clone().any(|ranks| ranks.len() >= alike);
            open.awaited.extend(others.flatten().filter(|_| !open.differs));
        } else if open.awaited.is_empty() {
            // A rank that has crashed or is frozen writes no dump.
            open.awaited = missing;
        }
        Some(open)
    }
}
