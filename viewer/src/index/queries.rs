//! Sums that must be exact, and so are read from the events themselves.

use std::cmp::Reverse;

use anyhow::Result;
use rankscope_trace::RunTime;
use rayon::prelude::*;

use super::slice::Lane;
use super::source::SpanRow;
use super::totals::{NameTotal, RankTotals, Totals};
use super::{Index, Key};

/// The most names in the totals of a span.
const MAX_TOTALS: usize = 1000;

impl Index {
    /// The events, functions and waits that touch a time, each with the part of its length that lies within it.
    pub(crate) fn totals(&self, places: &[usize], from: i64, to: i64) -> Result<Vec<NameTotal>> {
        let of_rank = |&place: &usize| {
            let source = self.source(place, false)?;
            let mut own = RankTotals::new(source.rank.rank, self.timeline.tracks(source.rank), (from, to));
            source.read(from, to, |slice| {
                own.add(slice);
                Ok(true)
            })?;
            anyhow::Ok(own.totals)
        };
        let totals = places.par_iter().map(of_rank).try_reduce(Totals::default, |a, b| Ok(a.merged(b)))?;
        Ok(totals.longest(MAX_TOTALS))
    }

    /// The rank that has most of the critical path within a time.
    pub(crate) fn holder_of_path(&self, from: i64, to: i64) -> Result<Option<u32>> {
        let reports = self.overview.report["ranks"].as_array().into_iter().flatten();
        let mut holders =
            Vec::from_iter(reports.filter_map(|it| it["critical_path_ns"].as_i64().zip(it["rank"].as_u64())));
        holders.sort_unstable_by_key(|&(whole_ns, rank)| (Reverse(whole_ns), rank));
        let (mut best, mut best_ns, mut left_ns) = (None, 0, to - from);
        for (whole_ns, rank) in holders {
            let Some(place) = self.place(rank as u32).filter(|_| whole_ns.min(left_ns) > best_ns) else {
                break;
            };
            let mut own_ns = 0;
            for row in self.file.rows(Key::Spans.of(&self.ranks()[place]), RunTime(from), RunTime(to))? {
                let [start, end, lane, ..]: SpanRow = row?;
                own_ns +=
                    if Lane(lane as u32).is_critical_path() { end.min(to) - start.max(from) } else { 0 };
            }
            if own_ns > best_ns {
                (best, best_ns) = (Some(rank as u32), own_ns);
            }
            left_ns -= own_ns;
        }
        Ok(best)
    }

    /// How many slices of a rank touch a time, counting no further than `most`.
    pub(crate) fn count(&self, place: usize, from: i64, to: i64, most: usize) -> Result<usize> {
        let mut count = 0;
        self.source(place, false)?.read(from, to, |_| {
            count += 1;
            Ok(count < most)
        })?;
        Ok(count)
    }
}
