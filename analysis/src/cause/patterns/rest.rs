//! The waiting that no rank's total explains. Either lateness moves between the ranks, which evening out each
//! instance would mend, or they depend on each other in a chain, which no balance would.

use anyhow::Result;

use super::super::causes::foremost;
use super::super::{Observations, Subject};
use super::alone::others_blocked;
use super::change::Change;
use super::column::{Column, Layout};
use super::levelling::Levelling;
use super::price::Fix;
use super::table::Table;
use super::{Pattern, Suspect, least_ns};
use crate::findings::thresholds::{ALONE, DIFFUSE_SHARE, HARDLY_ANY, NOTABLE_REST, REGULAR};
use crate::graph::{Activity, ActivityId};
use crate::math::statistics::mean;
use crate::rank_index::RankIndex;

/// For each role, the change that evens out all of its work, and the one that cuts it to the median.
pub struct Rest {
    even: Vec<Change>,
    cut: Vec<Change>,
}

impl Rest {
    /// `None` if some rank hardly waits, since such waiting falls on all.
    pub fn new(subject: &Subject, observed: &Observations, roles: &[Table]) -> Option<Rest> {
        let workers = subject.others(observed.master.as_slice());
        workers
            .iter()
            .map(|&rank| observed.states.waited_ns(rank))
            .min()
            .filter(|&ns| ns >= least_ns(subject))?;
        let all = |table: &Table| Vec::from_iter(0..table.columns.len());
        let even = |table: (usize, &Table)| Change::Level(Levelling::even(table, &all(table.1)));
        let cut = |table: (usize, &Table)| {
            Change::Level(Levelling::cut(table, &all(table.1), (&table.1.members, &table.1.members), false))
        };
        let roles = || roles.iter().enumerate();
        (workers.len() > 1)
            .then(|| Rest { even: roles().map(even).collect(), cut: roles().map(cut).collect() })
    }

    pub fn fixes(&self) -> [Fix<'_>; 3] {
        [Fix::of(&self.even), Fix::of(&self.cut), Fix { is_unchained: true, ..Fix::of(&self.even) }]
    }

    /// `found` are the other findings, and the savings are those of [`Rest::fixes`].
    pub fn name(
        &self,
        subject: &Subject,
        observed: &Observations,
        roles: &[Table],
        found: &[Suspect],
        [even_ns, cut_ns, unchained_ns]: [i64; 3],
    ) -> Result<Vec<Suspect>> {
        let sum = |saving: fn(&Suspect) -> i64| {
            found.iter().filter(|it| !it.ranks.is_empty()).map(saving).sum::<i64>()
        };
        let saving_ns = even_ns - sum(|it| it.saving_ns);
        let saving_if_removed_ns = (cut_ns - sum(|it| it.saving_if_removed_ns)).max(saving_ns);
        let moving =
            moving(observed, roles, found).map(|it| Suspect { saving_ns, saving_if_removed_ns, ..it });
        let moving =
            moving.map(|it| if it.recurs { Suspect { saving_if_removed_ns: saving_ns, ..it } } else { it });
        // Waits of less than a time slice come and go on any machine.
        let caused_ns: i64 = subject.seen.iter().map(|&rank| observed.costs.of_rank(rank)).sum();
        let is_distinct = 2 * observed.costs.in_long_waits_ns > caused_ns;
        let is_large = |it: &Suspect| it.saving_ns >= subject.share_ns(DIFFUSE_SHARE);
        let moving = moving.filter(|it| it.matters(subject) && (is_distinct || is_large(it)));

        let chain_ns = unchained_ns - even_ns.max(sum(|it| it.saving_ns));
        let is_chain =
            observed.master.is_none() && chain_ns >= subject.share_ns(DIFFUSE_SHARE).max(least_ns(subject));
        let chain = if is_chain { chain(subject, observed, roles)? } else { None };
        let chain = chain.map(|it| Suspect { saving_ns: chain_ns, saving_if_removed_ns: chain_ns, ..it });
        // Lateness that moves is one finding, whether or not the ranks meet often enough to even it out.
        let is_twin = |it: &Suspect| moving.is_some() && matches!(it.pattern, Pattern::Jitter);
        let chain = chain.filter(|it| !is_twin(it));
        Ok(moving.into_iter().chain(chain).collect())
    }
}

/// A turn that has calls of its own around it looks like a straggler's extra work, but its rank has no more in all.
pub fn join_turns(subject: &Subject, suspects: &mut Vec<Suspect>) {
    let useful_ns = |ranks: &[RankIndex]| {
        mean(ranks.iter().filter_map(|&rank| Some(subject.times[rank].useful_ns? as f64)))
    };
    let is_turn = |it: &Suspect| match it.pattern {
        Pattern::Turns => true,
        Pattern::Serial | Pattern::Straggler | Pattern::Episode => {
            (matches!(it.pattern, Pattern::Serial) || it.is_own_duty)
                && (useful_ns(&it.ranks) - useful_ns(&it.others)).abs() < NOTABLE_REST * it.excess_ns()
        }
        _ => false,
    };
    if suspects.iter().filter(|it| is_turn(it)).count() < 2 {
        return;
    }
    let mut all = Suspect::new(Pattern::Turns, Vec::new(), Vec::new());
    for turn in suspects.extract_if(.., |it| is_turn(it)) {
        all.ranks.extend(turn.ranks);
        all.activities.extend(turn.activities);
        all.instances = all.instances.max(turn.instances);
        all.usual_ns = all.usual_ns.max(turn.late_ns);
        all.saving_ns += turn.saving_ns;
    }
    all.ranks.sort_unstable();
    all.ranks.dedup();
    all.activities.sort_unstable();
    all.activities.dedup();
    suspects.push(Suspect { saving_if_removed_ns: all.saving_ns, late_ns: all.usual_ns, ..all });
}

