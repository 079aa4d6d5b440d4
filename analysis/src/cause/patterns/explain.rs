//! From a suspect to a finding: who, doing what, and the evidence.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::State;
use rankscope_trace::cpu::Counts;

use super::super::functions::{Pool, Question};
use super::super::label::Label;
use super::super::python::{self, Sides};
use super::super::{Observations, Subject};
use super::{Pattern, Suspect};
use crate::findings::thresholds::{
    HARDLY_ANY, LEAST_CYCLES, MORE_OFTEN, MOST_RANKS_READ, NOTABLE_REST, TELLING_RANGE,
};
use crate::graph::ActivityId;
use crate::math::statistics::mean;
use crate::measure::hotspots;
use crate::rank_index::RankIndex;
use crate::{
    ActivityKind, CallPath, CallSite, Delay, Evidence, Excess, Finding, GrowingImbalance, LongTask, Manner,
    Name, Peers, Pipeline, PythonCause, SlowCore, SlowLink, Stage, Straggler, Workload, WorstInstance,
};

/// What the late ranks spend most of their extra time on.
struct Focus {
    label: Label,
    activities: Vec<ActivityId>,
    late_ns: f64,
    usual_ns: f64,
}

impl Suspect {
    /// Those whose work it is about, where no rank is at fault.
    fn workers(&self) -> &[RankIndex] {
        if self.ranks.is_empty() { &self.others } else { &self.ranks }
    }

    /// Whether its ranks are compared with others, total for total.
    fn has_peers(&self) -> bool {
        !matches!(
            self.pattern,
            Pattern::Jitter | Pattern::Turns | Pattern::Pipeline | Pattern::SlowWorker | Pattern::LongTask(_)
        )
    }

    /// Code outside any range is one thing, whichever calls surround it.
    fn focus(&self, subject: &Subject, observed: &Observations) -> Option<Focus> {
        let mean_ns = |ranks: &[RankIndex], ids: &[ActivityId]| subject.mean_ns(observed.work, ranks, ids);
        let weight = |ids: &[ActivityId]| {
            let caused = self
                .workers()
                .iter()
                .flat_map(|&rank| ids.iter().map(move |&id| observed.costs.of(rank, id)));
            let excess_ns = mean_ns(self.workers(), ids) - mean_ns(&self.others, ids);
            (if self.is_hidden { 0 } else { caused.sum::<i64>() }, excess_ns as i64)
        };
        let mut by_label: BTreeMap<Label, Vec<ActivityId>> = BTreeMap::new();
        self.activities.iter().for_each(|&id| by_label.entry(subject.label(id)).or_default().push(id));
        let (code, mut named): (Vec<_>, Vec<_>) =
            by_label.into_iter().partition(|(label, _)| label.kind == ActivityKind::Code);
        if let Some((label, ids)) = code.iter().max_by_key(|(_, ids)| weight(ids)) {
            let all: Vec<ActivityId> = code.iter().flat_map(|(_, ids)| ids).copied().collect();
            let is_most = weight(ids).0 as f64 >= (1.0 - NOTABLE_REST) * weight(&all).0 as f64;
            let is_before_kernel = matches!(label.name, Name::BeforeKernel(_));
            let name = if is_most || is_before_kernel {
                label.name.clone().without_wrappers()
            } else {
                Name::OwnCode
            };
            named.push((Label { kind: ActivityKind::Code, name }, all));
        }
        let (label, activities) = named.into_iter().max_by_key(|(_, ids)| weight(ids))?;
        let (late_ns, usual_ns) = match self.has_peers() {
            true => (mean_ns(&self.ranks, &activities), mean_ns(&self.others, &activities)),
            false => (self.late_ns, self.usual_ns),
        };
        Some(Focus { label, activities, late_ns, usual_ns })
    }

    /// What samples could add.
    pub fn question(&self, subject: &Subject, observed: &Observations) -> Question {
        let activities = match self.focus(subject, observed) {
            Some(Focus { label: Label { kind: ActivityKind::Code | ActivityKind::File, .. }, .. }) => {
                let is_on_host = |id: &ActivityId| {
                    matches!(subject.label(*id).kind, ActivityKind::Code | ActivityKind::File)
                };
                self.activities.iter().copied().filter(is_on_host).collect()
            }
            Some(Focus { label: Label { kind: ActivityKind::Range, .. }, activities, .. }) => {
                activities.into_iter().collect()
            }
            _ => Default::default(),
        };
        // Ranks that have done different tasks cannot be subtracted from each other.
        let others = if self.has_peers() { self.others.clone() } else { Vec::new() };
        Question { activities, sides: [self.workers().into(), others] }
    }

