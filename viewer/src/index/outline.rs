//! One pass over a rank's events, which makes its levels of detail. It is the costly part of an index.

use anyhow::Result;
use rankscope_trace::index_file::IndexFile;
use serde::{Deserialize, Serialize};

use super::counters::{self, Owner};
use super::heat::Line;
use super::pyramid;
use super::source::Source;
use super::stacks::Threads;
use super::totals::{RankTotals, Totals};

/// What a rank that has been read holds.
#[derive(Serialize, Deserialize)]
pub struct RankOutline {
    pub layout: Layout,
    /// How many there are, on all lanes.
    pub slices: u64,
}

/// What the page needs to give a rank its rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Those that hold anything.
    pub lanes: Vec<u32>,
    pub threads: Threads,
    /// Its own and its node's that have anything to show, each with its place among its owner's values.
    pub counters: Vec<(Owner, usize)>,
}

/// Puts the rank's pages in `file`, and its time in MPI and NCCL on `communication`.
pub fn read(
    source: Source,
    threads: Threads,
    file: &IndexFile,
    mut communication: Option<Line>,
) -> Result<(RankOutline, Totals)> {
    let (rank, tracks) = (source.rank, source.timeline.tracks(source.rank));
    let mut pages = pyramid::Builder::new(rank, file);
    let mut names = RankTotals::new(rank.rank, tracks, (i64::MIN, i64::MAX));
    let (mut is_used, mut slices) = (Vec::new(), 0);
    source.read(i64::MIN, i64::MAX, |slice| {
        let lane = slice.lane;
        if lane.has_names() {
            names.add(slice);
        }
        let is_call = || lane.track().is_some_and(|place| tracks[place].kind.is_message_passing());
        if let Some(line) = communication.as_mut().filter(|_| is_call() || lane.is_communication()) {
            line.add(slice.start, slice.end);
        }
        if is_used.len() <= lane.0 as usize {
            is_used.resize(lane.0 as usize + 1, false);
        }
        is_used[lane.0 as usize] = true;
        slices += 1;
        pages.add(slice).map(|()| true)
    })?;
    pages.finish()?;
    let lanes = (0..).zip(is_used).filter_map(|(lane, is_used)| is_used.then_some(lane)).collect();
    let layout = Layout { lanes, threads, counters: counters::notable(source.timeline, rank)? };
    Ok((RankOutline { layout, slices }, names.totals))
}
