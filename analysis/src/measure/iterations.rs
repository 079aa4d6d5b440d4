//! Cuts a step into iterations, by a range that repeats, or else by a collective or a pipeline's messages.

use std::cmp::Reverse;

use anyhow::Result;
use rankscope_trace::timeline::{Collective, Rank};
use rankscope_trace::vocabulary::{Vocabulary, stem};
use rankscope_trace::{Communicator, Kind, RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::findings::thresholds::{MOST_WARMUP_ITERATIONS, MOST_WARMUP_SHARE};
use crate::math::statistics::median;
use crate::measure::window::{Window, uses_gpu};

/// Fewer repeats than this are phases of a program, and not its loop.
const LEAST: usize = 4;
/// Past this many, several are counted as one.
const MOST: usize = 10_000;
/// The most collectives of one name and size that an iteration is searched for.
const LONGEST_PERIOD: usize = 64;
/// An iteration at the start that takes this much longer than the median is warm-up.
const SLOW: f64 = 1.5;

/// A step's iterations.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Iterations {
    /// The range, or the collective that ends each.
    pub name: String,
    /// Which sort it is.
    pub source: IterationSource,
    /// How many of them each entry stands for. It is 1 unless there are over 10,000.
    pub stride: usize,
    /// How many of the first entries are warm-up.
    pub warmup: usize,
    /// The median length of the others.
    pub median_ns: i64,
    /// Each in turn.
    pub each: Vec<Iteration>,
}

/// What marks the iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum IterationSource {
    /// A range of the program's.
    Range,
    /// A collective.
    Collective,
    /// The micro-batches that a pipeline passes on.
    Message,
}

/// One iteration.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Iteration {
    /// When it began.
    pub start_ns: i64,
    /// How long it took.
    pub duration_ns: i64,
    /// The rank that caused the most waiting in it.
    pub late_rank: Option<u32>,
    /// How long that made each other rank wait, on average.
    pub late_ns: Option<i64>,
}

impl Iterations {
    pub(crate) fn find(timeline: &Timeline, ranks: &[Rank], window: &Window) -> Result<Option<Iterations>> {
        let in_ranges = |least_share| {
            anyhow::Ok(by_range(timeline, ranks, window, least_share)?.and_then(Iterations::new))
        };
        let span = |it: &Iterations| it.each[it.warmup..].iter().map(|it| it.duration_ns).sum::<i64>();
        match (in_ranges(0.5)?, by_collective(timeline, ranks, window)?.and_then(Iterations::new)) {
            // A short loop with ranges, such as an evaluation, may follow a long one without.
            (Some(ranges), Some(collectives)) if 2 * span(&ranges) < span(&collectives) => {
                Ok(Some(collectives))
            }
            (Some(found), _) | (None, Some(found)) => Ok(Some(found)),
            // A range that is a small part of each iteration marks them too, but not where they begin.
            (None, None) => match in_ranges(0.0)? {
                None => Ok(by_message(timeline, ranks, window)?.and_then(Iterations::new)),
                found => Ok(found),
            },
        }
    }

    /// Begins the window after the warm-up, and returns how long that was. A start that could hide a fault is
    /// kept and judged. A GPU's first iterations may take any time, since it chooses and compiles kernels in them.
    pub(crate) fn set_warmup_apart(
        &mut self,
        timeline: &Timeline,
        ranks: &[Rank],
        window: &mut Window,
    ) -> i64 {
        // A stretch from the middle of a run may begin with a fault, but not with a warm-up.
        if timeline.stretch().is_some_and(|(from, _)| window.start <= from)
            || ranks.iter().any(Rank::is_resumed)
        {
            self.warmup = 0;
            return 0;
        }
        let warmup_ns = window.passed(self.steady_from());
        let is_short = warmup_ns as f64 <= MOST_WARMUP_SHARE * window.length_ns() as f64;
        if self.warmup * self.stride > MOST_WARMUP_ITERATIONS && !is_short {
            self.warmup = 0;
        }
        if is_short || ranks.iter().any(|rank| uses_gpu(timeline, rank)) {
            let warmup_ns = window.passed(self.steady_from());
            window.start = self.steady_from().clamp(window.start, window.end);
            return warmup_ns;
        }
        self.warmup = 0;
        0
    }

