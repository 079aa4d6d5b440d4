//! From evidence to a model of each node's clock.

use std::collections::{BTreeMap, VecDeque};

use rayon::prelude::*;

use super::link::{Contradiction, Link, Side};
use super::polish::polish;
use super::{ClockModel, Evidence, Knot, MAX_DRIFT, wander_ns};
use crate::{NodeTime, RunTime, WallAnchor};

const KNOT_SPACING_NS: i64 = 500_000_000;
/// Long runs on many nodes get wider spacing, so that the knots of all nodes stay under this.
const MAX_KNOTS: usize = 200_000;

/// What is known about a node before any evidence.
#[derive(Clone, Copy, Debug)]
pub struct NodeSpan {
    /// Its wall clock, which is the last resort.
    pub wall: WallAnchor,
    /// The first and last time that will need aligning, if any will.
    pub used: Option<(NodeTime, NodeTime)>,
}

/// Each node's links, by the far node.
type Graph = Vec<BTreeMap<usize, Link>>;

/// A node's reading at one knot, and how wrong that can be.
type Estimate = (i64, Option<i64>);

/// A model for each node. Aligned time is the reference node's own.
pub fn fit(
    nodes: &[NodeSpan],
    reference: usize,
    evidence: &[&Evidence],
) -> Result<Vec<ClockModel>, Contradiction> {
    let graph = graph(nodes.len(), evidence);
    let times = knot_times(nodes, reference, &graph)?;
    let spacing = (times[1] - times[0]) as f64;
    let solved: Vec<_> =
        times.par_iter().map(|&time| solve(nodes, reference, &graph, time)).collect::<Result<_, _>>()?;
    let model = |node: usize| {
        let between_knots = if node == reference { 0 } else { wander_ns(spacing / 2.0) as i64 + 2 };
        ClockModel::new(times.iter().zip(&solved).map(|(&time, estimates)| {
            let (reading, bound) = estimates[node];
            Knot {
                raw_ns: NodeTime(reading),
                aligned_ns: RunTime(time),
                bound_ns: bound.map(|it| it + between_knots),
            }
        }))
    };
    let ceilings = graph.iter().enumerate().flat_map(|(from, links)| {
        links.iter().flat_map(move |(&to, link)| {
            link.ceilings
                .iter()
                .map(move |&(sent, offset)| [(from, NodeTime(sent)), (to, NodeTime(sent + offset))])
        })
    });
    Ok(polish((0..nodes.len()).map(model).collect(), reference, ceilings))
}

fn graph(nodes: usize, evidence: &[&Evidence]) -> Graph {
    let mut graph: Graph = (0..nodes).map(|_| BTreeMap::new()).collect();
    for ((from, to), points) in evidence.iter().flat_map(|it| it.links()) {
        graph[to]
            .entry(from)
            .or_default()
            .floors
            .extend(points.iter().map(|&(sent, offset)| (sent + offset, -offset)));
        graph[from].entry(to).or_default().ceilings.extend(points);
    }
    for link in graph.iter_mut().flat_map(BTreeMap::values_mut) {
        link.ceilings.sort_unstable();
        link.floors.sort_unstable();
    }
    graph
}

/// At least two evenly spaced times on the reference's clock, which cover every node's use.
fn knot_times(nodes: &[NodeSpan], reference: usize, graph: &Graph) -> Result<Vec<i64>, Contradiction> {
    let own = &nodes[reference];
    let middle = own.used.map_or(own.wall.raw.0, |(first, last)| first.0.midpoint(last.0));
    let (mut first, mut last) = (middle, middle + 1);
    for (node, (reading, bound)) in nodes.iter().zip(solve(nodes, reference, graph, middle)?) {
        if let Some((from, to)) = node.used {
            let widen = |ns: i64| ns + (ns.abs() as f64 * MAX_DRIFT) as i64 * ns.signum();
            first = first.min(middle + widen(from.0 - reading) - bound.unwrap_or(0));
            last = last.max(middle + widen(to.0 - reading) + bound.unwrap_or(0));
        }
    }
    let most =
        if graph.iter().all(BTreeMap::is_empty) { 1 } else { (MAX_KNOTS / nodes.len()).clamp(16, 20_000) };
    let segments = ((last - first) / KNOT_SPACING_NS + 1).min(most as i64);
    Ok((0..=segments).map(|k| first + k * ((last - first) / segments + 1)).collect())
}

/// Every node's reading when the reference reads `time`.
fn solve(
    nodes: &[NodeSpan],
    reference: usize,
    graph: &Graph,
    time: i64,
) -> Result<Vec<Estimate>, Contradiction> {
    let wall_ns = nodes[reference].wall.wall_ns_at(NodeTime(time));
    let mut estimates: Vec<Option<Estimate>> = vec![None; nodes.len()];
    let (mut earliest, mut latest) = (vec![None; nodes.len()], vec![None; nodes.len()]);
    // Nodes that are not tied to the reference from both sides are still tied to each other: one
    // of them goes by its wall clock, and the others follow it.
    for anchor in std::iter::once(reference).chain(0..nodes.len()) {
        if estimates[anchor].is_some() {
            continue;
        }
        let own = nodes[anchor].wall;
        let by_wall = own.raw.0.saturating_add(wall_ns.saturating_sub(own.wall_ns)).clamp(-1 << 61, 1 << 61);
        let reading =
            by_wall.max(earliest[anchor].unwrap_or(i64::MIN)).min(latest[anchor].unwrap_or(i64::MAX));
        (earliest[anchor], latest[anchor]) = (Some(reading), Some(reading));
        estimates[anchor] = Some((reading, (anchor == reference).then_some(0)));
        let mut reached = spread(graph, anchor, Side::Earliest, &mut earliest, &estimates)?;
        reached.extend(spread(graph, anchor, Side::Latest, &mut latest, &estimates)?);
        for node in reached {
            if let (Some(earliest), Some(latest)) = (earliest[node], latest[node]) {
                if anchor == reference && earliest > latest {
                    return Err(Contradiction);
                }
                let bound = ((latest - earliest) as f64 * (0.5 + MAX_DRIFT)).ceil() as i64;
                estimates[node] = Some((earliest.midpoint(latest), (anchor == reference).then_some(bound)));
            }
        }
    }
    Ok(estimates.into_iter().flatten().collect())
}

/// Tightens one side of every unplaced node's range along all paths from `anchor`, as Bellman and
/// Ford would. Returns the nodes that changed.
fn spread(
    graph: &Graph,
    anchor: usize,
    side: Side,
    limits: &mut [Option<i64>],
    placed: &[Option<Estimate>],
) -> Result<Vec<usize>, Contradiction> {
    let mut visits: BTreeMap<usize, (usize, bool)> = BTreeMap::new();
    let mut queue = VecDeque::from([anchor]);
    while let Some(near) = queue.pop_front() {
        visits.entry(near).and_modify(|(_, queued)| *queued = false);
        for (&far, link) in graph[near].iter().filter(|(far, _)| placed[**far].is_none()) {
            let Some(reading) = link.reading(limits[near].unwrap_or_default(), side)? else { continue };
            if limits[far].is_some_and(|known| (known - reading) * side as i64 <= 0) {
                continue;
            }
            limits[far] = Some(reading.clamp(-1 << 61, 1 << 61));
            let (count, queued) = visits.entry(far).or_default();
            if !std::mem::replace(queued, true) {
                // Only a cycle of messages that arrives before it left can tighten for ever.
                *count += 1;
                if *count > graph.len() + 16 {
                    return Err(Contradiction);
                }
                queue.push_back(far);
            }
        }
    }
    Ok(visits.into_keys().collect())
}
