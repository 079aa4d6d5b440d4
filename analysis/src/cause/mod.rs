//! Who made whom wait, doing what, and what a fix would save. `docs/root-cause.md` has the definitions.

mod bandwidth;
mod blames;
pub mod call_path;
mod causes;
mod critical_path;
mod delay;
mod functions;
mod label;
mod lateness;
pub mod parallel;
mod patterns;
pub mod python;
mod replay;
pub mod report;
mod roles;
mod sampled_nodes;
mod spans;
pub mod standstill;
mod study;
mod traffic;
mod waits;
mod work;

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_trace::crew::{Crew, Lent};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{State, Timeline};

use self::delay::Costs;
use self::label::Label;
use self::lateness::Lateness;
use self::parallel::{Layout, Parallelism};
use self::patterns::Flights;
pub use self::patterns::{Filling, Replays};
pub use self::study::Study;
use self::study::{Matches, Totals};
use self::traffic::Traffic;
use self::waits::WaitStates;
use self::work::Work;
use crate::account::Blocked;
use crate::findings::file_io::Files;
use crate::findings::relief::{Price, Relief};
use crate::findings::thresholds::MOST_UNMEASURED;
use crate::findings::{data_loading, gpu, shared_cores, thread_imbalance};
use crate::graph::{Activity, ActivityId, Graph, Plan};
use crate::math::statistics::mean;
use crate::measure::gpu::RankUsage;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;
use crate::{
    Cause, Communication, CriticalPath, Evidence, Finding, Iterations, NcclCollective, RankReport, Span,
    Waits, Warning,
};

/// The step under study.
pub(crate) struct Subject<'a> {
    timeline: &'a Timeline,
    /// The captured ranks. A [`RankIndex`] is a position here.
    ranks: &'a [Rank],
    /// Those whose waiting can be seen.
    seen: Vec<RankIndex>,
    times: &'a [RankTime<'a>],
    window: &'a Window,
    graph: &'a Graph,
    /// Who can read that.
    crew: Crew<'a>,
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

    fn share_ns(&self, share: f64) -> i64 {
        (share * self.window.length_ns() as f64) as i64
    }

    /// The time in some activities on the mean of some ranks.
    fn mean_ns(&self, work: &Work, ranks: &[RankIndex], activities: &[ActivityId]) -> f64 {
        mean(
            ranks.iter().map(|&rank| activities.iter().map(|&id| work.effort(rank, id).time_ns as f64).sum()),
        )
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
    master: Option<RankIndex>,
    /// The ranks of each role, without the master.
    roles: &'a [Vec<RankIndex>],
    /// Whether those are the stages of a pipeline, in its order.
    has_stages: bool,
}

