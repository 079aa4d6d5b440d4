//! A rank's events, its stacks and the analysis's spans, as one stream of slices in order of start.

use anyhow::Result;
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::index_file::{IndexFile, Rows};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline, Track};

use super::Key;
use super::slice::{Lane, Slice};
use super::stacks::StackRow;

/// Start, end, lane, kind of wait, and the rank that is waited for or −1.
pub type SpanRow = [i64; 5];

/// What a rank's lanes are read from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub timeline: &'a Timeline,
    pub spans: &'a IndexFile,
    pub stacks: &'a IndexFile,
    pub rank: &'a Rank,
    /// Whether to leave out what a closed rank's single row does not show.
    pub is_summary: bool,
}

impl Source<'_> {
    pub fn shows(&self, lane: Lane) -> bool {
        let track = lane.track().map(|place| self.timeline.tracks(self.rank).get(place));
        track.is_none_or(|track| track.is_some_and(|it| self.shows_track(it)))
            && (!self.is_summary || lane.stack().is_none_or(|stack| stack == (0, None)))
    }

    fn shows_track(&self, track: &Track) -> bool {
        !self.is_summary || track.kind.is_message_passing() || track.kind.is_on_gpu()
    }

    /// Visits the slices that touch the time from `from` to `to`, for as long as `visit` answers true.
    pub fn read(&self, from: i64, to: i64, mut visit: impl FnMut(&Slice) -> Result<bool>) -> Result<()> {
        let (from, to) = (RunTime(from), RunTime(to));
        let mut spans = Filed::new(self.spans.rows(Key::Spans.of(self.rank), from, to)?)?;
        let mut stacks = Filed::new(self.stacks.rows(Key::Stacks.of(self.rank), from, to)?)?;
        let mut lanes = Lanes::new(self.timeline, self.rank);
        let mut events = self.timeline.events_between(self.rank, from, to, |track| self.shows_track(track));
        loop {
            let event = events.next().transpose()?.map(|(track, event)| lanes.place(&track, &event));
            let until = event.as_ref().map_or(i64::MAX, |event| event.start);
            loop {
                let slice = match spans.take_until(until.min(stacks.start()))? {
                    Some(row) => of_span(row),
                    None => match stacks.take_until(until)? {
                        Some(row) => of_stack(row),
                        None => break,
                    },
                };
                if (slice.lane.stack().is_none() || self.shows(slice.lane)) && !visit(&slice)? {
                    return Ok(());
                }
            }
            if !event.map_or(Ok(false), |event| visit(&event))? {
                return Ok(());
            }
        }
    }
}

fn of_span([start, end, lane, kind, cause]: SpanRow) -> Slice {
    Slice { peer: cause.try_into().ok(), ..Slice::plain(Lane(lane as u32), kind as u32, start, end) }
}

fn of_stack([start, end, lane, name, line, samples]: StackRow) -> Slice {
    let plain = Slice::plain(Lane(lane as u32), name as u32, start, end);
    Slice { site: StringId(line as u32), repeats: (samples as u64).saturating_sub(1), ..plain }
}

/// Rows, with a look at the next.
struct Filed<'a, const N: usize> {
    rows: Rows<'a, N>,
    next: Option<[i64; N]>,
}

impl<'a, const N: usize> Filed<'a, N> {
    fn new(mut rows: Rows<'a, N>) -> Result<Self> {
        Ok(Filed { next: rows.next().transpose()?, rows })
    }

    #[inline]
    fn start(&self) -> i64 {
        self.next.map_or(i64::MAX, |row| row[0])
    }

    #[inline]
    fn take_until(&mut self, time: i64) -> Result<Option<[i64; N]>> {
        let row = self.next.filter(|row| row[0] <= time);
        if row.is_some() {
            self.next = self.rows.next().transpose()?;
        }
        Ok(row)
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