    pub fn explain(&self, subject: &Subject, observed: &Observations, pool: &Pool) -> Result<Finding> {
        let focus = self.focus(subject, observed);
        let extra_ns = |it: &Focus| if self.has_peers() { it.late_ns - it.usual_ns } else { it.usual_ns };
        let sampled = focus.as_ref().and_then(|it| pool.answer(subject.timeline, extra_ns(it)));
        let is_steady = self.recurs
            && focus.is_some()
            && (self.has_peers() || matches!(self.pattern, Pattern::SlowWorker));
        let iterations = observed.iterations.filter(|_| is_steady);
        let late_ns = iterations
            .and_then(|(iterations, lateness)| lateness.median_ns(subject, iterations, &self.ranks));
        let nodes: BTreeSet<&str> = self.ranks.iter().map(|&rank| &subject.ranks[rank].node[..]).collect();

        let some = |ranks: &[RankIndex]| {
            ranks.iter().take(MOST_RANKS_READ).map(|&rank| &subject.ranks[rank]).collect()
        };
        let ranks = [some(self.workers()), some(if self.has_peers() { &self.others } else { &[] })];
        let python =
            python::reason(&Sides { timeline: subject.timeline, window: subject.window, ranks }, &pool.0)?;
        // Without peers the samples show all of the work, and not what is extra. Stages have different layers.
        let is_comparable = self.has_peers() && !matches!(self.pattern, Pattern::BetweenRoles);
        let python = python.filter(|(it, _)| is_comparable || it.cause != PythonCause::LargerBatch);
        let (python, of_cause) = python.unzip();
        let sampled = of_cause.flatten().or(sampled);
        let behind = python.as_ref().and_then(|it| it.behind.as_ref());
        let own = sampled.as_ref().and_then(|it| it.path.as_ref());
        let own_duty =
            own.is_some_and(|it| it.usual_ns < HARDLY_ANY * it.late_ns && it.share >= 1.0 - NOTABLE_REST);
        let (function, path) = behind.or(own).map(CallPath::names).unwrap_or_default();
        let is_telling = |it: &&Focus| {
            it.label.kind == ActivityKind::Range
                && (it.late_ns >= TELLING_RANGE * it.usual_ns || !self.has_peers())
        };
        let range = focus.as_ref().filter(is_telling).map(|focus| focus.label.name.clone());
        let place = range.or(function).or(focus.as_ref().map(|focus| focus.label.name.clone()));
        let state = match self.pattern {
            Pattern::NoCore(_) => Some(State::Runnable),
            _ => sampled.as_ref().map(|sampled| sampled.state),
        };
        let site = observed.waits.sites.first();
        let workload =
            match focus.as_ref().map_or(Workload::Unknown, |focus| self.workload(subject, observed, focus)) {
                Workload::More | Workload::Unknown if self.has_peers() && own_duty => Workload::OwnDuty,
                workload => workload,
            };
        let is_slower = matches!(workload, Workload::Slower { .. });
        let python = python.filter(|it| !is_slower || it.cause != crate::PythonCause::LargerBatch);
        let delay = Delay {
            excess: focus.map(|focus| self.excess(focus)),
            sampled,
            python,
            workload,
            stage: self.stage(observed),
            peers: self.peers(subject, observed),
            iterations: iterations
                .filter(|_| late_ns > Some(0))
                .map(|(all, _)| (all.each.len() - all.warmup) * all.stride),
            most_waiting: site.map(|site| CallSite { call: site.call.clone(), location: site.site.clone() }),
            needs_other_fixes: self.is_hidden,
        };
        let nodes = nodes.into_iter().map(String::from).collect();
        if let Some(slow) = self.slow_core(subject).filter(|slow| slow.explains(&delay)) {
            let finding = Finding::new(Evidence::SlowCore(slow), Vec::new(), None, self.saving_if_removed_ns);
            return Ok(Finding { nodes, state, ..finding });
        }
        Ok(Finding {
            path,
            saving_if_removed_ns: Some(self.saving_if_removed_ns),
            nodes,
            late_ns,
            state,
            below_clock_bound: self.is_below_clock_bound(subject, late_ns),
            worst: self.worst(subject, observed),
            ..Finding::new(
                self.evidence(delay, observed.has_stages.then_some(observed.roles.len())),
                subject.ranks_at(&self.ranks),
                place,
                self.saving_ns,
            )
        })
    }

