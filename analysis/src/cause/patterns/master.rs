//! Finds a rank that hands out work and waits for it by design. That it has little to do is no imbalance.

use super::super::{Observations, Subject};
use crate::math::statistics::median;

pub fn find(subject: &Subject, observed: &Observations) -> Option<usize> {
    let Observations { work, states, traffic, .. } = observed;
    let is_work = |id| subject.graph.activities.get(id).is_work();
    let work_ns =
        |place: usize| work.efforts[place].iter().filter(|it| is_work(*it.0)).map(|it| it.1.time_ns).sum();
    let typical_ns: i64 = median(subject.seen.iter().map(|&place| work_ns(place)))?;
    let is_idle = |place: usize| 4 * work_ns(place) < typical_ns;
    let partners = |place: usize| &traffic.partners[subject.rank(place) as usize];
    let peers = |place: usize| partners(place).senders.iter().chain(&partners(place).receivers).copied();

    let is_hub = |&place: &usize| peers(place).any(|peer| peers(place).next() != Some(peer));
    let mut hubs = subject.seen.iter().copied().filter(is_hub);
    if let (Some(hub), None) = (hubs.next(), hubs.next()) {
        let workers = subject.others(&[hub]);
        let is_star = workers.iter().all(|&place| peers(place).all(|peer| peer == subject.rank(hub)));
        let is_two_way = partners(hub).senders.len() > 1 && partners(hub).receivers.len() > 1;
        let efforts = || workers.iter().flat_map(|&place| &work.efforts[place]).filter(|it| is_work(*it.0));
        let shared =
            efforts().filter(|(id, _)| work.efforts[hub].contains_key(id)).map(|it| it.1.time_ns as f64);
        let has_own_code = 2.0 * shared.sum::<f64>() < efforts().map(|it| it.1.time_ns as f64).sum();
        if is_star && (is_idle(hub) || is_two_way && has_own_code) {
            return Some(hub);
        }
    }
    // One that scatters and gathers.
    let mut idle = subject.seen.iter().copied().filter(|&place| is_idle(place));
    let alone = idle.next().filter(|_| idle.next().is_none() && subject.seen.len() > 2)?;
    (partners(alone).is_root && 2 * states.rooted_ns[alone] > states.waited_ns(alone)).then_some(alone)
}
