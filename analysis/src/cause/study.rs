//! Builds each segment of a step's graph, makes the first passes over it, and adds up what they find.

use std::ops::Range;

use anyhow::Result;
use rankscope_trace::crew::{self, Crew, Lent, Split};
use rankscope_trace::matching::{Instance, Library, Matched};
use rankscope_trace::spill_file::Place;
use rankscope_trace::{RunTime, Timeline};
use serde::{Deserialize, Serialize};

use super::bandwidth::Bandwidth;
use super::critical_path::{self, PathTimes};
use super::delay::{Costs, Delays};
use super::lateness::Lateness;
use super::parallel::Exchanges;
use super::patterns::Flights;
use super::replay::{Lengths, Replay};
use super::spans::Spans;
use super::traffic::Traffic;
use super::waits::WaitStates;
use super::work::Work;
use crate::graph::{
    Activity, ActivityId, Built, Graph, Node, NodeId, Observer, Obstacle, Pass, Plan, Segment, ends_apart_ns,
};
use crate::math::statistics::add_each;
use crate::measure::window::Window;
use crate::{Iterations, Span};

#[derive(Serialize, Deserialize)]
pub struct Study<'a> {
    pub plan: Plan<'a>,
    pub iterations: Option<Lent<'a, Iterations>>,
}

/// What some segments come to.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub matches: Matches,
    pub work: Work,
    pub states: WaitStates,
    pub costs: Costs,
    pub lateness: Lateness,
    pub path: PathTimes,
    /// As it was, and over an instant network.
    pub instant: Lengths,
    /// These two are as in [`Built`].
    pub exposed_nccl_wait_ns: Vec<i64>,
    pub unpaired: Vec<(String, Obstacle)>,
}

/// What the matches show.
#[derive(Serialize, Deserialize)]
pub struct Matches {
    pub traffic: Traffic,
    pub exchanges: Exchanges,
    pub flights: Flights,
    pub bandwidth: Bandwidth,
    pub ends_apart_ns: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Studied {
    segment: Segment,
    /// By the ids in the segment and in its totals.
    activities: Vec<Activity>,
    totals: Totals,
    spans: Spans,
}

impl Study<'_> {
    pub fn run(
        &self,
        timeline: &Timeline,
        crew: Crew,
        spans: &mut dyn FnMut(Span),
    ) -> Result<(Graph, Totals)> {
        let mut graph = Graph { rank_count: self.plan.rank_count(), ..Graph::default() };
        let mut totals = self.no_totals(timeline);
        crew.run(self, timeline, |studied| {
            let ids = graph.add(studied.segment, &studied.activities);
            totals.absorb(studied.totals, &ids, self.iterations.as_deref());
            studied.spans.for_each(spans)
        })?;
        Ok((graph, totals))
    }

    fn no_totals(&self, timeline: &Timeline) -> Totals {
        let (size, ranks) = (self.plan.size, timeline.ranks_of(self.plan.step));
        Totals {
            matches: Matches {
                traffic: Traffic::new(size),
                exchanges: Exchanges::new(timeline, size),
                flights: Flights::new(ranks),
                bandwidth: Bandwidth::default(),
                ends_apart_ns: 0,
            },
            work: Work::new(ranks.len()),
            states: WaitStates::new(ranks.len()),
            costs: Costs::new(ranks.len()),
            lateness: Lateness::default(),
            path: PathTimes::new(ranks.len()),
            instant: Lengths::default(),
            exposed_nccl_wait_ns: vec![0; ranks.len()],
            unpaired: Vec::new(),
        }
    }
}