    /// `None` unless enough of them are alike.
    fn new((name, source, stride, edges): Candidate) -> Option<Iterations> {
        let each = |pair: &[RunTime]| Iteration {
            start_ns: pair[0].0,
            duration_ns: pair[1] - pair[0],
            late_rank: None,
            late_ns: None,
        };
        let each: Vec<Iteration> = edges.windows(2).map(each).collect();
        let typical = |from: usize| median(each[from..].iter().map(|it| it.duration_ns));
        // The second half is what a steady one looks like.
        let limit = SLOW * typical(each.len() / 2)? as f64;
        let warmup = each[..each.len() / 2].iter().take_while(|it| it.duration_ns as f64 > limit).count();
        let median_ns = typical(warmup)?;
        let steady = || each[warmup..].iter().map(|it| it.duration_ns);
        let alike = || steady().filter(|ns| (median_ns / 2..=2 * median_ns).contains(ns));
        // Collectives in bursts before and after a loop that has none are alike too.
        let fills_the_loop = 4 * alike().sum::<i64>() >= steady().sum();
        (alike().count() >= LEAST.max(steady().count().div_ceil(2)) && fills_the_loop).then_some(Iterations {
            name,
            source,
            stride,
            warmup,
            median_ns,
            each,
        })
    }

    /// When the first that is not warm-up begins.
    pub(crate) fn steady_from(&self) -> RunTime {
        RunTime(self.each[self.warmup].start_ns)
    }

    /// The one that a moment lies in.
    pub(crate) fn at(&self, time: RunTime) -> Option<usize> {
        let index = self.each.partition_point(|it| it.start_ns < time.0).checked_sub(1)?;
        (time.0 - self.each[index].start_ns <= self.each[index].duration_ns).then_some(index)
    }
}

/// A name, what it names, the stride, and the moments between iterations.
type Candidate = (String, IterationSource, usize, Vec<RunTime>);

/// How often something came, and when.
#[derive(Clone, Copy)]
struct Repeats {
    count: usize,
    first: RunTime,
    last: RunTime,
    time_ns: i64,
}

fn count<K: std::hash::Hash + Eq>(all: &mut FxHashMap<K, Repeats>, key: K, start: RunTime, end: RunTime) {
    if all.len() < 1 << 16 || all.contains_key(&key) {
        let it = all.entry(key).or_insert(Repeats { count: 0, first: start, last: start, time_ns: 0 });
        // One inside another of its kind is recursion.
        if start >= it.last {
            *it = Repeats { count: it.count + 1, last: end, time_ns: it.time_ns + (end - start), ..*it };
        }
    }
}

/// The range must fill `least_share` of the time from its first start to its last end.
fn by_range(
    timeline: &Timeline,
    ranks: &[Rank],
    window: &Window,
    least_share: f64,
) -> Result<Option<Candidate>> {
    let has_ranges = |rank: &&Rank| timeline.tracks(rank).iter().any(|track| track.kind == Kind::Range);
    let Some(rank) = ranks.iter().find(has_ranges) else { return Ok(None) };
    let mut words = Vocabulary::new(timeline);
    let mut each_range = |visit: &mut dyn FnMut((StringId, Option<u32>), RunTime, RunTime)| -> Result<()> {
        for event in
            timeline.events_between(rank, window.start, window.end, |track| track.kind == Kind::Range)
        {
            let (track, range) = event?;
            if let Some(name) = words
                .range(&range)
                .filter(|_| window.measure(range.start, range.end) > 0 && !range.unfinished)
            {
                visit((name, track.thread), range.start.max(window.start), range.end.min(window.end));
            }
        }
        Ok(())
    };
    let mut all = FxHashMap::default();
    each_range(&mut |key, start, end| count(&mut all, key, start, end))?;
    all.retain(|_, it| it.count >= LEAST && is_main_loop(timeline, ranks, window, it));
    all.retain(|_, it| it.time_ns as f64 >= least_share * (it.last - it.first) as f64);
    let most_ns = all.values().map(|it| it.time_ns).max().unwrap_or(0);
    // Of those that cover about the whole loop: the outermost, unless it is something like an epoch.
    let wide = all.into_iter().filter(|(_, it)| 10 * it.time_ns >= 8 * most_ns);
    let Some((chosen, repeats)) =
        wide.min_by_key(|&(key, it)| (it.count < 2 * LEAST, it.count, Reverse(it.time_ns), key))
    else {
        return Ok(None);
    };

    let (stride, mut edges, mut seen, mut last) =
        (repeats.count.div_ceil(MOST), Vec::new(), 0, repeats.first);
    each_range(&mut |key, start, end| {
        if key == chosen && start >= last {
            edges.extend((seen % stride == 0).then_some(start));
            (seen, last) = (seen + 1, end);
        }
    })?;
    edges.push(last);
    Ok(Some((stem(timeline.string(chosen.0)).into(), IterationSource::Range, stride, edges)))
}

/// A GPU job's start can take far longer than a short run's loop.
fn is_main_loop(timeline: &Timeline, ranks: &[Rank], window: &Window, repeats: &Repeats) -> bool {
    let share = if ranks.first().is_some_and(|rank| uses_gpu(timeline, rank)) { 10 } else { 2 };
    share * window.measure(repeats.first, repeats.last) >= window.length_ns()
}

