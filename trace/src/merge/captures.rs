//! When a job in light mode had all of its GPU work recorded.

use super::alignment::Alignment;
use crate::{RankFile, RunTime};

/// The stretches in which that holds for every rank of a step that has a GPU.
pub fn of_all(files: &[RankFile], alignment: &Alignment) -> Vec<[RunTime; 2]> {
    let own = |RankFile { process, .. }: &RankFile| {
        let clock = alignment.clock(alignment.node(&process.host));
        Vec::from_iter(process.captures.iter().map(|span| span.map(|time| clock.align(time))))
    };
    let in_both = |some: Vec<[RunTime; 2]>, others: Vec<[RunTime; 2]>| {
        let overlaps = some.iter().flat_map(|a| others.iter().map(|b| [a[0].max(b[0]), a[1].min(b[1])]));
        overlaps.filter(|[start, end]| start < end).collect()
    };
    files.iter().filter(|file| !file.process.gpus.is_empty()).map(own).reduce(in_both).unwrap_or_default()
}
