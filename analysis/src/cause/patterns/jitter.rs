//! Lateness that moves between ranks. Each has the same total, so whole-run averages hide it.

use super::super::causes::foremost;
use super::super::{Observations, Subject};
use super::change::Change;
use super::table::{Column, Table};
use super::{Pattern, Suspect, Trial};
use crate::math::statistics::mean;
use crate::rank_index::RankIndex;

/// Leaves out the columns that are taken, and the ranks of the other trials.
pub fn find(
    subject: &Subject,
    observed: &Observations,
    table: &Table,
    is_taken: &[bool],
    trials: &[Trial],
) -> Option<Trial> {
    let is_free =
        |rank: &RankIndex| trials.iter().all(|trial| trial.suspect.ranks.binary_search(rank).is_err());
    let ranks: Vec<RankIndex> = table.workers.iter().copied().filter(is_free).collect();
    let is_open = |&index: &usize| {
        let column = &table.columns[index];
        let is_everybodys = ranks.iter().all(|&rank| column.counts[rank] > 0);
        !is_taken[index] && column.in_step.is_some() && column.bins >= 4 && is_everybodys
    };
    let columns: Vec<usize> = (0..table.columns.len()).filter(is_open).collect();
    let caused = |rank: RankIndex| columns.iter().map(|&index| table.columns[index].caused[rank]).sum();
    let late = foremost(ranks.iter().map(|&rank| (rank, caused(rank))));
    let part = |column: &Column| {
        let most = (0..column.bins).map(|bin| column.times(&ranks, bin).max().unwrap_or(0) as f64).sum();
        let usual = (0..column.bins).map(|bin| mean(column.times(&ranks, bin).map(|ns| ns as f64))).sum();
        column.part(observed, &late, most, usual)
    };
    let parts = columns.iter().map(|&index| part(&table.columns[index])).collect();
    let instances = table.columns[*columns.first()?].counts[*late.get(1)?];
    let suspect = Suspect::new(Pattern::Jitter, late, Vec::new(), parts, instances);
    // Past this many instances a bin holds several, among which the table cannot see jitter.
    let is_hidden = columns.iter().any(|&index| table.columns[index].in_step > Some(1));
    if !is_hidden && !suspect.matters(subject, suspect.excess_ns() as i64) {
        return None;
    }
    let removed = (!is_hidden).then(|| Change::cut(table, &columns, &ranks, &ranks, false));
    let changes = [Change::even(table, &columns, &ranks)].into_iter().chain(removed).collect();
    Some(Trial { suspect, changes })
}
