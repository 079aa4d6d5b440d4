//! The next slice of some sort, over any ranks. `web/src/data/embedded.ts` does the same within a file.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use rankscope_trace::{Kind, StringId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Index;
use super::chunk::CORRELATION_MASK;
use super::slice::Slice;
use super::source::Source;

/// A search backward first looks at so much time.
const FIRST_STRETCH_NS: i64 = 1_000_000;

/// What is looked for.
pub enum Wanted {
    /// An event or a function whose name holds this, in any case.
    Name(String),
    /// The call with this correlation.
    Launch(u64),
    /// The GPU work with it.
    Work(u64),
}

/// A slice's start, rank and lane, which put all slices in one order.
pub type Position = (i64, i64, i64);

/// Where a slice is.
#[derive(Debug, PartialEq, Serialize)]
pub struct Found {
    pub rank: u32,
    pub lane: u32,
    pub start: i64,
    pub end: i64,
    pub name: String,
}

impl Index {
    /// The first after a position, or the last before it.
    pub(crate) fn find(
        &self,
        places: &[usize],
        wanted: &Wanted,
        from: Position,
        is_backward: bool,
    ) -> Result<Option<Found>> {
        let nearest = AtomicI64::new(if is_backward { self.overview.from.min(0) } else { i64::MAX });
        let of_rank = |&place: &usize| {
            let source = self.source(place, false)?;
            let mut search =
                Search { index: self, source, wanted, from, nearest: &nearest, names: FxHashMap::default() };
            let found = if is_backward { search.backward() } else { search.forward() }?;
            anyhow::Ok(found.map(|slice| (search.position(&slice), slice)))
        };
        let each: Vec<Option<(Position, Slice)>> = places.par_iter().map(of_rank).collect::<Result<_>>()?;
        let (each, order) = (each.into_iter().flatten(), |found: &(Position, Slice)| found.0);
        let best = if is_backward { each.max_by_key(order) } else { each.min_by_key(order) };
        Ok(best.map(|((_, rank, _), Slice { lane, start, end, name, .. })| Found {
            rank: rank as u32,
            lane: lane.0,
            start,
            end,
            name: self.text(StringId(name)),
        }))
    }
}

/// Within one rank.
struct Search<'a> {
    index: &'a Index,
    source: Source<'a>,
    wanted: &'a Wanted,
    from: Position,
    /// The start of the nearest on any rank so far. No rank is read beyond it.
    nearest: &'a AtomicI64,
    /// Whether each matches.
    names: FxHashMap<u32, bool>,
}

impl Search<'_> {
    fn forward(&mut self) -> Result<Option<Slice>> {
        let (source, mut found) = (self.source, None::<Slice>);
        source.read(self.from.0, self.nearest.load(Relaxed).max(self.from.0), |slice| {
            let is_nearer = found.is_none_or(|best| self.position(slice) < self.position(&best));
            if is_nearer && self.position(slice) > self.from && self.is_match(slice) {
                found = Some(*slice);
                self.nearest.fetch_min(slice.start, Relaxed);
            }
            Ok(slice.start <= self.nearest.load(Relaxed))
        })?;
        Ok(found)
    }

    /// Events are only read forward, so it looks back over ever longer stretches.
    fn backward(&mut self) -> Result<Option<Slice>> {
        let (source, mut found) = (self.source, None::<Slice>);
        let (mut to, mut length) = (self.from.0, FIRST_STRETCH_NS);
        while found.is_none() && to >= self.nearest.load(Relaxed) {
            let from = to.saturating_sub(length).max(self.nearest.load(Relaxed)).min(to);
            source.read(from, to, |slice| {
                let is_nearer = found.is_none_or(|best| self.position(slice) > self.position(&best));
                if slice.start >= from
                    && is_nearer
                    && self.position(slice) < self.from
                    && self.is_match(slice)
                {
                    found = Some(*slice);
                }
                Ok(true)
            })?;
            (to, length) = (from - 1, length.saturating_mul(16));
        }
        found.inspect(|slice| _ = self.nearest.fetch_max(slice.start, Relaxed));
        Ok(found)
    }

    fn position(&self, slice: &Slice) -> Position {
        (slice.start, self.source.rank.rank.into(), slice.lane.0.into())
    }

    fn is_match(&mut self, slice: &Slice) -> bool {
        let kind = slice.lane.track().map(|place| self.index.timeline.tracks(self.source.rank)[place].kind);
        match self.wanted {
            Wanted::Name(text) => {
                // The top function is on one of the other lanes too.
                let is_named = kind.is_some() || slice.lane.stack().is_some_and(|(_, depth)| depth.is_some());
                let holds =
                    || self.index.text(StringId(slice.name)).to_lowercase().contains(&text.to_lowercase());
                is_named && *self.names.entry(slice.name).or_insert_with(holds)
            }
            &Wanted::Launch(correlation) => {
                slice.correlation & CORRELATION_MASK == correlation
                    && matches!(kind, Some(Kind::CudaApi | Kind::Nccl))
            }
            &Wanted::Work(correlation) => {
                slice.correlation & CORRELATION_MASK == correlation && kind.is_some_and(Kind::is_on_gpu)
            }
        }
    }
}
