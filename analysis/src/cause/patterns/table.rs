//! Work by activity, rank and time, laid out so that like can be compared with like.

use std::cmp::Reverse;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::super::work::is_inside;
use super::super::{Observations, Subject};
use super::Part;
use crate::graph::{Activity, ActivityId, Node};
use crate::math::statistics::{mean, median, scaled};
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

/// The most totals, and the most cells besides.
const MOST_CELLS: usize = 1 << 22;
/// How many columns are followed through time.
const DETAILED: usize = 32;
/// The most parts that a run is cut into to see whether something lasts.
pub const SLICES: usize = 16;

/// One activity. Where ranks do the same thing between different calls, as the ends of a pipeline do,
/// it is one activity for each of them.
pub struct Column {
    pub activities: Vec<ActivityId>,
    /// These three are by rank.
    pub counts: Vec<u32>,
    pub totals: Vec<i64>,
    pub caused: Vec<i64>,
    /// Each rank's instances are cut into this many runs.
    pub bins: usize,
    /// The length of each, if the ranks have about as many instances as each other. Then a bin is
    /// the same part of the program on all of them.
    pub in_step: Option<u32>,
    /// By rank, then bin. Empty if there is one bin.
    cells: Vec<i64>,
}

impl Column {
    fn of(observed: &Observations, id: ActivityId) -> Column {
        let efforts =
            || RankIndex::up_to(observed.work.efforts.len()).map(|rank| observed.work.effort(rank, id));
        Column {
            activities: vec![id],
            counts: efforts().map(|it| it.count).collect(),
            totals: efforts().map(|it| it.time_ns).collect(),
            caused: observed.costs.caused.iter().map(|it| it.get(&id).copied().unwrap_or(0)).collect(),
            bins: 1,
            in_step: None,
            cells: Vec::new(),
        }
    }

    fn is_large(&self, window: &Window) -> bool {
        self.totals.iter().any(|&ns| ns >= window.length_ns() / 500)
    }

    /// A rank's first instance may follow another call, or lie before the window. That it has one
    /// fewer for that is no imbalance.
    fn make_up_for_edges(&mut self) {
        let most = self.counts.iter().copied().max().unwrap_or(0);
        for rank in RankIndex::up_to(self.counts.len()) {
            let count = self.counts[rank];
            if self.in_step.is_some() && self.bins >= 4 && count > 0 && most - count <= 1 + most / 50 {
                self.totals[rank] = scaled(self.totals[rank], most.into(), count.into());
            }
        }
    }

    #[inline]
    pub fn time_ns(&self, rank: RankIndex, bin: usize) -> i64 {
        if self.cells.is_empty() { self.totals[rank] } else { self.cells[rank.get() * self.bins + bin] }
    }

    #[inline]
    pub fn instances(&self, rank: RankIndex, bin: usize) -> u32 {
        let count = self.counts[rank];
        let before = |bin: usize| match self.in_step {
            Some(length) => count.min(length.saturating_mul(bin as u32)),
            None => (u64::from(count) * bin as u64).div_ceil(self.bins as u64) as u32,
        };
        before(bin + 1) - before(bin)
    }

    /// The times of these ranks in a bin, without those whose instances have run out before it.
    pub fn times<'a>(&'a self, ranks: &'a [RankIndex], bin: usize) -> impl Iterator<Item = i64> + Clone + 'a {
        let is_there = move |&&rank: &&RankIndex| self.counts[rank] == 0 || self.instances(rank, bin) > 0;
        ranks.iter().filter(is_there).map(move |&rank| self.time_ns(rank, bin))
    }

    pub fn mean_ns(&self, ranks: &[RankIndex]) -> f64 {
        mean(ranks.iter().map(|&rank| self.totals[rank] as f64))
    }

    /// A rank's time in each of so many parts of the run, which are no more than the bins.
    pub fn slices(&self, rank: RankIndex, count: usize) -> impl Iterator<Item = f64> {
        let all_ns: i64 = (0..self.bins).map(|bin| self.time_ns(rank, bin)).sum();
        (0..count).map(move |slice| {
            let bins = slice * self.bins / count..(slice + 1) * self.bins / count;
            let (time_ns, instances) = bins.fold((0, 0), |sum, bin| {
                (sum.0 + self.time_ns(rank, bin), sum.1 + self.instances(rank, bin))
            });
            let each = if instances > 0 {
                let made_up = self.totals[rank] as f64 / all_ns.max(1) as f64;
                time_ns as f64 / f64::from(instances) * f64::from(self.counts[rank]) * made_up
            } else {
                self.totals[rank] as f64
            };
            each / count as f64
        })
    }

