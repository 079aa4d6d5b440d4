//! Questions whose answers must be exact, and so are read from the events themselves.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::Index;
use super::slice::Slice;
use super::totals::{NameTotal, Totals};

/// The most names in the totals of a span.
const MAX_TOTALS: usize = 1000;

/// Where an event is.
#[derive(Debug, PartialEq, Serialize)]
pub struct Found {
    pub rank: u32,
    pub lane: u32,
    pub start: i64,
    pub end: i64,
}

impl Index {
    /// The events and waits that touch a time, each with the part of its length that lies within it.
    pub(crate) fn totals(&self, places: &[usize], from: i64, to: i64) -> Result<Vec<NameTotal>> {
        let of_rank = |&place: &usize| {
            let (source, mut totals) = (self.source(place, false), Totals::default());
            let tracks = self.timeline.tracks(source.rank);
            source.read(from, to, |slice| {
                let kind = slice.lane.track().map(|place| tracks[place].kind);
                if kind.is_some() || slice.lane.is_wait() {
                    totals.add(kind, source.rank.rank, slice, slice.end.min(to) - slice.start.max(from));
                }
                Ok(true)
            })?;
            anyhow::Ok(totals)
        };
        let totals = places.par_iter().map(of_rank).try_reduce(Totals::default, |a, b| Ok(a.merged(b)))?;
        Ok(totals.longest(MAX_TOTALS))
    }

    /// A rank's first event after `time`, or its last before it, whose name holds `text` in any case.
    pub(crate) fn find(
        &self,
        place: usize,
        text: &str,
        time: i64,
        is_backward: bool,
    ) -> Result<Option<Found>> {
        let (source, text) = (self.source(place, false), text.to_lowercase());
        let (mut others, mut found) = (FxHashSet::default(), None);
        let mut is_match = |slice: &Slice| {
            let name = rankscope_trace::StringId(slice.name);
            let is_candidate = slice.lane.track().is_some() && !others.contains(&name);
            is_candidate
                && (self.timeline.string(name).to_lowercase().contains(&text) || !others.insert(name))
        };
        if is_backward {
            // Events are only read forward, so look back over ever longer stretches.
            let (mut to, mut length) = (time, 1_000_000i64);
            while found.is_none() && to > self.overview.from.min(0) {
                let from = to.saturating_sub(length);
                source.read(from, to, |slice| {
                    if (from..to).contains(&slice.start) && is_match(slice) {
                        found = Some(*slice);
                    }
                    Ok(true)
                })?;
                (to, length) = (from, length.saturating_mul(4));
            }
        } else {
            source.read(time, i64::MAX, |slice| {
                found = Some(*slice).filter(|it| it.start > time && is_match(it));
                Ok(found.is_none())
            })?;
        }
        Ok(found.map(|it| Found { rank: source.rank.rank, lane: it.lane.0, start: it.start, end: it.end }))
    }

    /// How many slices of a rank touch a time, counting no further than `most`.
    pub(crate) fn count(&self, place: usize, from: i64, to: i64, most: usize) -> Result<usize> {
        let mut count = 0;
        self.source(place, false).read(from, to, |_| {
            count += 1;
            Ok(count < most)
        })?;
        Ok(count)
    }
}
