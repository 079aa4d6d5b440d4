//! The run's nodes, what is known about their clocks, and the best fit so far.

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sweep::StepView;
use crate::clock::{self, ClockModel, Coincidences, Evidence, Line, NodeSpan};
use crate::matching::{Library, Match, Matched, Moment, Part};
use crate::storage::table;
use crate::timeline::{ClockMethod, Job, KnotRow, Node};
use crate::{NodeFile, NodeTime, RankFile, Role, RunTime, WallAnchor};

/// The node of the first step's first rank.
const REFERENCE: usize = 0;

/// A rank and a time on its node, then another that is known to have come later.
pub type Order = [(u32, Moment); 2];

/// By world rank, the clock of its node.
#[derive(Clone)]
pub struct RankClocks(Vec<(Line, ClockModel)>);

impl RankClocks {
    #[inline]
    pub fn align(&mut self, rank: u32, moment: Moment) -> RunTime {
        let (line, clock) = &mut self.0[rank as usize];
        clock.align_near(line, NodeTime(moment.ns))
    }
}

#[derive(Default)]
pub struct Alignment {
    names: Vec<String>,
    numbers: FxHashMap<String, usize>,
    spans: Vec<NodeSpan>,
    pings: Evidence,
    trace: Evidence,
    /// From NCCL kernels that were matched by name alone, and so perhaps wrongly.
    inferred: Evidence,
    ends: Coincidences,
    /// Matches that ran backward under a fit.
    broken: Option<Evidence>,
    has_new_breaks: bool,
    /// How many kinds of evidence had to be given up: the inferred, the trace, then the pings.
    given_up: usize,
    clocks: Vec<ClockModel>,
}

impl Alignment {
    pub fn new(ranks: &[&RankFile], nodes: &[NodeFile]) -> Alignment {
        let mut alignment = Alignment::default();
        for RankFile { process, .. } in ranks {
            let node = alignment.add(&process.host, process.wall);
            let (first, last) = alignment.spans[node].used.unwrap_or((process.start, process.end));
            alignment.spans[node].used = Some((first.min(process.start), last.max(process.end)));
        }
        // A node without ranks may still pass the time on between two that have some.
        let own: Vec<usize> = nodes.iter().map(|file| alignment.add(&file.host, file.wall)).collect();
        for (file, own) in nodes.iter().zip(own) {
            for ping in &file.pings {
                if let Some(&peer) = alignment.numbers.get(&ping.peer) {
                    let [sent, arrived, answered, returned] =
                        [ping.sent, ping.arrived, ping.answered, ping.returned]
                            .map(|it| NodeTime::from_ns(it.0 as u64));
                    alignment.pings.observe(own, sent, peer, arrived);
                    alignment.pings.observe(peer, answered, own, returned);
                }
            }
        }
        alignment.refit();
        alignment
    }

