//! How a training job divides its model and data: pipeline stages from its messages, and groups from its collectives.
//!
//! In a pipeline, each stage sends its first activations only once it has those of the stage before, and the first stage
//! sends more before it has an answer. In a halo exchange, which has the same neighbours, a rank sends without having
//! received, or waits for each answer.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::matching::{Instance, Matched};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Communicator, CommunicatorId, StringId, Timeline};
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::{MOST_GREETING_BYTES, TENSOR_COLLECTIVES};
use crate::rank_index::RankIndex;

/// The shape of a job that has a pipeline, or both other kinds of group.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Parallelism {
    /// One without a pipeline.
    pub stages: u32,
    /// How many copies of each stage get different data. `None` if that cannot be told from the next.
    pub data: Option<u32>,
    /// How many ranks share each copy's layers.
    pub tensor: Option<u32>,
}

/// A rank's place in that shape, each counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct ParallelPlace {
    /// In the order of the forward pass.
    pub stage: u32,
    /// Which copy.
    pub data: Option<u32>,
    /// Which part of that.
    pub tensor: Option<u32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Firsts {
    /// The times of its first few messages each way, in order.
    sent_ns: Vec<i64>,
    /// With the sender.
    received: Vec<(i64, u32)>,
    /// Up to three.
    receivers: BTreeSet<u32>,
    sends: u64,
}

/// Enough to get past those with which stages agree on shapes.
const FIRST_MESSAGES: usize = 32;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Meetings {
    all: u64,
    /// Those that move more than a few numbers.
    large: u64,
    gathers: u64,
}

/// What the matches show, by world rank and by communicator.
#[derive(Serialize, Deserialize)]
pub struct Exchanges {
    ranks: Vec<Firsts>,
    collectives: BTreeMap<(CommunicatorId, StringId), Meetings>,
    /// By communicator, whether it is NCCL's or gloo's.
    is_of_training: Vec<bool>,
}

#[derive(Default)]
pub struct Layout {
    pub shape: Option<Parallelism>,
    /// By rank. Empty without a shape.
    pub places: Vec<ParallelPlace>,
    /// The ranks of each stage, in order. Empty without a pipeline.
    pub stages: Vec<Vec<RankIndex>>,
}

type Groups = BTreeMap<Vec<u32>, Meetings>;

fn keep_first<T: Ord>(firsts: &mut Vec<T>, new: T) {
    let place = firsts.partition_point(|it| *it < new);
    if place < FIRST_MESSAGES {
        firsts.insert(place, new);
        firsts.truncate(FIRST_MESSAGES);
    }
}

impl Firsts {
    /// Whether it ever has two messages out without an answer.
    fn runs_ahead(&self) -> bool {
        let mut later = self.sent_ns.iter().skip(1).enumerate();
        later.any(|(before, ns)| self.received.get(before).is_none_or(|(answer_ns, _)| ns < answer_ns))
    }
}

impl Meetings {
    fn is_gathering(&self) -> bool {
        4 * self.gathers >= self.all
    }
}

impl Exchanges {
    pub fn new(timeline: &Timeline, size: u32) -> Exchanges {
        let is_of_training = Vec::from_iter(timeline.communicators.iter().map(Communicator::is_of_training));
        let size = if is_of_training.contains(&true) { size as usize } else { 0 };
        Exchanges { ranks: vec![Firsts::default(); size], collectives: BTreeMap::new(), is_of_training }
    }

    fn counts(&self, communicator: CommunicatorId) -> bool {
        self.is_of_training.get((communicator.0 as usize).wrapping_sub(1)) == Some(&true)
    }