    pub fn part(&self, observed: &Observations, late: &[RankIndex], late_ns: f64, usual_ns: f64) -> Part {
        let time_ns =
            |&id: &ActivityId| late.iter().map(|&rank| observed.work.effort(rank, id).time_ns).sum::<i64>();
        let activity = self.activities.iter().copied().max_by_key(time_ns).unwrap_or_default();
        Part { activity, counterparts: self.activities.clone(), late_ns, usual_ns }
    }
}

pub struct Table {
    /// The one with the most time on any rank is first.
    pub columns: Vec<Column>,
    pub master: Option<RankIndex>,
    /// The ranks that are seen, without the master.
    pub workers: Vec<RankIndex>,
    /// By activity.
    column_of: Vec<Option<u32>>,
    rank_count: usize,
}

impl Table {
    pub fn new(subject: &Subject, observed: &Observations, master: Option<RankIndex>) -> Result<Table> {
        let Subject { graph, window, .. } = *subject;
        let mut longest: FxHashMap<ActivityId, i64> = FxHashMap::default();
        for (&id, effort) in
            observed.work.efforts.iter().flatten().filter(|it| graph.activities.get(*it.0).is_work())
        {
            longest.entry(id).and_modify(|ns| *ns = effort.time_ns.max(*ns)).or_insert(effort.time_ns);
        }
        let mut longest: Vec<(ActivityId, i64)> = longest.into_iter().filter(|it| it.1 > 0).collect();
        // Ids depend on how the ranks are numbered, and names do not.
        longest.sort_by_cached_key(|&(id, ns)| (Reverse(ns), subject.label(id)));
        longest.truncate(MOST_CELLS / graph.rank_count / 2);

        let (workers, column_of) = (subject.others(master.as_slice()), vec![None; graph.activities.count()]);
        let columns = longest.into_iter().map(|(id, _)| Column::of(observed, id)).collect();
        let mut table = Table { columns, master, workers, column_of, rank_count: graph.rank_count };
        table.join_counterparts(subject);
        let is_large = |column: &&mut Column| column.is_large(window);
        let large: Vec<&mut Column> = table.columns.iter_mut().take(DETAILED).filter(is_large).collect();
        let most_bins = (MOST_CELLS / graph.rank_count / large.len().max(1)).clamp(1, 1 << 14);
        large.into_iter().for_each(|column| cut_into_bins(column, &table.workers, most_bins));

        let shares = subject.seen.par_chunks(subject.seen.len().div_ceil(rayon::current_num_threads()));
        let shares: Vec<_> = shares.map(|ranks| table.cells_of(subject, ranks)).collect::<Result<_>>()?;
        for (index, column) in table.columns.iter_mut().enumerate() {
            for (first, cells) in shares.iter().filter(|_| column.bins > 1) {
                column.cells.resize(first * column.bins, 0);
                column.cells.extend(&cells[index]);
            }
            column.cells.resize(if column.bins > 1 { column.bins * graph.rank_count } else { 0 }, 0);
            column.make_up_for_edges();
        }
        Ok(table)
    }

    /// The first of some ranks, and by column the cells from there to the last.
    fn cells_of(&self, subject: &Subject, ranks: &[RankIndex]) -> Result<(usize, Vec<Vec<i64>>)> {
        let (first, count) = (ranks[0].get(), ranks[ranks.len() - 1].get() + 1 - ranks[0].get());
        let room = |column: &Column| vec![0; if column.bins > 1 { column.bins * count } else { 0 }];
        let mut cells: Vec<Vec<i64>> = self.columns.iter().map(room).collect();
        let mut cursor = Cursor::new(self, |index| self.columns[index].bins > 1);
        subject.graph.by_lane(
            subject.window,
            if cursor.columns.is_empty() { &[] } else { ranks },
            #[inline(always)]
            |node| {
                if let Some(Cell { index, column, bin }) = cursor.next(node, subject.window) {
                    cells[index][(node.id.rank().get() - first) * column.bins + bin] +=
                        node.span_ns - node.waited_ns();
                }
            },
        )?;
        Ok((first, cells))
    }

