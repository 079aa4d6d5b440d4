//! A suspect in words: who, doing what, the evidence, and what to try.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::State;

use super::super::functions::{Answer, Pool, Question};
use super::super::names::{Label, brief};
use super::super::{Evidence, Subject};
use super::{Part, Pattern, Suspect};
use crate::words::{capitalised, counted, duration, numbered};
use crate::{ActivityKind, Finding, FindingKind, WorstInstance};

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
        Question { activities: activities.collect(), places: [self.places.clone(), others] }
    }

    pub fn explain(&self, subject: &Subject, evidence: &Evidence, pool: &Pool) -> Finding {
        let focus = self.focus(subject);
        let answer = focus.as_ref().and_then(|it| pool.answer(subject.timeline, it.late_ns - it.usual_ns));
        let late_ns = evidence.iterations.filter(|_| self.recurs && focus.is_some());
        let late_ns =
            late_ns.and_then(|(iterations, lateness)| lateness.median_ns(subject, iterations, &self.places));
        let nodes: BTreeSet<&str> = self.places.iter().map(|&place| &subject.ranks[place].node[..]).collect();
        let nodes: Vec<String> = nodes.into_iter().map(String::from).collect();

        let mut sentences = self.account(subject, focus.as_ref(), &nodes);
        sentences.extend(answer.as_ref().map(answer_text));
        if let Some((late_ns, (iterations, _))) = late_ns.filter(|&ns| ns > 0).zip(evidence.iterations) {
            let count = (iterations.each.len() - iterations.warmup) * iterations.stride;
            sentences.push(format!(
                "Over {count} iterations, that holds the others up by a median of {} in each.",
                duration(late_ns)
            ));
        }
        if let Some(site) = evidence.waits.sites.first().filter(|_| focus.is_some()) {
            let at = site.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
            sentences.push(format!("Most waiting is in {}{at}.", brief(&site.call)));
        }
        sentences.extend(
            self.is_hidden.then(|| "A fix saves time only together with the other findings'.".into()),
        );
        let below_clock_bound = self.is_below_clock_bound(subject, late_ns);
        if below_clock_bound {
            sentences.push(
                "Each delay is within what the nodes' clocks may be wrong by, so the saving is uncertain."
                    .into(),
            );
        }

        let place = match (&self.pattern, &focus, &answer) {
            (Pattern::SlowLink(link), ..) => Some(link.nodes.join(" and ")),
            // A range says it better if most of the time in it is extra.
            (_, Some(it), _) if it.label.kind == ActivityKind::Range && it.late_ns >= 2.0 * it.usual_ns => {
                Some(it.label.name.clone())
            }
            (_, _, Some(Answer::Function(function, _))) => Some(function.clone()),
            _ => focus.as_ref().map(|it| {
                if it.label.kind == ActivityKind::Code {
                    brief(&it.label.name)
                } else {
                    it.label.name.clone()
                }
            }),
        };
        let next_step = self.next_step(focus.as_ref(), answer.as_ref(), &nodes);
        Finding {
            saving_if_removed_ns: Some(self.saving_if_removed_ns),
            nodes,
            late_ns,
            state: answer.map(|it| if let Answer::Elsewhere(state, _) = it { state } else { State::Running }),
            below_clock_bound,
            worst: self.worst(subject, evidence),
            ..Finding::new(
                self.kind(),
                subject.ranks_at(&self.places),
                place,
                self.saving_ns,
                sentences.join(" "),
            )
        }
        .next_step(next_step)
    }

    fn kind(&self) -> FindingKind {
        match self.pattern {
            Pattern::Straggler | Pattern::Episode | Pattern::SlowWorker => FindingKind::Straggler,
            Pattern::Imbalance => FindingKind::Imbalance,
            Pattern::SlowNode => FindingKind::SlowNode,
            Pattern::Growing(..) => FindingKind::GrowingImbalance,
            Pattern::Serial => FindingKind::Serial,
            Pattern::Jitter => FindingKind::Jitter,
            Pattern::SlowLink(_) => FindingKind::SlowLink,
        }
    }

    /// Who spends how long on what.
    fn account(&self, subject: &Subject, focus: Option<&Focus>, nodes: &[String]) -> Vec<String> {
        let time = |ns: f64| duration(ns as i64);
        if let Pattern::SlowLink(link) = &self.pattern {
            return vec![format!(
                "The quickest of {} under {} bytes {} took {}. Between other nodes it takes {}.",
                counted(self.instances, "message"),
                link.below_bytes,
                link.phrase(),
                duration(link.flight_ns),
                duration(link.usual_ns)
            )];
        }
        let Some(focus) = focus else { return Vec::new() };
        let who = numbered("rank", subject.ranks_at(&self.places));
        let (spends, works) =
            if self.places.len() == 1 { ("spends", "works") } else { ("each spend", "work") };
        let others = if self.others.len() == 1 { "the other rank" } else { "the others" };
        let (what, late, usual) = (focus.label.phrase(), time(focus.late_ns), time(focus.usual_ns));
        let comparison = format!("{} {spends} {late} {what}, and {others} {usual}.", capitalised(&who));
        let mut sentences = match self.pattern {
            Pattern::Jitter => vec![format!(
                "Lateness moves between {who}, so their totals look even. Each time {what}, the slowest sets the pace: \
                 together that is {late}, where the average rank needs {usual}."
            )],
            Pattern::Serial => vec![format!(
                "{} {works} alone for {late} {what}, while {others} can only wait.",
                capitalised(&who)
            )],
            Pattern::SlowNode => vec![format!("All the ranks on {} are slow.", names(nodes)), comparison],
            Pattern::Episode => {
                vec![comparison, "The difference arises in only a few stretches of the run.".into()]
            }
            Pattern::Growing(first_ns, last_ns) => vec![
                comparison,
                format!(
                    "The difference grows from {} in the first third of the run to {} in the last.",
                    duration(first_ns),
                    duration(last_ns)
                ),
            ],
            Pattern::SlowWorker => vec![format!(
                "{} {spends} {} on a task {what}, and the other workers {}, so it gets through fewer.",
                capitalised(&who),
                time(focus.late_ns / f64::from(self.instances)),
                time(focus.usual_ns / f64::from(self.instances)),
            )],
            _ => vec![comparison],
        };
        let rest_ns = self.excess_ns() - (focus.late_ns - focus.usual_ns);
        if rest_ns > 0.25 * self.excess_ns() {
            sentences.push(format!("Another {} of the difference lies elsewhere.", time(rest_ns)));
        }
        sentences
    }

    fn next_step(&self, focus: Option<&Focus>, answer: Option<&Answer>, nodes: &[String]) -> String {
        let kind = focus.map(|it| it.label.kind);
        let is_before_launch = focus.is_some_and(|it| it.label.name.starts_with("on the host before"));
        match (&self.pattern, answer) {
            (Pattern::SlowLink(_), _) => {
                return format!("Run again with --exclude={} to confirm it, and report the fault to the site.", nodes[0]);
            }
            (Pattern::SlowNode, _) => {
                return format!(
                    "Run again with --exclude={}. If the same ranks are slow on another node, they have more work.",
                    nodes.join(",")
                );
            }
            (_, Some(Answer::Elsewhere(State::Runnable, _))) => {
                "Give each rank cores of its own, as with srun --cpus-per-task=N --cpu-bind=cores, and see what else runs on its node."
            }
            (Pattern::Jitter, _) => {
                "Look for work that differs from step to step, such as uneven batches or garbage collection, or synchronise \
                 less often so that delays average out."
            }
            (Pattern::Serial, _) => "Share this work among the ranks, do it less often, or let the others go on meanwhile.",
            (Pattern::Growing(..), _) => "Rebalance at intervals during the run, and not only at its start.",
            (_, Some(Answer::Elsewhere(State::Io, _))) => "Read or write ahead of time, in the background, or from all ranks alike.",
            (_, Some(Answer::Elsewhere(State::Asleep, _))) => {
                "Find what it sleeps for there: a timer, a lock, a data loader or another process."
            }
            (Pattern::Imbalance, _) => "Divide the work by its measured cost, and not by volume or count.",
            _ if kind == Some(ActivityKind::Kernel) => {
                "See whether this kernel has more to do on that rank. If not, its GPU is slower: try the job without it."
            }
            _ if is_before_launch => {
                "Its GPU is starved by the host, often by data loading. NVTX ranges around the phases of a step would name the code."
            }
            _ => "See whether it has more data or a duty that the others lack. If not, try the job without its node.",
        }
        .into()
    }

    fn is_below_clock_bound(&self, subject: &Subject, late_ns: Option<i64>) -> bool {
        let each_ns = match &self.pattern {
            Pattern::SlowLink(link) => link.flight_ns - link.usual_ns,
            _ => (self.excess_ns() as i64 / i64::from(self.instances.max(1))).max(late_ns.unwrap_or(0)),
        };
        let used: BTreeSet<&str> = subject.seen.iter().map(|&place| &subject.ranks[place].node[..]).collect();
        let mut nodes = subject.timeline.nodes.iter().filter(|node| used.contains(&node.name[..]));
        used.len() > 1 && nodes.any(|node| node.bound_ns.is_none_or(|bound| bound > each_ns))
    }

    fn worst(&self, subject: &Subject, evidence: &Evidence) -> Option<WorstInstance> {
        let all =
            self.places.iter().filter_map(|&place| Some((place, evidence.costs.worst[place].as_ref()?)));
        let (place, worst) = all.max_by_key(|(_, worst)| worst.caused_ns)?;
        let waiting: BTreeSet<u32> = worst.waiting.iter().map(|&place| subject.rank(place)).collect();
        let (start_ns, end_ns) = (worst.began.0, worst.until.0);
        Some(WorstInstance {
            start_ns,
            end_ns,
            rank: subject.rank(place),
            waiting: waiting.into_iter().collect(),
        })
    }
}

fn names(nodes: &[String]) -> String {
    match nodes {
        [one] => format!("node {one}"),
        _ if nodes.len() > 4 => {
            format!("{} and {} more", nodes[..3].join(", "), counted(nodes.len() - 3, "node"))
        }
        _ => format!("nodes {}", nodes.join(", ")),
    }
}

fn answer_text(answer: &Answer) -> String {
    let (state, function) = match answer {
        Answer::Function(function, line) => {
            let at = line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
            return format!("The extra time is mostly in {}{at}.", brief(function));
        }
        Answer::Elsewhere(state, function) => (state, function),
    };
    let how = match state {
        State::Runnable => "off the CPU, sharing a core",
        State::Io => "off the CPU, waiting for files",
        State::Asleep => "off the CPU, asleep",
        State::Kernel | State::Running => "in the operating system, in system calls or page faults",
    };
    let within = function.as_ref().map(|function| format!(", under {}", brief(function))).unwrap_or_default();
    format!("The extra time is mostly spent {how}{within}.")
}
