//! Delay costs: each wait is charged to the activities that made its partner late.
//!
//! A pass forward compares the two ranks of each wait since they last met. A pass backward hands out
//! the costs, so that what is passed on to an earlier wait is complete when its turn comes.

use std::ops::Range;

use anyhow::Result;
use rankscope_trace::{RunTime, prefetch};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::blames::{Blame, Blames};
use crate::findings::thresholds::LEAST_SAVING_NS;
use crate::graph::{ActivityId, Node, NodeId, Pass, Recent, Wait, renumbered};
use crate::math::statistics::Shares;
use crate::rank_index::RankIndex;

/// How many communicators a rank's last meeting is remembered for.
const MEETINGS: usize = 8;
const MOST_WEIGHTS: usize = 64;
/// How many nodes before a wait are fetched for its history, on either rank.
const LIKELY_HISTORY: u32 = 24;

/// What is remembered of a node. Two fill a line of the cache.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Stretch {
    /// The index and the side of the node that it follows from, or its own if there is none.
    from: u32,
    /// That side in two bits, whether all that follows the known wait is waiting for a rank with no data, and the activity.
    bits: u32,
    began_ns: i64,
    /// When the known wait ended.
    released_ns: i64,
    at_ns: i64,
}

impl Stretch {
    #[inline(always)]
    fn of(node: &Node) -> Stretch {
        let (known_ns, is_blind) = node.wait.map_or((0, false), |wait| (wait.known_ns, wait.unknown_ns > 0));
        let (from, began_ns) = (node.from.unwrap_or(node.id), node.at_ns - node.span_ns);
        let bits = node.activity.0 << 3 | u32::from(is_blind) << 2 | from.side() as u32;
        Stretch { from: from.index, bits, began_ns, released_ns: began_ns + known_ns, at_ns: node.at_ns }
    }

    fn from(&self, rank: RankIndex) -> NodeId {
        NodeId { lane: 3 * rank.get() as u32 + (self.bits & 3), index: self.from }
    }

    fn is_blind(&self) -> bool {
        self.bits & 4 != 0
    }

    fn activity(&self) -> ActivityId {
        ActivityId(self.bits >> 3)
    }
}

/// What a rank did on its way to a node.
#[derive(Default)]
struct History {
    /// By activity. Only those in `touched` are not zero.
    times: Vec<i64>,
    touched: Vec<ActivityId>,
    waits: Vec<(NodeId, i64)>,
    unknown_ns: i64,
    /// The node and the beginning that it was made for, and the beginning that it reaches back to.
    of: Option<(NodeId, i64, i64)>,
}

impl History {
    /// Returns how far back it got, which is `since_ns` unless older nodes have been forgotten.
    fn trace(&mut self, recent: &Recent<Stretch>, to: NodeId, since_ns: i64) -> i64 {
        if let Some((_, _, reached_ns)) =
            self.of.filter(|&(node, asked_ns, _)| (node, asked_ns) == (to, since_ns))
        {
            return reached_ns;
        }
        self.touched.drain(..).for_each(|activity| self.times[activity.0 as usize] = 0);
        self.waits.clear();
        self.unknown_ns = 0;
        let (mut id, mut reached_ns) = (to, i64::MAX);
        while reached_ns > since_ns {
            let Some(stretch) = recent.get(id) else { break };
            prefetch(stretch, -8);
            let length = |from: i64, to: i64| to - from.max(since_ns);
            if let waited_ns @ 1.. = length(stretch.began_ns, stretch.released_ns) {
                self.waits.push((id, waited_ns));
            }
            match length(stretch.released_ns, stretch.at_ns) {
                ..=0 => {}
                ns if stretch.is_blind() => self.unknown_ns += ns,
                ns => self.add(stretch.activity(), ns),
            }
            let from = stretch.from(to.rank());
            (reached_ns, id) = (if from == id { since_ns } else { stretch.began_ns }, from);
        }
        self.of = Some((to, since_ns, reached_ns.max(since_ns)));
        reached_ns.max(since_ns)
    }

    #[inline(always)]
    fn add(&mut self, activity: ActivityId, ns: i64) {
        if self.times.len() <= activity.0 as usize {
            self.times.resize(activity.0 as usize + 1, 0);
        }
        let time = &mut self.times[activity.0 as usize];
        if *time == 0 {
            self.touched.push(activity);
        }
        *time += ns;
    }

    fn time_ns(&self, activity: ActivityId) -> i64 {
        self.times.get(activity.0 as usize).copied().unwrap_or(0)
    }
}

type Weighted<K> = Vec<(K, i64)>;

