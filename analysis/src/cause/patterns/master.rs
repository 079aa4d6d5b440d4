//! Finds a rank that hands out work and waits for it by design. That it has little to do is no imbalance.

use super::super::{Observations, Subject};
use crate::math::statistics::median;
use crate::rank_index::RankIndex;

pub fn find(subject: &Subject, observed: &Observations) -> Option<RankIndex> {
    let Observations { work, states, traffic, .. } = observed;
    let is_work = |id| subject.graph.activities.get(id).is_work();
    let work_ns =
        |rank: RankIndex| work.efforts[rank].iter().filter(|it| is_work(*it.0)).map(|it| it.1.time_ns).sum();
    let typical_ns: i64 = median(subject.seen.iter().map(|&rank| work_ns(rank)))?;
    let is_idle = |rank: RankIndex| 4 * work_ns(rank) < typical_ns;
    let partners = |rank: RankIndex| &traffic.partners[subject.world_rank(rank) as usize];
    let peers = |rank: RankIndex| partners(rank).senders.iter().chain(&partners(rank).receivers).copied();

    let is_hub = |&rank: &RankIndex| peers(rank).any(|peer| peers(rank).next() != Some(peer));
    let mut hubs = subject.seen.iter().copied().filter(is_hub);
    if let (Some(hub), None) = (hubs.next(), hubs.next()) {
        let workers = subject.others(&[hub]);
        let is_star = workers.iter().all(|&rank| peers(rank).all(|peer| peer == subject.world_rank(hub)));
        let is_two_way = partners(hub).senders.len() > 1 && partners(hub).receivers.len() > 1;
        let efforts = || workers.iter().flat_map(|&rank| &work.efforts[rank]).filter(|it| is_work(*it.0));
        let shared =
            efforts().filter(|(id, _)| work.efforts[hub].contains_key(id)).map(|it| it.1.time_ns as f64);
        let has_own_code = 2.0 * shared.sum::<f64>() < efforts().map(|it| it.1.time_ns as f64).sum();
        if is_star && (is_idle(hub) || is_two_way && has_own_code) {
            return Some(hub);
        }
    }
    // One that scatters and gathers.
    let mut idle = subject.seen.iter().copied().filter(|&rank| is_idle(rank));
    let alone = idle.next().filter(|_| idle.next().is_none() && subject.seen.len() > 2)?;
    (partners(alone).is_root && 2 * states.rooted_ns[alone] > states.waited_ns(alone)).then_some(alone)
}