    #[inline]
    pub fn add_message(&mut self, Matched { channel, bytes, sent, received, .. }: &Matched) {
        let is_greeting = bytes.is_some_and(|bytes| bytes <= MOST_GREETING_BYTES);
        if channel.sender.max(channel.receiver) as usize >= self.ranks.len()
            || is_greeting
            || !self.counts(channel.communicator)
        {
            return;
        }
        let sender = &mut self.ranks[channel.sender as usize];
        sender.sends += 1;
        keep_first(&mut sender.sent_ns, sent.ns);
        if sender.receivers.len() < 3 {
            sender.receivers.insert(channel.receiver);
        }
        keep_first(&mut self.ranks[channel.receiver as usize].received, (received.ns, channel.sender));
    }

    pub fn add_collective(&mut self, instance: &Instance) {
        if let Some(communicator) = instance.communicator.filter(|&it| self.counts(it)) {
            let meetings = self.collectives.entry((communicator, instance.name)).or_default();
            meetings.all += 1;
            meetings.large += u64::from(instance.bytes > Some(MOST_GREETING_BYTES));
        }
    }

    /// Takes in a later segment's.
    pub fn absorb(&mut self, later: Exchanges) {
        for (own, more) in self.ranks.iter_mut().zip(later.ranks) {
            more.sent_ns.into_iter().for_each(|ns| keep_first(&mut own.sent_ns, ns));
            more.received.into_iter().for_each(|it| keep_first(&mut own.received, it));
            let new = Vec::from_iter(
                more.receivers.difference(&own.receivers).take(3 - own.receivers.len()).copied(),
            );
            own.receivers.extend(new);
            own.sends += more.sends;
        }
        for (key, more) in later.collectives {
            let meetings = self.collectives.entry(key).or_default();
            (meetings.all, meetings.large) = (meetings.all + more.all, meetings.large + more.large);
        }
    }

    /// There is none unless every rank was captured.
    pub fn layout(&self, timeline: &Timeline, ranks: &[Rank]) -> Layout {
        if ranks.len() != self.ranks.len() || ranks.is_empty() {
            return Layout::default();
        }
        let groups = self.groups(timeline);
        let stage_of = self.stages(&groups).unwrap_or_else(|| vec![0; ranks.len()]);
        let mut stages = vec![Vec::new(); stage_of.iter().max().map_or(1, |last| *last as usize + 1)];
        RankIndex::up_to(ranks.len()).for_each(|rank| stages[stage_of[rank] as usize].push(rank));
        let copies: Option<Vec<Vec<Vec<u32>>>> =
            stages.iter().map(|stage| self.copies(&groups, stage)).collect();
        let copies = copies.filter(|all| all.iter().all(|it| it.len() == all[0].len()));
        let (data, tensor) = copies.as_ref().map(|all| (all[0].len() as u32, all[0][0].len() as u32)).unzip();
        if stages.len() == 1 && (data <= Some(1) || tensor <= Some(1)) {
            return Layout::default();
        }
        let mut places = Vec::from_iter(stage_of.into_iter().map(|stage| ParallelPlace {
            stage,
            data: None,
            tensor: None,
        }));
        for (copy, members) in copies.iter().flatten().flat_map(|stage| (0..).zip(stage)) {
            for (part, &rank) in (0..).zip(members) {
                (places[rank as usize].data, places[rank as usize].tensor) = (Some(copy), Some(part));
            }
        }
        let shape = Parallelism { stages: stages.len() as u32, data, tensor };
        Layout { shape: Some(shape), places, stages: if stages.len() > 1 { stages } else { Vec::new() } }
    }

    /// By their members.
    fn groups(&self, timeline: &Timeline) -> Groups {
        let mut groups = Groups::new();
        for (&(id, name), own) in &self.collectives {
            let members = BTreeSet::from_iter(timeline.communicators[id.0 as usize - 1].members.iter());
            let sum = groups.entry(Vec::from_iter(members)).or_default();
            let gathers = if timeline.string(name).to_lowercase().contains("gather") { own.all } else { 0 };
            *sum = Meetings {
                all: sum.all + own.all,
                large: sum.large + own.large,
                gathers: sum.gathers + gathers,
            };
        }
        groups.retain(|members, _| {
            members.len() > 1 && members.iter().all(|&it| (it as usize) < self.ranks.len())
        });
        groups
    }