    fn add(&mut self, name: &str, wall: WallAnchor) -> usize {
        *self.numbers.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            self.spans.push(NodeSpan { wall, used: None });
            self.names.len() - 1
        })
    }

    pub fn node(&self, name: &str) -> usize {
        self.numbers[name]
    }

    pub fn clock(&self, node: usize) -> &ClockModel {
        &self.clocks[node]
    }

    pub fn has_several_nodes(&self) -> bool {
        self.spans.iter().filter(|span| span.used.is_some()).count() > 1
    }

    /// The current fit, for a step's ranks.
    pub fn of_ranks(&self, view: &StepView) -> RankClocks {
        RankClocks(view.nodes.iter().map(|&node| (Line::default(), self.clocks[node].clone())).collect())
    }

    /// Takes in what a match says about the clocks.
    pub fn learn(&mut self, view: &StepView, clocks: &mut RankClocks, found: &Match) {
        if let Match::Collective(_, instance) = found
            && instance.role == Role::AllToAll
            && let Some(hub) = instance.parts.iter().min_by_key(|part| part.rank)
        {
            for part in &instance.parts {
                let (here, there) = (NodeTime(hub.leave.ns), NodeTime(part.leave.ns));
                self.ends.observe(view.node(hub.rank), here, view.node(part.rank), there);
            }
        }
        let trace = if is_inferred(found) { &mut self.inferred } else { &mut self.trace };
        for_each_order(found, clocks, |_, [(from, before), (to, after)]| {
            trace.observe(view.node(from), NodeTime(before.ns), view.node(to), NodeTime(after.ns));
        });
    }

    /// Notes an order that the current fit reverses.
    pub fn note_broken(&mut self, view: &StepView, [(from, before), (to, after)]: Order) {
        self.has_new_breaks |= view.node(from) != view.node(to);
        self.broken.get_or_insert_with(Evidence::in_detail).observe(
            view.node(from),
            NodeTime(before.ns),
            view.node(to),
            NodeTime(after.ns),
        );
    }

    /// Fits again if that could mend something, and says whether it did.
    pub fn refit_if_broken(&mut self) -> bool {
        let worthwhile = std::mem::take(&mut self.has_new_breaks) && self.given_up <= 1;
        if worthwhile {
            self.refit();
        }
        worthwhile
    }

    pub fn refit(&mut self) {
        if self.spans.is_empty() {
            return;
        }
        let all: Vec<&Evidence> =
            [&self.pings, &self.trace].into_iter().chain(&self.broken).chain([&self.inferred]).collect();
        let mut attempts = [&all[..], &all[..all.len() - 1], &all[..1], &[]].into_iter().enumerate();
        let fitted = attempts
            .find_map(|(given_up, kept)| Some((given_up, clock::fit(&self.spans, REFERENCE, kept).ok()?)));
        let (given_up, mut clocks) = fitted.unwrap_or_default();
        let ends = self.ends.evidence();
        // Pings are far closer than any estimate.
        if given_up == 0
            && ends.nodes().next().is_some()
            && self.pings.nodes().next().is_none()
            && let Ok(estimated) = clock::fit(&self.spans, REFERENCE, &[&all[..], &[ends]].concat())
        {
            clocks =
                estimated.iter().zip(&clocks).map(|(it, hard)| clock::with_hard_bound(it, hard)).collect();
            clocks = clock::level(&clocks, REFERENCE, &[&all[..], &[ends]].concat()).unwrap_or(clocks);
        }
        let starts =
            self.spans.iter().zip(&clocks).filter_map(|(span, clock)| Some(clock.align(span.used?.0)));
        let origin = starts.min().unwrap_or_default();
        (self.given_up, self.clocks) =
            (given_up, clocks.iter().map(|clock| clock.counted_from(origin)).collect());
    }

    /// Stores the nodes that have ranks, with their clocks.
    pub fn write(&self, connection: &Connection, job: &mut Job) -> Result<()> {
        let Some(reference) = self.clocks.get(REFERENCE) else { return Ok(()) };
        job.start_wall_ns = self.spans[REFERENCE].wall.wall_ns_at(reference.reading_at(RunTime(0)));
        let contradicted = ["the job's messages", "the messages and the agents' pings"];
        if self.given_up == 1 {
            job.warnings.push(
                "NCCL kernels that were matched by name and order fit no steady clock, and were not used for \
                 alignment. The ranks may form several groups, or their data may cover different steps"
                    .into(),
            );
        }
        if let Some(evidence) = self.given_up.checked_sub(2).map(|index| contradicted[index]) {
            job.warnings.push(format!(
                "{evidence} contradict any steady clock and were not used for alignment; a node's clock may have jumped"
            ));
        }
        let used = || self.spans.iter().enumerate().filter_map(|(node, span)| Some((node, span.used?)));
        let middle =
            RunTime(used().map(|(node, (_, last))| self.clocks[node].align(last).0).max().unwrap_or(0) / 2);
        let pinged: FxHashSet<usize> = self.pings.nodes().collect();
        for (node, (first, last)) in used() {
            let (name, clock) = (&self.names[node], &self.clocks[node]);
            let bound_ns = if node == REFERENCE { Some(0) } else { clock.bound_ns(first, last) };
            let method = match bound_ns {
                _ if node == REFERENCE => ClockMethod::Reference,
                Some(_) if pinged.contains(&node) => ClockMethod::Ping,
                Some(_) => ClockMethod::Causality,
                None => ClockMethod::Wall,
            };
            let offset_ns = clock.reading_at(middle) - reference.reading_at(middle);
            // The node may have been idle in the middle of the run, where its offset is given.
            let at_middle = clock.bound_ns(clock.reading_at(middle), clock.reading_at(middle));
            let bound_ns =
                if node == REFERENCE { bound_ns } else { bound_ns.map(|it| it.max(at_middle.unwrap_or(0))) };
            let elapsed = (clock.align(last) - clock.align(first)).max(1) as f64;
            let drift_ppm = bound_ns.map(|_| ((last - first) as f64 / elapsed - 1.0) * 1e6);
            table::write(
                connection,
                "nodes",
                [Node { name: name.clone(), method, offset_ns, bound_ns, drift_ppm }],
            )?;
            table::write(
                connection,
                "clock_knots",
                clock.knots().iter().map(|&knot| KnotRow { node: name.clone(), knot }),
            )?;
        }
        Ok(())
    }
}

/// Whether a match rests on the names of kernels alone.
pub fn is_inferred(found: &Match) -> bool {
    matches!(found, Match::Collective(_, instance) if instance.communicator.is_none())
}

/// Visits what a match says about the order of times.
///
/// An all-to-all collective has too many pairs of which one entered before the other left. So only those
/// with one hub are visited, and that of the last in and the first out: if any runs backward, that one does.
#[inline]
pub fn for_each_order(found: &Match, clocks: &mut RankClocks, mut visit: impl FnMut(&mut RankClocks, Order)) {
    let instance = match found {
        Match::Message(Library::Mpi, Matched { channel, sent, received, .. }) => {
            return visit(clocks, [(channel.sender, *sent), (channel.receiver, *received)]);
        }
        Match::Collective(library, it) if *library == Library::Mpi || it.role == Role::AllToAll => it,
        // In real traces, ranks leave NCCL's other operations before the last one enters.
        _ => return,
    };
    let order = |first: &Part, second: &Part| [(first.rank, first.enter), (second.rank, second.leave)];
    let parts = || instance.parts.iter();
    let root = parts().find(|part| Some(part.rank) == instance.root);
    match (instance.role, root, parts().min_by_key(|part| part.rank)) {
        (Role::OneToAll, Some(root), _) => parts().for_each(|part| visit(clocks, order(root, part))),
        (Role::AllToOne, Some(root), _) => parts().for_each(|part| visit(clocks, order(part, root))),
        (Role::AllToAll, _, Some(hub)) => {
            for part in parts() {
                visit(clocks, order(hub, part));
                visit(clocks, order(part, hub));
            }
            let last_in = parts().max_by_key(|part| clocks.align(part.rank, part.enter));
            let first_out = parts().min_by_key(|part| clocks.align(part.rank, part.leave));
            visit(clocks, order(last_in.unwrap_or(hub), first_out.unwrap_or(hub)));
        }
        _ => {}
    }
}
