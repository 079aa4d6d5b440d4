//! Scaling curves, and the efficiency factor that gives way along each.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::statistics::median;
use crate::{Efficiencies, PointAssessment, Scaling, StoredRun};

/// A curve that keeps this much of its efficiency has nothing to explain.
const GOOD_ENOUGH: f64 = 0.9;

/// Points that differ only in their numbers of ranks or nodes, and in what goes with those.
#[derive(Clone, Debug)]
pub struct Curve {
    /// The parameters that they share, as in `steps=200`; empty if there are none.
    pub label: String,
    /// What the ideal is.
    pub scaling: Scaling,
    /// Smallest first; at least two.
    pub points: Vec<CurvePoint>,
    /// The factor that has lost most at the largest size, if the efficiency there is below 90%.
    pub gives_way: Option<Decline>,
}

/// A factor of the scaling efficiency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Factor {
    /// [`CurvePoint::computation`].
    Computation,
    /// [`Efficiencies::load_balance`].
    LoadBalance,
    /// [`Efficiencies::communication`].
    Communication,
    /// [`Efficiencies::serialisation`].
    Serialisation,
    /// [`Efficiencies::transfer`].
    Transfer,
}

impl Factor {
    /// Its value at one size.
    pub fn at(self, point: &CurvePoint) -> Option<f64> {
        match self {
            Factor::Computation => point.computation,
            Factor::LoadBalance => point.factors.load_balance,
            Factor::Communication => point.factors.communication,
            Factor::Serialisation => point.factors.serialisation,
            Factor::Transfer => point.factors.transfer,
        }
    }
}

/// How a factor fares along a curve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decline {
    /// Which one.
    pub factor: Factor,
    /// Its value at the smallest size.
    pub from: f64,
    /// And at the largest.
    pub to: f64,
}

/// One size, as the medians of tonight's runs.
#[derive(Clone, Debug, Serialize)]
pub struct CurvePoint {
    /// The point's label.
    pub point: String,
    /// Its ranks.
    pub ranks: u32,
    /// Its nodes.
    pub nodes: u32,
    /// The window's length, which is what the efficiencies divide.
    pub time_ns: i64,
    /// How much more work it does in a second than the smallest size.
    pub speedup: f64,
    /// That over the growth in ranks. It is the product of `computation` and the change in parallel efficiency.
    pub efficiency: f64,
    /// The useful time that the smallest size needs for this work, over what this size needs.
    pub computation: Option<f64>,
    /// The POP efficiencies at this size.
    pub factors: Efficiencies,
}

/// Tonight's curves.
pub(crate) fn curves(points: &[PointAssessment], scaling: Scaling) -> Vec<Curve> {
    let sized: Vec<(&PointAssessment, Size)> =
        points.iter().filter_map(|it| Some((it, Size::of(it)?))).collect();
    let names: Vec<&String> = sized.first().map(|it| it.0.parameters.keys().collect()).unwrap_or_default();
    let value =
        |point: &PointAssessment, name: &String| point.parameters.get(name).cloned().unwrap_or_default();
    let distinct = |a: &String, b: &String| {
        sized.iter().map(|it| (value(it.0, a), value(it.0, b))).collect::<BTreeSet<_>>().len()
    };
    let varied: Vec<&String> = names.iter().copied().filter(|name| distinct(name, name) > 1).collect();
    let (mut curves, mut seen) = (Vec::new(), BTreeSet::new());
    for axis in &varied {
        // Exclusions can tie one parameter to another, as a weak-scaling problem's size is tied to its ranks.
        let is_tied =
            |name: &String| [distinct(axis, axis), distinct(name, name)] == [distinct(axis, name); 2];
        let fixed: Vec<&String> = varied.iter().copied().filter(|name| !is_tied(name)).collect();
        let mut groups: BTreeMap<Vec<String>, Vec<usize>> = BTreeMap::new();
        for (at, (point, _)) in sized.iter().enumerate() {
            groups.entry(fixed.iter().map(|name| value(point, name)).collect()).or_default().push(at);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|group| group.1[0]);
        for (values, mut members) in groups {
            let size = |&at: &usize| (sized[at].1.ranks, sized[at].1.nodes);
            members.sort_by_key(size);
            // Slurm may spread the same ranks over more nodes unasked, and that makes no curve of unlike problems.
            let sets_nodes = |&at: &usize| sized[at].1.has_nodes_from(&value(sized[at].0, axis));
            let differ = |pair: &[usize]| match (size(&pair[0]), size(&pair[1])) {
                (small, large) if small.0 == large.0 => small.1 != large.1 && pair.iter().all(sets_nodes),
                _ => true,
            };
            let grows = members.len() > 1 && members.windows(2).all(differ);
            if grows && seen.insert(members.clone()) {
                let label = crate::Point(fixed.iter().map(|&name| name.clone()).zip(values).collect());
                let label = if fixed.is_empty() { String::new() } else { label.label() };
                curves.push(curve(label, members.iter().map(|&at| &sized[at]).collect(), scaling));
            }
        }
    }
    curves
}

