//! One pass over a rank's events, which makes its levels of detail. It is the costly part of an index.

use anyhow::Result;
use rankscope_trace::index_file::IndexFile;
use serde::{Deserialize, Serialize};

use super::heat::Line;
use super::pyramid;
use super::source::Source;
use super::totals::Totals;

/// What a rank that has been read holds.
#[derive(Serialize, Deserialize)]
pub struct RankOutline {
    /// Those that hold anything.
    pub lanes: Vec<u32>,
    /// How many events and spans there are.
    pub slices: u64,
}

/// Puts the rank's pages in `file`, and its time in MPI and NCCL on `communication`.
pub fn read(
    source: Source,
    file: &IndexFile,
    mut communication: Option<Line>,
) -> Result<(RankOutline, Totals)> {
    let (rank, tracks) = (source.rank, source.timeline.tracks(source.rank));
    let (mut pages, mut totals) = (pyramid::Builder::new(rank, file), Totals::default());
    let (mut is_used, mut slices) = (Vec::new(), 0);
    source.read(i64::MIN, i64::MAX, |slice| {
        let lane = slice.lane;
        if let Some(kind) = lane.track().map(|place| tracks[place].kind) {
            totals.add(Some(kind), rank.rank, slice, slice.busy);
            if let Some(line) =
                communication.as_mut().filter(|_| kind.is_message_passing() || lane.is_communication())
            {
                line.add(slice.start, slice.end);
            }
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
    Ok((RankOutline { lanes, slices }, totals))
}
