//! Ranks that were ready to work and had no core, because they were pinned together or something else had it.

use super::super::{Observations, Subject};
use super::change::Change;
use super::{Pattern, Suspect, Trial};
use crate::NoCore;
use crate::findings::shared_cores;
use crate::findings::thresholds::{DIFFUSE_SHARE, LACKING, LEAST_LACK_SHARE};
use crate::math::statistics::mean;
use crate::measure::main_thread::{CoreTime, MainThread, PARTS};
use crate::rank_index::RankIndex;

pub fn find(subject: &Subject, observed: &Observations) -> Vec<Trial> {
    let sampled =
        subject.seen.iter().filter_map(|&rank| Some((rank, subject.times[rank].main_thread.as_ref()?)));
    let sampled: Vec<(RankIndex, &MainThread)> = sampled.collect();
    match pinned(subject) {
        Some(trial) => vec![trial],
        None => unlike_the_others(subject, observed, &sampled)
            .into_iter()
            .chain(all_alike(subject, &sampled))
            .collect(),
    }
}

/// The agent and the system take a few percent of some core on any full node.
pub fn is_notable(subject: &Subject, suspect: &Suspect) -> bool {
    let least_share = if suspect.ranks.is_empty() { DIFFUSE_SHARE } else { LEAST_LACK_SHARE };
    !matches!(suspect.pattern, Pattern::NoCore(_)) || suspect.saving_ns >= subject.share_ns(least_share)
}

/// The share of a part's work that goes if the thread lacks a core for only `lack` of the time that it wants one.
fn avoidable(part: &CoreTime, lack: f64) -> f64 {
    let odds = |share: f64| share / (1.0 - share).max(f64::EPSILON);
    let unavoidable = (odds(lack) / odds(part.lack()).max(f64::EPSILON)).min(1.0);
    (1.0 - unavoidable) * part.work_runnable_ns as f64 / part.work_ns.max(1) as f64
}

/// Only the thread that sets a rank's pace counts, since nothing may be waiting for its helpers.
fn pinned(subject: &Subject) -> Option<Trial> {
    let (evidence, crowded) = shared_cores::find(subject.timeline, subject.ranks)?;
    let mut shares = vec![None; subject.ranks.len()];
    for &shared_cores::Crowded { rank, avoidable: part, main_waiting } in &crowded {
        let sampled = subject.times[rank].main_thread.as_ref();
        shares[rank] =
            Some(sampled.map_or([part * main_waiting; PARTS], |main| {
                main.parts.map(|it| part * avoidable(&it, 0.0))
            }));
    }
    let suspect =
        Suspect::new(Pattern::SharedCores(evidence), crowded.iter().map(|it| it.rank).collect(), Vec::new());
    Some(Trial { suspect, mend: Change::Cores(shares), remove: None })
}

