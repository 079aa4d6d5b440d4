//! A rank's samples as slices: for each thread, how long each function stays on its stack.
//!
//! Two samples that follow each other share the time between them by their weights, so each lies within its own slice.

use std::cmp::Reverse;

use anyhow::Result;
use rankscope_analysis::hotspots::{Moment, Moments, is_busy, main_thread, top_of};
use rankscope_trace::cpu::Method;
use rankscope_trace::index_file::{IndexFile, Sorter};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, Sample, StringId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Key;
use super::labels::Labels;
use super::slice::Lane;

/// Start, end, lane, function, its line with the most time, and the number of samples.
pub type StackRow = [i64; 6];

/// Another thread than the main one is drawn if it works for this share of the rank's time.
const LEAST_SHARE: f64 = 0.005;
/// A thread has the lanes that this share of its time in the window needs, since all stay in view.
const USUAL_SHARE: f64 = 0.99;
const LEAST_FRAMES: usize = 6;
/// Samples follow each other unless so many more would fit between them.
const MOST_MISSING: i64 = 3;

/// The threads whose stacks are drawn.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Threads {
    /// Each one's id and name, in the order of their lanes.
    drawn: Vec<(u32, String)>,
    /// How many more would deserve it.
    left_out: usize,
}

/// Makes slices of the samples of any rank.
#[derive(Clone, Copy)]
pub struct Stacks<'a> {
    pub timeline: &'a Timeline,
    pub labels: &'a Labels,
    pub focus: &'a Focus,
}

/// What the report is about.
#[derive(Serialize, Deserialize)]
pub struct Focus {
    /// The functions that findings name, which show even within a library.
    pub functions: Vec<String>,
    pub window: (i64, i64),
}

/// One thread's time, by what it was doing.
#[derive(Default)]
struct Times {
    whole: FxHashMap<Moment, i64>,
    in_window: FxHashMap<Moment, i64>,
}

