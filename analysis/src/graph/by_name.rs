//! Decides which kernels may be paired by name and order, where the calls behind them were not seen.
//!
//! That pairing holds only if all ranks take part in each. Among tensor-parallel groups or pipeline stages
//! it would have a rank wait for one that it has nothing to do with, so it is tried out on the whole step first.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::communicating_kernel::{CommunicatingKernel, Series};
use rankscope_trace::matching::{Instance, Match, Matcher, Moment, Unpairable, take_turns, turn_length};
use rankscope_trace::timeline::{ClockMethod, Node, Outcome, Rank};
use rankscope_trace::{Ending, Event, Kind, Role, RunTime, StringId, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::measure::window::Window;

/// The kernels of the quickest collective may end this far apart, as over a network.
const TOGETHER_NS: i64 = 50_000;
/// A clock that was moved by less than this is no sign of a wrong pairing.
pub const SMALL_MOVE_NS: i64 = 1_000_000;

/// Why kernels were not paired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Obstacle {
    /// Their name rules it out.
    Name(Unpairable),
    /// GPUs have different numbers of them.
    UnequalCounts {
        /// On one GPU.
        fewest: u64,
        /// On another.
        most: u64,
    },
    /// Taken in order, they do not end together.
    EndsApart,
    /// They do only if the clocks of traces that begin together are moved apart.
    ClocksMoved,
}

/// What the trial has found.
#[derive(Default)]
pub struct Pairing {
    /// The series that are not to be paired at all.
    pub refused: Vec<Series>,
    /// The kernels within the window that stay without partners.
    pub unpaired: Vec<(Series, Obstacle)>,
    /// How far apart the clocks may be, as far as that is known without the kernels.
    clock_error_ns: i64,
}

/// How one series fares. Times lie within the window, and are summed over ranks.
#[derive(Default)]
struct Trial {
    time_ns: i64,
    /// In instances that can be one collective, and in those that cannot.
    fitting_ns: i64,
    unfitting_ns: i64,
    /// By index among the ranks, and GPU.
    counts: FxHashMap<(usize, Option<u32>), Count>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    kernels: u64,
    last_end: RunTime,
}

impl Pairing {
    /// `matcher` is a new one for `ranks`.
    pub fn find(
        timeline: &Timeline,
        ranks: &[&Rank],
        window: &Window,
        mut matcher: Matcher,
    ) -> Result<Pairing> {
        let nodes: FxHashMap<&str, &Node> =
            timeline.nodes.iter().map(|node| (&node.name[..], node)).collect();
        let nodes: Vec<&Node> = ranks.iter().filter_map(|rank| nodes.get(&rank.node[..]).copied()).collect();
        let pinged = nodes.iter().filter(|node| node.method == ClockMethod::Ping);
        let clock_error_ns = pinged.filter_map(|node| node.bound_ns).max().unwrap_or(0).saturating_mul(2);
        let mut pairing = Pairing { clock_error_ns, ..Pairing::default() };

        let were_clocks_moved = timeline.job.outcome == Outcome::Imported && were_moved_apart(ranks, &nodes);
        for (series, trial) in pairing.try_out(timeline, ranks, window, &mut matcher)? {
            let obstacle = trial
                .unequal_counts(timeline, ranks)
                .or((trial.unfitting_ns > trial.fitting_ns).then_some(Obstacle::EndsApart))
                .or(were_clocks_moved.then_some(Obstacle::ClocksMoved));
            pairing.refused.extend(obstacle.map(|_| series));
            pairing
                .unpaired
                .extend(obstacle.filter(|_| trial.time_ns > 0).map(|obstacle| (series, obstacle)));
        }
        pairing.unpaired.sort_unstable();
        pairing.unpaired.dedup();
        Ok(pairing)
    }

    /// Whether kernels that were paired by name can be one collective. Its ranks all leave after the last has
    /// come, and far closer together than they came, or else close together for the time that it takes.
    pub fn fits(&self, instance: &Instance) -> bool {
        let starts = Extent::of(instance.parts.iter().map(|part| part.enter.ns));
        let ends = Extent::of(instance.parts.iter().map(|part| part.leave.ns));
        let transfer_ns = ends.last - starts.last;
        // Four ranks that took turns on one H100 left a fifth as far apart as they came, which is the most seen.
        let usual_ns = (starts.length() / 4).max(transfer_ns / 10);
        starts.last - ends.first <= self.clock_error_ns
            && ends.length() - usual_ns - TOGETHER_NS <= self.clock_error_ns
    }

