//! Asks a replay what fixes would save. Several share one pass over the graph.

use anyhow::Result;

use super::super::Subject;
use super::super::replay::Replay;
use super::change::Change;
use super::cursor::{Cursor, Position};
use super::table::Table;
use crate::graph::Node;

/// The most fixes in a pass.
const AT_ONCE: usize = 7;

/// Changes that are made together.
#[derive(Clone, Default)]
pub struct Fix<'a> {
    pub changes: Vec<&'a Change>,
    /// Whether no rank waits for another any more.
    pub is_unchained: bool,
}

impl<'a> Fix<'a> {
    pub fn of(changes: impl IntoIterator<Item = &'a Change>) -> Fix<'a> {
        Fix { changes: changes.into_iter().collect(), is_unchained: false }
    }
}

/// The wall time that each saves.
pub fn savings(subject: &Subject, tables: &[Table], fixes: &[Fix]) -> Result<Vec<i64>> {
    let mut savings = Vec::new();
    for some in fixes.chunks(AT_ONCE) {
        let all = if some.len() < 4 {
            replay::<4>(subject, tables, some)
        } else {
            replay::<8>(subject, tables, some)
        };
        savings.extend(&all?[..some.len()]);
    }
    Ok(savings)
}

fn replay<const N: usize>(subject: &Subject, tables: &[Table], fixes: &[Fix]) -> Result<Vec<i64>> {
    let changes = || fixes.iter().flat_map(|fix| &fix.changes);
    let cursor = |(number, table)| {
        let has = |change: &&Change, index| matches!(change, Change::Level(it) if it.table == number && it.has_column(index));
        Cursor::new(table, |index| changes().any(|change| has(change, index)))
    };
    let mut cursors: Vec<Cursor> = tables.iter().enumerate().map(cursor).collect();
    let mut positions = vec![Position::default(); tables.len()];
    let changes_only_cells = changes().all(|change| matches!(change, Change::Level(it) if !it.has_gains()));
    let changed = |node: &Node, positions: &[Position]| {
        let mut lengths = [node.own_ns as f64; N];
        for (length, fix) in lengths[1..].iter_mut().zip(fixes) {
            let change_ns: i64 =
                fix.changes.iter().map(|it| it.apply(subject, tables, node, positions) - node.own_ns).sum();
            *length = (node.own_ns + change_ns).max(node.own_ns.min(0)) as f64;
        }
        lengths
    };
    let is_unchained =
        std::array::from_fn(|slot| slot > 0 && fixes.get(slot - 1).is_some_and(|fix| fix.is_unchained));
    let mut replay = Replay::<N>::new(subject.graph.rank_count, is_unchained);
    subject.graph.in_order(
        subject.window,
        #[inline(always)]
        |node| {
            cursors
                .iter_mut()
                .zip(&mut positions)
                .for_each(|(cursor, it)| *it = cursor.next(node, subject.window));
            // A wait that the end of the data cut short is as long as the others make it, and holds nobody up.
            let is_unmatched =
                node.wait.map_or(node.is_blocked && node.needs.is_empty(), |wait| wait.unknown_ns > 0);
            if node.time >= subject.window.end && is_unmatched {
                return replay.add(node, [0.0; N]);
            }
            let may_change = !changes_only_cells || positions.iter().any(|position| position.cell.is_some());
            replay.add(node, if may_change { changed(node, &positions) } else { [node.own_ns as f64; N] });
        },
    )?;
    Ok(replay.savings())
}
