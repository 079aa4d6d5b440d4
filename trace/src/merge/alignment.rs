//! The run's nodes, what is known about their clocks, and the best fit so far.

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::{Basis, Clues, Order};
use super::rank_clocks::RankNodes;
use crate::clock::{self, ClockModel, Evidence, NodeSpan, Placing};
use crate::storage::table;
use crate::timeline::{ClockMethod, Job, KnotRow, Node};
use crate::{NodeFile, NodeTime, RankFile, RunTime, WallAnchor};

/// The node of the first step's first rank.
const REFERENCE: usize = 0;

/// Each fit shows only the worst of a collective's orders that it breaks. If after this many some are still
/// broken, too many clocks are wrong to find the right ones among them.
const FITS_THAT_KEEP_CLOCKS: usize = 4;

#[derive(Default)]
pub struct Alignment {
    names: Vec<String>,
    numbers: FxHashMap<String, usize>,
    spans: Vec<NodeSpan>,
    /// When each rank began, with its node.
    starts: Vec<(usize, NodeTime)>,
    pings: Evidence,
    /// By [`Basis`].
    clues: [Clues; 3],
    /// The least sure of those that the clocks respect.
    respected: Option<Basis>,
    /// What no steady clocks could explain.
    contradicted: Option<&'static str>,
    /// The most that a clock was moved for the sake of kernels that were matched by name.
    moved_by_names_ns: u64,
    /// The nodes on which something ran backward that no fit can mend.
    torn: FxHashSet<usize>,
    has_new_breaks: bool,
    fits: usize,
    clocks: Vec<ClockModel>,
}

