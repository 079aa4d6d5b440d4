//! From a suspect to a finding: who, doing what, and the evidence.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::State;

use super::super::functions::{Pool, Question};
use super::super::label::Label;
use super::super::{Observations, Subject};
use super::{Part, Pattern, Suspect};
use crate::findings::thresholds::{NOTABLE_REST, TELLING_RANGE};
use crate::{
    ActivityKind, CallSite, Delay, Evidence, Excess, Finding, GrowingImbalance, Manner, Name, Sampled,
    SlowLink, Straggler, WorstInstance,
};

/// What the late ranks spend most of their extra time on.
struct Focus<'a> {
    label: Label,
    parts: Vec<&'a Part>,
    late_ns: f64,
    usual_ns: f64,
}

impl Suspect {
    fn focus(&self, subject: &Subject) -> Option<Focus<'_>> {
        let mut by_label: BTreeMap<Label, Vec<&Part>> = BTreeMap::new();
        self.parts
            .iter()
            .for_each(|part| by_label.entry(subject.label(part.activity)).or_default().push(part));
        let focus = |(label, parts): (Label, Vec<&'_ Part>)| {
            (parts.iter().map(|it| it.late_ns - it.usual_ns).sum::<f64>(), label)
        };
        let (_, label) = by_label.clone().into_iter().map(focus).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let parts = by_label.remove(&label)?;
        let [late_ns, usual_ns] =
            [parts.iter().map(|it| it.late_ns).sum(), parts.iter().map(|it| it.usual_ns).sum()];
        Some(Focus { label, parts, late_ns, usual_ns })
    }

    /// What samples could add.
    pub fn question(&self, subject: &Subject) -> Question {
        let is_code = |it: &Focus| matches!(it.label.kind, ActivityKind::Code | ActivityKind::Range);
        let focus = self.focus(subject).filter(|it| is_code(it) && !matches!(self.pattern, Pattern::Jitter));
        let activities =
            focus.iter().flat_map(|it| &it.parts).flat_map(|part| part.counterparts.iter().copied());
        // Workers that have done different numbers of tasks cannot be subtracted from each other.
        let others =
            if matches!(self.pattern, Pattern::SlowWorker) { Vec::new() } else { self.others.clone() };
        Question { activities: activities.collect(), sides: [self.ranks.clone(), others] }
    }

    pub fn explain(&self, subject: &Subject, observed: &Observations, pool: &Pool) -> Finding {
        let focus = self.focus(subject);
        let answer = focus.as_ref().and_then(|it| pool.answer(subject.timeline, it.late_ns - it.usual_ns));
        let late_ns = observed.iterations.filter(|_| self.recurs && focus.is_some());
        let late_ns =
            late_ns.and_then(|(iterations, lateness)| lateness.median_ns(subject, iterations, &self.ranks));
        let nodes: BTreeSet<&str> = self.ranks.iter().map(|&rank| &subject.ranks[rank].node[..]).collect();
        let nodes: Vec<String> = nodes.into_iter().map(String::from).collect();

        let place = match (&focus, &answer) {
            (Some(focus), _)
                if focus.label.kind == ActivityKind::Range
                    && focus.late_ns >= TELLING_RANGE * focus.usual_ns =>
            {
                Some(focus.label.name.clone())
            }
            (_, Some(Sampled::Function(function, _))) => Some(Name::Given(function.clone())),
            _ => focus.as_ref().map(|focus| focus.label.name.clone()),
        };
        let state = answer.as_ref().map(|answer| match answer {
            Sampled::Function(..) => State::Running,
            Sampled::Elsewhere(state, _) => *state,
        });
        let iterations = observed.iterations.filter(|_| late_ns > Some(0));
        let site = observed.waits.sites.first().filter(|_| focus.is_some());
        let delay = Delay {
            excess: focus.map(|focus| self.excess(focus)),
            sampled: answer,
            iterations: iterations.map(|(all, _)| (all.each.len() - all.warmup) * all.stride),
            most_waiting: site.map(|site| CallSite { call: site.call.clone(), location: site.site.clone() }),
            needs_other_fixes: self.is_hidden,
        };
        Finding {
            saving_if_removed_ns: Some(self.saving_if_removed_ns),
            nodes,
            late_ns,
            state,
            below_clock_bound: self.is_below_clock_bound(subject, late_ns),
            worst: self.worst(subject, observed),
            ..Finding::new(self.evidence(delay), subject.ranks_at(&self.ranks), place, self.saving_ns)
        }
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

    fn evidence(&self, delay: Delay) -> Evidence {
        let straggler = |delay, manner| Evidence::Straggler(Straggler { delay, manner });
        match &self.pattern {
            Pattern::Straggler => straggler(delay, Manner::Throughout),
            Pattern::Episode => straggler(delay, Manner::Episode),
            Pattern::SlowWorker => straggler(delay, Manner::SlowWorker(self.instances)),
            Pattern::Imbalance => Evidence::Imbalance(delay),
            Pattern::SlowNode => Evidence::SlowNode(delay),
            &Pattern::Growing(first_ns, last_ns) => {
                Evidence::GrowingImbalance(GrowingImbalance { delay, first_ns, last_ns })
            }
            Pattern::Serial => Evidence::Serial(delay),
            Pattern::Jitter => Evidence::Jitter(delay),
            Pattern::SlowLink(link) => {
                Evidence::SlowLink(SlowLink { needs_other_fixes: self.is_hidden, ..link.clone() })
            }
        }
    }

    fn is_below_clock_bound(&self, subject: &Subject, late_ns: Option<i64>) -> bool {
        let each_ns = match &self.pattern {
            Pattern::SlowLink(link) => link.flight_ns - link.usual_ns,
            _ => (self.excess_ns() as i64 / i64::from(self.instances.max(1))).max(late_ns.unwrap_or(0)),
        };
        let used: BTreeSet<&str> = subject.seen.iter().map(|&rank| &subject.ranks[rank].node[..]).collect();
        let mut nodes = subject.timeline.nodes.iter().filter(|node| used.contains(&node.name[..]));
        used.len() > 1 && nodes.any(|node| node.bound_ns.is_none_or(|bound| bound > each_ns))
    }

    fn worst(&self, subject: &Subject, observed: &Observations) -> Option<WorstInstance> {
        let all = self.ranks.iter().filter_map(|&rank| Some((rank, observed.costs.worst[rank].as_ref()?)));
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
