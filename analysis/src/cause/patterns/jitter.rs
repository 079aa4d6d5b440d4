//! Lateness that moves between ranks. Each has the same total, so whole-run averages hide it.

use super::super::causes::foremost;
use super::super::{Observations, Subject};
use super::change::Change;
use super::table::{Column, Table};
use super::{Pattern, Suspect, Trial};
use crate::math::statistics::mean;

/// Leaves out the columns that are taken, and the ranks of the other trials.
pub fn find(
    subject: &Subject,
    observed: &Observations,
    table: &Table,
    is_taken: &[bool],
    trials: &[Trial],
) -> Option<Trial> {
    let is_free =
        |place: &usize| trials.iter().all(|(suspect, _)| suspect.places.binary_search(place).is_err());
    let places: Vec<usize> = table.workers.iter().copied().filter(is_free).collect();
    let is_open = |&index: &usize| {
        let column = &table.columns[index];
        let is_everybodys = places.iter().all(|&place| column.counts[place] > 0);
        !is_taken[index] && column.in_step.is_some() && column.bins >= 4 && is_everybodys
    };
    let columns: Vec<usize> = (0..table.columns.len()).filter(is_open).collect();
    let caused = |place: usize| columns.iter().map(|&index| table.columns[index].caused[place]).sum();
    let late = foremost(places.iter().map(|&place| (place, caused(place))));
    let part = |column: &Column| {
        let most = (0..column.bins).map(|bin| column.times(&places, bin).max().unwrap_or(0) as f64).sum();
        let usual = (0..column.bins).map(|bin| mean(column.times(&places, bin).map(|ns| ns as f64))).sum();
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
    let removed = (!is_hidden).then(|| Change::cut(table, &columns, &places, &places, false));
    Some((suspect, [Change::even(table, &columns, &places)].into_iter().chain(removed).collect()))
}
