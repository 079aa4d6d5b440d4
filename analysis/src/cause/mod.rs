//! Who made whom wait, doing what, and what a fix would save. `docs/root-cause.md` has the definitions.

mod bandwidth;
mod blames;
mod causes;
mod critical_path;
mod delay;
mod functions;
mod label;
mod lateness;
mod patterns;
mod replay;
pub mod report;
mod traffic;
mod waits;
mod work;

use anyhow::Result;
pub use patterns::unproven_cause;
use rankscope_trace::Timeline;
use rankscope_trace::matching::{Instance, Library, Matched};
use rankscope_trace::timeline::Rank;

use self::bandwidth::Bandwidth;
use self::delay::{Costs, Delays};
use self::label::Label;
use self::lateness::Lateness;
use self::patterns::Flights;
use self::replay::Replay;
use self::traffic::Traffic;
use self::waits::WaitStates;
use self::work::Work;
use crate::findings::thresholds::MOST_UNMEASURED;
use crate::graph::{ActivityId, Graph, Observer, ends_apart_ns};
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;
use crate::{
    Cause, Communication, CriticalPath, Finding, Iterations, NcclCollective, RankReport, Report, Span, Waits,
    Warning,
};

/// The step under study.
struct Subject<'a> {
    timeline: &'a Timeline,
    /// The captured ranks. A [`RankIndex`] is a position here.
    ranks: &'a [Rank],
    /// Those whose waiting can be seen.
    seen: Vec<RankIndex>,
    window: &'a Window,
    graph: &'a Graph,
}

impl Subject<'_> {
    fn world_rank(&self, rank: RankIndex) -> u32 {
        self.ranks[rank].rank
    }

    fn ranks_at(&self, ranks: &[RankIndex]) -> Vec<u32> {
        ranks.iter().map(|&rank| self.world_rank(rank)).collect()
    }

    /// The ranks that are not among these, which are in order.
    fn others(&self, ranks: &[RankIndex]) -> Vec<RankIndex> {
        self.seen.iter().copied().filter(|rank| ranks.binary_search(rank).is_err()).collect()
    }

    fn label(&self, activity: ActivityId) -> Label {
        Label::of(self.timeline, self.graph.activities.get(activity))
    }
}

/// What the passes over the graph have found, for the patterns to judge.
struct Observations<'a> {
    work: &'a Work,
    costs: &'a Costs,
    states: &'a WaitStates,
    waits: &'a Waits,
    traffic: &'a Traffic,
    flights: &'a Flights,
    iterations: Option<(&'a Iterations, &'a Lateness)>,
}

/// All that is empty if no rank's waiting can be seen.
#[derive(Default)]
pub struct Causes {
    pub waits: Waits,
    pub causes: Vec<Cause>,
    pub critical_path: Option<CriticalPath>,
    pub communication: Option<Communication>,
    pub nccl: Vec<NcclCollective>,
    /// The window's length over an instant network; `None` if too many partners have no data.
    pub instant_network_ns: Option<i64>,
    /// By rank.
    pub exposed_nccl_wait_ns: Vec<i64>,
    /// How far apart the ranks left those of NCCL's collectives that they did not leave together, in all.
    pub ends_apart_ns: i64,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

struct Matches<'a> {
    window: &'a Window,
    traffic: Traffic,
    flights: Flights,
    bandwidth: Bandwidth,
    ends_apart_ns: i64,
}

impl Observer for Matches<'_> {
    fn message(&mut self, message: &Matched, is_awaited: bool) {
        self.traffic.add_message(message, self.window);
        self.flights.add(message, is_awaited);
    }

    fn collective(&mut self, library: Library, instance: &Instance) {
        self.traffic.add_collective(instance);
        if library == Library::Nccl {
            self.bandwidth.add(instance, self.window);
            self.ends_apart_ns += ends_apart_ns(instance, self.window);
        }
    }
}

