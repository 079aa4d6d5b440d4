//! Follows a pass over the graph through some of a table's columns.

use super::super::work::{is_inside, meeting};
use super::column::Layout;
use super::table::Table;
use crate::graph::{Node, Side};
use crate::rank_index::RankIndex;

/// Where a node's stretch is counted.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub cell: Option<Cell>,
    /// For any stretch on a member's host.
    pub pooled_bin: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub column: usize,
    pub bin: usize,
}

pub struct Cursor<'a> {
    table: &'a Table,
    /// By activity, the position among those columns of the one that has it.
    followed: Vec<Option<u32>>,
    columns: Vec<usize>,
    /// The instances so far, by rank and then column.
    counts: Vec<u32>,
    /// The meetings so far, by rank. `None` for one that is no member.
    meetings: Vec<Option<u32>>,
}

impl<'a> Cursor<'a> {
    pub fn new(table: &'a Table, is_followed: impl Fn(usize) -> bool) -> Cursor<'a> {
        let columns: Vec<usize> = (0..table.columns.len()).filter(|&index| is_followed(index)).collect();
        let position =
            |index: &Option<u32>| columns.binary_search(&((*index)? as usize)).ok().map(|it| it as u32);
        let followed = table.column_of.iter().map(position).collect();
        let mut meetings = vec![None; table.members.last().map_or(0, |last| last.get() + 1)];
        table.members.iter().for_each(|&rank| meetings[rank] = Some(0));
        Cursor { table, followed, counts: vec![0; columns.len() * meetings.len()], columns, meetings }
    }

    /// Goes to where a segment begins, in a table that has been filled.
    pub fn skip_to(&mut self, segment: usize) {
        for &rank in &self.table.members {
            self.meetings[rank] = Some(self.table.meetings_before(rank, segment));
            for (count, &index) in
                self.counts[rank.get() * self.columns.len()..].iter_mut().zip(&self.columns)
            {
                *count = self.table.columns[index].instances_before(rank, segment);
            }
        }
    }

    /// A member's meetings so far.
    pub fn meetings(&self, rank: RankIndex) -> u32 {
        self.meetings[rank].unwrap_or(0)
    }

    /// Each column that is followed, with a member's instances so far.
    pub fn instances(&self, rank: RankIndex) -> impl Iterator<Item = (usize, u32)> {
        self.columns.iter().copied().zip(self.counts[rank.get() * self.columns.len()..].iter().copied())
    }

    #[inline(always)]
    pub fn next(&mut self, node: &Node) -> Position {
        let (table, rank) = (self.table, node.id.rank().get());
        let Some(Some(meetings)) = self.meetings.get_mut(rank) else { return Position::default() };
        *meetings += u32::from(meeting(node).is_some_and(|id| table.meetings.contains(&id)));
        if !is_inside(node) {
            return Position::default();
        }
        let pooled_bin =
            (node.id.side() == Side::Host).then(|| (*meetings / table.meetings_per_bin) as usize);
        let cell = self.followed[node.activity.0 as usize].map(|followed| {
            let index = self.columns[followed as usize];
            let (column, count) =
                (&table.columns[index], &mut self.counts[rank * self.columns.len() + followed as usize]);
            *count += u32::from(!node.continues || *count == 0);
            let bin = match column.layout {
                Layout::Whole => 0,
                Layout::InStep(length) => ((*count - 1) / length) as usize,
                Layout::Pooled => pooled_bin.unwrap_or(0),
            };
            Cell { column: index, bin: bin.min(column.bins - 1) }
        });
        Position { cell, pooled_bin }
    }
}