pub struct Delays {
    recent: Recent<Stretch>,
    late: History,
    early: History,
    /// Those of the latest wait.
    weights: (Weighted<ActivityId>, Weighted<NodeId>),
    /// When each pair of ranks last met in a wait.
    pairs: FxHashMap<[RankIndex; 2], i64>,
    /// By rank, the communicators that it has met in and when, the latest last.
    meetings: Vec<SmallVec<[(u32, i64); 2]>>,
    blames: Blames,
    unexplained_ns: i64,
}

/// Where the waiting began.
#[derive(Default, Serialize, Deserialize)]
pub struct Costs {
    /// By rank.
    pub caused: Vec<FxHashMap<ActivityId, i64>>,
    pub unexplained_ns: i64,
    /// The part of all that was caused which comes from waits of more than a time slice.
    pub in_long_waits_ns: i64,
    /// By rank, the wait for it that had the highest cost of its own making.
    pub worst: Vec<Option<Worst>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Worst {
    pub caused_ns: i64,
    pub began: RunTime,
    pub until: RunTime,
    /// A few ranks that were waiting for the same post.
    pub waiting: SmallVec<[RankIndex; 4]>,
}

impl Pass for Delays {
    #[inline(always)]
    fn foresee(&self, lane: u32, indexes: Range<u32>) {
        self.recent.foresee(lane, indexes);
    }

    #[inline(always)]
    fn foresee_wait(&self, entry: NodeId, cause: NodeId) {
        for NodeId { lane, index } in [entry, cause] {
            self.recent.foresee(lane, index.saturating_sub(LIKELY_HISTORY)..index);
        }
    }

    #[inline(always)]
    fn add(&mut self, node: &Node) {
        if let Some(wait) = node.wait {
            self.add_wait(node, wait);
        }
        self.recent.add(node.id, Stretch::of(node));
    }
}

impl Delays {
    pub fn new(rank_count: usize) -> Delays {
        let (late, early, weights, pairs, blames) = Default::default();
        let (recent, meetings) = (Recent::new(rank_count), vec![SmallVec::new(); rank_count]);
        Delays { recent, late, early, weights, pairs, meetings, blames, unexplained_ns: 0 }
    }

    /// Comes after each batch.
    pub fn save(&mut self) -> Result<()> {
        self.blames.save()
    }

    #[inline(never)]
    fn add_wait(&mut self, node: &Node, wait: &Wait) {
        let (rank, released_ns) = (node.id.rank(), node.at_ns - node.span_ns + wait.known_ns);
        self.unexplained_ns += wait.counted_ns[1];
        if let Some((cause, entry)) = node.cause().zip(node.from) {
            let pair = [rank.min(cause.rank()), rank.max(cause.rank())];
            let is_shared = |id: u32| self.meetings[cause.rank()].iter().any(|&(other, _)| other == id);
            let meetings = self.meetings[rank].iter().filter(|&&(id, _)| is_shared(id)).map(|&(_, ns)| ns);
            let mut since_ns = meetings
                .chain(self.pairs.get(&pair).copied())
                // A wait on one stream or thread may span a meeting on another.
                .map(|ns| ns.min(node.at_ns - node.span_ns))
                .max()
                .unwrap_or(0);
            // Both must cover the same time, however little of it is remembered.
            since_ns = self.late.trace(&self.recent, cause, since_ns);
            let reached_ns = self.early.trace(&self.recent, entry, since_ns);
            if reached_ns > since_ns {
                self.late.trace(&self.recent, cause, reached_ns);
            }
            let (late, early, (excesses, waits)) = (&self.late, &self.early, &mut self.weights);
            let excess = |&it: &ActivityId| {
                let ns = late.time_ns(it) - early.time_ns(it);
                // A stream's pause is mostly another stream's work, which the other rank's history may pass through.
                let shortfall = |&it: &ActivityId| (early.time_ns(it) - late.time_ns(it)).max(0);
                (
                    it,
                    if it == ActivityId(0) {
                        ns - early.touched.iter().map(shortfall).sum::<i64>()
                    } else {
                        ns
                    },
                )
            };
            excesses.clear();
            excesses.extend(late.touched.iter().map(excess).filter(|&(_, ns)| ns > 0));
            waits.clone_from(&late.waits);
            let blame = Blame {
                wait: node.id,
                cause: cause.rank(),
                began: node.began,
                until: wait.until.min(node.time),
                length_ns: wait.counted_ns[0],
                unknown_ns: late.unknown_ns,
            };
            self.blames.push(blame, (largest(excesses), largest(waits)));
            if wait.meeting.is_none() {
                self.pairs.insert(pair, released_ns);
            }
        }
        if let Some(communicator) = wait.meeting {
            let meetings = &mut self.meetings[rank];
            meetings.retain(|&mut (id, _)| id != communicator);
            meetings.drain(..(meetings.len() + 1).saturating_sub(MEETINGS));
            meetings.push((communicator, released_ns));
        }
    }

