//! A slow worker whose master gives each task to whoever is free. It does fewer tasks, so nobody's
//! total stands out, and a replay, which keeps each task where it was, would show no gain.

use super::super::{Observations, Subject};
use super::table::{SLICES, Table};
use super::{Pattern, Suspect};
use crate::findings::thresholds::{HANDED_OUT, SLOW_WORKER, SLOW_WORKER_T_SCORE};
use crate::math::statistics::{mean, median, t_score};
use crate::rank_index::RankIndex;

/// Marks the column of the tasks, if workers have different numbers of them.
pub fn find(
    subject: &Subject,
    observed: &Observations,
    table: &Table,
    is_taken: &mut [bool],
) -> Option<Suspect> {
    let (master, workers) = (table.master?, &table.workers);
    let index = table
        .columns
        .iter()
        .position(|it| it.counts[master] == 0 && workers.iter().all(|&rank| it.counts[rank] > 0))?;
    let tasks = Some(&table.columns[index]).filter(|it| it.in_step.is_none())?;
    // If the totals differ, the tasks were not handed out as workers came free.
    let most_ns = workers.iter().map(|&rank| tasks.totals[rank]).max()? as f64;
    is_taken[index] = most_ns <= HANDED_OUT * tasks.mean_ns(workers);
    let tasks = Some(tasks).filter(|_| is_taken[index])?;

    let each_ns = |rank: RankIndex| tasks.totals[rank] as f64 / f64::from(tasks.counts[rank]);
    let mut sorted: Vec<f64> = workers.iter().map(|&rank| each_ns(rank)).collect();
    sorted.sort_by(f64::total_cmp);
    let usual_ns = sorted[(sorted.len() - 1) / 2].max(1.0);
    // Tasks may differ by themselves, so it must be slow throughout.
    let is_slow = |&rank: &RankIndex| {
        let count = tasks.bins.min(SLICES);
        let scale = count as f64 / f64::from(tasks.counts[rank]);
        let excesses: Vec<f64> = tasks.slices(rank, count).map(|ns| ns * scale - usual_ns).collect();
        each_ns(rank) >= SLOW_WORKER * usual_ns && count >= 4 && t_score(&excesses) >= SLOW_WORKER_T_SCORE
    };
    let (slow, others): (Vec<RankIndex>, Vec<RankIndex>) = workers.iter().partition(|rank| is_slow(rank));
    let instances = median(slow.iter().map(|&rank| tasks.counts[rank].into()))? as u32;
    let usual_total = mean(slow.iter().map(|&rank| usual_ns * f64::from(tasks.counts[rank])));
    let part = tasks.part(observed, &slow, tasks.mean_ns(&slow), usual_total);
    // The time that they lose would be spent on other workers' tasks.
    let saving_ns = ((part.late_ns - part.usual_ns) * slow.len() as f64 / workers.len() as f64) as i64;
    let saving_ns = saving_ns.min(subject.window.length_ns());
    let suspect = Suspect::new(Pattern::SlowWorker, slow, others, vec![part], instances);
    Some(Suspect { saving_ns, saving_if_removed_ns: saving_ns, ..suspect })
}
