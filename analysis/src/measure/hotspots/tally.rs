//! Adds up ranks' work by function and by line.

use std::collections::BTreeMap;

use rankscope_trace::cpu::{Counts, Method};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, State, Timeline};
use rustc_hash::FxHashMap;

use super::call_graph::{self, Arcs};
use super::figures::{Caller, HotLine, Hotspot, Leader, Times};
use super::places::Places;
use super::rank_work::RankWork;
use crate::findings::thresholds::LEAST_CYCLES;
use crate::math::spread_over_ranks::ByRank;

const MOST_CALLERS: usize = 8;
/// Samples cannot tell a larger part of a job from all of it.
const WHOLE: f64 = 0.995;

/// The time in one function's calls to another, and their number if it was counted.
type Traffic = (i64, Option<u64>);

pub struct Tally<'a> {
    timeline: &'a Timeline,
    places: Places<'a>,
    /// By place.
    sums: Vec<Sums>,
    /// By callee and caller.
    arcs: BTreeMap<(usize, Option<usize>), Traffic>,
    pub ranks: Vec<u32>,
    pub work_ns: i64,
}

#[derive(Clone, Default)]
struct Sums {
    own: ByRank,
    total: ByRank,
    /// With the runtime calls that it makes itself.
    owned_ns: i64,
    /// The largest part of any thread's time that it takes.
    largest_part: f64,
    /// In the function itself, by rank.
    counts: BTreeMap<u32, Counts>,
}

impl<'a> Tally<'a> {
    pub fn new(timeline: &'a Timeline) -> Tally<'a> {
        Tally {
            timeline,
            places: Places::default(),
            sums: Vec::new(),
            arcs: BTreeMap::new(),
            ranks: Vec::new(),
            work_ns: 0,
        }
    }

    pub fn add(&mut self, rank: &Rank, work: &RankWork) {
        let is_timed = self.timeline.sampling(rank).method != Some(Method::Histogram);
        let (start, end) = self.timeline.within_stretch(rank.start_ns, rank.end_ns);
        for &(stack, counts) in
            self.timeline.counts(rank).iter().filter(|it| super::waiting(self.timeline, it.0).is_none())
        {
            if let Some(&place) = self.places.credits(self.timeline, (stack, State::Running)).selves.first() {
                *self.sums(place).counts.entry(rank.rank).or_default() += counts;
            }
        }
        let (mut own, mut total) = (FxHashMap::<usize, i64>::default(), FxHashMap::<usize, i64>::default());
        for thread in work.threads.values() {
            let mut on_thread: FxHashMap<usize, i64> = FxHashMap::default();
            for (&stack, &ns) in &thread.stacks {
                let credits = self.places.credits(self.timeline, stack);
                credits.selves.iter().for_each(|&place| *own.entry(place).or_default() += ns);
                credits.totals.iter().for_each(|&place| *on_thread.entry(place).or_default() += ns);
                credits.calls.iter().for_each(|&(callee, caller)| {
                    self.arcs.entry((callee, Some(caller))).or_default().0 += ns
                });
                credits.owner.into_iter().for_each(|owner| self.sums(owner).owned_ns += ns);
            }
            let work_ns: i64 = thread.stacks.values().sum();
            // Time spent waiting for a core shrinks along with the work.
            let life_ns = if is_timed { (end - start - thread.runnable_ns).max(work_ns) } else { work_ns };
            for (place, ns) in on_thread {
                *total.entry(place).or_default() += ns;
                self.note_part(place, ns, life_ns);
            }
            self.work_ns += work_ns;
        }
        self.add_calls(rank, &own, &mut total, is_timed);
        let index = self.ranks.len();
        own.into_iter().for_each(|(place, ns)| self.sums(place).own.add(index, ns));
        total.into_iter().for_each(|(place, ns)| self.sums(place).total.add(index, ns));
        self.ranks.push(rank.rank);
    }

    fn add_calls(
        &mut self,
        rank: &Rank,
        own: &FxHashMap<usize, i64>,
        total: &mut FxHashMap<usize, i64>,
        is_timed: bool,
    ) {
        let mut arcs = Arcs::new();
        for calls in self.timeline.calls(rank) {
            let mut function = |id| self.places.function(self.timeline.frame(id));
            let (callee, caller) = (function(calls.callee), calls.caller.map(function));
            let count = self.arcs.entry((callee, caller)).or_default().1.get_or_insert(0);
            *count = count.saturating_add(calls.count);
            caller.into_iter().chain([callee]).for_each(|place| _ = total.entry(place).or_default());
            if let Some(count) = caller.map(|caller| arcs.entry((caller, callee)).or_default()) {
                *count = count.saturating_add(calls.count);
            }
        }
        if is_timed || arcs.is_empty() {
            return;
        }
        let functions = self.places.functions.iter().enumerate();
        let self_ns: Vec<i64> = functions
            .map(|(place, &function)| own.get(&place).copied().filter(|_| place == function).unwrap_or(0))
            .collect();
        let life_ns = self_ns.iter().sum();
        for ((caller, callee), ns) in call_graph::propagate(&self_ns, &arcs) {
            self.arcs.entry((callee, Some(caller))).or_default().0 += ns;
            let total_ns = total.entry(caller).or_default();
            *total_ns += ns;
            self.note_part(caller, *total_ns, life_ns);
        }
    }

    fn note_part(&mut self, place: usize, ns: i64, life_ns: i64) {
        let sums = self.sums(place);
        sums.largest_part = sums.largest_part.max(ns as f64 / life_ns.max(1) as f64);
    }

    fn sums(&mut self, place: usize) -> &mut Sums {
        if self.sums.len() <= place {
            self.sums.resize(self.places.frames.len(), Sums::default());
        }
        &mut self.sums[place]
    }

    /// Functions or lines, the hottest first.
    fn ranked(&self, are_functions: bool) -> Vec<usize> {
        let mut places: Vec<usize> = (0..self.sums.len())
            .filter(|&place| (self.places.functions[place] == place) == are_functions)
            .collect();
        places.sort_by_key(|&place| {
            let (sums, frame) = (&self.sums[place], &self.places.frames[place]);
            (
                -sums.own.total_ns(),
                -sums.total.total_ns(),
                frame.function,
                frame.module,
                frame.file,
                frame.line,
            )
        });
        places
    }

    /// Each function's frame at the line that has the most time.
    fn located(&self) -> Vec<Frame<'a>> {
        let mut frames = self.places.frames.clone();
        let mut lines = self.ranked(false);
        lines.reverse();
        lines.sort_by_key(|&line| self.sums[line].total.total_ns());
        lines.into_iter().for_each(|line| frames[self.places.functions[line]] = self.places.frames[line]);
        frames
    }