    /// `charged` is told of each cost with its rank and time, the latest batch first.
    pub fn finish(self, mut charged: impl FnMut(RankIndex, RunTime, i64)) -> Result<Costs> {
        let mut costs = Costs { unexplained_ns: self.unexplained_ns, ..Costs::new(self.meetings.len()) };
        let mut passed_on: FxHashMap<NodeId, i64> = FxHashMap::default();
        // By rank, the waits for its latest post that has had any.
        let mut latest: Vec<Option<Worst>> = costs.worst.clone();
        self.blames.backward(|blame, (excesses, waits)| {
            let (rank, cost_ns) = (blame.cause, blame.length_ns + passed_on.remove(&blame.wait).unwrap_or(0));
            let weights = excesses.iter().map(|it| it.1).chain(waits.iter().map(|it| it.1));
            let mut shares = Shares::new(cost_ns, weights.sum::<i64>() + blame.unknown_ns);
            let (mut caused_ns, mut passed_ns) = (0, 0);
            for &(activity, weight) in excesses {
                let share = shares.take(weight);
                *costs.caused[rank].entry(activity).or_default() += share;
                caused_ns += share;
            }
            for &(wait, weight) in waits {
                let share = shares.take(weight);
                *passed_on.entry(wait).or_default() += share;
                passed_ns += share;
            }
            costs.unexplained_ns += cost_ns - caused_ns - passed_ns;
            costs.in_long_waits_ns += if blame.length_ns >= LEAST_SAVING_NS { caused_ns } else { 0 };
            charged(rank, blame.until, caused_ns);
            let own = Worst {
                caused_ns,
                began: blame.began,
                until: blame.until,
                waiting: smallvec![blame.wait.rank()],
            };
            match &mut latest[rank] {
                Some(known) if known.until == own.until => known.join(own),
                other => keep_worse(&mut costs.worst[rank], other.replace(own)),
            }
        })?;
        costs.worst.iter_mut().zip(latest).for_each(|(worst, latest)| keep_worse(worst, latest));
        Ok(costs)
    }
}

/// The largest weights, made to add up to what all did. A master has a wait for every worker.
fn largest<K>(weights: &mut Weighted<K>) -> &[(K, i64)] {
    if weights.len() > MOST_WEIGHTS {
        let whole = weights.iter().map(|it| it.1).sum();
        weights.select_nth_unstable_by_key(MOST_WEIGHTS, |it| std::cmp::Reverse(it.1));
        weights.truncate(MOST_WEIGHTS);
        let mut shares = Shares::new(whole, weights.iter().map(|it| it.1).sum());
        weights.iter_mut().for_each(|it| it.1 = shares.take(it.1));
    }
    weights
}

impl Worst {
    /// Takes in other waits for the same post.
    fn join(&mut self, other: Worst) {
        (self.caused_ns, self.began) = (self.caused_ns.max(other.caused_ns), self.began.min(other.began));
        self.waiting
            .extend(other.waiting.into_iter().take(crate::WorstInstance::MOST_WAITING - self.waiting.len()));
    }
}

/// Of two that are as bad, the later is kept.
fn keep_worse(worst: &mut Option<Worst>, other: Option<Worst>) {
    match (worst.as_mut(), other) {
        (Some(known), Some(other)) if known.until == other.until => known.join(other),
        (Some(known), Some(other)) if (known.caused_ns, known.until) > (other.caused_ns, other.until) => {}
        (_, None) => {}
        (_, other) => *worst = other,
    }
}

impl Costs {
    pub fn new(rank_count: usize) -> Costs {
        Costs {
            caused: vec![FxHashMap::default(); rank_count],
            worst: vec![None; rank_count],
            ..Costs::default()
        }
    }

    /// Takes in a later segment's, whose activities have these ids.
    pub fn absorb(&mut self, later: Costs, ids: &[ActivityId]) {
        for (own, more) in self.caused.iter_mut().zip(later.caused) {
            renumbered(more, ids).for_each(|(id, ns)| *own.entry(id).or_default() += ns);
        }
        self.unexplained_ns += later.unexplained_ns;
        self.in_long_waits_ns += later.in_long_waits_ns;
        self.worst.iter_mut().zip(later.worst).for_each(|(own, other)| keep_worse(own, other));
    }

    pub fn of_rank(&self, rank: RankIndex) -> i64 {
        self.caused[rank].values().sum()
    }

    pub fn of(&self, rank: RankIndex, activity: ActivityId) -> i64 {
        self.caused[rank].get(&activity).copied().unwrap_or(0)
    }
}