    /// `None` unless its ranks take longer over the same code as others, and the speed of all their cores is known.
    fn slow_core(&self, subject: &Subject) -> Option<SlowCore> {
        use Pattern::*;
        let speed = |ranks: &[RankIndex]| {
            let speeds = ranks.iter().map(|&rank| Some(subject.ranks[rank].core_speed? as f64));
            Some(mean(speeds.collect::<Option<Vec<f64>>>()?))
        };
        matches!(self.pattern, Straggler | Episode | Imbalance | Growing(..)).then_some(SlowCore {
            ranks: subject.ranks_at(&self.ranks),
            slowdown: speed(&self.others)? / speed(&self.ranks)?,
            work_slowdown: self.late_ns / self.usual_ns,
        })
    }

    fn excess(&self, Focus { label, late_ns, usual_ns, .. }: Focus) -> Excess {
        let rest_ns = self.excess_ns() - (late_ns - usual_ns);
        let elsewhere_ns = (rest_ns > NOTABLE_REST * self.excess_ns()).then_some(rest_ns);
        Excess {
            kind: label.kind,
            name: label.name,
            late_ns,
            usual_ns,
            other_ranks: self.others.len(),
            elsewhere_ns,
        }
    }

    /// Without hardware counters, ranks of one node are taken to run at about one speed.
    fn workload(&self, subject: &Subject, observed: &Observations, focus: &Focus) -> Workload {
        let count = |ranks: &[RankIndex]| {
            let counts = |&rank: &RankIndex| {
                focus.activities.iter().map(|&id| f64::from(observed.work.effort(rank, id).count)).sum()
            };
            mean(ranks.iter().map(counts))
        };
        let (late, usual) = (count(&self.ranks), count(&self.others));
        let nodes: BTreeSet<&String> = self.others.iter().map(|&rank| &subject.ranks[rank].node).collect();
        let is_beside_others = self.ranks.iter().all(|&rank| nodes.contains(&subject.ranks[rank].node));
        let has_own_gpu = matches!(focus.label.kind, ActivityKind::Kernel | ActivityKind::Copy);
        match focus.label.kind {
            _ if !self.has_peers() => Workload::Unknown,
            _ if focus.usual_ns < HARDLY_ANY * focus.late_ns => Workload::OwnDuty,
            _ if late >= MORE_OFTEN * usual
                && 2.0 * (late / usual - 1.0) >= focus.late_ns / focus.usual_ns - 1.0 =>
            {
                Workload::MoreOften(late / usual)
            }
            _ if has_own_gpu => Workload::Unknown,
            _ => self.by_counters(subject).unwrap_or(if is_beside_others {
                Workload::More
            } else {
                Workload::Unknown
            }),
        }
    }

    /// By the counts in the program's own code. `None` without hardware counters, or if they allow both answers.
    fn by_counters(&self, subject: &Subject) -> Option<Workload> {
        let timeline = subject.timeline;
        let of_work = |&rank: &RankIndex| {
            let mut sum = Counts::default();
            let all = timeline.counts(&subject.ranks[rank]).iter();
            all.filter(|(stack, _)| hotspots::own_frames(timeline, *stack).next().is_some())
                .for_each(|&(_, counts)| sum += counts);
            Some([sum.cycles as f64, sum.instructions as f64]).filter(|_| sum.cycles >= LEAST_CYCLES)
        };
        let average = |ranks: &[RankIndex]| {
            let all: Vec<[f64; 2]> =
                ranks.iter().take(MOST_RANKS_READ).map(of_work).collect::<Option<_>>()?;
            Some([0, 1].map(|at| mean(all.iter().map(|it| it[at]))))
        };
        let ([cycles, instructions], [usual_cycles, usual_instructions]) =
            (average(&self.ranks)?, average(&self.others)?);
        let (longer, more) = (cycles / usual_cycles - 1.0, instructions / usual_instructions - 1.0);
        // Counters that were lent out for a while, or cores with other clocks, give cycles that do not follow the time.
        let useful_ns = |ranks: &[RankIndex]| {
            mean(ranks.iter().filter_map(|&rank| Some(subject.times[rank].useful_ns? as f64)))
        };
        let in_time = useful_ns(&self.ranks) / useful_ns(&self.others) - 1.0;
        if !(0.5..=2.0).contains(&(longer / in_time)) {
            None
        } else if (more / longer).abs() <= NOTABLE_REST {
            Some(Workload::Slower {
                per_cycle: instructions / cycles,
                usual: usual_instructions / usual_cycles,
            })
        } else {
            (more / longer >= 1.0 - NOTABLE_REST).then_some(Workload::MoreInstructions(1.0 + more))
        }
    }