fn unlike_the_others(
    subject: &Subject,
    observed: &Observations,
    sampled: &[(RankIndex, &MainThread)],
) -> Option<Trial> {
    // A rank that hardly wants a core says nothing about whether there are any.
    let median_lack = |times: Vec<CoreTime>, length_ns: i64| {
        let eager = times.iter().filter(|time| 8 * (time.on_cpu_ns + time.runnable_ns) >= length_ns);
        let mut lacks: Vec<f64> = eager.map(CoreTime::lack).collect();
        lacks.sort_by(f64::total_cmp);
        (lacks.len() > 1).then(|| lacks[(lacks.len() - 1) / 2])
    };
    let length_ns = subject.window.length_ns();
    let overall = median_lack(sampled.iter().map(|(_, main)| main.whole()).collect(), length_ns)?;
    let usual: [f64; PARTS] = std::array::from_fn(|part| {
        median_lack(sampled.iter().map(|(_, main)| main.parts[part]).collect(), length_ns / PARTS as i64)
            .unwrap_or(overall)
    });
    let (mut shares, mut lost) = (vec![None; subject.ranks.len()], Vec::new());
    for &(rank, main) in sampled.iter().filter(|&&(rank, _)| Some(rank) != observed.master) {
        let share = |part: usize| match main.parts[part].lack() >= usual[part] + LACKING {
            true => avoidable(&main.parts[part], usual[part]),
            false => 0.0,
        };
        let own: [f64; PARTS] = std::array::from_fn(share);
        let lost_ns: f64 = own.iter().zip(&main.parts).map(|(share, part)| share * part.work_ns as f64).sum();
        // A lack that moves between ranks is one that they all have.
        let others = CoreTime::sum(
            sampled.iter().filter(|(other, _)| *other != rank).take(64).flat_map(|(_, it)| &it.parts),
        );
        if lost_ns >= subject.share_ns(LEAST_LACK_SHARE) as f64
            && main.whole().lack() >= 2.0 * others.lack().min(mean(usual))
        {
            shares[rank] = Some(own);
            lost.push((rank, lost_ns));
        }
    }
    let late: Vec<RankIndex> = lost.iter().map(|&(rank, _)| rank).collect();
    let lost_ns = mean(lost.iter().map(|&(_, ns)| ns));
    let peers = observed.roles.iter().find(|role| late.first().is_some_and(|first| role.contains(first)))?;
    let others: Vec<RankIndex> =
        peers.iter().copied().filter(|rank| late.binary_search(rank).is_err()).collect();

    // Where ranks take tasks as they come free, the others did what these could not, and waited for nothing.
    let useful = |rank: &RankIndex| subject.times[*rank].useful_ns.unwrap_or(0) as f64;
    let may_share = observed.master.is_some() || late.iter().all(|&rank| subject.times[rank].uses_windows);
    let is_made_up = may_share
        && !others.is_empty()
        && (mean(late.iter().map(useful)) - mean(others.iter().map(useful))).abs() < lost_ns / 2.0;
    let mend = if is_made_up {
        // A rank that takes tasks is seldom idle, so a core that it lacks inside MPI is lost to the job too.
        let lacked =
            CoreTime::sum(sampled.iter().filter(|it| late.contains(&it.0)).flat_map(|it| &it.1.parts));
        let all_ns = lost_ns * lacked.runnable_ns as f64 / lacked.work_runnable_ns.max(1) as f64;
        let even_ns = mean(peers.iter().map(useful)) - all_ns * late.len() as f64 / peers.len() as f64;
        Change::scale(
            subject,
            peers.iter().map(|rank| (*rank, even_ns / useful(rank).max(1.0))),
            subject.window.start,
        )
    } else {
        Change::Cores(shares)
    };
    let evidence = NoCore { usual_lack: Some(mean(usual)), is_made_up, ..evidence(subject, &late) };
    Some(Trial { suspect: Suspect::new(Pattern::NoCore(evidence), late, others), mend, remove: None })
}

fn all_alike(subject: &Subject, sampled: &[(RankIndex, &MainThread)]) -> Option<Trial> {
    let evidence = evidence(subject, &Vec::from_iter(sampled.iter().map(|&(rank, _)| rank)));
    let mut shares = vec![None; subject.ranks.len()];
    sampled
        .iter()
        .for_each(|&(rank, main)| shares[rank] = Some(main.parts.map(|part| avoidable(&part, 0.0))));
    let is_large = evidence.lost_ns >= subject.share_ns(DIFFUSE_SHARE);
    let suspect =
        Suspect { recurs: false, ..Suspect::new(Pattern::NoCore(evidence), Vec::new(), Vec::new()) };
    is_large.then_some(Trial { suspect, mend: Change::Cores(shares), remove: None })
}

fn evidence(subject: &Subject, ranks: &[RankIndex]) -> NoCore {
    let times = CoreTime::sum(
        ranks.iter().filter_map(|&rank| subject.times[rank].main_thread.as_ref()).flat_map(|it| &it.parts),
    );
    let first = ranks.first().map(|&rank| &subject.ranks[rank]);
    let placement = first.and_then(|rank| subject.timeline.placement(rank));
    let neighbours = subject.ranks.iter().filter(|rank| first.is_some_and(|first| first.node == rank.node));
    NoCore {
        lost_ns: times.work_runnable_ns / ranks.len().max(1) as i64,
        lack: times.lack(),
        usual_lack: None,
        is_made_up: false,
        pinned_to: placement.filter(|it| it.cpus.0.len() < it.node_cpus as usize).map(|it| it.cpus.clone()),
        node_cpus: placement.map(|it| it.node_cpus as usize),
        node_threads: neighbours
            .map(|rank| crate::measure::placement::busy_threads(subject.timeline, rank).count())
            .sum(),
    }
}
