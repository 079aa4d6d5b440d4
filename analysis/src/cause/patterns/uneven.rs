//! Ranks that have more to do than the others: stragglers, slow nodes, serial sections and uneven
//! decompositions.

use std::collections::BTreeSet;

use anyhow::Result;

use super::super::{Observations, Subject};
use super::alone::others_blocked;
use super::change::Change;
use super::column::{Column, Layout};
use super::levelling::Levelling;
use super::table::Table;
use super::{Pattern, Suspect, Trial, least_ns};
use crate::findings::thresholds::{
    ALONE, CORE_SPEEDS, DOMINANT, HARDLY_ANY, LEAST_SLICES, MORE_OFTEN, MOST_LEADS, MOST_NODE_SLOWDOWN,
    STEADY_F, STEADY_T,
};
use crate::graph::{Activity, ActivityId, Landmark};
use crate::math::statistics::{f_score, mean, median, t_score};
use crate::rank_index::RankIndex;

/// The most trials within a role.
const MOST_TRIALS: usize = 4;

/// Ranks split into the late and the rest, each in order.
struct Split {
    late: Vec<RankIndex>,
    rest: Vec<RankIndex>,
    /// Whether the late ones are few, and far from the rest compared with how those differ.
    stands_out: bool,
}

impl Split {
    fn of(members: &[RankIndex], time: impl Fn(RankIndex) -> i64) -> Option<Split> {
        let mut ranks: Vec<(i64, RankIndex)> = members.iter().map(|&rank| (time(rank), rank)).collect();
        ranks.sort_unstable_by(|a, b| b.cmp(a));
        let (most, overall) = (ranks.first()?.0 as f64, mean(ranks.iter().map(|it| it.0 as f64)));
        let above = |share: f64| ranks.partition_point(|it| it.0 as f64 > overall + share * (most - overall));
        let (few, count) = (above(0.5), ranks.len());
        let median = ranks.get(few + (count - few) / 2).filter(|_| few > 0)?.0;
        let stands_out = few <= (count / 4).clamp(1, (count / 32).max(8))
            && 3 * (ranks[few].0 - median) <= ranks[few - 1].0 - median;
        let (late, rest) = ranks.split_at(if stands_out { few } else { above(0.25) });
        let [late, rest] =
            [late, rest].map(|ranks| Vec::from_iter(ranks.iter().map(|it| it.1).collect::<BTreeSet<_>>()));
        Some(Split { late, rest, stands_out })
    }
}

/// The ranks of one role that have more of its work than the others. The table comes with its number.
pub fn within(
    subject: &Subject,
    observed: &Observations,
    (number, table): (usize, &Table),
) -> Result<Vec<Trial>> {
    let members = &table.members;
    // An excess leads a search only as far as somebody waited for it. A rank that is hidden behind a
    // later one causes no waiting, but hardly waits either.
    let weight = |column: &Column| {
        let (mean_ns, most_ns) = (column.mean_ns(members) as i64, column.most_ns(members));
        let above = members.iter().filter(|&&rank| column.totals[rank] > mean_ns);
        let caused_ns: i64 = above.map(|&rank| column.caused[rank]).sum();
        let is_just_in_time = |&rank: &RankIndex| {
            column.totals[rank] == most_ns && 2 * observed.states.waited_ns(rank) < most_ns - mean_ns
        };
        caused_ns.max(members.iter().any(is_just_in_time).into()).min(most_ns - mean_ns)
    };
    let mut leads: Vec<(i64, usize)> =
        table.columns.iter().map(weight).zip(0..).filter(|it| it.0 > 0).collect();
    leads.sort_unstable_by_key(|&(weight, index)| (std::cmp::Reverse(weight), index));

    let (mut trials, mut is_used, mut searches) = (Vec::new(), vec![false; table.columns.len()], 0);
    for (_, lead) in leads {
        if is_used[lead] || trials.len() == MOST_TRIALS || searches == MOST_LEADS {
            continue;
        }
        searches += 1;
        let Some(first) = Split::of(members, |rank| table.columns[lead].totals[rank]) else { continue };
        let is_theirs = |&index: &usize| !is_used[index] && belongs(&table.columns[index], members, &first);
        let mut columns: Vec<usize> = (0..table.columns.len()).filter(is_theirs).collect();
        columns.sort_by_key(|&index| index != lead);
        let total = |rank: RankIndex| columns.iter().map(|&index| table.columns[index].totals[rank]).sum();
        let Some(split) = Split::of(members, total) else { continue };
        let is_everybody = !split.stands_out;
        let Some(suspect) = judge(subject, observed, table, &columns, split)? else { continue };
        columns.iter().for_each(|&index| is_used[index] = true);
        let is_everybody = is_everybody && !matches!(suspect.pattern, Pattern::SlowNode);
        let mut trial = trial((number, table), &columns, suspect, is_everybody);
        // A stage's ranks have the same layers, so one that is slower has no work to hand to the others.
        if observed.has_stages && !is_everybody {
            trial.mend = trial.remove.take().unwrap_or(trial.mend);
        }
        trials.push(trial);
    }
    Ok(trials)
}