    fn try_out(
        &mut self,
        timeline: &Timeline,
        ranks: &[&Rank],
        window: &Window,
        matcher: &mut Matcher,
    ) -> Result<BTreeMap<Series, Trial>> {
        let mut cursors: Vec<_> =
            ranks.iter().map(|rank| timeline.cursor(rank, |track| track.kind == Kind::Kernel)).collect();
        let mut known: FxHashMap<StringId, Option<CommunicatingKernel>> = FxHashMap::default();
        let mut classify =
            |name| *known.entry(name).or_insert_with(|| CommunicatingKernel::of(timeline.string(name)));
        let (mut trials, mut unpairable) = (BTreeMap::<Series, Trial>::new(), FxHashSet::default());
        let (length, mut event) = (turn_length(ranks.len()), Event::default());
        take_turns(ranks.len(), |index, _| {
            let rank = ranks[index].rank;
            for _ in 0..length {
                let Some(track) = cursors[index].read(&mut event)? else {
                    matcher.finish(rank);
                    return Ok(None);
                };
                let Some(kernel) = classify(event.name).filter(|_| event.operations.is_empty()) else {
                    continue;
                };
                let time_ns = window.measure(event.start, event.end);
                if let Some(objection) = matcher.objection(kernel) {
                    if time_ns > 0 && unpairable.insert(event.name) {
                        self.unpaired.push((kernel.series, Obstacle::Name(objection)));
                    }
                    continue;
                }
                let trial = trials.entry(kernel.series).or_default();
                trial.time_ns += time_ns;
                if !event.unfinished {
                    let count = trial.counts.entry((index, track.device)).or_default();
                    *count = Count { kernels: count.kernels + 1, last_end: count.last_end.max(event.end) };
                }
                matcher.infer(&mut event, |name| timeline.string(name));
                let [start, end] = [event.start, event.end].map(|time| Moment { ns: time.0, mark: 0 });
                let call = matcher.enter(rank, &track, &event, start, end.ns);
                matcher.leave(rank, call, end);
                // Only the kernel that was just read can have completed one.
                if let Some(Match::Collective(_, instance)) = matcher.found().pop() {
                    trial.add(&instance, self.fits(&instance), window);
                }
            }
            Ok(Some(event.start))
        })?;
        Ok(trials)
    }
}

/// How far apart the kernels of a collective end, if that is further than right clocks and a right pairing allow.
pub fn ends_apart_ns(instance: &Instance, window: &Window) -> i64 {
    if instance.role != Role::AllToAll || Pairing::default().fits(instance) {
        return 0;
    }
    let ends = Extent::of(instance.parts.iter().map(|part| part.leave.ns));
    window.measure(RunTime(ends.first), RunTime(ends.last))
}

impl Trial {
    fn add(&mut self, instance: &Instance, fits: bool, window: &Window) {
        let parts = instance.parts.iter();
        let time_ns: i64 =
            parts.map(|part| window.measure(RunTime(part.enter.ns), RunTime(part.leave.ns))).sum();
        *if fits { &mut self.fitting_ns } else { &mut self.unfitting_ns } += time_ns;
    }

    /// A GPU may have fewer than another only because its rank's data has a gap, or ends too early for the rest.
    fn unequal_counts(&self, timeline: &Timeline, ranks: &[&Rank]) -> Option<Obstacle> {
        let whole =
            ranks.iter().enumerate().filter(|(_, rank)| rank.gaps.is_empty() && rank.detail_end_ns.is_none());
        let mut gpus: Vec<(Count, &Rank)> = Vec::new();
        for (index, rank) in whole {
            let tracks = timeline.tracks(rank).iter().filter(|track| track.kind == Kind::Kernel);
            gpus.extend(
                tracks.map(|track| {
                    (self.counts.get(&(index, track.device)).copied().unwrap_or_default(), *rank)
                }),
            );
        }
        let most = gpus.iter().map(|&(count, _)| count).max_by_key(|count| count.kernels)?;
        let was_there = |(count, rank): &&(Count, &Rank)| {
            count.kernels == 0 || rank.ending == Ending::Exited && rank.end_ns >= most.last_end
        };
        let fewest = gpus.iter().filter(was_there).map(|(count, _)| count.kernels).min()?;
        (fewest < most.kernels).then_some(Obstacle::UnequalCounts { fewest, most: most.kernels })
    }
}

/// Groups of ranks whose collectives are a steady time apart look like one group on clocks that are so far
/// apart, and the merge aligns them so. But traces do not begin together by chance: if they did as they were
/// written, their clocks were right.
fn were_moved_apart(ranks: &[&Rank], nodes: &[&Node]) -> bool {
    let moved = Extent::of(nodes.iter().map(|node| node.offset_ns));
    let as_written = Extent::of(
        ranks.iter().zip(nodes).map(|(rank, node)| rank.start_ns.0.saturating_add(node.offset_ns)),
    );
    moved.length() > SMALL_MOVE_NS && as_written.length() < moved.length() / 10
}

/// The first and the last of some times.
struct Extent {
    first: i64,
    last: i64,
}

impl Extent {
    fn of(times: impl Iterator<Item = i64> + Clone) -> Extent {
        Extent { first: times.clone().min().unwrap_or(0), last: times.max().unwrap_or(0) }
    }

    fn length(&self) -> i64 {
        self.last.saturating_sub(self.first)
    }
}