impl Stacks<'_> {
    pub fn file(&self, rank: &Rank, file: &IndexFile) -> Result<Threads> {
        if self.timeline.sampling(rank).method != Some(Method::Perf) {
            return Ok(Threads::default());
        }
        let mut moments = Moments::of(self.timeline, rank);
        let times = self.times(rank, &mut moments)?;
        let threads = self.threads(rank, &times);
        let mut charts = Vec::from_iter((0..threads.drawn.len()).map(|thread| Chart::new(thread, rank)));
        let paths = Vec::from_iter(
            threads
                .drawn
                .iter()
                .map(|(id, _)| times.get(id).map(|it| self.paths(it, &moments)).unwrap_or_default()),
        );
        let mut sorter = Sorter::new(file);
        let mut save = |chart: &mut Chart| {
            chart.done.drain(..).try_for_each(|row| sorter.add(Key::Stacks.of(rank), row))
        };
        let mut moments = Moments::of(self.timeline, rank);
        for sample in self.timeline.samples(rank) {
            let sample = sample?;
            let moment = moments.at(&sample)?;
            let thread = threads.drawn.iter().position(|&(id, _)| id == sample.thread);
            if let Some(thread) = thread.filter(|_| sample.weight_ns > 0) {
                charts[thread].add(sample, &paths[thread][&moment]);
                save(&mut charts[thread])?;
            }
        }
        for chart in &mut charts {
            chart.interrupt();
            save(chart)?;
        }
        sorter.flush().map(|()| threads)
    }

    fn times(&self, rank: &Rank, moments: &mut Moments) -> Result<FxHashMap<u32, Times>> {
        let (mut times, (from, to)) = (FxHashMap::<u32, Times>::default(), self.focus.window);
        for sample in self.timeline.samples(rank) {
            let sample @ Sample { thread, time, weight_ns, .. } = sample?;
            let (own, moment) = (times.entry(thread).or_default(), moments.at(&sample)?);
            *own.whole.entry(moment).or_default() += weight_ns;
            if (from..=to).contains(&time.0) {
                *own.in_window.entry(moment).or_default() += weight_ns;
            }
        }
        Ok(times)
    }

    /// The main one, and then those that work most.
    fn threads(&self, rank: &Rank, times: &FxHashMap<u32, Times>) -> Threads {
        let (timeline, main) = (self.timeline, main_thread(self.timeline, rank));
        let work_ns = |own: &Times| -> i64 {
            own.whole
                .iter()
                .filter(|(moment, _)| is_busy(timeline, moment.stack, moment.state))
                .map(|(_, ns)| ns)
                .sum()
        };
        let mut others =
            Vec::from_iter(times.iter().filter(|(id, _)| **id != main).map(|(&id, own)| (id, work_ns(own))));
        others.retain(|&(_, ns)| ns as f64 >= LEAST_SHARE * (rank.end_ns - rank.start_ns) as f64);
        others.sort_unstable_by_key(|&(thread, ns)| (Reverse(ns), thread));
        let left_out = others.len().saturating_sub(Lane::THREADS - 1);
        others.truncate(Lane::THREADS - 1);
        others.sort_unstable();
        let placed = || timeline.placement(rank).into_iter().flat_map(|placement| &placement.threads);
        let named = |thread: u32| {
            let name =
                rank.thread_names.get(&thread).or(placed().find(|it| it.thread == thread).map(|it| &it.name));
            (thread, name.cloned().unwrap_or_default())
        };
        let drawn =
            [main].into_iter().chain(others.into_iter().map(|(thread, _)| thread)).map(named).collect();
        Threads { drawn, left_out }
    }

    fn paths(&self, times: &Times, moments: &Moments) -> FxHashMap<Moment, Path> {
        let kept = Vec::from_iter(self.focus.functions.iter().map(String::as_str));
        let frames = |&moment: &Moment| (moment, moments.path(moment, &kept));
        let all: FxHashMap<_, Vec<Frame>> = times.whole.keys().map(frames).collect();
        let time_within = |depth: usize| -> i64 {
            times.in_window.iter().filter(|(key, _)| all[key].len() <= depth).map(|(_, ns)| ns).sum()
        };
        let usual_ns = USUAL_SHARE * time_within(usize::MAX) as f64;
        let depth = (LEAST_FRAMES..Lane::FRAMES).find(|&depth| time_within(depth) as f64 >= usual_ns);
        all.into_iter()
            .map(|(key, frames)| (key, self.path(key, frames, depth.unwrap_or(Lane::FRAMES))))
            .collect()
    }

    /// One that is too deep loses the nearest callers of its top function.
    fn path(&self, moment: Moment, mut frames: Vec<Frame>, depth: usize) -> Path {
        let mut top = top_of(&frames);
        if frames.len() > depth && top > 1 {
            let first = top - (frames.len() - depth + 1).min(top);
            frames.splice(first..top, [Frame::named("[…]", "")]);
            top = first + 1;
        }
        frames.truncate(depth);
        let number = |text: &str| self.labels.number(self.timeline, text);
        let step = |frame: &Frame| Step {
            name: number(frame.function),
            line: number(&frame.location().unwrap_or_default()),
        };
        Path {
            steps: frames.iter().map(step).collect(),
            top: step(&frames[top]),
            is_adrift: moment.is_adrift(),
        }
    }
}

#[derive(Clone, Copy)]
struct Step {
    name: StringId,
    line: StringId,
}

/// From the outermost frame inward.
struct Path {
    steps: Vec<Step>,
    top: Step,
    is_adrift: bool,
}

/// A stretch of one thread that some samples stand for.
#[derive(Clone, Copy)]
struct Piece {
    start: i64,
    end: i64,
    samples: i64,
}

/// A slice that may still grow.
struct Open {
    step: Step,
    piece: Piece,
    /// By how much its line leads the others, in a weighted majority vote.
    lead_ns: i64,
}

impl Open {
    fn new(step: Step, piece: Piece) -> Open {
        Open { step, piece, lead_ns: piece.end - piece.start }
    }

    fn extend(&mut self, line: StringId, piece: Piece) {
        (self.piece.end, self.piece.samples) = (piece.end, self.piece.samples + piece.samples);
        self.lead_ns += (piece.end - piece.start) * if line == self.step.line { 1 } else { -1 };
        if self.lead_ns < 0 {
            (self.step.line, self.lead_ns) = (line, -self.lead_ns);
        }
    }

