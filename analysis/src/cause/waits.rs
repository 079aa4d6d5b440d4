//! Wait states by rank and by call site.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_trace::StringId;
use rankscope_trace::timeline::Rank;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Subject;
use super::spans::Spans;
use crate::graph::{Activity, ActivityId, Node, Side};
use crate::math::statistics::add_each;
use crate::names::Location;
use crate::rank_index::RankIndex;
use crate::{RankWaits, Span, SpanKind, WaitKind, WaitSite, Waits};

#[derive(Serialize, Deserialize)]
pub struct WaitStates {
    /// By rank and kind.
    by_rank: Vec<[i64; 3]>,
    /// By rank, the waiting in collectives that have a root.
    pub rooted_ns: Vec<i64>,
    /// By rank, the time in calls and kernels that had a partner with no data, or were not matched.
    pub unmeasured_ns: Vec<i64>,
    /// By rank, the waiting on its host, with the part that was not measured.
    pub on_host_ns: Vec<i64>,
    has_partners: bool,
    sites: FxHashMap<(WaitKind, ActivityId), (u64, i64)>,
}

impl WaitStates {
    pub fn new(rank_count: usize) -> WaitStates {
        WaitStates {
            by_rank: vec![[0; 3]; rank_count],
            rooted_ns: vec![0; rank_count],
            unmeasured_ns: vec![0; rank_count],
            on_host_ns: vec![0; rank_count],
            has_partners: false,
            sites: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, ranks: &[Rank], node: &Node, spans: &mut Spans) {
        self.has_partners = true;
        let Some(wait) = node.wait.filter(|_| node.waited_ns() > 0) else { return };
        let (rank, ns) = (node.id.rank(), wait.counted_ns[0] + wait.counted_ns[1]);
        self.by_rank[rank][wait.kind as usize] += ns;
        self.unmeasured_ns[rank] += wait.counted_ns[1];
        self.on_host_ns[rank] += if node.id.side() == Side::Host { ns } else { 0 };
        if wait.kind == WaitKind::Collective && wait.meeting.is_none() {
            self.rooted_ns[rank] += ns;
        }
        let (count, time_ns) = self.sites.entry((wait.kind, node.activity)).or_default();
        (*count, *time_ns) = (*count + 1, *time_ns + ns);
        spans.add(Span {
            kind: SpanKind::Wait(wait.kind),
            rank: ranks[rank].rank,
            on_gpu: node.id.side() != Side::Host,
            start: node.began.max(node.window.start),
            end: if wait.unknown_ns > 0 { node.time } else { wait.until.min(node.time) }.min(node.window.end),
            cause: node.cause().map(|cause| ranks[cause.rank()].rank),
        });
    }

    /// Takes in another segment's, whose activities have these ids.
    pub fn absorb(&mut self, other: WaitStates, ids: &[ActivityId]) {
        add_each(self.by_rank.as_flattened_mut(), other.by_rank.as_flattened());
        add_each(&mut self.rooted_ns, &other.rooted_ns);
        add_each(&mut self.unmeasured_ns, &other.unmeasured_ns);
        add_each(&mut self.on_host_ns, &other.on_host_ns);
        self.has_partners |= other.has_partners;
        for ((kind, id), more) in other.sites {
            let (count, time_ns) = self.sites.entry((kind, ids[id.0 as usize])).or_default();
            (*count, *time_ns) = (*count + more.0, *time_ns + more.1);
        }
    }

    pub fn of_rank(&self, rank: RankIndex) -> RankWaits {
        let [late_sender_ns, late_receiver_ns, collective_ns] = self.by_rank[rank];
        RankWaits { late_sender_ns, late_receiver_ns, collective_ns }
    }

    pub fn waited_ns(&self, rank: RankIndex) -> i64 {
        self.by_rank[rank].iter().sum()
    }

    pub fn report(&self, subject: &Subject, unexplained_ns: i64) -> Waits {
        let mut sums: BTreeMap<_, (u64, i64)> = BTreeMap::new();
        for (&(kind, activity), &(count, ns)) in &self.sites {
            let (name, site) = match subject.graph.activities.get(activity) {
                Activity::Mpi { name, site } | Activity::File { name, site } => (name, site),
                Activity::Nccl(name) => (name, StringId(0)),
                _ => continue,
            };
            let sum = sums
                .entry((kind, subject.timeline.string(name), Location::of(subject.timeline, site)))
                .or_default();
            *sum = (sum.0 + count, sum.1 + ns);
        }
        let site = |((kind, call, site), (count, waited_ns))| WaitSite {
            kind,
            call: String::from(call),
            site,
            count,
            waited_ns,
        };
        let mut sites: Vec<WaitSite> = sums.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse(site.waited_ns));
        sites.truncate(crate::MOST_ROWS.wait_sites);
        let [late_sender_ns, late_receiver_ns, collective_ns] =
            [0, 1, 2].map(|kind| Some(self.by_rank.iter().map(|rank| rank[kind]).sum()));
        Waits {
            late_sender_ns,
            late_receiver_ns,
            collective_ns,
            unexplained_ns: Some(unexplained_ns),
            unmeasured_ns: Some(self.unmeasured_ns.iter().sum()),
            unproven: None,
            has_partners: self.has_partners,
            sites,
        }
    }
}
