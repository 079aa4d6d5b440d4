//! The part of a step that efficiencies cover: after start-up, before shut-down, and without the
//! stretches in which any rank lost events or all were stopped.

use anyhow::Result;
use rankscope_trace::mpi_call::{FINALIZE, MpiCall};
use rankscope_trace::timeline::Rank;
use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Ending, Event, Kind, Loss, RunTime, Timeline, Track};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::MOST_RANKS_READ;
use crate::math::statistics::scaled;
use crate::measure::excerpt::{self, is_excerpt};
use crate::measure::python::{self, life};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Window {
    pub start: RunTime,
    pub end: RunTime,
    /// How long the ranks worked on after the size budget had ended it.
    pub not_recorded_ns: i64,
    /// When the last rank stopped working. That is after `end` if any rank's data is cut short.
    pub done: RunTime,
    /// The stretches in which all ranks were stopped.
    pauses: Vec<(RunTime, RunTime)>,
    /// The share of the time between the two that is left out because events were lost, not merely unrecorded.
    pub lost_share: f64,
    /// A rank whose [overhang](excerpt::overhang) is left out, and how long that is.
    pub overhang: Option<(u32, i64)>,
    /// For a segment that follows a cut, how much of the step's window lies before it.
    before_ns: Option<i64>,
    /// Apart and in order, each with the length of those before it.
    gaps: Vec<(RunTime, RunTime, i64)>,
    /// By rank id, for the ranks whose waiting can be seen: when each began and stopped working.
    working: FxHashMap<usize, (RunTime, RunTime)>,
}

/// The moments of one rank that the window depends on.
struct Marks {
    /// Its return from `MPI_Init`, or else from its first collective.
    ready: Option<RunTime>,
    /// Its entry to `MPI_Finalize`, or its exit if it has no MPI. `None` if it was cut short.
    done: Option<RunTime>,
}

impl Window {
    pub fn of(timeline: &Timeline, ranks: &[Rank]) -> Result<Window> {
        let has = |rank: &Rank, kind| timeline.tracks(rank).iter().any(|track| track.kind == kind);
        let is_mpi_job = ranks.iter().any(|rank| has(rank, Kind::Mpi));
        let is_seen = |rank: &&Rank| match is_mpi_job {
            true => has(rank, Kind::Mpi),
            false => uses_gpu(timeline, rank) || has(rank, Kind::Gloo),
        };
        let seen: Vec<&Rank> = ranks.iter().filter(is_seen).collect();
        let mark = |rank: &&Rank| match () {
            () if is_mpi_job => mpi_marks(timeline, rank),
            () if uses_gpu(timeline, rank) => gpu_marks(timeline, rank),
            () => gloo_marks(timeline, rank),
        };
        let marks: Vec<Marks> = seen.par_iter().map(mark).collect::<Result<_>>()?;

        let first_start = ranks.iter().map(|rank| rank.start_ns).min().unwrap_or_default();
        // What comes first in the middle of a run is no start-up.
        let is_resumed = ranks.iter().any(Rank::is_resumed);
        let readies = marks.iter().filter_map(|marks| marks.ready).filter(|_| !is_resumed);
        let start = if is_mpi_job || !is_excerpt(timeline) { readies.max() } else { readies.min() }
            .unwrap_or(first_start);
        let importers = ranks
            .iter()
            .step_by(ranks.len().div_ceil(MOST_RANKS_READ).max(1))
            .filter(|_| python::is_used(timeline) && !is_resumed);
        let imports: Vec<RunTime> =
            importers.map(|rank| life::end_of_imports(timeline, rank, start)).collect::<Result<_>>()?;
        // Nobody waits for what all ranks import. What only some do may hold the others up.
        let start = imports.into_iter().min().unwrap_or(start);
        let cuts = seen
            .iter()
            .zip(&marks)
            .flat_map(|(rank, marks)| [marks.done.is_none().then_some(rank.end_ns), rank.detail_end_ns]);
        let stops = || seen.iter().zip(&marks).map(|(rank, marks)| marks.done.unwrap_or(rank.end_ns));
        let last = stops().max().or(ranks.iter().map(|rank| rank.end_ns).max()).unwrap_or_default();
        let end = cuts.flatten().fold(last, RunTime::min).max(start);
        let overhang = excerpt::overhang(timeline, &seen, start)?.filter(|&(_, from)| from < end);
        let (end, overhang) = overhang.map_or((end, None), |(rank, from)| (from, Some((rank, end - from))));

        let (start, end) = timeline.within_stretch(start, end);
        let last = timeline.within_stretch(start, last).1;
        let pauses = stopped_together(if seen.is_empty() { ranks.iter().collect() } else { seen.clone() });
        let without = |is_left_out: fn(Loss) -> bool| {
            let gaps = seen.iter().flat_map(|rank| &rank.gaps).filter(|gap| is_left_out(gap.cause));
            let gaps = joined(gaps.map(|gap| (gap.start, gap.end)).chain(pauses.iter().copied()).collect());
            Window { start, end, gaps, ..Window::default() }
        };
        let (recorded_ns, window) = (without(Loss::is_pause).length_ns(), without(|_| true));
        let lost_share = (recorded_ns - window.length_ns()) as f64 / recorded_ns.max(1) as f64;
        let working = seen.iter().zip(stops()).map(|(rank, stop)| (rank.id, (rank.start_ns, stop))).collect();
        let is_over_budget = seen.iter().any(|rank| rank.detail_end_ns.is_some_and(|spent| spent <= end));
        let not_recorded_ns = if is_over_budget { (last - end).max(0) } else { 0 };
        let done = if overhang.is_some() { end } else { last };
        Ok(Window { not_recorded_ns, done, pauses, lost_share, overhang, working, ..window })
    }

