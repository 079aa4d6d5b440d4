//! One rank's OpenMP threads, from their samples.
//!
//! A region may be far shorter than the time between two samples, so nothing is compared from moment to moment. The
//! master's time in regions is how long they take. What the average thread works less than that is idle.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, Sample, StackId, State, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::stack::{InRuntime, in_runtime};
use crate::findings::thresholds::HARDLY_ANY;
use crate::measure::hotspots::{self, Wait};
use crate::measure::window::Window;

/// Times are within the window.
#[derive(Serialize, Deserialize)]
pub struct Team {
    pub threads: u32,
    pub regions: Vec<RegionTime>,
    /// How many nanoseconds a sample stands for.
    pub period_ns: f64,
    /// How long the master waited for workers that had no core.
    pub lacked_ns: f64,
}

/// What tells a region from the others, on any rank.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RegionKey {
    /// An offset, where the body has no name.
    body: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct RegionTime {
    pub key: RegionKey,
    /// The function that it is in, after that one's callers.
    pub path: Vec<String>,
    /// The work of its threads.
    pub least_ns: f64,
    pub mean_ns: f64,
    pub most_ns: f64,
    /// How long the average thread waits in it.
    pub idle_ns: f64,
    /// Whether most of that was only shared out to it.
    pub is_guessed: bool,
}

/// The program's innermost function outside the runtime, and its line.
type Call<'a> = (&'a str, Option<u32>);

