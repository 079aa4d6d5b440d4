//! Finds a rank that hands out work and waits for it by design. That it has little to do is no imbalance.

use super::super::traffic::Traffic;
use super::super::waits::WaitStates;
use super::super::work::Work;
use super::super::{Observations, Subject, roles};
use super::change::Change;
use super::{Pattern, Suspect, Trial};
use crate::findings::thresholds::{IDLE_MASTER, LEAST_SLICES, MASTERS_SHARE};
use crate::graph::ActivityId;
use crate::math::statistics::median;
use crate::rank_index::RankIndex;

pub fn find(subject: &Subject, work: &Work, states: &WaitStates, traffic: &Traffic) -> Option<RankIndex> {
    let is_work = |id| subject.graph.activities.get(id).is_work();
    let work_ns =
        |rank: RankIndex| work.efforts[rank].iter().filter(|it| is_work(*it.0)).map(|it| it.1.time_ns).sum();
    let typical_ns: i64 = median(subject.seen.iter().map(|&rank| work_ns(rank)))?;
    let is_idle = |rank: RankIndex| work_ns(rank) < typical_ns / IDLE_MASTER;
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
        // The middle of a chain of three has other call sites than its ends, and yet runs their functions.
        let is_peer = || {
            workers.len() == 2
                && workers
                    .iter()
                    .all(|&end| roles::is_seen_to_run_code_of(&subject.times[hub], &subject.times[end]))
        };
        if is_star && (is_idle(hub) || is_two_way && has_own_code && !is_peer()) {
            return Some(hub);
        }
    }
    // One that scatters and gathers.
    let mut idle = subject.seen.iter().copied().filter(|&rank| is_idle(rank));
    let alone = idle.next().filter(|_| idle.next().is_none() && subject.seen.len() > 2)?;
    (partners(alone).is_root && 2 * states.rooted_ns[alone] > states.waited_ns(alone)).then_some(alone)
}

/// What a master does while its workers wait for it, unless that is no more than handing out takes.
pub(super) fn own_work(subject: &Subject, observed: &Observations) -> Option<Trial> {
    let master = observed.master?;
    let caused = || {
        observed.costs.caused[master].iter().filter(|(id, _)| subject.graph.activities.get(**id).is_work())
    };
    let (&lead, _) = caused().max_by_key(|&(id, ns)| (ns, id))?;
    let (others, activities) =
        (subject.others(&[master]), Vec::<ActivityId>::from_iter(caused().map(|(&id, _)| id)));
    let late_ns = subject.mean_ns(observed.work, &[master], &activities);
    let awaited_ns = caused().map(|(_, ns)| ns).sum::<i64>() / others.len() as i64;
    let instances = observed.work.effort(master, lead).count;
    let scale = |factor| Change::scale(subject, [(master, factor)], subject.window.start);
    let suspect = Suspect::new(Pattern::Serial, vec![master], others);
    (awaited_ns.min(late_ns as i64) >= subject.share_ns(MASTERS_SHARE)).then(|| Trial {
        suspect: Suspect {
            activities,
            late_ns,
            instances,
            recurs: instances as usize >= LEAST_SLICES,
            ..suspect
        },
        mend: scale(1.0 / subject.seen.len() as f64),
        remove: Some(scale(0.0)),
    })
}
