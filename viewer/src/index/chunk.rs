//! A stretch of one rank as the page gets it, in the file and from the server alike.
//!
//! Its bytes are one zstd frame of LEB128 integers, which `web/src/data/chunk.ts` reads: the unit of
//! folded times; the number of lanes; for each lane its number, its number of slices and then each
//! column in turn; the number of messages and each of their columns.

use anyhow::Result;
use rankscope_trace::StringId;
use rayon::prelude::*;
use serde::Serialize;

use super::counters::{self, Counters, Owner};
use super::messages::MessageRow;
use super::outline::Layout;
use super::slice::Slice;
use super::{Index, Request, pyramid};

/// Folded times are rounded to this fraction of the resolution, which halves their size.
const UNITS_PER_RESOLUTION: i64 = 16;
/// Larger numbers would lose digits in JavaScript. A correlation only has to differ from its neighbours.
pub const CORRELATION_MASK: u64 = (1 << 48) - 1;

#[derive(Serialize)]
pub struct Chunk {
    rank: u32,
    from: i64,
    to: i64,
    /// Zero if nothing was folded.
    pub resolution: i64,
    is_summary: bool,
    has_messages: bool,
    counters: Vec<Counters>,
    /// The rank's, if the page has only a guess at it.
    #[serde(skip_serializing_if = "Option::is_none")]
    layout: Option<Layout>,
    /// The length of `data`.
    bytes: usize,
    #[serde(skip)]
    pub data: Vec<u8>,
    /// The names that it refers to.
    #[serde(skip)]
    pub names: Vec<StringId>,
    /// The details that it refers to.
    #[serde(skip)]
    pub details: Vec<StringId>,
    /// The call sites that it refers to.
    #[serde(skip)]
    pub sites: Vec<StringId>,
}

impl Chunk {
    /// About how much of a file it takes.
    pub fn size(&self) -> usize {
        self.bytes + 20 + 8 * self.counters.iter().map(|it| it.times.len()).sum::<usize>()
    }
}

impl Index {
    /// For a file, which asks once for all that it wants.
    pub(crate) fn chunks(&self, requests: &[Request]) -> Result<Vec<Chunk>> {
        let messages = self.messages_of(requests)?;
        requests.par_iter().zip(messages).map(|(&request, messages)| self.pack(request, messages)).collect()
    }

    /// For the server, which asks again and again.
    pub(crate) fn chunk(&self, request: Request) -> Result<Chunk> {
        self.pack(request, self.filed_messages(request)?)
    }

    fn pack(&self, request: Request, messages: Option<Vec<MessageRow>>) -> Result<Chunk> {
        let Request { place, from, to, resolution, is_summary, .. } = request;
        let (rank, (outline, _)) = (&self.ranks()[place], self.outline(place)?);
        let mut slices = self.slices(request)?;
        slices.sort_by_key(|slice| slice.lane);
        let (has_messages, messages) = (messages.is_some(), messages.unwrap_or_default());

        let mut owners = Vec::new();
        if !is_summary {
            owners.extend(outline.layout.counters.iter().map(|&(owner, _)| owner));
            owners.dedup();
            owners.extend(self.devices(place).into_iter().map(Owner::Gpu));
        }
        let coarsest = resolution.max((to - from) / 4096);
        let counters = owners
            .into_iter()
            .map(|owner| counters::between(&self.timeline, rank, owner, (from, to), coarsest));
        let mut counters: Vec<Counters> = counters.collect::<Result<_>>()?;
        counters.retain(|it| !it.times.is_empty());

        let data = zstd::bulk::compress(&encode(&slices, &messages, resolution), 3)?;
        let events = || slices.iter().filter(|slice| slice.lane.has_names());
        Ok(Chunk {
            rank: rank.rank,
            from,
            to,
            resolution: if slices.iter().any(|it| it.folded > 0) { resolution } else { 0 },
            is_summary,
            has_messages,
            counters,
            layout: self.overview.ranks[place].is_none().then(|| outline.layout.clone()),
            bytes: data.len(),
            data,
            names: distinct(events().map(|it| StringId(it.name))),
            details: distinct(events().map(|it| it.details)),
            sites: distinct(events().map(|it| it.site)),
        })
    }