fn moving(observed: &Observations, roles: &[Table], found: &[Suspect]) -> Option<Suspect> {
    let caused = |ranks: &[RankIndex]| ranks.iter().map(|&rank| observed.costs.of_rank(rank)).sum::<i64>();
    let table = roles.iter().max_by_key(|table| caused(&table.members))?;
    let columns: Vec<&Column> =
        table.columns.iter().filter(|column| column.layout != Layout::Whole).collect();
    // What another finding is about is no part of this.
    let is_taken = |rank: RankIndex, column: &Column| {
        let is_theirs = |it: &Suspect| {
            it.ranks.binary_search(&rank).is_ok() && it.activities.contains(&column.activities[0])
        };
        found.iter().any(is_theirs) && table.members.len() > 2
    };
    let of_rank =
        |rank: RankIndex| columns.iter().filter(|it| !is_taken(rank, it)).map(|it| it.caused[rank]).sum();
    let late = foremost(table.members.iter().map(|&rank| (rank, of_rank(rank))));
    let lead = columns.iter().max_by_key(|column| column.caused_ns(&late)).filter(|_| late.len() > 1)?;

    let (slowest_ns, mean_ns) = lead.slowest_and_mean_ns(&table.members);
    let count = table.members.len() as f64;
    let others_ns = (mean_ns * count - slowest_ns) / (count - 1.0);
    let is_only_work = 2 * lead.most_ns(&late) > columns.iter().map(|column| column.most_ns(&late)).sum();
    let takes_turns = others_ns < HARDLY_ANY * slowest_ns && (is_only_work || lead.layout != Layout::Pooled);
    let mut suspect =
        Suspect::new(if takes_turns { Pattern::Turns } else { Pattern::Jitter }, late, Vec::new());
    for column in &columns {
        let (slowest_ns, mean_ns) = column.slowest_and_mean_ns(&table.members);
        suspect.activities.extend(&column.activities);
        (suspect.late_ns, suspect.usual_ns) = (suspect.late_ns + slowest_ns, suspect.usual_ns + mean_ns);
    }
    Some(Suspect { instances: lead.counts[suspect.ranks[0]], recurs: takes_turns, ..suspect })
}

/// `None` if the ranks mostly wait for each other's transfers.
fn chain(subject: &Subject, observed: &Observations, roles: &[Table]) -> Result<Option<Suspect>> {
    let all = || {
        subject
            .seen
            .iter()
            .flat_map(|&rank| observed.costs.caused[rank].iter().map(move |(&id, &ns)| (ns, rank, id)))
    };
    let by_work = || all().filter(|&(_, _, id)| subject.graph.activities.get(id).is_work());
    let is_by_work = 2 * by_work().map(|(ns, ..)| ns).sum::<i64>() > all().map(|(ns, ..)| ns).sum();
    let Some((_, rank, activity)) = by_work().max().filter(|_| is_by_work) else { return Ok(None) };

    let effort = observed.work.effort(rank, activity);
    let is_in_step = |table: &Table| {
        let column = table.column_of[activity.0 as usize].map(|index| &table.columns[index as usize]);
        column.is_some_and(|column| matches!(column.layout, Layout::InStep(_)))
    };
    let is_regular = roles.iter().any(is_in_step)
        || effort.longest_ns <= REGULAR * effort.time_ns / i64::from(effort.count.max(1));
    let late = foremost(subject.seen.iter().map(|&rank| (rank, observed.costs.of_rank(rank))));
    let is_in_turn = !observed.has_stages && is_one_at_a_time(subject, observed)?;
    let mut suspect = match (is_in_turn, is_regular || observed.has_stages) {
        (true, _) => Suspect::new(Pattern::Turns, subject.seen.clone(), Vec::new()),
        (false, true) => Suspect::new(Pattern::Pipeline, Vec::new(), subject.seen.clone()),
        (false, false) => Suspect::new(Pattern::Jitter, late, Vec::new()),
    };
    let mut activities: Vec<ActivityId> = by_work().map(|(.., id)| id).collect();
    activities.sort_unstable();
    activities.dedup();
    suspect.usual_ns = subject.mean_ns(observed.work, &subject.seen, &activities);
    Ok(Some(Suspect { late_ns: suspect.usual_ns, activities, instances: effort.count, ..suspect }))
}

/// Whether the rank at the far end of the chain works alone once it is let go. In a pipeline, the others work on.
fn is_one_at_a_time(subject: &Subject, observed: &Observations) -> Result<bool> {
    let waits = |&rank: &RankIndex| {
        observed.states.waited_ns(rank) / 4 + observed.states.of_rank(rank).late_sender_ns
    };
    let Some(last) = subject.seen.iter().copied().max_by_key(waits) else { return Ok(false) };
    let code = || {
        observed.work.efforts[last].iter().filter_map(|(&id, effort)| {
            match subject.graph.activities.get(id) {
                Activity::Code { after, before, .. } => Some((id, after, before, effort.wait_after_ns)),
                _ => None,
            }
        })
    };
    let Some((_, _, call, _)) = code().max_by_key(|&(id, .., wait_ns)| (wait_ns, id)) else {
        return Ok(false);
    };
    // Its turn follows the call that lets it go, or else shows by the waiting that it causes.
    let least_ns = HARDLY_ANY * observed.states.waited_ns(last) as f64;
    let turn =
        code().filter(|&(id, after, ..)| after == call || observed.costs.of(last, id) as f64 > least_ns);
    Ok(others_blocked(subject, last, &Vec::from_iter(turn.map(|(id, ..)| id)))? >= ALONE)
}