impl crew::Work for Study<'_> {
    const NAME: &'static str = "study";
    type Database = Timeline;
    type Output = Studied;

    fn split(&self) -> Split {
        Split::by_segment(self.plan.segments(), self.plan.rank_count())
    }

    fn work_out(&self, timeline: &Timeline, segment: usize, place: Place) -> Result<Studied> {
        let (ranks, window) = (timeline.ranks_of(self.plan.step), &self.plan.window_of(segment));
        let Totals { mut matches, mut work, mut states, mut lateness, .. } = self.no_totals(timeline);
        let (mut waited_for, mut spans) = (Traffic::new(self.plan.size), Spans::new(place)?);
        let mut forward =
            Forward { delays: Delays::new(ranks.len()), instant: Replay::new(ranks.len(), [false; 2]) };
        let mut observer = Watching { matches: &mut matches, window, rank_count: ranks.len() };
        let built = self.plan.build(timeline, (segment, place), &mut observer, |batch| {
            batch.by_lane(
                window,
                |_| true,
                #[inline(always)]
                |node| {
                    work.add(node);
                    if node.wait.is_some() {
                        states.add(ranks, node, &mut spans);
                        waited_for.add_wait(ranks, node);
                    }
                },
            );
            batch.in_order(window, &mut forward);
            spans.save().and_then(|()| forward.delays.save())
        })?;
        let Forward { delays, instant } = forward;
        let instant = instant.finish(window);
        matches.traffic.absorb(waited_for);
        let costs = delays.finish(|rank, time, ns| {
            self.iterations.iter().for_each(|it| lateness.add(it, rank, time, ns))
        })?;
        let path = critical_path::follow(ranks, &built, &mut spans)?;
        spans.flush()?;
        let Built { segment, activities, exposed_nccl_wait_ns, unpaired, .. } = built;
        let totals =
            Totals { matches, work, states, costs, lateness, path, instant, exposed_nccl_wait_ns, unpaired };
        Ok(Studied { segment, activities, totals, spans })
    }
}

impl Totals {
    /// Takes in a later segment's, whose activities have these ids.
    fn absorb(&mut self, later: Totals, ids: &[ActivityId], iterations: Option<&Iterations>) {
        let Matches { traffic, exchanges, flights, bandwidth, ends_apart_ns } = later.matches;
        self.matches.traffic.absorb(traffic);
        self.matches.exchanges.absorb(exchanges);
        self.matches.flights.absorb(flights);
        self.matches.bandwidth.absorb(bandwidth);
        self.matches.ends_apart_ns += ends_apart_ns;
        self.work.absorb(later.work, ids);
        self.states.absorb(later.states, ids);
        self.costs.absorb(later.costs, ids);
        if let Some(iterations) = iterations {
            self.lateness.absorb(later.lateness, iterations);
        }
        self.path.absorb(later.path, ids);
        self.instant.absorb(later.instant);
        add_each(&mut self.exposed_nccl_wait_ns, &later.exposed_nccl_wait_ns);
        self.unpaired.extend(later.unpaired);
    }
}

/// What goes over a segment's nodes in order as they are made.
struct Forward {
    delays: Delays,
    instant: Replay<2>,
}

impl Pass for Forward {
    #[inline(always)]
    fn foresee(&self, lane: u32, indexes: Range<u32>) {
        self.instant.foresee(lane, indexes.clone());
        self.delays.foresee(lane, indexes);
    }

    #[inline(always)]
    fn foresee_wait(&self, entry: NodeId, cause: NodeId) {
        self.delays.foresee_wait(entry, cause);
    }

    #[inline(always)]
    fn add(&mut self, node: &Node) {
        let instant_ns = if node.is_communication { node.own_ns.min(0) } else { node.own_ns };
        self.instant.add(node, [node.own_ns as f64, instant_ns as f64]);
        self.delays.add(node);
    }
}

struct Watching<'a> {
    matches: &'a mut Matches,
    window: &'a Window,
    rank_count: usize,
}

impl Observer for Watching<'_> {
    fn message(&mut self, message: &Matched, is_awaited: bool) {
        self.matches.traffic.add_message(message, self.window);
        self.matches.exchanges.add_message(message);
        self.matches.flights.add(message, is_awaited);
    }

    fn collective(&mut self, library: Library, instance: &Instance) {
        let last_in = || RunTime(instance.parts.iter().map(|part| part.enter.ns).fold(i64::MIN, i64::max));
        // The segment before has counted that of the cut.
        if instance.parts.len() < self.rank_count || !self.window.follows_a_cut_at(last_in()) {
            self.matches.exchanges.add_collective(instance);
        }
        self.matches.traffic.add_collective(instance);
        if library == Library::Nccl {
            self.matches.bandwidth.add(instance, self.window);
            self.matches.ends_apart_ns += ends_apart_ns(instance, self.window);
        }
    }
}
