//! Chooses where a large step is cut. That goes by its events alone, and never by who is there to help.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::copy::Source;
use super::seams::{self, Meeting, Offer};
use crate::crew::{Crew, Split, Work};
use crate::spill_file::Place;
use crate::timeline::Cut;
use crate::{NodeTime, RankFile};

/// The fewest events in a segment, and the fewest for each rank. Every segment opens a block of each track anew.
const LEAST_EVENTS: u64 = 1 << 21;
const LEAST_EVENTS_A_RANK: u64 = 1 << 13;
const MOST_SEGMENTS: u64 = 64;
/// How many collectives in a row are tried for each cut.
const TRIES: usize = 16;

/// Asks each rank for its side of some collectives.
#[derive(Serialize, Deserialize)]
pub struct Search {
    first_id: usize,
    /// By rank, the time up to which it has all its events.
    whole_until: Vec<NodeTime>,
    /// In order, each with the number of the cut that it is tried for.
    candidates: Vec<(Meeting, u64)>,
    shares: usize,
}

/// `events` are by rank. There may be fewer cuts than were wanted, or none.
pub fn find(
    source: &Source,
    (files, first_id): (&[RankFile], usize),
    (events, least_events): (&[u64], Option<u64>),
    crew: Crew,
) -> Result<Vec<Cut>> {
    let least_events = least_events.unwrap_or(LEAST_EVENTS.max(LEAST_EVENTS_A_RANK * files.len() as u64));
    // A power of two divides evenly among most numbers of nodes.
    let segments = 1 << (events.iter().sum::<u64>() / least_events.max(1)).clamp(1, MOST_SEGMENTS).ilog2();
    if segments == 1 || files.len() < 2 || files.len() != files[0].process.ranks as usize {
        return Ok(Vec::new());
    }
    let whole_until = |RankFile { process, .. }: &RankFile| {
        process.gaps.iter().map(|gap| gap.start).chain(process.detail_end).fold(process.end, NodeTime::min)
    };
    let whole_until = files.iter().map(whole_until).collect();
    let mut search = Search { first_id, whole_until, candidates: Vec::new(), shares: crew.size() };
    let mut candidates: Vec<(Meeting, u64)> = Vec::new();
    let holds = search.scan(source, 0, |offer| {
        let cut = offer.events_before * segments / events[0].max(1);
        let is_full = candidates.iter().nth_back(TRIES - 1).is_some_and(|&(_, other)| other == cut);
        candidates.extend((cut > 0 && !is_full).then_some((offer.meeting, cut)));
        !is_full || cut + 1 < segments
    })?;
    if !holds || candidates.is_empty() {
        return Ok(Vec::new());
    }
    search.candidates = candidates;

    let mut sums = vec![(Cut::new(), 0u64); search.candidates.len()];
    crew.run(&search, source, |ranks| {
        for offers in ranks {
            for ((cut, balance), offer) in sums.iter_mut().zip(offers) {
                cut.extend(offer.map(|offer| offer.seam));
                *balance = balance.wrapping_add(offer.map_or(0, |offer| offer.balance));
            }
        }
        Ok(())
    })?;
    let mut cuts = Vec::from_iter(sums.into_iter().zip(search.candidates));
    cuts.retain(|((cut, balance), _)| cut.len() == files.len() && *balance == 0);
    cuts.dedup_by_key(|(_, (_, number))| *number);
    Ok(cuts.into_iter().map(|((cut, _), _)| cut).collect())
}

impl Search {
    fn scan(&self, source: &Source, rank: usize, visit: impl FnMut(Offer) -> bool) -> Result<bool> {
        seams::scan(
            source,
            (self.first_id + rank, rank as u32, self.whole_until.len()),
            self.whole_until[rank],
            visit,
        )
    }
}

impl Work for Search {
    const NAME: &'static str = "cuts";
    type Database = Source;
    /// By rank and candidate.
    type Output = Vec<Vec<Option<Offer>>>;

    fn split(&self) -> Split {
        Split::by_rank(self.whole_until.len(), self.shares)
    }

    fn work_out(&self, source: &Source, share: usize, _: Place) -> Result<Self::Output> {
        let places: FxHashMap<Meeting, usize> = self.candidates.iter().map(|it| it.0).zip(0..).collect();
        let of_rank = |rank: usize| {
            let mut offers = vec![None; places.len()];
            let holds = self.scan(source, rank, |offer| {
                let place = places.get(&offer.meeting);
                place.inspect(|&&place| offers[place] = Some(offer)) != Some(&(places.len() - 1))
            })?;
            Ok(if holds { offers } else { Vec::new() })
        };
        self.split().part(share).into_par_iter().map(of_rank).collect()
    }
}
