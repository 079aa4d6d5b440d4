//! Two nodes between which even the quickest message is slow.

use std::collections::BTreeMap;

use rankscope_trace::matching::Matched;
use rankscope_trace::timeline::Rank;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::super::Subject;
use super::change::Change;
use super::{Pattern, Suspect, Trial, least_ns};
use crate::SlowLink;
use crate::findings::thresholds::{LEAST_MESSAGES, SLOW_LINK};
use crate::graph::{Node, NodeId};
use crate::rank_index::RankIndex;

const MOST_ENTRIES: usize = 1 << 21;

/// The time from the start of a send to the end of its receive, which is more than the link took
/// whenever the receiver was late. So only the least is kept.
#[derive(Serialize, Deserialize)]
pub struct Flights {
    /// By world rank, the first rank of its node.
    nodes: Vec<RankIndex>,
    quickest: FxHashMap<Route, Quickest>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Route {
    size_class: u32,
    /// The first ranks of the sending and the receiving node.
    ends: [RankIndex; 2],
}

#[derive(Serialize, Deserialize)]
struct Quickest {
    least_ns: i64,
    count: u32,
    /// How many were waited for.
    awaited: u32,
}

impl Flights {
    pub fn new(ranks: &[Rank]) -> Flights {
        let (mut firsts, mut nodes) = (
            FxHashMap::default(),
            vec![RankIndex::new(0); ranks.last().map_or(0, |it| it.rank as usize + 1)],
        );
        for (index, rank) in ranks.iter().enumerate() {
            nodes[rank.rank as usize] = *firsts.entry(&rank.node).or_insert(RankIndex::new(index));
        }
        Flights { nodes, quickest: FxHashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, message: &Matched, is_awaited: bool) {
        let ends = [message.channel.sender, message.channel.receiver].map(|rank| self.nodes[rank as usize]);
        let route = Route { size_class: message.bytes.unwrap_or(0).max(256).ilog2(), ends };
        if ends[0] != ends[1] && (self.quickest.len() < MOST_ENTRIES || self.quickest.contains_key(&route)) {
            let least_ns = (message.received.ns - message.sent.ns).max(0);
            self.note(route, Quickest { least_ns, count: 1, awaited: is_awaited.into() });
        }
    }

    /// Takes in another segment's.
    pub fn absorb(&mut self, other: Flights) {
        let is_full = self.quickest.len() >= MOST_ENTRIES;
        for (route, more) in other.quickest {
            if !is_full || self.quickest.contains_key(&route) {
                self.note(route, more);
            }
        }
    }

    #[inline]
    fn note(&mut self, route: Route, more: Quickest) {
        let known =
            self.quickest.entry(route).or_insert(Quickest { least_ns: i64::MAX, count: 0, awaited: 0 });
        known.least_ns = known.least_ns.min(more.least_ns);
        known.count = known.count.saturating_add(more.count);
        known.awaited = known.awaited.saturating_add(more.awaited);
    }
}

impl SlowLink {
    /// A node's length if the link were like the others.
    #[inline]
    pub(in crate::cause) fn shorten(&self, ranks: &[Rank], node: &Node) -> i64 {
        let host = |rank: RankIndex| ranks.get(rank.get()).map(|own| &own.node);
        let crosses = |need: &NodeId| {
            let ends = [host(node.id.rank()), host(need.rank())];
            ends[0] != ends[1]
                && !ends.contains(&None)
                && self.nodes.iter().all(|end| ends.contains(&Some(end)))
        };
        // A call that was quick shows that it was its receiver that was late, and not the message.
        match 2 * node.own_ns > self.flight_ns && node.needs.iter().any(crosses) {
            true => (node.own_ns - (self.flight_ns - self.usual_ns)).max(self.usual_ns),
            false => node.own_ns,
        }
    }
}

/// One size of message from one node to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    least_ns: i64,
    /// Of those that were waited for.
    count: u32,
    ends: [RankIndex; 2],
}

/// The link that could have lost the most time.
pub fn find(subject: &Subject, flights: &Flights) -> Option<Trial> {
    let mut classes: BTreeMap<u32, Vec<Pair>> = BTreeMap::new();
    for (route, known) in flights.quickest.iter().filter(|(_, known)| known.count >= LEAST_MESSAGES) {
        let pair = Pair { least_ns: known.least_ns, count: known.awaited, ends: route.ends };
        classes.entry(route.size_class).or_default().push(pair);
    }
    let suspects =
        classes.into_iter().filter(|(_, pairs)| pairs.len() >= 3).filter_map(|(class, mut pairs)| {
            pairs.sort_unstable();
            let usual_ns = pairs[(pairs.len() - 1) / 2].least_ns;
            // A rank that is always late takes long to receive, over any link.
            pairs.retain(|it| it.count >= LEAST_MESSAGES);
            let worst = *pairs.last()?;
            // A pair that is nearer to the median than to the worst, as a ratio, does not share the worst's fault.
            let limit_ns = (SLOW_LINK * usual_ns).max(usual_ns.saturating_mul(worst.least_ns).isqrt());
            let slow = &pairs[pairs.partition_point(|it| it.least_ns <= limit_ns)..];
            let is_same = |pair: &Pair| worst.ends.iter().all(|end| pair.ends.contains(end));
            let is_in_all = |end: &RankIndex| {
                !slow.iter().all(is_same) && slow.iter().all(|pair| pair.ends.contains(end))
            };
            let (ends, slow) = match worst.ends.into_iter().find(is_in_all) {
                Some(end) => (vec![end], slow),
                None => (worst.ends.into(), slow.get(slow.len().checked_sub(1)?..)?),
            };
            let count = slow.iter().map(|pair| pair.count).fold(0, u32::saturating_add);
            let mut nodes: Vec<String> =
                ends.into_iter().map(|rank| subject.ranks[rank].node.clone()).collect();
            nodes.sort_unstable();
            let link = SlowLink {
                nodes,
                messages: count,
                needs_other_fixes: false,
                below_bytes: 2u64.saturating_pow(class + 1),
                flight_ns: slow[0].least_ns,
                usual_ns,
            };
            Some(((link.flight_ns - usual_ns).saturating_mul(count.into()), count, link))
        });
    let (_, count, link) = suspects.filter(|it| it.0 >= least_ns(subject)).max_by_key(|it| it.0)?;
    let ranks =
        subject.seen.iter().copied().filter(|&rank| link.nodes.contains(&subject.ranks[rank].node)).collect();
    let mend = Change::Link(link.clone());
    let suspect = Suspect { instances: count, ..Suspect::new(Pattern::SlowLink(link), ranks, Vec::new()) };
    Some(Trial { suspect, mend, remove: None })
}
