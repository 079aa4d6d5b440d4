//! Time, bytes and kernels by OpenACC directive, over a whole step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::details::OpenaccDetails;
use rankscope_trace::gpu_call::{Direction, OPENACC_LAUNCH};
use rankscope_trace::launches::Launches;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::OverRanks;
use crate::math::spread_over_ranks::ByRank;

/// One directive, with all that the runtime did within it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct OpenaccRegion {
    /// Such as `acc compute` or `acc update`.
    pub name: String,
    /// Its function, or its binary and offset if there are no symbols.
    pub function: Option<String>,
    /// Its file; `None` without debug information.
    pub file: Option<String>,
    /// Its line, likewise.
    pub line: Option<u32>,
    /// How often it ran, over all ranks.
    pub count: u64,
    /// The host's time in it on each rank that used OpenACC.
    #[serde(flatten)]
    pub over_ranks: OverRanks,
    /// Over all ranks.
    pub bytes_to_device: u64,
    /// Likewise.
    pub bytes_from_device: u64,
    /// The kernels that it launched, the longest first.
    pub kernels: Vec<String>,
    /// Their time on the mean rank; `None` if no GPU work was recorded.
    pub kernel_ns: Option<i64>,
}

/// A region's name and site.
type Key = (StringId, StringId);
/// Its file and line, or else its site, and its name.
type Directive<'a> = (Option<(&'a str, u32)>, Option<StringId>, &'a str);

#[derive(Default)]
struct Sum {
    count: u64,
    time_ns: i64,
    /// To and from the device, by the runtime's account and by CUPTI's. Either may be missing.
    announced: [u64; 2],
    copied: [u64; 2],
    /// The details of its launches, and the kernels that CUPTI saw with their times.
    launches: BTreeSet<StringId>,
    kernels: BTreeMap<StringId, i64>,
}

/// The longest first.
pub fn regions(timeline: &Timeline, ranks: &[Rank]) -> Result<Vec<OpenaccRegion>> {
    let has = |rank: &Rank, kind| timeline.tracks(rank).iter().any(|track| track.kind == kind);
    let ranks: Vec<&Rank> = ranks.iter().filter(|rank| has(rank, Kind::Openacc)).collect();
    let sums: Vec<_> = ranks.par_iter().map(|rank| of_rank(timeline, rank)).collect::<Result<_>>()?;

    // Inlining and unrolling give one directive several sites.
    let mut rows: BTreeMap<Directive, Row> = BTreeMap::new();
    for (index, sums) in sums.iter().enumerate() {
        for (&(name, site), sum) in sums {
            let frame = timeline.site(site);
            let line = frame.and_then(|frame| frame.file.zip(frame.line));
            let function = frame.map(|frame| frame.function).unwrap_or(timeline.string(site));
            let key = (line, line.is_none().then_some(site), timeline.string(name));
            rows.entry(key).or_insert_with(|| Row { function, ..Row::default() }).add(timeline, index, sum);
        }
    }
    let numbers: Vec<u32> = ranks.iter().map(|rank| rank.rank).collect();
    let has_kernels = ranks.iter().any(|rank| has(rank, Kind::Kernel));
    let region = |((line, _, name), row): (Directive, Row)| {
        let mut kernels: Vec<(String, i64)> = row.kernels.into_iter().collect();
        kernels.sort_by_key(|&(_, ns)| Reverse(ns));
        OpenaccRegion {
            name: name.into(),
            function: Some(row.function).filter(|it| !it.is_empty()).map(String::from),
            file: line.map(|(file, _)| file.into()),
            line: line.map(|(_, line)| line),
            count: row.count,
            over_ranks: row.time.over(&numbers),
            bytes_to_device: row.bytes[0],
            bytes_from_device: row.bytes[1],
            kernel_ns: has_kernels.then(|| kernels.iter().map(|(_, ns)| ns / numbers.len() as i64).sum()),
            kernels: kernels.into_iter().map(|(name, _)| name).collect(),
        }
    };
    let mut regions: Vec<OpenaccRegion> = rows.into_iter().map(region).collect();
    // An asynchronous region takes the host no time at all.
    regions.sort_by_key(|it| Reverse(it.over_ranks.mean_ns.max(it.kernel_ns.unwrap_or(0))));
    regions.truncate(crate::MOST_ROWS.openacc);
    Ok(regions)
}

#[derive(Default)]
struct Row<'a> {
    function: &'a str,
    count: u64,
    time: ByRank,
    bytes: [u64; 2],
    kernels: BTreeMap<String, i64>,
}

impl Row<'_> {
    fn add(&mut self, timeline: &Timeline, index: usize, sum: &Sum) {
        self.count += sum.count;
        self.time.add(index, sum.time_ns);
        self.bytes =
            [0, 1].map(|way| self.bytes[way].saturating_add(sum.announced[way].max(sum.copied[way])));
        for (&name, ns) in &sum.kernels {
            *self.kernels.entry(timeline.string(name).into()).or_default() += ns;
        }
        for &details in sum.launches.iter().filter(|_| sum.kernels.is_empty()) {
            if let Some(OpenaccDetails { kernel: Some(name), .. }) = timeline.details(details) {
                self.kernels.entry(name).or_default();
            }
        }
    }
}

fn of_rank(timeline: &Timeline, rank: &Rank) -> Result<FxHashMap<Key, Sum>> {
    let mut sums: FxHashMap<Key, Sum> = FxHashMap::default();
    // The latest outermost region of each thread, and its end.
    let mut regions: FxHashMap<Option<u32>, (Key, RunTime)> = FxHashMap::default();
    let mut launches: Launches<Key> = Launches::default();
    let kinds = [Kind::Openacc, Kind::CudaApi, Kind::Kernel, Kind::Memcpy];
    let (from, to) = timeline.within_stretch(RunTime(i64::MIN), RunTime(i64::MAX));
    for event in timeline.events_between(rank, from, to, |track| kinds.contains(&track.kind)) {
        let (track, Event { name, start, end, site, bytes, correlation, details, .. }) = event?;
        let around = regions.get(&track.thread).filter(|&&(_, until)| start < until).map(|&(key, _)| key);
        let add_bytes = |sums: &mut [u64; 2]| {
            if let Some(way) = Direction::of(timeline.string(name)).map(|way| way as usize) {
                sums[way] = sums[way].saturating_add(bytes.unwrap_or(0));
            }
        };
        match track.kind {
            Kind::Openacc => {
                let sum = sums.entry(around.unwrap_or((name, site))).or_default();
                if around.is_none() {
                    regions.insert(track.thread, ((name, site), end));
                    (sum.count, sum.time_ns) = (sum.count + 1, sum.time_ns + (end - start));
                }
                add_bytes(&mut sum.announced);
                if timeline.string(name) == OPENACC_LAUNCH {
                    sum.launches.insert(details);
                }
            }
            Kind::CudaApi => around.into_iter().for_each(|key| launches.add(correlation, key)),
            kind => match launches.get(correlation).and_then(|key| sums.get_mut(key)) {
                Some(sum) if kind == Kind::Kernel => *sum.kernels.entry(name).or_default() += end - start,
                Some(sum) => add_bytes(&mut sum.copied),
                None => {}
            },
        }
    }
    Ok(sums)
}