/// The role that has most to do for each of its ranks, beside all the others.
pub fn between(
    subject: &Subject,
    observed: &Observations,
    (number, table): (usize, &Table),
) -> Result<Option<Trial>> {
    let mean_ns =
        |ranks: &[RankIndex]| table.columns.iter().map(|column| column.mean_ns(ranks)).sum::<f64>() as i64;
    // One slow rank does not make its stage long.
    let usual_ns = |role: &[RankIndex]| {
        let mut each = Vec::from_iter(role.chunks(1).map(mean_ns));
        each.sort_unstable();
        if observed.has_stages { each[(each.len() - 1) / 2] } else { mean_ns(role) }
    };
    let Some(late) = observed.roles.iter().max_by_key(|role| usual_ns(role)).cloned() else {
        return Ok(None);
    };
    let others_ns =
        mean(observed.roles.iter().filter(|role| **role != late).map(|role| usual_ns(role) as f64));
    if observed.has_stages && (usual_ns(&late) as f64) < (1.0 + CORE_SPEEDS) * others_ns {
        return Ok(None);
    }
    let rest: Vec<RankIndex> =
        table.members.iter().copied().filter(|rank| late.binary_search(rank).is_err()).collect();
    let mut columns = Vec::from_iter(0..table.columns.len());
    columns.sort_by_key(|&index| -table.columns[index].caused_ns(&late));
    let suspect = judge(subject, observed, table, &columns, Split { late, rest, stands_out: true })?;
    let suspect = suspect.map(|suspect| Suspect { pattern: Pattern::BetweenRoles, ..suspect });
    Ok(suspect.map(|suspect| trial((number, table), &columns, suspect, false)))
}

/// Two cores differ in speed by a few percent from run to run. Among so few ranks, nothing tells that from a fault.
pub fn is_within_core_speeds(subject: &Subject, suspect: &Suspect) -> bool {
    let useful_ns = |ranks: &[RankIndex]| {
        mean(ranks.iter().filter_map(|&rank| Some(subject.times[rank].useful_ns? as f64)))
    };
    let is_on_cpus =
        |&rank: &RankIndex| !subject.times[rank].has_gpu() && subject.times[rank].main_thread.is_some();
    suspect.is_uneven()
        && suspect.others.len() < 3
        && suspect.ranks.iter().all(is_on_cpus)
        && suspect.saving_ns < subject.share_ns(CORE_SPEEDS / 2.0)
        && useful_ns(&suspect.ranks) < (1.0 + CORE_SPEEDS) * useful_ns(&suspect.others)
}

fn trial(table: (usize, &Table), columns: &[usize], suspect: Suspect, is_everybody: bool) -> Trial {
    let cut = |is_shared| Levelling::cut(table, columns, (&suspect.ranks, &suspect.others), is_shared);
    let mend = Change::Level(if is_everybody { Levelling::even(table, columns) } else { cut(true) });
    Trial { mend, remove: Some(Change::Level(cut(false))), suspect }
}

/// Whether a column is part of the late ranks' excess. So is work that the others do in its place, for which
/// nobody waits: it makes the excess smaller.
fn belongs(column: &Column, members: &[RankIndex], split: &Split) -> bool {
    let (late_ns, usual_ns, most_ns) =
        (column.mean_ns(&split.late), column.mean_ns(&split.rest), column.most_ns(members));
    let is_theirs =
        column.most_ns(&split.late) == most_ns || 2.0 * (late_ns - usual_ns) >= most_ns as f64 - usual_ns;
    let surplus_ns = median(split.rest.iter().map(|&rank| column.totals[rank])).unwrap_or(0) as f64 - late_ns;
    is_theirs
        || 2.0 * surplus_ns >= usual_ns - late_ns
            && (column.caused_ns(&split.rest) as f64) < HARDLY_ANY * surplus_ns
}

