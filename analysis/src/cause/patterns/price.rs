//! Asks a replay what fixes would save. Several share one pass over the graph.

use std::ops::Range;

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::crew::{Lent, Split, Work};
use rankscope_trace::spill_file::Place;
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use super::super::Subject;
use super::super::replay::{Lengths, Replay};
use super::change::Change;
use super::cursor::{Cursor, Position};
use super::table::Table;
use crate::graph::{Graph, Node, Pass};
use crate::measure::window::Window;

/// The most fixes in a pass.
const AT_ONCE: usize = 7;

/// Changes that are made together.
#[derive(Serialize, Deserialize)]
pub struct Fix<'a> {
    pub changes: Vec<Lent<'a, Change>>,
    /// Whether no rank waits for another any more.
    pub is_unchained: bool,
}

/// One pass over each segment, for some fixes.
#[derive(Serialize, Deserialize)]
pub struct Replays<'a> {
    step: u32,
    window: Lent<'a, Window>,
    graph: Lent<'a, Graph>,
    tables: Lent<'a, [Table]>,
    fixes: Lent<'a, [Fix<'a>]>,
}

impl<'a> Fix<'a> {
    pub fn of(changes: impl IntoIterator<Item = &'a Change>) -> Fix<'a> {
        Fix { changes: changes.into_iter().map(Lent::Here).collect(), is_unchained: false }
    }
}

/// The wall time that each saves.
pub fn savings(subject: &Subject, tables: &[Table], fixes: &[Fix]) -> Result<Vec<i64>> {
    let mut savings = Vec::new();
    for some in fixes.chunks(AT_ONCE) {
        let replays = Replays {
            step: subject.ranks[0].step,
            window: Lent::Here(subject.window),
            graph: Lent::Here(subject.graph),
            tables: Lent::Here(tables),
            fixes: Lent::Here(some),
        };
        let mut lengths = Lengths::default();
        subject.crew.run(&replays, subject.timeline, |more| {
            lengths.absorb(more);
            Ok(())
        })?;
        savings.extend(&lengths.savings()[..some.len()]);
    }
    Ok(savings)
}

impl Work for Replays<'_> {
    const NAME: &'static str = "replay";
    type Database = Timeline;
    type Output = Lengths;

    fn split(&self) -> Split {
        Split::by_segment(self.graph.segments.len(), self.graph.rank_count)
    }

    fn work_out(&self, timeline: &Timeline, segment: usize, _: Place) -> Result<Lengths> {
        let replay = match self.fixes.len() {
            1 => replay::<2>,
            2..=3 => replay::<4>,
            _ => replay::<8>,
        };
        replay(self, timeline.ranks_of(self.step), segment)
    }
}

fn replay<const N: usize>(replays: &Replays, ranks: &[Rank], segment: usize) -> Result<Lengths> {
    let (window, tables, fixes) = (&*replays.window, &*replays.tables, &*replays.fixes);
    let changes = || fixes.iter().flat_map(|fix| &fix.changes).map(|change| &**change);
    let cursor = |(number, table)| {
        let has = |change: &Change, index| matches!(change, Change::Level(it) if it.table == number && it.has_column(index));
        let mut cursor = Cursor::new(table, |index| changes().any(|change| has(change, index)));
        cursor.skip_to(segment);
        cursor
    };
    let is_unchained =
        std::array::from_fn(|slot| slot > 0 && fixes.get(slot - 1).is_some_and(|fix| fix.is_unchained));
    let mut pricing = Pricing::<N> {
        ranks,
        window,
        tables,
        fixes,
        changes_only_cells: changes().all(|change| matches!(change, Change::Level(it) if !it.has_gains())),
        cursors: tables.iter().enumerate().map(cursor).collect(),
        positions: vec![Position::default(); tables.len()],
        replay: Replay::new(ranks.len(), is_unchained),
    };
    let segment = &replays.graph.segments[segment];
    segment.in_order(&mut pricing)?;
    Ok(pricing.replay.finish(&segment.window))
}

/// The replays of one segment.
struct Pricing<'a, const N: usize> {
    ranks: &'a [Rank],
    window: &'a Window,
    tables: &'a [Table],
    fixes: &'a [Fix<'a>],
    changes_only_cells: bool,
    /// These two are by table.
    cursors: Vec<Cursor<'a>>,
    positions: Vec<Position>,
    replay: Replay<N>,
}

impl<const N: usize> Pricing<'_, N> {
    #[inline(always)]
    fn change(&self, node: &Node, lengths: &mut [f64; N]) {
        for (length, fix) in lengths[1..].iter_mut().zip(self.fixes) {
            let mut change_ns = 0;
            for change in &fix.changes {
                change_ns +=
                    change.apply((self.ranks, self.window), self.tables, node, &self.positions) - node.own_ns;
            }
            *length = (node.own_ns + change_ns).max(node.own_ns.min(0)) as f64;
        }
    }
}

impl<const N: usize> Pass for Pricing<'_, N> {
    #[inline(always)]
    fn foresee(&self, lane: u32, indexes: Range<u32>) {
        self.replay.foresee(lane, indexes);
    }

    #[inline(always)]
    fn add(&mut self, node: &Node) {
        let mut may_change = !self.changes_only_cells;
        for (cursor, position) in self.cursors.iter_mut().zip(&mut self.positions) {
            *position = cursor.next(node);
            may_change |= position.cell.is_some();
        }
        // A wait that the end of the data cut short is as long as the others make it, and holds nobody up.
        let is_unmatched =
            node.wait.map_or(node.is_blocked && node.needs.is_empty(), |wait| wait.unknown_ns > 0);
        let mut lengths = [node.own_ns as f64; N];
        if node.time >= self.window.end && is_unmatched {
            lengths = [0.0; N];
        } else if may_change {
            self.change(node, &mut lengths);
        }
        self.replay.add(node, lengths);
    }
}
