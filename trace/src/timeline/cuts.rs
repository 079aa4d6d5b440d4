//! Where a large step is cut into segments that can be matched and analysed apart.
//!
//! A cut is a collective that no rank leaves before all have entered, and during which nothing else is under way. All that
//! follows it then depends on it, and on nothing before it.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::derived::{CUTS, Row, RowWriter};
use super::{Aligned, Cursor, EventStore, Rank, Timeline};
use crate::{NodeTime, Track};

/// One rank's side of a cut, on its node's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seam {
    /// When it entered the collective.
    pub enter: NodeTime,
    /// When it left.
    pub leave: NodeTime,
    /// The same two for a call. For a kernel, its launch and the end of the call that waited for it.
    pub on_host: Bounds,
}

/// A seam for each of a step's ranks.
pub type Cut = Vec<Seam>;

/// Some time on a node's clock, with both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The first moment.
    pub from: NodeTime,
    /// The last.
    pub until: NodeTime,
}

impl Bounds {
    /// All of time.
    pub const ALL: Bounds = Bounds { from: NodeTime(i64::MIN), until: NodeTime(i64::MAX) };
}

/// A rank's seams before and after a segment. The first segment has none before it, and the last none after.
#[derive(Clone, Copy)]
pub struct Seams(pub Option<Seam>, pub Option<Seam>);

impl Seams {
    /// Those of the rank at `place` among its step's.
    pub fn of(cuts: &[Cut], segment: usize, place: usize) -> Seams {
        let seam = |cut: usize| cuts.get(cut).map(|cut| cut[place]);
        Seams(segment.checked_sub(1).and_then(seam), seam(segment))
    }

    /// What must be read to know the segment's events and all that they follow from.
    pub fn bounds(self) -> Bounds {
        Bounds {
            from: self.0.map_or(Bounds::ALL.from, |seam| seam.on_host.from),
            until: self.1.map_or(Bounds::ALL.until, |seam| seam.on_host.until),
        }
    }
}

pub(crate) fn write(store: &EventStore, step: u32, cuts: &[Cut]) -> Result<()> {
    let mut rows = RowWriter::new(&CUTS, store, step);
    for Seam { enter, leave, on_host } in cuts.iter().flatten() {
        rows.add([enter.0, leave.0, on_host.from.0, on_host.until.0, 0, 0, 0, 0, 0, 0])?;
    }
    rows.flush()
}

impl Timeline {
    /// A step's cuts, in order.
    pub fn cuts(&self, step: u32) -> Result<Vec<Cut>> {
        let seam = |(_, row): (u32, Row)| {
            let [enter, leave, from, until, ..] = row.map(NodeTime);
            Seam { enter, leave, on_host: Bounds { from, until } }
        };
        let seams: Vec<Seam> =
            CUTS.rows(self.store.clone(), Some(step))?.map(|row| row.map(seam)).collect::<Result<_>>()?;
        let ranks = self.ranks_of(step).len().max(1);
        ensure!(seams.len().is_multiple_of(ranks), "the timeline's cuts are damaged");
        Ok(seams.chunks(ranks).map(Vec::from).collect())
    }

    /// As [`Timeline::cursor`], for the events that touch some time.
    pub fn cursor_within(&self, rank: &Rank, bounds: Bounds, chosen: impl Fn(&Track) -> bool) -> Cursor {
        self.store.events_within(rank.id, Aligned::by(self.clock_of(rank)), bounds, chosen)
    }
}