    /// The part between two cuts, which lie in it. A cut's own moment is in the part before it.
    pub fn segment(&self, from: Option<RunTime>, to: Option<RunTime>) -> Window {
        let (start, end, gaps) = (from.unwrap_or(self.start), to.unwrap_or(self.end), self.gaps.clone());
        Window { start, end, gaps, before_ns: from.map(|time| self.passed(time)), ..Window::default() }
    }

    /// Whether a cut at this moment is what it begins with.
    #[inline]
    pub fn follows_a_cut_at(&self, time: RunTime) -> bool {
        self.before_ns.is_some() && time == self.start
    }

    /// How much of the step's window lies before a moment, or before the nearest moment of this segment.
    #[inline(always)]
    pub fn passed(&self, time: RunTime) -> i64 {
        self.before_ns.unwrap_or(0) + self.measure(self.start, time)
    }

    /// Which of so many equal parts a moment lies in.
    pub fn part(&self, time: RunTime, count: usize) -> usize {
        (scaled(self.passed(time), count as i64, self.length_ns().max(1)) as usize).min(count - 1)
    }

    /// For how long all ranks were stopped, from one moment to another.
    pub fn paused_ns(&self, from: RunTime, to: RunTime) -> i64 {
        self.pauses.iter().map(|&(start, end)| (end.min(to) - start.max(from)).max(0)).sum()
    }

    #[inline]
    pub fn contains(&self, time: RunTime) -> bool {
        let next_gap = self.gaps.get(self.gaps.partition_point(|gap| gap.1 <= time));
        (self.start..=self.end).contains(&time)
            && !self.follows_a_cut_at(time)
            && next_gap.is_none_or(|gap| gap.0 >= time)
    }

    pub fn length_ns(&self) -> i64 {
        self.measure(self.start, self.end)
    }

    /// How much of the time between two moments lies in the window.
    #[inline(always)]
    pub fn measure(&self, from: RunTime, to: RunTime) -> i64 {
        let from = from.max(self.start);
        let to = to.min(self.end).max(from);
        if self.gaps.is_empty() { to - from } else { (to - from) - self.lost_between(from, to) }
    }

    /// From a rank's start to its `MPI_Finalize`. `None` if its waiting cannot be seen.
    pub fn working_time(&self, rank: &Rank) -> Option<(RunTime, RunTime)> {
        self.working.get(&rank.id).copied()
    }

    #[inline(never)]
    fn lost_between(&self, from: RunTime, to: RunTime) -> i64 {
        self.lost_before(to) - self.lost_before(from)
    }

    fn lost_before(&self, time: RunTime) -> i64 {
        let begun = &self.gaps[..self.gaps.partition_point(|gap| gap.0 < time)];
        begun.last().map_or(0, |&(from, to, before)| before + (to.min(time) - from))
    }
}