/// The first of `columns` is the one that led to them. `None` if the excess is small, or is only the chance
/// remainder of lateness that moves between ranks.
fn judge(
    subject: &Subject,
    observed: &Observations,
    table: &Table,
    columns: &[usize],
    split: Split,
) -> Result<Option<Suspect>> {
    let Split { late, rest, stands_out } = split;
    let columns: Vec<&Column> = columns.iter().map(|&index| &table.columns[index]).collect();
    let Some(&lead) = columns.first() else { return Ok(None) };
    let mut suspect = Suspect {
        activities: columns.iter().flat_map(|column| &column.activities).copied().collect(),
        late_ns: columns.iter().map(|column| column.mean_ns(&late)).sum(),
        usual_ns: columns.iter().map(|column| column.mean_ns(&rest)).sum(),
        instances: late.iter().map(|&rank| lead.counts[rank]).max().unwrap_or(1),
        is_own_duty: lead.mean_ns(&rest) < HARDLY_ANY * lead.mean_ns(&late),
        ..Suspect::new(Pattern::Straggler, late, rest)
    };
    if suspect.excess_ns() < least_ns(subject) as f64 {
        return Ok(None);
    }

    let (late, rest) = (&suspect.ranks, &suspect.others);
    // A lead that comes too seldom to be tested cannot vouch for a larger excess that can be.
    let excess_ns = |column: &Column| (column.mean_ns(late) - column.mean_ns(rest)) as i64;
    let largest = columns.iter().copied().max_by_key(|column| excess_ns(column));
    let lead = largest.filter(|_| lead.slice_count() < LEAST_SLICES).unwrap_or(lead);
    let count = lead.slice_count();
    let is_like_lead = |it: &&&Column| {
        it.slice_count() >= count && (it.layout == Layout::Pooled) == (lead.layout == Layout::Pooled)
    };
    let slices = |&rank: &RankIndex| {
        let mut sums = vec![0.0; count];
        for column in columns.iter().filter(is_like_lead) {
            sums.iter_mut().zip(column.slices(rank, count)).for_each(|(sum, ns)| *sum += ns);
        }
        sums
    };
    let rows: Vec<Vec<f64>> = late.iter().chain(rest).map(slices).collect();
    let (late_rows, rest_rows) = rows.split_at(late.len());
    let at = |rows: &[Vec<f64>], slice: usize| mean(rows.iter().map(|row| row[slice]));
    let excesses: Vec<f64> = (0..count).map(|slice| at(late_rows, slice) - at(rest_rows, slice)).collect();
    let is_steady = match count < LEAST_SLICES {
        // In a program without a loop, everything happens once.
        true => observed.iterations.is_none() && table.columns[0].slice_count() < LEAST_SLICES,
        false if stands_out => t_score(&excesses) >= STEADY_T,
        false => f_score(&rows) >= STEADY_F,
    };
    if !is_steady && count >= LEAST_SLICES && !dominate(lead, late, &table.members) {
        return Ok(None);
    }

    // The early stages of a pipeline may run ahead and finish, which looks like a growing excess.
    let have_others_finished = count > 0 && at(rest_rows, count - 1) < HARDLY_ANY * at(rest_rows, 0);
    suspect.pattern = if is_serial(subject, observed, lead, &suspect)? {
        Pattern::Serial
    } else if let Some((first_ns, last_ns)) = growth(&excesses).filter(|_| !have_others_finished) {
        Pattern::Growing(first_ns, last_ns)
    } else if is_steady && is_slow_node(subject, table, late, rest) {
        Pattern::SlowNode
    } else if !stands_out {
        Pattern::Imbalance
    } else if is_steady || count < LEAST_SLICES {
        Pattern::Straggler
    } else {
        Pattern::Episode
    };
    suspect.recurs = is_steady;
    Ok(Some(suspect))
}

/// Whether nearly all the lateness in a column is that of these ranks.
fn dominate(column: &Column, late: &[RankIndex], members: &[RankIndex]) -> bool {
    let (slowest_ns, mean_ns) = column.slowest_and_mean_ns(members);
    column.mean_ns(late) - column.mean_ns(members) >= DOMINANT * (slowest_ns - mean_ns)
}