    fn row(&self, lane: Lane) -> StackRow {
        let Piece { start, end, samples } = self.piece;
        [start, end, lane.0.into(), self.step.name.0.into(), self.step.line.0.into(), samples]
    }
}

/// One thread's slices, from its samples in order.
struct Chart<'a> {
    thread: usize,
    life: (i64, i64),
    /// The last sample, whose end depends on the next, with its start.
    latest: Option<(Sample, &'a Path, i64)>,
    /// Time without a core, whose stack depends on the next sample.
    preempted: Option<(Piece, Step)>,
    top: Option<Open>,
    frames: Vec<Open>,
    done: Vec<StackRow>,
}

impl<'a> Chart<'a> {
    fn new(thread: usize, rank: &Rank) -> Self {
        let (latest, preempted, top, frames, done) = Default::default();
        Chart { thread, life: (rank.start_ns.0, rank.end_ns.0), latest, preempted, top, frames, done }
    }

    fn add(&mut self, sample: Sample, path: &'a Path) {
        let border = self.latest.as_ref().and_then(|(last, ..)| border(last, &sample));
        match border {
            Some(border) => self.end_latest(border),
            None => self.interrupt(),
        }
        self.latest = Some((sample, path, border.unwrap_or(sample.time.0 - sample.weight_ns / 2)));
    }

    /// Nothing is known about what comes next.
    fn interrupt(&mut self) {
        if let Some((last, ..)) = &self.latest {
            self.end_latest(last.time.0 + last.weight_ns / 2);
        }
        self.end_preemption(&[]);
        self.close_frames(0);
        self.close_top();
    }

    fn end_latest(&mut self, end: i64) {
        let Some((_, path, start)) = self.latest.take() else { return };
        let piece = Piece { start: start.max(self.life.0), end: end.min(self.life.1), samples: 1 };
        match &mut self.preempted {
            _ if piece.start >= piece.end => {}
            Some((earlier, _)) if path.is_adrift => earlier.end = piece.end,
            None if path.is_adrift => self.preempted = Some((Piece { samples: 0, ..piece }, path.top)),
            _ => {
                self.end_preemption(&path.steps);
                self.draw(&path.steps, path.top, piece);
            }
        }
    }

    /// A thread without a core stays in the functions that it is in both before and after.
    fn end_preemption(&mut self, next: &[Step]) {
        let Some((piece, state)) = self.preempted.take() else { return };
        let callers = self.frames[..self.shared_with(next)].iter().map(|open| open.step);
        self.draw(&Vec::from_iter(callers.chain([state]).take(Lane::FRAMES)), state, piece);
    }

    fn draw(&mut self, steps: &[Step], top: Step, piece: Piece) {
        let shared = self.shared_with(steps);
        self.close_frames(shared);
        self.frames.iter_mut().zip(steps).for_each(|(open, step)| open.extend(step.line, piece));
        self.frames.extend(steps[shared..].iter().map(|&step| Open::new(step, piece)));
        match self.top.as_mut().filter(|open| open.step.name == top.name) {
            Some(open) => open.extend(top.line, piece),
            None => {
                self.close_top();
                self.top = Some(Open::new(top, piece));
            }
        }
    }

    fn shared_with(&self, steps: &[Step]) -> usize {
        self.frames.iter().zip(steps).take_while(|(open, step)| open.step.name == step.name).count()
    }

    fn close_frames(&mut self, kept: usize) {
        let closed = self.frames.drain(kept..).zip(kept..);
        self.done.extend(closed.map(|(open, depth)| open.row(Lane::of_stack(self.thread, Some(depth)))));
    }

    fn close_top(&mut self) {
        self.done.extend(self.top.take().map(|open| open.row(Lane::of_stack(self.thread, None))));
    }
}

/// Where one sample ends and the next begins. `None` if time was lost between them.
fn border(last: &Sample, next: &Sample) -> Option<i64> {
    let (apart_ns, both_ns) = (next.time - last.time, last.weight_ns + next.weight_ns);
    let follows = apart_ns <= both_ns / 2 + MOST_MISSING * last.weight_ns.min(next.weight_ns);
    follows.then(|| {
        last.time.0 + (i128::from(apart_ns) * i128::from(last.weight_ns) / i128::from(both_ns)) as i64
    })
}
