//! The work of some ranks by kind, rank and part of the run, laid out so that like can be compared with like.
//!
//! An activity that all of them do equally often is compared instance by instance. But ranks may reach the same
//! work through different calls, or do it a different number of times. So all other code is pooled, and compared
//! between the points where they all meet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::{StringId, mpi_call};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::super::{Observations, Subject};
use super::column::{Column, Layout};
use super::filling::{self, Share};
use crate::graph::{Activity, ActivityId, Landmark, Node};
use crate::rank_index::RankIndex;

/// The most totals, and the most cells besides.
const MOST_CELLS: usize = 1 << 22;
/// How many columns are followed through the run.
const DETAILED: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// The ranks that are compared, in order.
    pub members: Vec<RankIndex>,
    /// The one with the most time on any of them is first.
    pub columns: Vec<Column>,
    /// By activity.
    pub column_of: Vec<Option<u32>>,
    /// The communicators in which they all meet equally often.
    pub meetings: FxHashSet<u32>,
    /// How many meetings a pooled column's bin spans, and how many such bins there are.
    pub meetings_per_bin: u32,
    pub pooled_bins: usize,
    /// By rank, for its host's work. Empty unless a column is pooled.
    weights: Vec<FxHashMap<ActivityId, Weights>>,
    /// By rank and then pooled bin, the sum of the stretches' [`Table::room`].
    room: Vec<f64>,
    /// By rank and then segment, how many of the meetings come before it.
    meetings_before: Vec<u32>,
    segments: usize,
}

/// Where within a bin work is best taken from a rank, and best given to it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Weights {
    /// For each nanosecond: work that others wait for.
    cut: f64,
    /// For each instance: work after which the rank waits.
    room: f64,
}

/// What a column is for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Activity(ActivityId),
    /// The host's work in a range, or outside any.
    Pool(StringId),
}

impl Table {
    pub fn new(subject: &Subject, observed: &Observations, members: Vec<RankIndex>) -> Result<Table> {
        let Subject { graph, window, .. } = *subject;
        let mut columns = columns(subject, observed, &members);
        let mut column_of = vec![None; graph.activities.count()];
        for (index, column) in (0..).zip(&columns) {
            column.activities.iter().for_each(|id| column_of[id.0 as usize] = Some(index));
        }
        let counts = |rank: RankIndex| &observed.work.meetings[rank];
        let is_common =
            |(id, count): &(&u32, &u32)| members.iter().all(|&rank| counts(rank).get(id) == Some(count));
        let common: Vec<(&u32, &u32)> = counts(members[0]).iter().filter(is_common).collect();
        let meeting_count: u32 = common.iter().map(|(_, count)| **count).sum();

        let is_large = |column: &&mut Column| column.most_ns(&members) >= window.length_ns() / 500;
        let large: Vec<&mut Column> = columns.iter_mut().take(DETAILED).filter(is_large).collect();
        let most_bins = (MOST_CELLS / graph.rank_count / large.len().max(1)).clamp(1, 1 << 14);
        let meetings_per_bin = meeting_count.div_ceil(most_bins as u32).max(1);
        let pooled_bins = (meeting_count / meetings_per_bin) as usize + 1;
        large.into_iter().for_each(|column| column.lay_out(most_bins, pooled_bins, graph.segments.len()));

        let has_pool = columns.iter().any(|column| column.layout == Layout::Pooled);
        let weights = RankIndex::up_to(if has_pool { graph.rank_count } else { 0 });
        let mut table = Table {
            weights: weights.map(|rank| weigh(subject, observed, rank)).collect(),
            meetings: common.into_iter().map(|(&id, _)| id).collect(),
            members,
            columns,
            column_of,
            meetings_per_bin,
            pooled_bins,
            room: Vec::new(),
            meetings_before: Vec::new(),
            segments: graph.segments.len(),
        };
        table.fill(subject)?;
        Ok(table)
    }

    fn fill(&mut self, subject: &Subject) -> Result<()> {
        for Share { first, cells, room, meetings_before } in filling::shares(subject, self)? {
            self.columns.iter_mut().zip(cells).for_each(|(column, cells)| column.add_cells(first, cells));
            self.room.resize(first * self.pooled_bins, 0.0);
            self.room.extend(room);
            self.meetings_before.resize(first * self.segments, 0);
            self.meetings_before.extend(meetings_before);
        }
        self.columns.iter_mut().for_each(Column::finish);
        Ok(())
    }

    pub fn has_pool(&self) -> bool {
        !self.weights.is_empty()
    }

    pub fn meetings_before(&self, rank: RankIndex, segment: usize) -> u32 {
        self.meetings_before[rank.get() * self.segments + segment]
    }

    #[inline]
    pub fn cut_weight(&self, node: &Node) -> f64 {
        self.weights[node.id.rank()].get(&node.activity).map_or(1.0, |weights| weights.cut)
    }

    #[inline]
    pub fn room(&self, node: &Node) -> f64 {
        let weights = self.weights[node.id.rank()].get(&node.activity);
        weights.map_or(0.0, |weights| if node.continues { 0.0 } else { weights.room })
    }

