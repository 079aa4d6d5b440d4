//! A rank's events and the analysis's spans, as one stream of slices in order of start.

use anyhow::Result;
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::index_file::IndexFile;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, Timeline, Track};

use super::Key;
use super::slice::{Lane, Slice};

/// Start, end, lane, kind of wait, and the rank that is waited for or −1.
pub type SpanRow = [i64; 5];

/// What a rank's lanes are read from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub timeline: &'a Timeline,
    pub file: &'a IndexFile,
    pub rank: &'a Rank,
    /// Whether to leave out what a closed rank's single row does not show.
    pub is_summary: bool,
}

impl Source<'_> {
    pub fn shows(&self, track: &Track) -> bool {
        !self.is_summary || track.kind.is_message_passing() || track.kind.is_on_gpu()
    }

    /// Visits the slices that touch the time from `from` to `to`, for as long as `visit` answers true.
    pub fn read(&self, from: i64, to: i64, mut visit: impl FnMut(&Slice) -> Result<bool>) -> Result<()> {
        let (from, to) = (RunTime(from), RunTime(to));
        let mut spans = self.file.rows(Key::Spans.of(self.rank), from, to)?;
        let mut span: Option<SpanRow> = spans.next().transpose()?;
        let mut lanes = Lanes::new(self.timeline, self.rank);
        let mut events = self.timeline.events_between(self.rank, from, to, |track| self.shows(track));
        loop {
            let slice = events.next().transpose()?.map(|(track, event)| lanes.place(&track, &event));
            while let Some([start, end, lane, kind, cause]) =
                span.filter(|row| slice.as_ref().is_none_or(|it| row[0] <= it.start))
            {
                let plain = Slice::plain(Lane(lane as u32), kind as u32, start, end);
                if !visit(&Slice { peer: cause.try_into().ok(), ..plain })? {
                    return Ok(());
                }
                span = spans.next().transpose()?;
            }
            if !slice.map_or(Ok(false), |slice| visit(&slice))? {
                return Ok(());
            }
        }
    }
}

/// Puts each event on the first lane of its track that is free, which for nested events is their depth.
struct Lanes<'a> {
    timeline: &'a Timeline,
    /// In the order of their values, each with its place.
    tracks: Vec<(Track, usize)>,
    /// For each track, when each of its lanes is free again.
    ends: Vec<Vec<RunTime>>,
    /// By name, once it is known.
    communicates: rustc_hash::FxHashMap<u32, bool>,
}

impl<'a> Lanes<'a> {
    fn new(timeline: &'a Timeline, rank: &Rank) -> Lanes<'a> {
        let mut tracks: Vec<(Track, usize)> = timeline.tracks(rank).iter().copied().zip(0..).collect();
        tracks.sort_unstable();
        Lanes { timeline, ends: vec![Vec::new(); tracks.len()], tracks, communicates: Default::default() }
    }

    #[inline]
    fn place(&mut self, track: &Track, event: &Event) -> Slice {
        let place = self.tracks[self.tracks.partition_point(|(it, _)| it < track)].1;
        let ends = &mut self.ends[place];
        let depth = ends.iter().position(|&end| end <= event.start).unwrap_or_else(|| {
            if ends.len() < Lane::DEPTHS as usize {
                ends.push(event.end);
            }
            ends.len() - 1
        });
        ends[depth] = ends[depth].max(event.end);
        let by_name = || CommunicatingKernel::of(self.timeline.string(event.name)).is_some();
        let is_communication = track.kind == Kind::Kernel
            && (!event.operations.is_empty()
                || *self.communicates.entry(event.name.0).or_insert_with(by_name));
        Slice::of_event(Lane::of_event(place, is_communication, depth as u32), event)
    }
}