    /// Each rank's, if they form chains of one length that keep to themselves.
    fn stages(&self, groups: &Groups) -> Option<Vec<u32>> {
        let (mut next, mut heads) = (BTreeMap::new(), Vec::new());
        for (rank, own) in (0..).zip(&self.ranks) {
            match own
                .received
                .first()
                .filter(|(ns, _)| own.sent_ns.first().is_none_or(|sent_ns| ns <= sent_ns))
            {
                _ if own.receivers.len() > 2 => return None,
                Some(&(_, before)) => next.insert(before, rank).is_none().then_some(())?,
                None => heads.push(rank),
            }
        }
        let (length, mut stages) = (self.ranks.len().checked_div(heads.len())?, vec![0; self.ranks.len()]);
        for &head in &heads {
            let chain = Vec::from_iter(std::iter::successors(Some(head), |rank| next.get(rank).copied()));
            let mut receivers = chain.iter().flat_map(|&rank| &self.ranks[rank as usize].receivers);
            (chain.len() == length
                && receivers.all(|it| chain.contains(it))
                && self.ranks[head as usize].runs_ahead())
            .then_some(())?;
            chain.iter().zip(0..).for_each(|(&rank, stage)| stages[rank as usize] = stage);
        }
        // Stages share at most a few weights, once a step. Ranks that do so for each message are copies of one model.
        let is_across = |members: &[u32]| {
            members.contains(&heads[0]) && members.iter().any(|&it| stages[it as usize] > 0)
        };
        let shared: u64 =
            groups.iter().filter(|(members, _)| is_across(members)).map(|(_, it)| it.large).sum();
        (length > 1
            && length * heads.len() == self.ranks.len()
            && shared < self.ranks[heads[0] as usize].sends)
            .then_some(stages)
    }

    /// The ranks of each copy of a stage. Those that share layers meet in every layer, and the copies once a step, or
    /// as often as that if the parameters are sharded.
    fn copies(&self, groups: &Groups, stage: &[RankIndex]) -> Option<Vec<Vec<u32>>> {
        let ranks: BTreeSet<u32> = stage.iter().map(|rank| rank.get() as u32).collect();
        let groups = groups.iter().filter(|(members, _)| members.iter().all(|rank| ranks.contains(rank)));
        let first = *ranks.first()?;
        let mut own = Vec::from_iter(groups.clone().filter(|(members, _)| members[0] == first));
        own.sort_by_key(|(_, it)| std::cmp::Reverse(it.all));
        let Some(&(busiest, &most)) = own.first() else {
            return (ranks.len() == 1).then(|| vec![vec![first]]);
        };
        if busiest.len() == ranks.len() {
            // Fewer meetings than micro-batches leave none for the layers.
            return (most.all < self.ranks[first as usize].sends)
                .then(|| ranks.iter().map(|&rank| vec![rank]).collect());
        }
        let is_across = |other: &[u32]| {
            other.len() * busiest.len() == ranks.len()
                && other[1..].iter().all(|rank| !busiest.contains(rank))
        };
        let (_, across) =
            own.iter().find(|(other, it)| is_across(other) && most.all >= TENSOR_COLLECTIVES * it.all)?;
        // Copies that shard their parameters within groups, and repeat them across, look like sequence parallelism.
        (!most.is_gathering() || across.is_gathering()).then_some(())?;
        let is_like =
            |(members, it): &(&Vec<u32>, &Meetings)| members.len() == busiest.len() && 2 * it.all > most.all;
        let copies = Vec::from_iter(groups.filter(is_like).map(|(members, _)| members.clone()));
        let is_partition =
            copies.len() * busiest.len() == ranks.len() && BTreeSet::from_iter(copies.concat()) == ranks;
        is_partition.then_some(copies)
    }
}
