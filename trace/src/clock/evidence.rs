//! Observations that one node's clock reading came before another's, thinned to those that matter.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::MAX_DRIFT;
use crate::NodeTime;

/// Beyond this many points, the stretches of time that they are thinned over are doubled.
const MAX_POINTS: usize = 4 << 20;

/// When something was sent, on the sender's clock, and how much more the receiver's read on arrival.
pub(super) type Point = (i64, i64);

/// For each ordered pair of nodes and each stretch of time, only the lower convex hull of the
/// observations is kept: an offset that changes steadily and respects those respects them all.
#[derive(Serialize, Deserialize)]
pub struct Evidence {
    links: FxHashMap<(usize, usize), BTreeMap<i64, Hull>>,
    /// A stretch is two to this power of nanoseconds long.
    stretch_bits: u32,
    points: usize,
    max_points: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Hull {
    points: Vec<Point>,
    lowest: Option<Point>,
    thinned: usize,
}

impl Default for Evidence {
    fn default() -> Evidence {
        Evidence { links: FxHashMap::default(), stretch_bits: 29, points: 0, max_points: MAX_POINTS }
    }
}

impl Evidence {
    /// Evidence that is hardly thinned, for the few observations that a fit turned out to break.
    pub fn in_detail() -> Evidence {
        Evidence { stretch_bits: 22, ..Evidence::default() }
    }

    /// Notes that node `from` read `sent` before node `to` read `received`.
    #[inline]
    pub fn observe(&mut self, from: usize, sent: NodeTime, to: usize, received: NodeTime) {
        if from == to {
            return;
        }
        let hull = self.links.entry((from, to)).or_default().entry(sent.0 >> self.stretch_bits).or_default();
        let before = hull.points.len();
        hull.add((sent.0, received - sent));
        self.points = self.points + hull.points.len() - before;
        if self.points > self.max_points {
            self.coarsen();
        }
    }

    /// Takes in all that another has.
    pub fn absorb(&mut self, other: &Evidence) {
        let mut links = Vec::from_iter(other.links());
        // The order of a table differs once it has been sent.
        links.sort_unstable_by_key(|&(pair, _)| pair);
        self.observe_all(links);
    }

    fn observe_all(&mut self, links: Vec<((usize, usize), Vec<Point>)>) {
        for ((from, to), points) in links {
            for (sent, difference) in points {
                self.observe(from, NodeTime(sent), to, NodeTime(sent + difference));
            }
        }
    }

    /// The nodes about which anything is known, each at least once.
    pub fn nodes(&self) -> impl Iterator<Item = usize> + '_ {
        self.links.keys().flat_map(|&(from, to)| [from, to])
    }

    /// Each pair of sender and receiver, with its points.
    pub(super) fn links(&self) -> impl Iterator<Item = ((usize, usize), Vec<Point>)> + '_ {
        self.links
            .iter()
            .map(|(&pair, hulls)| (pair, hulls.values().flat_map(|it| thin(it.points.clone())).collect()))
    }

    /// Each observation that was kept, as the node and its reading that came first, and those that came later.
    pub(super) fn orders(&self) -> impl Iterator<Item = [(usize, NodeTime); 2]> + '_ {
        self.links().flat_map(|((from, to), points)| {
            let order = move |(sent, difference)| [(from, NodeTime(sent)), (to, NodeTime(sent + difference))];
            points.into_iter().map(order)
        })
    }

    /// The observations in which one of the `wanted` nodes takes part.
    pub fn about(&self, wanted: impl Fn(usize) -> bool) -> Evidence {
        let mut part = Evidence { stretch_bits: self.stretch_bits, ..Evidence::default() };
        for [(from, sent), (to, received)] in self.orders() {
            if wanted(from) || wanted(to) {
                part.observe(from, sent, to, received);
            }
        }
        part
    }

    #[cold]
    fn coarsen(&mut self) {
        let links: Vec<_> = self.links().collect();
        *self = Evidence {
            stretch_bits: (self.stretch_bits + 1).min(62),
            max_points: usize::MAX,
            ..Evidence::default()
        };
        self.observe_all(links);
        // With very many pairs, even one stretch each may be over the limit.
        self.max_points = MAX_POINTS.max(self.points + self.points / 2);
    }
}

impl Hull {
    #[inline]
    fn add(&mut self, point: Point) {
        if self.lowest.is_some_and(|lowest| implies(lowest, point)) {
            return;
        }
        if self.lowest.is_none_or(|lowest| point.1 < lowest.1) {
            self.lowest = Some(point);
        }
        self.points.push(point);
        if self.points.len() > 2 * self.thinned + 8 {
            self.points = thin(std::mem::take(&mut self.points));
            self.thinned = self.points.len();
        }
    }
}

/// Whether no clock could respect `tight` and break `loose`.
#[inline]
fn implies(tight: Point, loose: Point) -> bool {
    (loose.1 - tight.1) as f64 >= (loose.0 - tight.0).abs() as f64 * MAX_DRIFT
}

fn thin(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_unstable();
    let mut hull: Vec<Point> = Vec::new();
    for point in points {
        if hull.last().is_some_and(|&last| implies(last, point)) {
            continue;
        }
        while let Some(&last) = hull.last() {
            let above_chord = |&first: &Point| {
                let from_first = |it: Point| (i128::from(it.0 - first.0), i128::from(it.1 - first.1));
                let (last, point) = (from_first(last), from_first(point));
                last.1 * point.0 >= point.1 * last.0
            };
            if !implies(point, last) && !hull.iter().nth_back(1).is_some_and(above_chord) {
                break;
            }
            hull.pop();
        }
        hull.push(point);
    }
    hull
}