/// Studies the captured ranks of a step of `size` ranks, and completes their reports and the iterations.
pub fn trace(
    timeline: &Timeline,
    (size, ranks): (u32, &[Rank]),
    (window, times): (&Window, &[RankTime]),
    reports: &mut [RankReport],
    mut iterations: Option<&mut Iterations>,
    spans: &mut dyn FnMut(Span),
) -> Result<Causes> {
    let seen: Vec<RankIndex> =
        RankIndex::up_to(ranks.len()).filter(|&rank| times[rank].useful_ns.is_some()).collect();
    if seen.is_empty() || window.length_ns() == 0 {
        return Ok(Causes::default());
    }
    let mut matches = Matches {
        window,
        traffic: Traffic::new(size),
        flights: Flights::new(ranks),
        bandwidth: Bandwidth::default(),
        ends_apart_ns: 0,
    };
    let (mut states, mut work, mut waited_for) =
        (WaitStates::new(ranks.len()), Work::new(ranks.len()), Traffic::new(size));
    let (mut delays, mut instant) = (Delays::new(ranks.len()), Replay::new(ranks.len()));
    let graph = Graph::build(timeline, (size, ranks), (window, times), &mut matches, |batch| {
        batch.by_lane(
            window,
            |_| true,
            #[inline(always)]
            |node| {
                work.add(node, window);
                if node.wait.is_some() {
                    states.add(ranks, window, node, spans);
                    waited_for.add_wait(ranks, node);
                }
            },
        );
        batch.in_order(
            window,
            #[inline(always)]
            |node| {
                let instant_ns = if node.is_communication { node.own_ns.min(0) } else { node.own_ns };
                instant.add(node, [node.own_ns as f64, instant_ns as f64]);
                delays.add(node);
            },
        );
        delays.save()
    })?;
    let instant_saving_ns = instant.savings()[0];
    drop(instant);
    let (Matches { mut traffic, flights, bandwidth, ends_apart_ns, .. }, subject) =
        (matches, Subject { timeline, ranks, seen, window, graph: &graph });
    traffic.add_waits_of(&waited_for);

    let mut lateness = Lateness::default();
    let costs =
        delays.finish(|rank, time, ns| iterations.iter().for_each(|it| lateness.add(it, rank, time, ns)))?;
    iterations.iter_mut().for_each(|it| lateness.finish(&subject, it));
    let (critical_path, path_by_rank) = critical_path::follow(&subject, &work, spans)?;
    for &rank in &subject.seen {
        let report = &mut reports[rank];
        (report.waited_ns, report.caused_ns) = (Some(states.waited_ns(rank)), Some(costs.of_rank(rank)));
        report.unmeasured_ns = Some(states.unmeasured_ns[rank]);
        (report.waits, report.critical_path_ns) = (Some(states.of_rank(rank)), Some(path_by_rank[rank]));
    }

    let waits = states.report(&subject, costs.unexplained_ns);
    let observed = Observations {
        work: &work,
        costs: &costs,
        states: &states,
        waits: &waits,
        traffic: &traffic,
        flights: &flights,
        iterations: iterations.as_deref().map(|it| (it, &lateness)),
    };
    let (causes, findings) = explain(&subject, &observed)?;
    let nccl = bandwidth.report(timeline);
    let is_known = !is_much(states.unmeasured_ns.iter().sum(), window.length_ns(), subject.seen.len());
    let inferred = nccl.iter().any(|it| it.inferred).then_some(Warning::Inferred);
    let unpaired =
        graph.unpaired.iter().map(|(series, obstacle)| Warning::Unpaired(series.to_string(), *obstacle));
    Ok(Causes {
        findings,
        causes,
        critical_path: Some(critical_path),
        communication: traffic.report(),
        warnings: unpaired.chain(inferred).collect(),
        nccl,
        instant_network_ns: is_known.then(|| window.length_ns() - instant_saving_ns),
        exposed_nccl_wait_ns: graph.exposed_nccl_wait_ns.clone(),
        ends_apart_ns,
        waits,
    })
}

/// Whether so much waiting that was not measured could hide a finding.
fn is_much(unmeasured_ns: i64, window_ns: i64, ranks: usize) -> bool {
    unmeasured_ns as f64 > MOST_UNMEASURED * window_ns as f64 * ranks as f64
}

/// The share of the ranks' time that lies in calls and kernels whose waiting was not measured, if that is too
/// much to clear any rank.
pub fn unmeasured_share(report: &Report) -> Option<f64> {
    let (unmeasured_ns, window_ns) = (report.waits.unmeasured_ns?, report.window_ns?);
    let ranks = report.ranks.iter().filter(|rank| rank.waited_ns.is_some()).count();
    is_much(unmeasured_ns, window_ns, ranks).then(|| unmeasured_ns as f64 / (window_ns as f64 * ranks as f64))
}

fn explain(subject: &Subject, observed: &Observations) -> Result<(Vec<Cause>, Vec<Finding>)> {
    let suspects = patterns::find(subject, observed)?;
    let (mut causes, mut questions) = causes::list(subject, observed.costs);
    questions.extend(suspects.iter().map(|suspect| suspect.question(subject)));
    let pools = functions::pool(subject, &questions)?;
    causes.iter_mut().zip(&pools).for_each(|(cause, pool)| causes::split(subject, cause, pool));
    let findings =
        suspects.iter().zip(&pools[causes.len()..]).map(|(it, pool)| it.explain(subject, observed, pool));
    let findings = findings.collect();
    Ok((causes, findings))
}
