//! Moves work between the ranks of a table, for a replay.

use serde::{Deserialize, Serialize};

use super::column::{Column, Layout};
use super::cursor::{Cell, Position};
use super::table::Table;
use crate::graph::Node;
use crate::math::statistics::{mean, median, scaled};
use crate::rank_index::RankIndex;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Part {
    None,
    Late,
    Other,
}

/// What becomes of the ranks' times in one bin of a column.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Target {
    /// All get this.
    Even(i64),
    /// The late ones get no more than `level`, and then all get `share` more.
    Cut { level: i64, share: i64 },
    /// The same, but the late ones get exactly `level`.
    Raise { level: i64, share: i64 },
}

#[derive(Serialize, Deserialize)]
pub struct Levelling {
    /// Which of the tables it is for.
    pub table: usize,
    /// By rank.
    parts: Vec<Part>,
    /// By column and bin. Empty for the other columns.
    targets: Vec<Vec<Target>>,
    /// By rank and then pooled bin, what it is given in the host's pools.
    gains: Vec<i64>,
}

impl Levelling {
    /// Brings the late ranks to the median of the others, and perhaps shares what is cut among both.
    pub fn cut(
        (number, table): (usize, &Table),
        columns: &[usize],
        (late, others): (&[RankIndex], &[RankIndex]),
        is_shared: bool,
    ) -> Levelling {
        let sharers = (late.len() + others.len()) as i64;
        let is_heavier: Vec<bool> =
            table.columns.iter().map(|it| it.mean_ns(late) >= it.mean_ns(others)).collect();
        Levelling::of((number, table), columns, (late, others), |index, bin| {
            let column = &table.columns[index];
            let Some(level) = median(column.times(others, bin)) else {
                return Target::Cut { level: i64::MAX, share: 0 };
            };
            let share = |excess_ns: i64| if is_shared { excess_ns / sharers } else { 0 };
            let excesses = column.times(late, bin).map(|ns| ns - level);
            match is_heavier[index] {
                true => Target::Cut { level, share: share(excesses.map(|ns| ns.max(0)).sum()) },
                false => Target::Raise { level, share: share(excesses.sum()) },
            }
        })
    }

    /// Gives each of the table's ranks their mean.
    pub fn even((number, table): (usize, &Table), columns: &[usize]) -> Levelling {
        Levelling::of((number, table), columns, (&table.members, &[]), |index, bin| {
            Target::Even(mean(table.columns[index].times(&table.members, bin).map(|ns| ns as f64)) as i64)
        })
    }

    fn of(
        (number, table): (usize, &Table),
        columns: &[usize],
        (late, others): (&[RankIndex], &[RankIndex]),
        target: impl Fn(usize, usize) -> Target,
    ) -> Levelling {
        let mut parts = vec![Part::None; table.members.last().map_or(0, |last| last.get() + 1)];
        others.iter().for_each(|&rank| parts[rank] = Part::Other);
        late.iter().for_each(|&rank| parts[rank] = Part::Late);
        let targets = vec![Vec::new(); table.columns.len()];
        let mut levelling = Levelling { table: number, parts, targets, gains: Vec::new() };
        for &index in columns {
            let column = &table.columns[index];
            levelling.targets[index] = (0..column.bins).map(|bin| target(index, bin)).collect();
            if gains_in_room(column) {
                levelling.gains.resize(levelling.parts.len() * table.pooled_bins, 0);
                for (&rank, bin) in
                    table.members.iter().flat_map(|rank| (0..column.bins).map(move |bin| (rank, bin)))
                {
                    let gain_ns =
                        levelling.change_ns(column, rank, bin, levelling.targets[index][bin]).max(0);
                    levelling.gains[rank.get() * table.pooled_bins + bin] += gain_ns;
                }
            }
        }
        levelling
    }

    pub fn has_column(&self, index: usize) -> bool {
        !self.targets[index].is_empty()
    }

    /// Whether it changes stretches outside its columns.
    pub fn has_gains(&self) -> bool {
        !self.gains.is_empty()
    }

    /// By how much a rank's time in a bin changes.
    #[inline]
    fn change_ns(&self, column: &Column, rank: RankIndex, bin: usize, target: Target) -> i64 {
        let time_ns = column.time_ns(rank, bin);
        match (self.parts[rank], target) {
            (Part::None, _) => 0,
            (_, Target::Even(level)) => level - time_ns,
            (Part::Late, Target::Cut { level, share }) => time_ns.min(level) + share - time_ns,
            (Part::Late, Target::Raise { level, share }) => level + share - time_ns,
            (Part::Other, Target::Cut { share, .. } | Target::Raise { share, .. }) => share,
        }
    }

    /// A node's new length.
    #[inline(always)]
    pub fn apply(&self, table: &Table, node: &Node, position: Position) -> i64 {
        let (rank, mut length) = (node.id.rank(), node.own_ns);
        if let Some(Cell { column: index, bin }) = position.cell
            && let Some(&target) = self.targets[index].get(bin)
        {
            let column = &table.columns[index];
            let change_ns = self.change_ns(column, rank, bin, target);
            let each =
                |ns: i64| if node.continues { 0 } else { ns / i64::from(column.instances(rank, bin).max(1)) };
            length = match (target, column.layout) {
                // Lateness also moves between the instances within a bin.
                (Target::Even(level), Layout::InStep(_)) => length.min(0) + each(level),
                _ if change_ns >= 0 => length + if gains_in_room(column) { 0 } else { each(change_ns) },
                _ if length <= 0 => length,
                (_, Layout::Pooled) => {
                    let share = table.cut_weight(node) * length as f64 / column.cut_weight(rank, bin);
                    (length + (share * change_ns as f64) as i64).max(0)
                }
                _ => (length + scaled(length, change_ns, column.time_ns(rank, bin).max(1))).max(0),
            };
        }
        if let Some(bin) = position.pooled_bin
            && let Some(&gain_ns @ 1..) = self.gains.get(rank.get() * table.pooled_bins + bin)
        {
            length += (table.share_of_gain(node, bin) * gain_ns as f64) as i64;
        }
        length
    }
}

/// A rank may have no instance of pooled work, so it gets its share where it would otherwise wait.
fn gains_in_room(column: &Column) -> bool {
    column.is_pool && column.layout == Layout::Pooled
}