pub fn uses_gpu(timeline: &Timeline, rank: &Rank) -> bool {
    timeline.tracks(rank).iter().any(|track| track.kind.is_on_gpu())
}

/// A rank that is stopped while others go on is late, like any other. One that has exited does not go on.
fn stopped_together(ranks: Vec<&Rank>) -> Vec<(RunTime, RunTime)> {
    let last = ranks.iter().map(|rank| rank.end_ns).max().unwrap_or_default();
    let of_rank = |rank: &Rank| {
        Vec::from_iter(
            rank.stops
                .iter()
                .map(|stop| (stop.start, stop.end.min(rank.end_ns)))
                .chain([(rank.end_ns, last)]),
        )
    };
    let in_both = |common: Vec<(RunTime, RunTime)>, own: Vec<(RunTime, RunTime)>| {
        let overlaps = common.iter().flat_map(|a| own.iter().map(|b| (a.0.max(b.0), a.1.min(b.1))));
        overlaps.filter(|(start, end)| start < end).collect()
    };
    ranks.into_iter().map(of_rank).reduce(in_both).unwrap_or_default()
}

fn joined(mut lost: Vec<(RunTime, RunTime)>) -> Vec<(RunTime, RunTime, i64)> {
    lost.sort_unstable();
    let mut gaps: Vec<(RunTime, RunTime, i64)> = Vec::new();
    for (from, to) in lost {
        match gaps.last_mut() {
            Some(last) if from <= last.1 => last.1 = last.1.max(to),
            last => {
                let before = last.map_or(0, |&mut (from, to, before)| before + (to - from));
                gaps.push((from, to, before));
            }
        }
    }
    gaps
}

fn mpi_marks(timeline: &Timeline, rank: &Rank) -> Result<Marks> {
    let first = timeline.events(rank, |track| track.kind == Kind::Mpi).next().transpose()?;
    let (finalize, mut done) = (timeline.find_string(FINALIZE), None);
    let (mut events, mut event) =
        (timeline.final_events(rank, |track| track.kind == Kind::Mpi), Event::default());
    while events.read(&mut event)?.is_some() {
        done = done.or((Some(event.name) == finalize).then_some(event.start));
    }
    // Past the size budget only the call's length is known, and a program mostly ends soon after it.
    let total = rank.late_totals.iter().find(|total| total.name == FINALIZE);
    let done = done.or(total.map(|total| RunTime(rank.end_ns.0.saturating_sub_unsigned(total.time_ns))));
    let is_init = |name| MpiCall::of(timeline.string(name)) == Some(MpiCall::Init);
    Ok(Marks {
        ready: first.map(|(_, event)| if is_init(event.name) { event.end } else { event.start }),
        done,
    })
}

/// Ranks begin to make their first group when each is ready, and leave that together.
fn gloo_marks(timeline: &Timeline, rank: &Rank) -> Result<Marks> {
    let is_gloo = |track: &Track| track.kind == Kind::Gloo;
    let first = timeline.events(rank, is_gloo).next().transpose()?;
    let is_init = |name| MpiCall::of(timeline.string(name)) == Some(MpiCall::Init);
    let ready = first.map(|(_, event)| if is_init(event.name) { event.end } else { event.start });
    if rank.ending != Ending::Exited {
        return Ok(Marks { ready, done: None });
    }
    let mut done = life::end_of_script(timeline, rank)?.unwrap_or(rank.end_ns);
    for event in timeline.final_events(rank, is_gloo) {
        done = done.max(event?.1.end);
    }
    Ok(Marks { ready, done: Some(done) })
}

/// The first collective of an excerpt is no start-up.
fn gpu_marks(timeline: &Timeline, rank: &Rank) -> Result<Marks> {
    let mut kernels = timeline.events(rank, |track| track.kind == Kind::Kernel);
    let mut words = Vocabulary::new(timeline);
    let first = kernels.find(|it| it.as_ref().map_or(true, |(_, event)| words.communicates(event)));
    Ok(Marks {
        ready: first
            .transpose()?
            .map(|(_, event)| if is_excerpt(timeline) { event.start } else { event.end }),
        done: (rank.ending == Ending::Exited).then_some(rank.end_ns),
    })
}