    /// A stretch's part of the work that its rank is given in a pooled bin.
    #[inline]
    pub fn share_of_gain(&self, node: &Node, bin: usize) -> f64 {
        self.room(node) / self.room[node.id.rank().get() * self.pooled_bins + bin].max(f64::MIN_POSITIVE)
    }
}

fn columns(subject: &Subject, observed: &Observations, members: &[RankIndex]) -> Vec<Column> {
    /// An activity over the members.
    #[derive(Default)]
    struct Seen {
        ranks: usize,
        fewest: u32,
        most: u32,
        longest_ns: i64,
    }
    let mut activities: FxHashMap<ActivityId, Seen> = FxHashMap::default();
    let efforts = members.iter().flat_map(|&rank| &observed.work.efforts[rank]);
    for (&id, effort) in efforts.filter(|(id, _)| subject.graph.activities.get(**id).is_work()) {
        let seen = activities.entry(id).or_insert(Seen { fewest: u32::MAX, ..Seen::default() });
        seen.ranks += 1;
        (seen.fewest, seen.most) = (seen.fewest.min(effort.count), seen.most.max(effort.count));
        seen.longest_ns = seen.longest_ns.max(effort.time_ns);
    }
    let shifting = shifting(subject, activities.keys().copied());
    // A rank's first instance may follow another call, or lie before the window.
    let is_in_step = |id: ActivityId| {
        let Seen { ranks, fewest, most, .. } = activities[&id];
        ranks == members.len() && most - fewest <= u32::from(most >= 8) + most / 50 && !shifting.contains(&id)
    };
    let mut groups: BTreeMap<Key, Vec<ActivityId>> = BTreeMap::new();
    for (&id, _) in activities.iter().filter(|(_, seen)| seen.longest_ns > 0) {
        let key = match subject.graph.activities.get(id) {
            Activity::Code { range, .. } if !is_in_step(id) => Key::Pool(range),
            Activity::File { .. } if !is_in_step(id) => Key::Pool(StringId(0)),
            _ => Key::Activity(id),
        };
        groups.entry(key).or_default().push(id);
    }
    let mut groups: Vec<(Key, Vec<ActivityId>)> = groups.into_iter().collect();
    // Ids depend on how the ranks are numbered, and names do not.
    groups.sort_by_cached_key(|(_, ids)| {
        (Reverse(ids.iter().map(|id| activities[id].longest_ns).sum::<i64>()), subject.label(ids[0]))
    });
    groups.truncate(MOST_CELLS / subject.graph.rank_count / 2);
    let column = |(key, ids): (Key, Vec<ActivityId>)| {
        let is_in_step = matches!(key, Key::Activity(id) if is_in_step(id));
        Column::new(observed, members, ids, is_in_step, matches!(key, Key::Pool(_)))
    };
    groups.into_iter().map(column).collect()
}

/// An operation of gloo's that ends before its wait begins leaves another mark in its place. The code on both sides
/// then misses an instance in the middle of the run, and its later ones are not those of the same steps.
fn shifting(subject: &Subject, ids: impl Iterator<Item = ActivityId> + Clone) -> FxHashSet<ActivityId> {
    let Some(done) = subject.timeline.find_string(mpi_call::GLOO_DONE) else { return FxHashSet::default() };
    let is_done = |landmark| matches!(landmark, Landmark::Call { name, .. } if name == done);
    let code = ids.filter_map(|id| match subject.graph.activities.get(id) {
        Activity::Code { after, before, .. } => Some((id, after, before)),
        _ => None,
    });
    let starts = FxHashSet::from_iter(code.clone().filter(|it| is_done(it.2)).map(|it| it.1));
    let ends = FxHashSet::from_iter(code.clone().filter(|it| is_done(it.1)).map(|it| it.2));
    code.filter(|(_, after, before)| starts.contains(after) || ends.contains(before)).map(|it| it.0).collect()
}

fn weigh(subject: &Subject, observed: &Observations, rank: RankIndex) -> FxHashMap<ActivityId, Weights> {
    let is_on_host = |id: ActivityId| {
        matches!(subject.graph.activities.get(id), Activity::Code { .. } | Activity::File { .. })
    };
    let efforts = || observed.work.efforts[rank].iter().filter(|(id, _)| is_on_host(**id));
    let (time_ns, caused_ns) =
        (efforts().map(|(_, it)| it.time_ns).sum::<i64>(), observed.costs.of_rank(rank));
    // A rank that is hidden behind a later one causes no waiting, and one that is late does not wait.
    let least_cut = 1e-4 * caused_ns.max(1) as f64 / time_ns.max(1) as f64;
    let weights = efforts().map(|(&id, effort)| {
        let cut = least_cut + observed.costs.of(rank, id) as f64 / effort.time_ns.max(1) as f64;
        let room =
            (effort.wait_after_ns as f64 + 1e-4 * effort.time_ns as f64 + 1.0) / f64::from(effort.count);
        (id, Weights { cut, room })
    });
    weights.collect()
}