    /// `None` unless its ranks are all of one stage.
    fn stage(&self, observed: &Observations) -> Option<Stage> {
        let holds = |stage: &Vec<RankIndex>| self.ranks.iter().all(|rank| stage.binary_search(rank).is_ok());
        let number = observed
            .roles
            .iter()
            .position(holds)
            .filter(|_| observed.has_stages && !self.ranks.is_empty())?;
        Some(Stage {
            number: number as u32,
            stages: observed.roles.len() as u32,
            ranks: observed.roles[number].len() as u32,
        })
    }

    fn peers(&self, subject: &Subject, observed: &Observations) -> Peers {
        match self.pattern {
            Pattern::BetweenRoles => Peers::OtherRoles(subject.ranks_at(&self.others)),
            _ if observed.roles.len() > 1 && self.has_peers() => {
                Peers::OwnRole(subject.ranks_at(&self.others))
            }
            _ => Peers::All,
        }
    }

    fn evidence(&self, delay: Delay, stages: Option<usize>) -> Evidence {
        let straggler = |delay, manner| Evidence::Straggler(Straggler { delay, manner });
        match &self.pattern {
            Pattern::Straggler => straggler(delay, Manner::Throughout),
            Pattern::Episode => straggler(delay, Manner::Episode),
            Pattern::SlowWorker => straggler(delay, Manner::SlowWorker(self.instances)),
            Pattern::Imbalance | Pattern::BetweenRoles => Evidence::Imbalance(delay),
            Pattern::SlowNode => Evidence::SlowNode(delay),
            &Pattern::Growing(first_ns, last_ns) => {
                Evidence::GrowingImbalance(GrowingImbalance { delay, first_ns, last_ns })
            }
            Pattern::Serial => Evidence::Serial(delay),
            Pattern::Jitter => Evidence::Jitter(delay),
            Pattern::Turns => Evidence::Turns(delay),
            Pattern::Pipeline => Evidence::Pipeline(Pipeline { delay, ranks: self.others.len(), stages }),
            Pattern::LongTask(task) => {
                Evidence::LongTask(LongTask { path: delay.sampled.and_then(|it| it.path), ..task.clone() })
            }
            Pattern::SlowLink(link) => {
                Evidence::SlowLink(SlowLink { needs_other_fixes: self.is_hidden, ..link.clone() })
            }
            Pattern::NoCore(lack) => Evidence::NoCore(lack.clone()),
            Pattern::SharedCores(shared) => Evidence::SharedCores(shared.clone()),
        }
    }

    fn is_below_clock_bound(&self, subject: &Subject, late_ns: Option<i64>) -> bool {
        let each_ns = match &self.pattern {
            Pattern::SlowLink(link) => link.flight_ns - link.usual_ns,
            Pattern::NoCore(_) | Pattern::SharedCores(_) => return false,
            Pattern::Turns | Pattern::Pipeline => self.usual_ns as i64 / i64::from(self.instances.max(1)),
            _ => (self.excess_ns() as i64 / i64::from(self.instances.max(1))).max(late_ns.unwrap_or(0)),
        };
        let used: BTreeSet<&str> = subject.seen.iter().map(|&rank| &subject.ranks[rank].node[..]).collect();
        let mut nodes = subject.timeline.nodes.iter().filter(|node| used.contains(&node.name[..]));
        used.len() > 1 && nodes.any(|node| node.bound_ns.is_none_or(|bound| bound > each_ns))
    }

    fn worst(&self, subject: &Subject, observed: &Observations) -> Option<WorstInstance> {
        let all =
            self.workers().iter().filter_map(|&rank| Some((rank, observed.costs.worst[rank].as_ref()?)));
        let (rank, worst) = all.max_by_key(|(_, worst)| worst.caused_ns)?;
        let waiting: BTreeSet<u32> = worst.waiting.iter().map(|&rank| subject.world_rank(rank)).collect();
        let (start_ns, end_ns) = (worst.began.0, worst.until.0);
        Some(WorstInstance {
            start_ns,
            end_ns,
            rank: subject.world_rank(rank),
            waiting: waiting.into_iter().collect(),
        })
    }
}
