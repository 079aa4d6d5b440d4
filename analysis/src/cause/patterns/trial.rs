//! Asks one pass over the graph what each suspect's fix would save.

use anyhow::Result;

use super::super::Subject;
use super::super::replay::Replay;
use super::Suspect;
use super::change::Change;
use super::table::{Cursor, Table};
use crate::graph::Node;

pub struct Trial {
    pub suspect: Suspect,
    /// The changes that share its excess out and that remove it, or the one that does both.
    pub changes: Vec<Change>,
}

/// The most trials of uneven work.
pub const MOST_TRIALS: usize = 4;
/// The run as it was, all trials together, and the changes of uneven work, of jitter and of a link.
const MOST_REPLAYS: usize = 1 + 2 + 2 * MOST_TRIALS + 2 + 1;

/// The savings by sharing and by removing: of each trial, and of all that recur together.
pub fn savings(subject: &Subject, table: &Table, trials: &[Trial]) -> Result<(Vec<[i64; 2]>, [i64; 2])> {
    let changes: Vec<&Change> = trials.iter().flat_map(|trial| &trial.changes).collect();
    let mut next = 0;
    let mut slots = |Trial { changes, .. }: &Trial| {
        next += changes.len();
        [next - changes.len(), next - 1]
    };
    let slots: Vec<[usize; 2]> = trials.iter().map(&mut slots).collect();
    let recurring: Vec<[usize; 2]> =
        trials.iter().zip(&slots).filter(|(trial, _)| trial.suspect.recurs).map(|(_, &pair)| pair).collect();
    let joined = if recurring.len() > 1 { &recurring[..] } else { &[] };
    let savings = match 1 + changes.len() + if joined.is_empty() { 0 } else { 2 } {
        ..=4 => replay::<4>(subject, table, &changes, joined)?,
        5..=8 => replay::<8>(subject, table, &changes, joined)?,
        _ => replay::<MOST_REPLAYS>(subject, table, &changes, joined)?,
    };
    let of = |slots: [usize; 2]| slots.map(|slot| savings[slot]);
    let together = match recurring[..] {
        [] => [0; 2],
        [only] => of(only),
        _ => of([changes.len(), changes.len() + 1]),
    };
    Ok((slots.into_iter().map(of).collect(), together))
}

/// What each change saves, and then the first and the second of all the `joined` pairs of them.
fn replay<const N: usize>(
    subject: &Subject,
    table: &Table,
    changes: &[&Change],
    joined: &[[usize; 2]],
) -> Result<Vec<i64>> {
    let mut cursor = Cursor::new(table, |index| changes.iter().any(|change| change.has_column(index)));
    let has_link = changes.iter().any(|change| matches!(change, Change::Link(_)));
    let changed = |node: &Node, cell| {
        let mut lengths = [node.own_ns; N];
        let (each, together) = lengths[1..].split_at_mut(changes.len());
        each.iter_mut().zip(changes).for_each(|(length, change)| *length = change.apply(subject, node, cell));
        for pair in joined {
            for (length, &slot) in together.iter_mut().zip(pair) {
                *length = (*length + each[slot] - node.own_ns).max(node.own_ns.min(0));
            }
        }
        lengths.map(|ns| ns as f64)
    };
    let mut replay = Replay::<N>::new(subject.graph.rank_count);
    subject.graph.in_order(
        subject.window,
        #[inline(always)]
        |node| {
            let cell = cursor.next(node, subject.window);
            // A wait that the end of the data cut short is as long as the others make it, and holds nobody up.
            let is_unmatched =
                node.wait.map_or(node.is_blocked && node.needs.is_empty(), |wait| wait.unknown_ns > 0);
            if node.time >= subject.window.end && is_unmatched {
                return replay.add(node, [0.0; N]);
            }
            let may_change = cell.is_some() || has_link && !node.needs.is_empty();
            replay.add(node, if may_change { changed(node, cell) } else { [node.own_ns as f64; N] });
        },
    )?;
    Ok(replay.savings())
}
