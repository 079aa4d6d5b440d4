//! The pass over the graph that fills a table's cells. It splits by rank.

use anyhow::Result;
use rankscope_trace::crew::{Lent, Split, Work};
use rankscope_trace::spill_file::Place;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::super::Subject;
use super::column::{Cells, Layout, SLICES};
use super::cursor::Cursor;
use super::table::Table;
use crate::graph::{Graph, Node};
use crate::rank_index::RankIndex;

#[derive(Serialize, Deserialize)]
pub struct Filling<'a> {
    table: Lent<'a, Table>,
    graph: Lent<'a, Graph>,
    slice_ns: i64,
    shares: usize,
}

/// A table's lists for consecutive ranks.
#[derive(Serialize, Deserialize)]
pub struct Share {
    pub first: usize,
    /// By column.
    pub cells: Vec<Cells>,
    pub room: Vec<f64>,
    pub meetings_before: Vec<u32>,
}

/// In order of rank.
pub fn shares(subject: &Subject, table: &Table) -> Result<Vec<Share>> {
    let (table, graph, slice_ns) =
        (Lent::Here(table), Lent::Here(subject.graph), subject.window.length_ns() / SLICES as i64 + 1);
    let mut all = Vec::new();
    subject.crew.run(
        &Filling { table, graph, slice_ns, shares: subject.crew.size() },
        &(),
        |mut shares| {
            all.append(&mut shares);
            Ok(())
        },
    )?;
    Ok(all)
}

impl Work for Filling<'_> {
    const NAME: &'static str = "table";
    type Database = ();
    type Output = Vec<Share>;

    fn split(&self) -> Split {
        Split::by_rank(self.table.members.len(), self.shares)
    }

    fn work_out(&self, (): &(), share: usize, _: Place) -> Result<Vec<Share>> {
        let ranks = &self.table.members[self.split().part(share)];
        ranks
            .par_chunks(ranks.len().div_ceil(rayon::current_num_threads()))
            .map(|ranks| self.share(ranks))
            .collect()
    }
}

impl Filling<'_> {
    fn share(&self, ranks: &[RankIndex]) -> Result<Share> {
        let (table, segments) = (&*self.table, &self.graph.segments);
        let (first, count) = (ranks[0].get(), ranks[ranks.len() - 1].get() + 1 - ranks[0].get());
        let mut share = Share {
            first,
            cells: table.columns.iter().map(|column| column.empty_cells(count)).collect(),
            room: vec![0.0; if table.has_pool() { count * table.pooled_bins } else { 0 }],
            meetings_before: vec![0; count * segments.len()],
        };
        let mut cursor = Cursor::new(table, |index| table.columns[index].layout != Layout::Whole);
        for (number, segment) in segments.iter().enumerate() {
            for &rank in ranks {
                let place = (rank.get() - first) * segments.len() + number;
                share.meetings_before[place] = cursor.meetings(rank);
                cursor.instances(rank).for_each(|(column, count)| share.cells[column].before[place] = count);
            }
            segment.by_lane(
                ranks,
                #[inline(always)]
                |node| share.add((table, self.slice_ns), &mut cursor, node),
            )?;
        }
        Ok(share)
    }
}

impl Share {
    #[inline(always)]
    fn add(&mut self, (table, slice_ns): (&Table, i64), cursor: &mut Cursor, node: &Node) {
        let (row, position) = (node.id.rank().get() - self.first, cursor.next(node));
        if let Some(bin) = position.pooled_bin.filter(|_| !self.room.is_empty()) {
            self.room[row * table.pooled_bins + bin] += table.room(node);
        }
        let Some(cell) = position.cell else { return };
        let (column, cells, ns) =
            (&table.columns[cell.column], &mut self.cells[cell.column], node.span_ns - node.waited_ns());
        cells.times[row * column.bins + cell.bin] += ns;
        if column.layout == Layout::Pooled {
            cells.cut_weights[row * column.bins + cell.bin] += table.cut_weight(node) * ns as f64;
            for slice in (node.at_ns - ns) / slice_ns..=node.at_ns / slice_ns {
                let within_ns =
                    node.at_ns.min((slice + 1) * slice_ns) - (node.at_ns - ns).max(slice * slice_ns);
                cells.slices[row * SLICES + slice as usize] += within_ns;
            }
        }
    }
}