fn by_collective(timeline: &Timeline, ranks: &[Rank], window: &Window) -> Result<Option<Candidate>> {
    let Some(step) = ranks.first().map(|rank| rank.step) else { return Ok(None) };
    let key = |it: &Collective| (Reverse(it.ranks), it.communicator, it.name, it.bytes);
    let in_window = || -> Result<_> {
        let is_inside = |it: &Collective| it.last_leave > window.start && it.first_enter <= window.end;
        Ok(timeline.collectives(step)?.filter(move |it| it.as_ref().map_or(true, is_inside)))
    };
    let mut all = FxHashMap::default();
    for collective in in_window()? {
        let collective = collective?;
        count(&mut all, key(&collective), collective.last_leave, collective.last_leave);
    }
    all.retain(|_, it| it.count >= LEAST && is_main_loop(timeline, ranks, window, it));
    // A few that set the job up may be spread over longer than the loop of a short run.
    if all.values().any(|it| it.count >= 2 * LEAST) {
        all.retain(|_, it| it.count >= 2 * LEAST);
    }
    let longest = all.values().map(|it| it.last - it.first).max().unwrap_or(0);
    all.retain(|_, it| 2 * (it.last - it.first) >= longest);
    // What comes once an iteration is what most collectives have in common.
    let mut votes: FxHashMap<usize, usize> = FxHashMap::default();
    all.values().for_each(|it| *votes.entry(it.count).or_default() += 1);
    let order = |&(key, it): &(_, Repeats)| (Reverse(votes[&it.count]), it.count, Reverse(it.last), key);
    let Some((chosen, repeats)) = all.into_iter().min_by_key(order) else { return Ok(None) };

    let ends = || -> Result<_> {
        let end = move |it: Collective| (key(&it) == chosen).then_some(it.last_leave.min(window.end));
        Ok(in_window()?.filter_map(move |it| it.map(end).transpose()))
    };
    let middle: Vec<RunTime> =
        ends()?.skip(repeats.count / 4).take(64 * LONGEST_PERIOD).collect::<Result<_>>()?;
    let (period, last_of_period) = period(&middle);
    let stride = (repeats.count / period).div_ceil(MOST).max(1);
    let mut edges = vec![window.start];
    for end in ends()?.skip((repeats.count / 4 + last_of_period) % period).step_by(period * stride) {
        edges.push(end?.max(edges[edges.len() - 1]));
    }
    Ok(Some((timeline.string(chosen.2).into(), IterationSource::Collective, stride, edges)))
}

/// A pipeline's first stage sends a step's micro-batches in a rhythm, and then waits for the last to come back.
fn by_message(timeline: &Timeline, ranks: &[Rank], window: &Window) -> Result<Option<Candidate>> {
    let has_training = timeline.communicators.iter().any(Communicator::is_of_training);
    let Some(first) = ranks.first().filter(|_| has_training) else { return Ok(None) };
    let mut sends = Vec::new();
    for message in timeline.messages(first.step)? {
        let message = message?;
        if message.sender == first.rank
            && window.contains(message.sent)
            && sends.len() < MOST * LONGEST_PERIOD
        {
            sends.push(message.sent);
        }
    }
    sends.sort_unstable();
    let middle = &sends[sends.len() / 4..];
    let (period, last_of_period) = period(&middle[..middle.len().min(64 * LONGEST_PERIOD)]);
    let edges = sends.iter().copied().skip((sends.len() / 4 + last_of_period + 1) % period).step_by(period);
    Ok((period > 1).then(|| ("micro-batches".into(), IterationSource::Message, 1, edges.collect())))
}

/// How many of these moments make an iteration, and which of the first so many ends one. A training
/// step reduces its gradients in several like buckets, and then pauses for the next forward pass.
fn period(ends: &[RunTime]) -> (usize, usize) {
    let pauses: Vec<i64> = ends.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let unevenness = |period: usize| {
        let differences = pauses.iter().zip(&pauses[period..]).map(|(a, b)| ((a - b).abs(), a + b));
        let (apart, together) = differences.fold((0, 1), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        apart as f64 / together as f64
    };
    let candidates = 2..=LONGEST_PERIOD.min(pauses.len() / LEAST);
    let least = if candidates.is_empty() { 0.0 } else { unevenness(1) };
    let period =
        candidates.into_iter().find(|&period| least > 0.02 && 4.0 * unevenness(period) < least).unwrap_or(1);
    let longest = |phase: &usize| pauses.iter().skip(*phase).step_by(period).take(LEAST).sum::<i64>();
    (period, (0..period).max_by_key(longest).unwrap_or(0))
}