    /// Joins large columns of code that no rank has both of, those that are most alike first.
    fn join_counterparts(&mut self, subject: &Subject) {
        let may_join = |column: &Column| {
            matches!(subject.graph.activities.get(column.activities[0]), Activity::Code { .. })
                && column.is_large(subject.window)
                && self.master.is_none_or(|master| column.counts[master] == 0)
                && self.workers.iter().any(|&rank| column.counts[rank] == 0)
        };
        let typical = |column: &Column| {
            (median(column.totals.iter().copied().filter(|&ns| ns > 0)).unwrap_or(1) as f64).ln()
        };
        let candidates = self.columns.iter().enumerate().filter(|(_, it)| may_join(it)).take(4 * DETAILED);
        let candidates: Vec<(usize, f64)> = candidates.map(|(index, it)| (index, typical(it))).collect();
        let mut pairs: Vec<(f64, usize, usize)> = Vec::new();
        for (nth, a) in candidates.iter().enumerate() {
            pairs.extend(candidates[nth + 1..].iter().map(|b| ((a.1 - b.1).abs(), a.0, b.0)));
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));

        let mut homes: Vec<usize> = (0..self.columns.len()).collect();
        for (_, a, b) in pairs {
            let (first, second) = (homes[a].min(homes[b]), homes[a].max(homes[b]));
            let Ok([kept, other]) = self.columns.get_disjoint_mut([first, second]) else { continue };
            if kept.counts.iter().zip(&other.counts).all(|(&a, &b)| a == 0 || b == 0) {
                kept.activities.append(&mut other.activities);
                for rank in RankIndex::up_to(self.rank_count) {
                    kept.counts[rank] += other.counts[rank];
                    kept.totals[rank] += other.totals[rank];
                    kept.caused[rank] += other.caused[rank];
                }
                homes.iter_mut().filter(|home| **home == second).for_each(|home| *home = first);
            }
        }
        self.columns.retain(|column| !column.activities.is_empty());
        for (index, column) in (0..).zip(&self.columns) {
            column.activities.iter().for_each(|id| self.column_of[id.0 as usize] = Some(index));
        }
    }

    /// The ranks that could share a column's work. The master is one only if it has more than the others.
    pub fn members(&self, column: &Column) -> Vec<RankIndex> {
        let mut members = self.workers.clone();
        members.extend(
            self.master.filter(|&master| column.totals[master] as f64 > column.mean_ns(&self.workers)),
        );
        members.sort_unstable();
        members
    }
}

fn cut_into_bins(column: &mut Column, workers: &[RankIndex], most_bins: usize) {
    let most = column.counts.iter().copied().max().unwrap_or(1);
    let counts = workers.iter().map(|&rank| column.counts[rank]).filter(|&count| count > 0);
    let least = counts.min().unwrap_or(most);
    if most - least <= 1 + most / 50 {
        let length = most.div_ceil(most_bins as u32);
        (column.in_step, column.bins) = (Some(length), most.div_ceil(length) as usize);
    } else {
        column.bins = (least as usize).clamp(1, SLICES.min(most_bins));
    }
}

/// Where a node's stretch is counted.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub index: usize,
    pub column: &'a Column,
    pub bin: usize,
}

/// Follows a pass over the graph through some of the table's columns.
pub struct Cursor<'a> {
    table: &'a Table,
    /// By activity, the position among those columns of the one that has it.
    followed: Vec<Option<u32>>,
    columns: Vec<usize>,
    /// The instances so far, by rank and then column.
    counts: Vec<u32>,
}

impl<'a> Cursor<'a> {
    pub fn new(table: &'a Table, is_followed: impl Fn(usize) -> bool) -> Cursor<'a> {
        let columns: Vec<usize> = (0..table.columns.len()).filter(|&index| is_followed(index)).collect();
        let position =
            |index: &Option<u32>| columns.binary_search(&((*index)? as usize)).ok().map(|it| it as u32);
        let followed = table.column_of.iter().map(position).collect();
        Cursor { table, followed, counts: vec![0; columns.len() * table.rank_count], columns }
    }

    #[inline(always)]
    pub fn next(&mut self, node: &Node, window: &Window) -> Option<Cell<'a>> {
        let followed = self.followed[node.activity.0 as usize].filter(|_| is_inside(node, window))? as usize;
        let (index, rank) = (self.columns[followed], node.id.rank());
        let (column, count) =
            (&self.table.columns[index], &mut self.counts[rank.get() * self.columns.len() + followed]);
        *count += u32::from(!node.continues || *count == 0);
        let bin = match column.in_step {
            Some(length) => ((*count - 1) / length) as usize,
            None => (*count - 1) as usize * column.bins / column.counts[rank].max(1) as usize,
        };
        Some(Cell { index, column, bin: bin.min(column.bins - 1) })
    }
}
