//! What a replay does differently.

use super::super::Subject;
use super::table::{Cell, Table};
use crate::SlowLink;
use crate::graph::Node;
use crate::math::statistics::{mean, median, scaled};
use crate::rank_index::RankIndex;

pub enum Change {
    /// In each bin of some columns, the ranks in `cut` are brought down to a level, and then those in
    /// `gains` are given a share. Both are by rank.
    Work {
        cut: Vec<bool>,
        gains: Vec<bool>,
        /// By column and bin. Empty for the other columns.
        levels_and_shares: Vec<Vec<(i64, i64)>>,
    },
    Link(SlowLink),
}

impl Change {
    /// Cuts the late ranks to the median of the others, and perhaps shares what is cut among both.
    pub fn cut(
        table: &Table,
        columns: &[usize],
        late: &[RankIndex],
        others: &[RankIndex],
        is_shared: bool,
    ) -> Change {
        let sharers = if is_shared { [late, others].concat() } else { Vec::new() };
        Change::of(table, columns, late, &sharers, |index, bin| {
            let column = &table.columns[index];
            let Some(level) = median(column.times(others, bin)) else { return (i64::MAX, 0) };
            let excess: i64 = column.times(late, bin).map(|ns| (ns - level).max(0)).sum();
            (level, excess / sharers.len().max(1) as i64)
        })
    }

    /// Gives each of the ranks their mean.
    pub fn even(table: &Table, columns: &[usize], ranks: &[RankIndex]) -> Change {
        let mean = |index: usize, bin| mean(table.columns[index].times(ranks, bin).map(|ns| ns as f64));
        Change::of(table, columns, ranks, ranks, |index, bin| (0, mean(index, bin) as i64))
    }

    fn of(
        table: &Table,
        columns: &[usize],
        cut: &[RankIndex],
        gains: &[RankIndex],
        each: impl Fn(usize, usize) -> (i64, i64),
    ) -> Change {
        let flags = |ranks: &[RankIndex]| {
            let mut flags = vec![false; table.columns.first().map_or(0, |column| column.totals.len())];
            ranks.iter().for_each(|&rank| flags[rank] = true);
            flags
        };
        let mut levels_and_shares = vec![Vec::new(); table.columns.len()];
        for &index in columns {
            levels_and_shares[index] = (0..table.columns[index].bins).map(|bin| each(index, bin)).collect();
        }
        Change::Work { cut: flags(cut), gains: flags(gains), levels_and_shares }
    }

    pub fn has_column(&self, index: usize) -> bool {
        matches!(self, Change::Work { levels_and_shares, .. } if !levels_and_shares[index].is_empty())
    }

    /// A node's new length.
    #[inline]
    pub fn apply(&self, subject: &Subject, node: &Node, cell: Option<Cell>) -> i64 {
        let (cut, gains, levels_and_shares) = match self {
            Change::Link(link) => return link.shorten(subject, node),
            Change::Work { cut, gains, levels_and_shares } => (cut, gains, levels_and_shares),
        };
        let Some((Cell { column, bin, .. }, &(level, share))) =
            cell.and_then(|it| Some((it, levels_and_shares[it.index].get(it.bin)?)))
        else {
            return node.own_ns;
        };
        let (rank, mut length) = (node.id.rank(), node.own_ns);
        if cut[rank] && level == 0 {
            length = length.min(0);
        } else if cut[rank] && column.time_ns(rank, bin) > level {
            length = scaled(length, level, column.time_ns(rank, bin));
        }
        if gains[rank] && !node.continues {
            length += share / i64::from(column.instances(rank, bin).max(1));
        }
        length
    }
}