/// All that is empty if no rank's waiting can be seen.
#[derive(Default)]
pub struct Causes {
    pub waits: Waits,
    pub causes: Vec<Cause>,
    pub critical_path: Option<CriticalPath>,
    pub communication: Option<Communication>,
    pub parallelism: Option<Parallelism>,
    pub nccl: Vec<NcclCollective>,
    /// The window's length over an instant network; `None` if too many partners have no data.
    pub instant_network_ns: Option<i64>,
    /// By rank.
    pub blocked: Vec<Blocked>,
    /// Over all ranks, the waiting of a pipeline that fills and drains.
    pub by_design_ns: f64,
    /// The waiting that a finding lays on some ranks, and which is therefore not by design.
    pub at_fault_ns: f64,
    /// How far apart the ranks left those of NCCL's collectives that they did not leave together, in all.
    pub ends_apart_ns: i64,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

/// Studies the captured ranks of a step of `size` ranks, and completes their reports and the iterations.
pub fn trace(
    timeline: &Timeline,
    (size, ranks): (u32, &[Rank]),
    (window, times, usages): (&Window, &[RankTime], &[RankUsage]),
    reports: &mut [RankReport],
    mut iterations: Option<&mut Iterations>,
    crew: Crew,
    spans: &mut dyn FnMut(Span),
) -> Result<Causes> {
    let seen: Vec<RankIndex> =
        RankIndex::up_to(ranks.len()).filter(|&rank| times[rank].useful_ns.is_some()).collect();
    if seen.is_empty() || window.length_ns() == 0 {
        let mut findings =
            Vec::from_iter(shared_cores::without_a_replay(timeline, ranks, window.length_ns()));
        let files = Files { timeline, times, window, in_calls_ns: vec![0; ranks.len()] };
        find_within_ranks(&files, &|reliefs| Ok(price_apart(ranks, window, &reliefs)), &mut findings)?;
        return Ok(Causes { findings, ..Causes::default() });
    }
    let plan = Plan::new(timeline, (size, ranks), (window, times))?;
    let crew = crew.for_segments(plan.segments());
    let study = Study { plan, iterations: iterations.as_deref().map(Lent::Here) };
    let (graph, totals) = study.run(timeline, crew, spans)?;
    drop(study);
    let Totals { matches, work, states, costs, mut lateness, path, instant, exposed_nccl_wait_ns, unpaired } =
        totals;
    let Matches { traffic, exchanges, flights, bandwidth, ends_apart_ns } = matches;
    let subject = Subject { timeline, ranks, seen, times, window, graph: &graph, crew };

    iterations.iter_mut().for_each(|it| lateness.finish(&subject, it));
    let Layout { shape, places, stages } = exchanges.layout(timeline, ranks);
    reports.iter_mut().zip(places).for_each(|(report, place)| report.parallel = Some(place));
    let has_stages = !stages.is_empty() && subject.seen.len() == ranks.len();
    let master = patterns::master::find(&subject, &work, &states, &traffic).filter(|_| !has_stages);
    let roles = if has_stages { stages } else { roles::of(times, &subject.others(master.as_slice())) };
    let mut numbered: Vec<&[RankIndex]> =
        roles.iter().map(Vec::as_slice).chain([master.as_slice()]).collect();
    numbered.sort_by_key(|role| (role.is_empty(), role.first().filter(|_| !has_stages)));
    for (number, role) in (0..).zip(numbered) {
        role.iter().for_each(|&rank| reports[rank].role = number);
    }
    for &rank in &subject.seen {
        let report = &mut reports[rank];
        (report.waited_ns, report.caused_ns) = (Some(states.waited_ns(rank)), Some(costs.of_rank(rank)));
        report.unmeasured_ns = Some(states.unmeasured_ns[rank]);
        (report.waits, report.critical_path_ns) = (Some(states.of_rank(rank)), Some(path.by_rank[rank]));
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
        master,
        roles: &roles,
        has_stages,
    };
    let (suspects, unproven) = patterns::find(&subject, &observed)?;
    let (causes, mut findings) = explain(&subject, &observed, &suspects)?;
    let blocked: Vec<Blocked> = RankIndex::up_to(ranks.len())
        .map(|rank| blocked(&subject, &observed, rank, exposed_nccl_wait_ns[rank]))
        .collect();
    let wall_time = |gains: &[i64]| {
        let own_ns = |blocked: &Blocked| (window.length_ns() - blocked.waited_ns).max(1) as f64;
        let factors =
            gains.iter().zip(&blocked).map(|(&ns, blocked)| (1.0 - ns as f64 / own_ns(blocked)).max(0.0));
        patterns::price_pace(&subject, factors.collect())
    };
    findings.extend(gpu::all(timeline, usages, window, &exposed_nccl_wait_ns, &wall_time)?);
    for (report, blocked) in reports.iter_mut().zip(&blocked).filter(|(_, blocked)| blocked.file_ns > 0) {
        *report.file_io_ns.get_or_insert(0) += blocked.file_ns;
    }
    let files = Files { timeline, times, window, in_calls_ns: blocked.iter().map(|it| it.file_ns).collect() };
    find_within_ranks(&files, &|reliefs| patterns::price_reliefs(&subject, reliefs), &mut findings)?;
    let nccl = bandwidth.report(timeline);
    let is_known = !is_much(states.unmeasured_ns.iter().sum(), window.length_ns(), subject.seen.len());
    let inferred = nccl.iter().any(|it| it.inferred).then_some(Warning::Inferred);
    let unpaired = unpaired.into_iter().map(|(series, obstacle)| Warning::Unpaired(series, obstacle));
    Ok(Causes {
        findings,
        causes,
        critical_path: Some(critical_path::report(&subject, &work, &path)),
        communication: traffic.report(),
        parallelism: shape,
        warnings: unpaired.chain(inferred).collect(),
        nccl,
        instant_network_ns: is_known.then(|| window.length_ns() - instant.savings()[0]),
        blocked,
        by_design_ns: suspects.iter().map(patterns::Suspect::by_design_ns).sum(),
        at_fault_ns: suspects.iter().map(patterns::Suspect::at_fault_ns).sum(),
        ends_apart_ns,
        waits: Waits { unproven: unproven.map(|rank| subject.world_rank(rank)), ..waits },
    })
}

fn find_within_ranks(files: &Files, price: Price, findings: &mut Vec<Finding>) -> Result<()> {
    findings.extend(thread_imbalance::find(files.timeline, files.times, files.window, price)?);
    findings.extend(data_loading::find(files.timeline, files.times, files.window, price)?);
    files.judge(price, findings)
}

/// Where no rank is seen to wait for another, the step ends with the last.
fn price_apart(ranks: &[Rank], window: &Window, reliefs: &[Relief]) -> i64 {
    let mut ends: Vec<i64> = ranks.iter().map(|rank| window.passed(rank.end_ns)).collect();
    let before_ns = ends.iter().copied().max();
    reliefs.iter().for_each(|relief| ends[relief.rank] -= relief.sampled_ns as i64);
    before_ns.zip(ends.into_iter().max()).map_or(0, |(before_ns, after_ns)| before_ns - after_ns)
}

/// Whether so much waiting that was not measured could hide a finding.
pub fn is_much(unmeasured_ns: i64, window_ns: i64, ranks: usize) -> bool {
    unmeasured_ns as f64 > MOST_UNMEASURED * window_ns as f64 * ranks as f64
}

/// How a rank's time in MPI and NCCL divides.
fn blocked(
    subject: &Subject,
    observed: &Observations,
    rank: RankIndex,
    exposed_nccl_wait_ns: i64,
) -> Blocked {
    let efforts = &observed.work.efforts[rank];
    let is_file = |id: ActivityId| matches!(subject.graph.activities.get(id), Activity::File { .. });
    let waited_ns = observed.states.on_host_ns[rank] + exposed_nccl_wait_ns;
    let unmeasured =
        observed.states.unmeasured_ns[rank] as f64 / observed.states.waited_ns(rank).max(1) as f64;
    Blocked {
        waited_ns,
        unmeasured_ns: (unmeasured * waited_ns as f64).round() as i64,
        implausible_ns: efforts.values().map(|effort| effort.implausible_ns).sum(),
        file_ns: efforts.iter().filter(|(id, _)| is_file(**id)).map(|(_, effort)| effort.time_ns).sum(),
        is_master: observed.master == Some(rank),
    }
}

fn explain(
    subject: &Subject,
    observed: &Observations,
    suspects: &[patterns::Suspect],
) -> Result<(Vec<Cause>, Vec<Finding>)> {
    let (mut causes, mut questions) = causes::list(subject, observed.costs);
    questions.extend(suspects.iter().map(|suspect| suspect.question(subject, observed)));
    let pools = functions::pool(subject, &questions)?;
    causes.iter_mut().zip(&pools).for_each(|(cause, pool)| causes::split(subject, cause, pool));
    let findings =
        suspects.iter().zip(&pools[causes.len()..]).map(|(it, pool)| it.explain(subject, observed, pool));
    let mut findings: Vec<Finding> = findings.collect::<Result<_>>()?;
    // A rank that is late only for lack of a core has one finding, which says so.
    let is_of_cores = |it: &Finding| matches!(it.evidence, Evidence::NoCore(_) | Evidence::SharedCores(_));
    let lacking: BTreeSet<u32> =
        findings.iter().filter(|it| is_of_cores(it)).flat_map(|it| it.ranks.clone()).collect();
    let is_lacking =
        |it: &Finding| !it.ranks.is_empty() && it.ranks.iter().all(|rank| lacking.contains(rank));
    findings.retain(|it| is_of_cores(it) || it.state != Some(State::Runnable) || !is_lacking(it));
    Ok((causes, findings))
}
