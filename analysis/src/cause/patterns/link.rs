//! Two nodes between which even the quickest message is slow.

use std::collections::BTreeMap;

use rankscope_trace::matching::Matched;
use rankscope_trace::timeline::Rank;
use rustc_hash::FxHashMap;

use super::super::Subject;
use super::change::Change;
use super::{Pattern, Suspect, Trial, least_ns};
use crate::graph::Node;
use crate::statistics::median;

/// How many times slower than the median pair of nodes.
const SLOW: i64 = 3;
const LEAST_MESSAGES: u32 = 8;
const MOST_ENTRIES: usize = 1 << 21;

/// The time from the start of a send to the end of its receive, which is more than the link took
/// whenever the receiver was late. So only the least is kept.
pub struct Flights {
    /// By world rank, the place of the first rank of its node.
    nodes: Vec<usize>,
    /// By size class and pair of nodes, the least and the count.
    quickest: FxHashMap<(u32, u32, u32), (i64, u32)>,
}

impl Flights {
    pub fn new(ranks: &[Rank]) -> Flights {
        let (mut firsts, mut nodes) =
            (FxHashMap::default(), vec![0; ranks.last().map_or(0, |it| it.rank as usize + 1)]);
        for (place, rank) in ranks.iter().enumerate() {
            nodes[rank.rank as usize] = *firsts.entry(&rank.node).or_insert(place);
        }
        Flights { nodes, quickest: FxHashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, message: &Matched) {
        let [from, to] =
            [message.channel.sender, message.channel.receiver].map(|rank| self.nodes[rank as usize] as u32);
        let key = (message.bytes.unwrap_or(0).max(256).ilog2(), from.min(to), from.max(to));
        if from != to && (self.quickest.len() < MOST_ENTRIES || self.quickest.contains_key(&key)) {
            let (least_ns, count) = self.quickest.entry(key).or_insert((i64::MAX, 0));
            (*least_ns, *count) =
                ((message.received.ns - message.sent.ns).clamp(0, *least_ns), count.saturating_add(1));
        }
    }
}

#[derive(Clone)]
pub struct SlowLink {
    pub nodes: [String; 2],
    /// The messages are smaller than this.
    pub below_bytes: u64,
    pub flight_ns: i64,
    pub usual_ns: i64,
}

impl SlowLink {
    /// A node's length if the link were like the others.
    pub fn shorten(&self, subject: &Subject, node: &Node) -> i64 {
        let is_on = |place: usize, end: usize| {
            subject.ranks.get(place).is_some_and(|rank| rank.node == self.nodes[end])
        };
        let crosses = |end: usize| {
            is_on(node.id.place(), end) && node.needs.iter().any(|it| is_on(it.place(), 1 - end))
        };
        match node.own_ns > self.usual_ns && (crosses(0) || crosses(1)) {
            true => (node.own_ns - (self.flight_ns - self.usual_ns)).max(self.usual_ns),
            false => node.own_ns,
        }
    }
}

/// The pair of nodes that could have lost the most time.
pub fn find(subject: &Subject, flights: &Flights) -> Option<Trial> {
    let mut classes: BTreeMap<u32, Vec<(i64, u32, [u32; 2])>> = BTreeMap::new();
    for (&(class, from, to), &(least_ns, count)) in
        flights.quickest.iter().filter(|it| it.1.1 >= LEAST_MESSAGES)
    {
        classes.entry(class).or_default().push((least_ns, count, [from, to]));
    }
    let suspects = classes.iter().filter(|(_, pairs)| pairs.len() >= 3).filter_map(|(&class, pairs)| {
        let (usual_ns, &(flight_ns, count, ends)) =
            (median(pairs.iter().map(|it| it.0))?, pairs.iter().max()?);
        let lost_ns = (flight_ns - usual_ns).saturating_mul(count.into());
        (flight_ns >= SLOW * usual_ns && lost_ns >= least_ns(subject))
            .then_some((lost_ns, class, ends, count, flight_ns, usual_ns))
    });
    let (_, class, ends, count, flight_ns, usual_ns) = suspects.max()?;
    let nodes = ends.map(|place| subject.ranks[place as usize].node.clone());
    let places =
        subject.seen.iter().copied().filter(|&place| nodes.contains(&subject.ranks[place].node)).collect();
    let link = SlowLink { nodes, below_bytes: 2u64.saturating_pow(class + 1), flight_ns, usual_ns };
    let changes = [Change::Link(link.clone()), Change::Link(link.clone())];
    Some((Suspect::new(Pattern::SlowLink(link), places, Vec::new(), Vec::new(), count), changes))
}