    pub fn functions(&self) -> Vec<Hotspot> {
        let frames = self.located();
        let describe = |place: usize| {
            let (frame, sums) = (frames[place], &self.sums[place]);
            let arcs = || self.arcs.range((place, None)..=(place, Some(usize::MAX)));
            let from_others = || arcs().filter(|((_, caller), _)| *caller != Some(place));
            let calls = from_others().filter_map(|(_, (_, calls))| *calls).reduce(u64::saturating_add);
            let caller = |(&(_, caller), &(ns, calls)): (&(usize, Option<usize>), &Traffic)| {
                let share = (ns as f64 / sums.total.total_ns().max(1) as f64).min(1.0);
                Some(Caller { function: frames[caller?].function.into(), share, calls })
            };
            let mut callers: Vec<Caller> = from_others().filter_map(caller).collect();
            callers.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.function.cmp(&b.function)));
            callers.truncate(MOST_CALLERS);
            let mut counts = Counts::default();
            sums.counts.values().for_each(|&own| counts += own);
            Hotspot {
                function: frame.function.into(),
                file: frame.file.map(String::from),
                line: frame.line,
                times: self.times(sums),
                calls,
                recursive_calls: self
                    .arcs
                    .get(&(place, Some(place)))
                    .and_then(|arc| arc.1)
                    .or(calls.map(|_| 0)),
                module: frame.module.into(),
                max_speedup: speedup(sums),
                instructions_per_cycle: per_cycle(counts),
                instructions_per_cycle_by_rank: sums
                    .counts
                    .iter()
                    .filter_map(|(&rank, &own)| Some((rank, per_cycle(own)?)))
                    .collect(),
                callers,
            }
        };
        self.ranked(true).into_iter().map(describe).collect()
    }

    pub fn lines(&self) -> Vec<HotLine> {
        let describe = |place: usize| {
            let frame = self.places.frames[place];
            let (file, line) = frame.file.zip(frame.line)?;
            let source = self.timeline.source_line(file, line).map(String::from);
            Some(HotLine {
                function: frame.function.into(),
                file: file.into(),
                line,
                times: self.times(&self.sums[place]),
                source,
            })
        };
        self.ranked(false).into_iter().filter_map(describe).collect()
    }

    pub fn leader(&self) -> Option<Leader> {
        let (place, sums) = self.owners().max_by_key(|(_, sums)| sums.owned_ns)?;
        Some(Leader {
            place: self.located()[place].to_string(),
            share: self.share(sums.owned_ns),
            max_speedup: speedup(sums),
        })
    }

    /// The user's functions, each with the share that it and its runtime calls have.
    pub fn own_functions(&self) -> Vec<(Frame<'a>, f64)> {
        let frames = self.located();
        self.owners().map(|(place, sums)| (frames[place], self.share(sums.owned_ns))).collect()
    }

    fn owners(&self) -> impl Iterator<Item = (usize, &Sums)> {
        self.sums.iter().enumerate().filter(|(_, sums)| sums.owned_ns > 0)
    }

    fn times(&self, Sums { own, total, .. }: &Sums) -> Times {
        Times {
            self_share: self.share(own.total_ns()),
            total_share: self.share(total.total_ns()),
            self_ns: own.total_ns(),
            total_ns: total.total_ns(),
            self_by_rank: own.over(&self.ranks),
            total_by_rank: total.over(&self.ranks),
        }
    }

    fn share(&self, ns: i64) -> f64 {
        (ns as f64 / self.work_ns.max(1) as f64).min(1.0)
    }
}

fn per_cycle(Counts { cycles, instructions }: Counts) -> Option<f64> {
    (cycles >= LEAST_CYCLES).then(|| instructions as f64 / cycles as f64)
}

fn speedup(sums: &Sums) -> Option<f64> {
    (sums.largest_part < WHOLE).then(|| 1.0 / (1.0 - sums.largest_part))
}