struct Size {
    ranks: u32,
    nodes: u32,
    time_ns: f64,
    useful_ns: Option<f64>,
    factors: Efficiencies,
}

impl Size {
    /// Whether a parameter's value is its number of nodes, or of ranks on each.
    fn has_nodes_from(&self, value: &str) -> bool {
        value
            .parse::<u32>()
            .is_ok_and(|it| it == self.nodes || (it > 0 && self.ranks.div_ceil(it) == self.nodes))
    }

    fn of(point: &PointAssessment) -> Option<Size> {
        let typical = |value: fn(&StoredRun) -> Option<f64>| median(point.judged_runs().filter_map(value));
        Some(Size {
            ranks: typical(|run| run.ranks.map(f64::from))? as u32,
            nodes: typical(|run| Some(run.summary.nodes.len() as f64))? as u32,
            time_ns: typical(|run| Some(run.summary.window_ns? as f64)).filter(|&ns| ns > 0.0)?,
            useful_ns: typical(|run| Some(run.useful_ns? as f64)).filter(|&ns| ns > 0.0),
            factors: Efficiencies {
                parallel: typical(|run| run.summary.efficiency.parallel),
                load_balance: typical(|run| run.summary.efficiency.load_balance),
                communication: typical(|run| run.summary.efficiency.communication),
                serialisation: typical(|run| run.summary.efficiency.serialisation),
                transfer: typical(|run| run.summary.efficiency.transfer),
            },
        })
    }
}

fn curve(label: String, members: Vec<&(&PointAssessment, Size)>, scaling: Scaling) -> Curve {
    let first = &members[0].1;
    let point = |(point, size): &&(&PointAssessment, Size)| {
        let growth = f64::from(size.ranks) / f64::from(first.ranks);
        let work = if scaling == Scaling::Weak { growth } else { 1.0 };
        let speedup = work * first.time_ns / size.time_ns;
        CurvePoint {
            point: point.label.clone(),
            ranks: size.ranks,
            nodes: size.nodes,
            time_ns: size.time_ns as i64,
            speedup,
            efficiency: speedup / growth,
            computation: first.useful_ns.zip(size.useful_ns).map(|(first, own)| work * first / own),
            factors: size.factors,
        }
    };
    let points: Vec<CurvePoint> = members.iter().map(point).collect();
    let (first, last) = (&points[0], &points[points.len() - 1]);
    let gives_way = weakest_factor(first, last).filter(|_| last.efficiency < GOOD_ENOUGH);
    Curve { label, scaling, gives_way, points }
}

/// The factor that has kept least of itself.
fn weakest_factor(first: &CurvePoint, last: &CurvePoint) -> Option<Decline> {
    let decline = |&factor: &Factor| {
        Some(Decline { factor, from: factor.at(first).filter(|&from| from > 0.0)?, to: factor.at(last)? })
    };
    let weakest = |factors: &[Factor]| {
        factors.iter().filter_map(decline).min_by(|a, b| (a.to / a.from).total_cmp(&(b.to / b.from)))
    };
    let main = weakest(&[Factor::Computation, Factor::LoadBalance, Factor::Communication])?;
    let within = weakest(&[Factor::Serialisation, Factor::Transfer]);
    within.filter(|_| main.factor == Factor::Communication).or(Some(main))
}