#[derive(Default)]
struct ThreadSums<'a> {
    /// By region.
    work_ns: BTreeMap<RegionKey, f64>,
    /// In the runtime, by the region if the stack shows one, and by the call that led there.
    idle_ns: BTreeMap<(Option<RegionKey>, Call<'a>), f64>,
    /// The calls that led to each region.
    calls: BTreeSet<(Call<'a>, RegionKey)>,
    /// How much of those two is under the program's own code.
    leading_ns: f64,
    /// Asleep: in the runtime, elsewhere, and with no stack.
    asleep_ns: [f64; 3],
    runnable_ns: f64,
    life_ns: f64,
    span: Option<(RunTime, RunTime)>,
    /// The time on each way to a region.
    paths: BTreeMap<(RegionKey, Vec<&'a str>), f64>,
}

impl RegionKey {
    fn of(frame: Frame) -> RegionKey {
        RegionKey { body: frame.function.into(), file: frame.file.map(String::from), line: frame.line }
    }

    /// Tells whether a master's sample may be of this region's time.
    pub fn marker<'a>(&'a self, timeline: &'a Timeline) -> impl FnMut(&Sample) -> bool + 'a {
        let mut known = FxHashMap::default();
        move |sample| {
            let is_in = || {
                in_runtime(timeline, sample.stack).and_then(|it| it.region).map(RegionKey::of).as_ref()
                    == Some(self)
            };
            *known.entry(sample.stack).or_insert_with(is_in)
        }
    }
}

impl Team {
    /// `None` unless one thread of the rank leads others through OpenMP regions.
    pub fn of(timeline: &Timeline, rank: &Rank, window: &Window) -> Result<Option<Team>> {
        let mut weights: FxHashMap<(u32, State, StackId), f64> = FxHashMap::default();
        let (mut threads, mut on_cpu) = (BTreeMap::<u32, ThreadSums>::new(), (0.0, 0.0));
        for sample in timeline.samples_between(rank, window.start, window.end) {
            let Sample { thread, time, weight_ns, state, stack } = sample?;
            if window.contains(time) {
                *weights.entry((thread, state, stack)).or_default() += weight_ns as f64;
                let (start, end) = (RunTime(time.0 - weight_ns / 2), RunTime(time.0 + weight_ns / 2));
                let span = threads.entry(thread).or_default().span.get_or_insert((start, end));
                *span = (span.0.min(start), span.1.max(end));
                on_cpu =
                    if state.is_on_cpu() { (on_cpu.0 + weight_ns as f64, on_cpu.1 + 1.0) } else { on_cpu };
            }
        }
        let mut places: FxHashMap<StackId, Option<InRuntime>> = FxHashMap::default();
        for ((thread, state, stack), ns) in weights {
            let place = places.entry(stack).or_insert_with(|| in_runtime(timeline, stack));
            let is_elsewhere =
                stack != StackId(0) && place.is_none() && hotspots::waiting(timeline, stack).is_none();
            threads.entry(thread).or_default().add(state, (stack, place.as_ref(), is_elsewhere), ns);
        }
        let is_member = |it: &ThreadSums| !(it.work_ns.is_empty() && it.idle_ns.is_empty());
        let mut members: Vec<ThreadSums> = threads.into_values().filter(is_member).collect();
        members.sort_by(|a, b| b.leading_ns.total_cmp(&a.leading_ns));
        // Several threads that lead have a team each, and nothing says which worker is whose.
        let has_one_master =
            matches!(&members[..], [master, next, ..] if next.leading_ns < HARDLY_ANY * master.leading_ns);
        Ok(has_one_master.then(|| {
            Team::new(&members, on_cpu.0 / f64::max(on_cpu.1, 1.0), own_cpus(timeline, rank), window)
        }))
    }

    /// The master comes first.
    fn new(members: &[ThreadSums], period_ns: f64, cpus: Option<f64>, window: &Window) -> Team {
        let (master, workers) = (&members[0], &members[1..]);
        // A runtime may end its workers and start others.
        let spans = || workers.iter().filter_map(|it| it.span);
        let span_ns = spans()
            .map(|it| it.1)
            .max()
            .zip(spans().map(|it| it.0).min())
            .map_or(1, |(end, start)| end - start);
        let at_once = workers.iter().map(|it| it.life_ns).sum::<f64>() / span_ns.max(1) as f64;
        let threads = 1.0 + at_once.round().clamp(1.0, workers.len() as f64);

        let keys = BTreeSet::from_iter(members.iter().flat_map(|it| it.work_ns.keys()));
        let work = |thread: &ThreadSums, key: &RegionKey| thread.work_ns.get(key).copied().unwrap_or(0.0);
        let mut regions = Vec::from_iter(keys.into_iter().map(|key| {
            let all = || members.iter().map(|it| work(it, key));
            RegionTime {
                key: key.clone(),
                path: path_of(members, key),
                least_ns: all().fold(f64::MAX, f64::min),
                mean_ns: all().sum::<f64>() / threads,
                most_ns: all().fold(0.0, f64::max),
                idle_ns: 0.0,
                is_guessed: false,
            }
        }));

        // The master must have waited for a worker that has more to do, less what sampling adds to the most of many.
        let noise_ns =
            |ns: f64| (2.0 * threads.ln() * ns * period_ns * (1.0 - ns / master.life_ns).max(0.0)).sqrt();
        let behind = |it: &RegionTime| (it.most_ns - work(master, &it.key) - noise_ns(it.most_ns)).max(0.0);
        let (needed_ns, seen_ns) =
            (regions.iter().map(behind).sum::<f64>(), master.idle_ns.values().sum::<f64>());
        // A short sleep has no stack, and goes by those that have one.
        let [in_runtime, elsewhere, unseen_ns] = master.asleep_ns;
        let likely_ns = seen_ns + unseen_ns * in_runtime / (in_runtime + elsewhere).max(1.0);
        let waited_ns = likely_ns.max(needed_ns.min(seen_ns + unseen_ns));

        // What neither the stacks nor the totals explain goes by the regions' lengths.
        let explained = |it: &RegionTime| {
            let seen_there_ns = master.idle_in(&it.key) * waited_ns / seen_ns.max(1.0);
            seen_there_ns.max(it.most_ns - work(master, &it.key))
        };
        let left_ns = (waited_ns - regions.iter().map(explained).sum::<f64>()).max(0.0);
        let (longest_ns, count) = (regions.iter().map(|it| it.most_ns).sum::<f64>().max(1.0), regions.len());
        let excess = |it: &RegionTime| {
            [(work(master, &it.key) + explained(it) - it.mean_ns).max(0.0), left_ns * it.most_ns / longest_ns]
        };
        let excesses: Vec<[f64; 2]> = regions.iter().map(excess).collect();
        // Waiting for a worker that has no core is no imbalance. One that has just been woken still looks asleep.
        let runnable_ns: f64 = workers.iter().map(|it| it.runnable_ns).sum();
        let lacked_ns =
            if cpus.is_some_and(|cpus| cpus < threads) { waited_ns } else { runnable_ns.min(waited_ns) };
        let time_ns =
            (master.work_ns.values().sum::<f64>() + waited_ns).min(window.length_ns() as f64) - lacked_ns;
        let idle_ns = (time_ns - regions.iter().map(|it| it.mean_ns).sum::<f64>()).max(0.0);
        let scale = idle_ns / excesses.as_flattened().iter().sum::<f64>().max(1.0);
        for (region, [known_ns, guessed_ns]) in regions.iter_mut().zip(excesses) {
            (region.idle_ns, region.is_guessed) =
                (scale * (known_ns + guessed_ns), count > 1 && guessed_ns > known_ns);
        }
        Team { threads: threads as u32, regions, period_ns, lacked_ns }
    }

    /// How long its regions take.
    pub fn parallel_ns(&self) -> f64 {
        self.regions.iter().map(|it| it.mean_ns + it.idle_ns).sum()
    }

    pub fn idle_ns(&self) -> f64 {
        self.regions.iter().map(|it| it.idle_ns).sum()
    }
}

impl<'a> ThreadSums<'a> {
    fn add(
        &mut self,
        state: State,
        (stack, place, is_elsewhere): (StackId, Option<&InRuntime<'a>>, bool),
        ns: f64,
    ) {
        self.life_ns += ns;
        self.runnable_ns += if state == State::Runnable { ns } else { 0.0 };
        if state == State::Asleep {
            let is_idle = place.is_some_and(|it| it.wait == Some(Wait::OpenMp));
            let kinds = [is_idle, is_elsewhere, stack == StackId(0)];
            self.asleep_ns
                .iter_mut()
                .zip(kinds)
                .for_each(|(sum_ns, is)| *sum_ns += if is { ns } else { 0.0 });
        }
        let Some(InRuntime { callers, region, callee, wait }) = place else { return };
        let call = callers.last().map_or(("", None), |frame| (frame.function, frame.line));
        match (wait, region) {
            (Some(Wait::OpenMp), _) => {
                *self.idle_ns.entry((region.map(RegionKey::of), call)).or_default() += ns
            }
            (None, &Some(region)) => {
                *self.work_ns.entry(RegionKey::of(region)).or_default() += ns;
                self.calls.insert((call, RegionKey::of(region)));
                // Without debug information, Clang's name for a region says nothing.
                let named =
                    callers.iter().chain(callee).filter(|it| it.named && !it.function.starts_with(".omp"));
                let mut path: Vec<&str> = named.map(|frame| frame.function).collect();
                path.dedup();
                *self.paths.entry((RegionKey::of(region), path)).or_default() += ns;
            }
            _ => return,
        }
        self.leading_ns += if callers.is_empty() { 0.0 } else { ns };
    }

    /// The barrier at a region's end is outside its body. It belongs to the one region that the same line calls, or else
    /// the same function.
    fn idle_in(&self, key: &RegionKey) -> f64 {
        let is_only = |is_same: &dyn Fn(&Call) -> bool| {
            let regions = self.calls.iter().filter(|(call, _)| is_same(call));
            regions.map(|(_, region)| region == key).reduce(|a, b| a && b)
        };
        let is_own = |(region, call): &(Option<RegionKey>, Call)| match region {
            Some(region) => region == key,
            None => is_only(&|it| it == call).or_else(|| is_only(&|it| it.0 == call.0)) == Some(true),
        };
        self.idle_ns.iter().filter(|(place, _)| is_own(place)).map(|(_, ns)| ns).sum()
    }
}

/// How many CPUs a rank has to itself, if that is known.
fn own_cpus(timeline: &Timeline, rank: &Rank) -> Option<f64> {
    let cpus = &timeline.placement(rank)?.cpus;
    let shares = |other: &&Rank| timeline.placement(other).is_some_and(|it| it.cpus == *cpus);
    Some(cpus.0.len() as f64 / timeline.ranks_beside(rank).filter(shares).count() as f64)
}

/// The master's most common way there, or else a worker's.
fn path_of(members: &[ThreadSums], key: &RegionKey) -> Vec<String> {
    let commonest = |thread: &ThreadSums| {
        let paths = thread.paths.iter().filter(|((own, path), _)| own == key && !path.is_empty());
        paths
            .max_by(|a, b| a.1.total_cmp(b.1))
            .map(|((_, path), _)| path.iter().map(|&name| name.into()).collect())
    };
    members.iter().find_map(commonest).unwrap_or_else(|| vec![key.body.clone()])
}