/// The excess in the first and last third, if it rises steadily from one to the other.
fn growth(excesses: &[f64]) -> Option<(i64, i64)> {
    let count = excesses.len();
    let third = |part: usize| {
        mean(excesses[part * count / 3..(part + 1) * count / 3].iter().copied()) * count as f64 / 3.0
    };
    let [first, middle, last] = [0, 1, 2].map(third);
    // A fault that sets in at once leaves hardly any slice between the start's level and the end's.
    let (low, high) = (mean(excesses.iter().take(count / 8 + 1).copied()), 3.0 * last / count as f64);
    let is_between = |ns: &&f64| (0.15..=0.8).contains(&((**ns - low) / (high - low)));
    let is_gradual = middle - first >= 0.2 * (last - first)
        && excesses.iter().filter(is_between).count() >= (count / 5).max(2);
    let steps: Vec<f64> =
        excesses.iter().zip(&excesses[count.div_ceil(2)..]).map(|(early, late)| late - early).collect();
    (count >= 6 && last >= 2.0 * first.max(0.0) && is_gradual && t_score(&steps) >= STEADY_T)
        .then_some((first.max(0.0) as i64, last as i64))
}

/// Whether one rank works while all the others wait, by the program's design.
fn is_serial(subject: &Subject, observed: &Observations, lead: &Column, suspect: &Suspect) -> Result<bool> {
    let &[rank] = &suspect.ranks[..] else { return Ok(false) };
    let awaited = lead.activities.iter().copied().max_by_key(|&id| (observed.costs.of(rank, id), id));
    let Some(activity) = awaited else { return Ok(false) };
    // A loop that goes round more often on one rank has stretches that only that rank sees.
    let count = |rank: RankIndex, id| f64::from(observed.work.effort(rank, id).count);
    let is_more_of_the_same = |&id: &ActivityId| {
        let usual = mean(suspect.others.iter().map(|&other| count(other, id)));
        usual > 0.0 && count(rank, id) >= MORE_OFTEN * usual && observed.costs.of(rank, id) > 0
    };
    if lead.activities.iter().any(is_more_of_the_same) {
        return Ok(false);
    }
    let is_rooted = |landmark| {
        let Landmark::Call { name, .. } = landmark else { return false };
        rankscope_trace::mpi_call::has_root(subject.timeline.string(name))
    };
    let is_roots_turn = match subject.graph.activities.get(activity) {
        Activity::Code { after, before, .. } => is_rooted(after) || is_rooted(before),
        _ => false,
    } && observed.traffic.partners[subject.world_rank(rank) as usize].is_root;
    // Ranks that have no data skip calls, and so seem to lack the code. Beside a serial part, they have a parallel one.
    let useful_ns = |rank: RankIndex| subject.times[rank].useful_ns.unwrap_or(0) as f64;
    let is_its_own = suspect.others.iter().all(|&other| observed.work.effort(other, activity).count == 0)
        && mean(suspect.others.iter().map(|&other| useful_ns(other))) >= HARDLY_ANY * useful_ns(rank);
    let [late_ns, usual_ns] =
        [&suspect.ranks, &suspect.others].map(|ranks| subject.mean_ns(observed.work, ranks, &[activity]));
    let may_be_alone = usual_ns < HARDLY_ANY * late_ns
        && 2.0 * late_ns >= suspect.excess_ns()
        && (is_roots_turn || is_its_own);
    Ok(may_be_alone && others_blocked(subject, rank, &[activity])? >= ALONE)
}

/// Whether the late ranks are all those of a few nodes, and are slower at everything. Where only one
/// part of the program takes them longer, they have been given more of it.
fn is_slow_node(subject: &Subject, table: &Table, late: &[RankIndex], rest: &[RankIndex]) -> bool {
    let nodes =
        |ranks: &[RankIndex]| ranks.iter().map(|&rank| &subject.ranks[rank].node).collect::<BTreeSet<_>>();
    let (slow, others) = (nodes(late), nodes(rest));
    let total = |ranks| table.columns.iter().map(|column| column.mean_ns(ranks)).sum::<f64>();
    let (usual_ns, ratio) = (total(rest), total(late) / total(rest));
    // What happens once, as a start does, may be bound by something else.
    let recurring = table.columns.iter().filter(|column| column.slice_count() >= LEAST_SLICES);
    let mut large = recurring.filter(|column| column.mean_ns(rest) >= HARDLY_ANY * usual_ns);
    slow.is_disjoint(&others)
        && late.len() >= 2 * slow.len()
        && slow.len() <= (others.len() / 3).max(1)
        && ratio <= MOST_NODE_SLOWDOWN
        && large.all(|column| column.mean_ns(late) / column.mean_ns(rest) - 1.0 >= (ratio - 1.0) / 3.0)
}