    pub(super) fn slices(&self, request: Request) -> Result<Vec<Slice>> {
        let source = self.source(request.place, request.is_summary)?;
        pyramid::read(source, self.outline(request.place)?.1, request.from, request.to, request.resolution)
    }

    /// The GPUs whose counters are shown with a rank: its own, and with a node's first rank those
    /// of the node that no rank used.
    pub(crate) fn devices(&self, place: usize) -> Vec<u32> {
        let (ranks, node) = (self.ranks(), &self.ranks()[place].node);
        let of = |rank| self.timeline.tracks(rank).iter().filter_map(|track| track.device);
        let mut devices: Vec<u32> = of(&ranks[place]).collect();
        let here = self.nodes.get(node);
        if let Some((places, gpus)) = here.filter(|(places, _)| places[0] == place) {
            let used: Vec<u32> = places.iter().flat_map(|&place| of(&ranks[place])).collect();
            devices.extend(gpus.iter().filter(|gpu| !used.contains(gpu)));
        }
        devices.sort_unstable();
        devices.dedup();
        devices
    }
}

fn distinct(ids: impl Iterator<Item = StringId>) -> Vec<StringId> {
    ids.filter(|id| id.0 != 0).collect::<rustc_hash::FxHashSet<_>>().into_iter().collect()
}

#[derive(Default)]
struct Column(Vec<u8>);

impl Column {
    #[inline]
    fn put(&mut self, value: impl Into<u64>) {
        let mut value = value.into();
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline]
    fn put_signed(&mut self, value: i64) {
        self.put((value << 1 ^ value >> 63) as u64);
    }

    fn put_optional(&mut self, value: Option<impl Into<u64>>) {
        self.put(value.map_or(0, |it| it.into().saturating_add(1)));
    }
}

/// `slices` are in order of lane.
fn encode(slices: &[Slice], messages: &[MessageRow], resolution: i64) -> Vec<u8> {
    let unit = (resolution / UNITS_PER_RESOLUTION).max(1);
    let lanes = slices.chunk_by(|a, b| a.lane == b.lane);
    let mut out = Column::default();
    out.put(unit as u64);
    out.put(lanes.clone().count() as u64);
    for lane in lanes {
        out.put(lane[0].lane.0);
        out.put(lane.len() as u64);
        encode_lane(lane, unit).iter().for_each(|column| out.0.extend(&column.0));
    }
    out.put(messages.len() as u64);
    let mut previous = 0;
    messages.iter().for_each(|row| out.put_signed(row[0] - std::mem::replace(&mut previous, row[0])));
    messages.iter().for_each(|row| out.put_signed(row[1] - row[0]));
    messages.iter().for_each(|row| out.put(row[2] as u64));
    messages.iter().for_each(|row| out.put_optional(u64::try_from(row[3]).ok()));
    out.0
}

/// The first four columns have a value for each slice, the fifth for each fold, and the rest for each
/// single event.
fn encode_lane(slices: &[Slice], unit: i64) -> [Column; 12] {
    let mut columns: [Column; 12] = Default::default();
    let [folded, gap, length, name, share, calls, bytes, peer, tag, site, details, correlation] =
        &mut columns;
    let (mut previous_end, mut previous_correlation) = (0, 0);
    for slice in slices {
        let unit = if slice.folded > 0 { unit } else { 1 };
        let gap_units = (slice.start - previous_end).div_euclid(unit);
        let start = previous_end + gap_units * unit;
        let length_units = ((slice.end - start) as u64).div_ceil(unit as u64) as i64;
        previous_end = start + length_units * unit;
        folded.put(slice.folded);
        gap.put_signed(gap_units);
        length.put(length_units as u64);
        name.put(slice.name);
        if slice.folded > 0 {
            share.put((127.0 * slice.busy as f64 / (length_units * unit) as f64).round().min(127.0) as u64);
            continue;
        }
        calls.put(slice.repeats << 1 | u64::from(slice.unfinished));
        bytes.put_optional(slice.bytes);
        peer.put_optional(slice.peer);
        tag.put_optional(slice.tag);
        site.put(slice.site.0);
        details.put(slice.details.0);
        let own = (slice.correlation & CORRELATION_MASK) as i64;
        correlation.put_signed(own - std::mem::replace(&mut previous_correlation, own));
    }
    columns
}
