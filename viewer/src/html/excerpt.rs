//! Chooses what of a run goes into a file of limited size.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::content::{Extent, content};
use super::packet::packet;
use crate::index::{Chunk, Index, MAX_FINDINGS, MAX_WAITING, RankOutline, Request};

/// What a single event and a folded slice take in the file, about.
const EVENT_BYTES: usize = 7;
const FOLD_BYTES: usize = 5;
/// A rank whose overview would be coarser than this is left out instead.
const MIN_BUCKETS: usize = 96;
/// What it takes to list a rank and to report on it.
const RANK_BYTES: usize = 200;
/// Where nobody waits for a finding's rank, the page shows it beside this many that are well.
const COMPARED: usize = 3;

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
    let (from, to) = (overview.from, overview.to);
    let names = &overview.names[..overview.names.len().min(budget / 1000)];
    let most_listed = (budget / RANK_BYTES).max(64);
    let whole =
        |place| Request { place, from, to, resolution: 0, is_summary: false, most_messages: usize::MAX };
    let read: Vec<(usize, &RankOutline)> =
        overview.ranks.iter().enumerate().filter_map(|(place, it)| Some((place, it.as_ref()?))).collect();

    let slices = read.iter().map(|(_, it)| it.slices as usize).sum::<usize>();
    if read.len() == overview.ranks.len() && slices * EVENT_BYTES + read.len() * RANK_BYTES <= budget {
        let places: Vec<usize> = (0..read.len()).collect();
        let chunks = index.chunks(&places.iter().map(|&place| whole(place)).collect::<Vec<_>>())?;
        return packet(index, content(index, &places, most_listed, Extent::Whole)?, names, &chunks);
    }

    let mut chunks = index.chunks(&around_findings(index, budget / 3)?)?;
    let left = (budget * 7 / 8).saturating_sub(chunks.iter().map(Chunk::size).sum());
    let lanes =
        read.iter().map(|(_, it)| it.layout.lanes.len()).sum::<usize>().div_ceil(read.len().max(1)).max(1);
    // A rank with few events needs less than an overview would.
    let needed = (MIN_BUCKETS * lanes * FOLD_BYTES).min(slices * EVENT_BYTES / read.len().max(1));
    let chosen = chosen(index, &read, (left / (needed + RANK_BYTES)).max(1));
    let per_rank = (left / chosen.len().max(1)).saturating_sub(RANK_BYTES);
    let folded = |&(place, outline): &(usize, &RankOutline)| {
        if outline.slices as usize * EVENT_BYTES <= per_rank {
            return whole(place);
        }
        let buckets = (per_rank / FOLD_BYTES / outline.layout.lanes.len().max(1)).max(1);
        Request { resolution: (to - from) / buckets as i64 + 1, most_messages: 0, ..whole(place) }
    };
    chunks.extend(index.chunks(&chosen.iter().map(folded).collect::<Vec<_>>())?);
    let places: Vec<usize> = chosen.iter().map(|it| it.0).collect();
    packet(index, content(index, &places, most_listed, Extent::Overview)?, names, &chunks)
}

/// The worst instance of a finding: its time, and the places of the late rank and of those beside it.
fn instances(index: &Index) -> Vec<(i64, i64, Vec<usize>)> {
    let instance = |finding: &Value| {
        let worst = &finding["worst"];
        let waiting = worst["waiting"].as_array().into_iter().flatten().take(MAX_WAITING);
        let ranks = [&worst["rank"]].into_iter().chain(waiting);
        let place = |rank: &Value| index.place(rank.as_u64()? as u32);
        let mut places: Vec<usize> = ranks.filter_map(place).collect();
        if let [only] = places[..] {
            let blamed: FxHashSet<_> =
                finding["ranks"].as_array()?.iter().filter_map(place).chain([only]).collect();
            let is_well = |place: &usize| index.overview.ranks[*place].is_some() && !blamed.contains(place);
            places.extend((0..index.ranks().len()).filter(is_well).take(COMPARED));
        }
        Some((worst["start_ns"].as_i64()?, worst["end_ns"].as_i64()?, places))
    };
    let findings = index.overview.report["findings"].as_array().into_iter().flatten();
    findings.take(MAX_FINDINGS).filter_map(instance).collect()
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
        let lanes = index.overview.ranks[place].as_ref().map_or(0, |it| it.layout.lanes.len());
        let buckets = most / lanes.max(1) + 1;
        Ok(Request { resolution: 2 * length / buckets as i64 + 1, ..around(length / 2) })
    };
    wanted.into_par_iter().map(request).collect()
}

/// Of the ranks that were read, in order: those of the findings' instances, and about `room` others that are
/// evenly spread.
fn chosen<'a>(
    index: &Index,
    read: &[(usize, &'a RankOutline)],
    room: usize,
) -> Vec<(usize, &'a RankOutline)> {
    let of_findings: Vec<usize> = instances(index).into_iter().flat_map(|it| it.2).collect();
    let is_chosen = |&(nth, (place, _)): &(usize, &(usize, _))| {
        nth * room % read.len() < room || of_findings.contains(place)
    };
    read.iter().enumerate().filter(is_chosen).map(|(_, &it)| it).collect()
}
