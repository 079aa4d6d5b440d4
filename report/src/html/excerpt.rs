//! Chooses what of a run goes into a file of limited size.

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use super::content::{Extent, content};
use super::packet::packet;
use crate::detail::{Chunk, Index, Request};

/// What a single event and a folded slice take in the file, about.
const EVENT_BYTES: usize = 7;
const FOLD_BYTES: usize = 5;
/// A rank whose overview would be coarser than this is left out instead.
const MIN_BUCKETS: usize = 96;
/// What it takes to list a rank and to report on it.
const RANK_BYTES: usize = 200;
const MAX_FINDINGS: usize = 12;
/// Of those that wait for a late rank. The page shows the same ones.
const MAX_WAITING: usize = 7;

/// A packet of at most `limit` bytes, unless not even the report's outline fits in that.
pub fn excerpt(index: &Index, limit: usize) -> Result<Vec<u8>> {
    // Sizes are only known after compression, and names are of any length.
    let mut budget = limit;
    loop {
        let packet = attempt(index, budget)?;
        if packet.len() <= limit || budget < 1024 {
            return Ok(packet);
        }
        budget = (budget as f64 * 0.85 * limit as f64 / packet.len() as f64) as usize;
    }
}

fn attempt(index: &Index, budget: usize) -> Result<Vec<u8>> {
    let overview = &index.overview;
    let (from, to, ranks) = (overview.from, overview.to, &overview.ranks);
    let names = &overview.names[..overview.names.len().min(budget / 1000)];
    let most_listed = (budget / RANK_BYTES / 2).max(64);
    let whole =
        |place| Request { place, from, to, resolution: 0, is_summary: false, most_messages: usize::MAX };

    let slices = ranks.iter().map(|it| it.slices as usize).sum::<usize>();
    if slices * EVENT_BYTES + ranks.len() * RANK_BYTES <= budget {
        let places: Vec<usize> = (0..ranks.len()).collect();
        let chunks = chunks(index, places.iter().map(|&place| whole(place)).collect())?;
        return packet(index, content(index, &places, most_listed, Extent::Whole)?, names, &chunks);
    }

    let mut chunks = chunks(index, around_findings(index, budget / 3)?)?;
    let left = (budget * 7 / 8).saturating_sub(chunks.iter().map(Chunk::size).sum());
    let lanes = ranks.iter().map(|it| it.lanes.len()).sum::<usize>().div_ceil(ranks.len().max(1)).max(1);
    let room = left / (MIN_BUCKETS * lanes * FOLD_BYTES + RANK_BYTES);
    let places = chosen_places(index, room.max(1));
    let per_rank = (left / places.len().max(1)).saturating_sub(RANK_BYTES);
    let folded = |&place: &usize| {
        if ranks[place].slices as usize * EVENT_BYTES <= per_rank {
            return whole(place);
        }
        let buckets = (per_rank / FOLD_BYTES / ranks[place].lanes.len().max(1)).max(1);
        Request { resolution: (to - from) / buckets as i64 + 1, most_messages: 0, ..whole(place) }
    };
    chunks.extend(self::chunks(index, places.iter().map(folded).collect())?);
    packet(index, content(index, &places, most_listed, Extent::Overview)?, names, &chunks)
}

fn chunks(index: &Index, requests: Vec<Request>) -> Result<Vec<Chunk>> {
    requests.into_par_iter().map(|request| index.chunk(request)).collect()
}

/// The worst instance of a finding: its time, and the places of the late rank and of those that wait.
fn instances(index: &Index) -> Vec<(i64, i64, Vec<usize>)> {
    let instance = |finding: &Value| {
        let worst = &finding["worst"];
        let waiting = worst["waiting"].as_array().into_iter().flatten().take(MAX_WAITING);
        let ranks = [&worst["rank"]].into_iter().chain(waiting);
        let places = ranks.filter_map(|rank| index.place(rank.as_u64()? as u32)).collect();
        Some((worst["start_ns"].as_i64()?, worst["end_ns"].as_i64()?, places))
    };
    let findings = index.overview.report["findings"].as_array().into_iter().flatten();
    findings.filter_map(instance).take(MAX_FINDINGS).collect()
}

/// Single events for as long around each instance as fits. An instance that has too many by itself is folded.
fn around_findings(index: &Index, budget: usize) -> Result<Vec<Request>> {
    let instances = instances(index);
    let wanted: Vec<(i64, i64, usize)> = (instances.iter())
        .flat_map(|(start, end, places)| places.iter().map(|&place| (*start, *end, place)))
        .collect();
    let most = (budget / EVENT_BYTES / wanted.len().max(1)).max(1);
    let request = |(start, end, place): (i64, i64, usize)| {
        let around = |margin: i64| {
            let (from, to) = (start.saturating_sub(margin), end.saturating_add(margin));
            Request { place, from, to, resolution: 0, is_summary: false, most_messages: most }
        };
        let length = (end - start).max(1000);
        for margin in [64, 16, 4, 1].map(|times| length.saturating_mul(times)).into_iter().chain([length / 4])
        {
            let request = around(margin);
            if index.count(place, request.from, request.to, most)? < most {
                return Ok(request);
            }
        }
        let buckets = most / index.overview.ranks[place].lanes.len().max(1) + 1;
        Ok(Request { resolution: 2 * length / buckets as i64 + 1, ..around(length / 2) })
    };
    wanted.into_par_iter().map(request).collect()
}

/// In order: the ranks of the findings' instances, and about `room` others that are evenly spread.
fn chosen_places(index: &Index, room: usize) -> Vec<usize> {
    let count = index.ranks().len();
    let spread = (0..room.min(count)).map(|nth| nth * count / room.min(count));
    let mut places: Vec<usize> = instances(index).into_iter().flat_map(|it| it.2).chain(spread).collect();
    places.sort_unstable();
    places.dedup();
    places
}