impl Alignment {
    pub fn new(ranks: &[&RankFile], nodes: &[NodeFile]) -> Alignment {
        let mut alignment = Alignment::default();
        for RankFile { process, .. } in ranks {
            let node = alignment.add(&process.host, process.wall);
            let (first, last) = alignment.spans[node].used.unwrap_or((process.end, process.end));
            alignment.spans[node].used = Some((first.min(process.kept_from()), last.max(process.end)));
            alignment.starts.push((node, process.start));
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

    /// The current fit, by node.
    pub fn clocks(&self) -> &[ClockModel] {
        &self.clocks
    }

    /// Takes in what some matches say about the clocks.
    pub fn learn(&mut self, clues: &[Clues; 3]) {
        for (own, more) in self.clues.iter_mut().zip(clues) {
            own.orders.absorb(&more.orders);
            own.ends.absorb(&more.ends);
        }
    }

    /// Notes an order that the current fit reverses.
    pub fn note_broken(&mut self, nodes: &RankNodes, basis: Basis, [(from, before), (to, after)]: Order) {
        let (from, to) = (nodes.of(from), nodes.of(to));
        if from == to {
            self.torn.extend((basis != Basis::Names).then_some(from));
        } else if Some(basis) <= self.respected {
            self.has_new_breaks = true;
            self.clues[basis as usize].broken.observe(from, NodeTime(before.ns), to, NodeTime(after.ns));
        }
    }

    /// Whether something ran backward between two ranks of a node.
    pub fn is_torn(&self, name: &str) -> bool {
        self.torn.contains(&self.node(name))
    }

    /// Fits again if that could mend something, and says whether it did.
    pub fn refit_if_broken(&mut self) -> bool {
        let worthwhile = std::mem::take(&mut self.has_new_breaks);
        if worthwhile {
            self.refit();
        }
        worthwhile
    }

    pub fn refit(&mut self) {
        if self.spans.is_empty() {
            return;
        }
        self.fits += 1;
        // The least sure evidence is given up first.
        let attempts = [
            (true, Some(Basis::NcclMessages), None),
            (true, Some(Basis::Calls), Some("NCCL's sends and receives, which may be paired wrongly,")),
            (true, None, Some("the job's messages")),
            (false, None, Some("the messages and the agents' pings")),
        ];
        let mut clocks = Vec::new();
        for (has_pings, respected, contradicted) in attempts {
            let pings = has_pings.then_some(&self.pings);
            let clues =
                || Basis::ALL.into_iter().zip(&self.clues).filter(|(basis, _)| Some(*basis) <= respected);
            let evidence: Vec<&Evidence> =
                pings.into_iter().chain(clues().flat_map(|(_, clues)| clues.evidence())).collect();
            let ends: Vec<&Evidence> = clues().map(|(_, clues)| &clues.ends).collect();
            let Some(fitted) = self.fit(&evidence, &ends) else { continue };
            let by_names = respected.and_then(|_| self.fit_by_names(&fitted, &evidence, &ends));
            let is_by_names = by_names.is_some() && contradicted.is_none();
            self.moved_by_names_ns = by_names.as_ref().map_or(0, |moved| self.furthest(&fitted, moved));
            (self.respected, self.contradicted) =
                (if is_by_names { Some(Basis::Names) } else { respected }, contradicted);
            clocks = by_names.unwrap_or(fitted);
            break;
        }
        let origin =
            self.starts.iter().map(|&(node, time)| clocks[node].align(time)).min().unwrap_or_default();
        self.clocks = clocks.iter().map(|clock| clock.counted_from(origin)).collect();
    }

    fn fit(&self, evidence: &[&Evidence], ends: &[&Evidence]) -> Option<Vec<ClockModel>> {
        let bounded = clock::fit(&self.spans, REFERENCE, evidence).ok()?;
        let is_empty = |evidence: &Evidence| evidence.nodes().next().is_none();
        // Pings are far closer than any wall clock or estimate.
        if !is_empty(&self.pings) || evidence.iter().copied().all(is_empty) {
            return Some(bounded);
        }
        let (nodes, keeps_agreeing) = (&self.spans, self.fits <= FITS_THAT_KEEP_CLOCKS);
        Some(
            Placing { nodes, reference: REFERENCE, evidence, bounded: &bounded, ends, keeps_agreeing }
                .clocks(),
        )
    }

    /// Kernels that were matched by name are the last resort, for clocks that the other `evidence` leaves
    /// without a bound.
    fn fit_by_names(
        &self,
        fitted: &[ClockModel],
        evidence: &[&Evidence],
        ends: &[&Evidence],
    ) -> Option<Vec<ClockModel>> {
        let is_loose: Vec<bool> =
            fitted.iter().map(|clock| clock.knots().iter().any(|knot| knot.bound_ns.is_none())).collect();
        let names = &self.clues[Basis::Names as usize];
        let [orders, broken, more_ends] =
            [&names.orders, &names.broken, &names.ends].map(|evidence| evidence.about(|node| is_loose[node]));
        orders.nodes().next()?;
        let moved = self.fit(&[evidence, &[&orders, &broken]].concat(), &[ends, &[&more_ends]].concat())?;
        // Groups that take turns look just like clocks that are off, except that all ranks begin and end together.
        (self.raggedness(&moved) <= 2 * self.raggedness(fitted)).then_some(moved)
    }

    /// Each node's first and last time under some clocks.
    fn aligned_spans<'a>(&'a self, clocks: &'a [ClockModel]) -> impl Iterator<Item = [RunTime; 2]> + 'a {
        let aligned = |(span, clock): (&NodeSpan, &ClockModel)| {
            span.used.map(|(first, last)| [clock.align(first), clock.align(last)])
        };
        self.spans.iter().zip(clocks).filter_map(aligned)
    }

    /// How far the nodes begin and end from where the reference does, in all.
    fn raggedness(&self, clocks: &[ClockModel]) -> u128 {
        let reference = self.aligned_spans(clocks).next().unwrap_or_default();
        let times = self.aligned_spans(clocks).flat_map(|span| span.into_iter().zip(reference));
        times.map(|(own, reference)| u128::from(own.0.abs_diff(reference.0))).sum()
    }

    /// The most that two sets of clocks differ by.
    fn furthest(&self, some: &[ClockModel], others: &[ClockModel]) -> u64 {
        let times = self.aligned_spans(some).flatten().zip(self.aligned_spans(others).flatten());
        times.map(|(one, other)| one.0.abs_diff(other.0)).max().unwrap_or(0)
    }

    /// Stores the nodes that have ranks, with their clocks.
    pub fn write(&self, connection: &Connection, job: &mut Job) -> Result<()> {
        let Some(reference) = self.clocks.get(REFERENCE) else { return Ok(()) };
        job.start_wall_ns = self.spans[REFERENCE].wall.wall_ns_at(reference.reading_at(RunTime(0)));
        job.warnings.extend(self.contradicted.map(|evidence| {
            format!(
                "{evidence} contradict any steady clock and were not used for alignment; a node's clock may have jumped"
            )
        }));
        if self.moved_by_names_ns > 0 {
            job.warnings.push(format!(
                "clocks were moved by up to {:.3} ms to fit kernels that are paired only by their names. That \
                 and the clocks' bound are wrong if the ranks form several groups, or are of different runs",
                self.moved_by_names_ns as f64 / 1e6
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
            let row = Node { name: name.clone(), method, offset_ns, bound_ns, drift_ppm };
            table::write(connection, "nodes", [row])?;
            let knots = clock.knots().iter().map(|&knot| KnotRow { node: name.clone(), knot });
            table::write(connection, "clock_knots", knots)?;
        }
        Ok(())
    }
}
