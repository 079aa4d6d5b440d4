//! Takes time out of the stretches in which samples have seen it, for a replay.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::super::{Subject, sampled_nodes};
use crate::findings::relief::Relief;
use crate::graph::{Activity, ActivityId, Node};
use crate::rank_index::RankIndex;

/// Stretches of one activity and about one length. Those that hold a checkpoint are longer than those that do not.
type Alike = (ActivityId, u16);

/// By rank, the share that goes of each kind of stretch.
#[derive(Serialize, Deserialize)]
pub struct Shortening(Vec<FxHashMap<Alike, f64>>);

#[derive(Default)]
struct Sums {
    own_ns: f64,
    sampled_ns: f64,
    marked_ns: f64,
}

impl Shortening {
    pub fn of(subject: &Subject, reliefs: Vec<Relief>) -> Result<Shortening> {
        let ranks: Vec<RankIndex> = reliefs.iter().map(|it| it.rank).collect();
        let mut all = FxHashMap::from_iter(
            reliefs.into_iter().map(|it| (it.rank, (it, FxHashMap::<Alike, Sums>::default()))),
        );
        sampled_nodes::for_each(subject, &ranks, |node, samples| {
            if let Some((relief, sums)) =
                all.get_mut(&node.id.rank()).filter(|_| node.own_ns > 0 && !node.is_communication)
            {
                let sums = sums.entry(alike(node)).or_default();
                sums.own_ns += node.own_ns as f64;
                for sample in samples {
                    sums.sampled_ns += sample.weight_ns as f64;
                    sums.marked_ns += if (relief.is_marked)(sample) { sample.weight_ns as f64 } else { 0.0 };
                }
            }
        })?;
        let mut shares = vec![FxHashMap::default(); subject.ranks.len()];
        for (rank, (relief, sums)) in all {
            let is_file_call =
                |(id, _): &Alike| matches!(subject.graph.activities.get(*id), Activity::File { .. });
            let marked = |sums: &Sums| sums.marked_ns / sums.sampled_ns.max(1.0);
            let in_code = sums.iter().filter(|(kind, _)| !is_file_call(kind));
            let factor =
                relief.sampled_ns / in_code.map(|(_, sums)| marked(sums) * sums.own_ns).sum::<f64>().max(1.0);
            let share = |kind, sums| {
                if is_file_call(kind) { relief.file_call_share } else { (factor * marked(sums)).min(1.0) }
            };
            shares[rank] = sums.iter().map(|(kind, sums)| (*kind, share(kind, sums))).collect();
        }
        Ok(Shortening(shares))
    }

    /// By how much a node is shorter.
    pub fn gain_ns(&self, node: &Node) -> i64 {
        let share = self.0.get(node.id.rank().get()).and_then(|shares| shares.get(&alike(node)));
        share.map_or(0, |share| (share * node.own_ns as f64) as i64)
    }
}

/// The top of a double has its exponent and two more bits, which makes four classes to each doubling.
fn alike(node: &Node) -> Alike {
    (node.activity, ((node.own_ns as f64).to_bits() >> 50) as u16)
}
