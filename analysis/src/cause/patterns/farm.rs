//! Workers whose master gives each task to whoever is free. A slow one does fewer tasks, so nobody's total stands
//! out. One that draws a long task last has no more to do than its share, until then.

use super::super::{Observations, Subject};
use super::change::Change;
use super::{Pattern, Suspect, Trial, least_ns};
use crate::LongTask;
use crate::findings::thresholds::{HANDED_OUT, LEAST_TASKS, LONG_TASK, SLOW_WORKER, SLOW_WORKER_T_SCORE};
use crate::graph::ActivityId;
use crate::math::statistics::mean;
use crate::rank_index::RankIndex;

/// `None` unless tasks were handed out as workers came free. Their totals then say nothing more.
pub fn find(subject: &Subject, observed: &Observations) -> Option<Vec<Trial>> {
    let workers = subject.others(&[observed.master?]);
    let efforts = || workers.iter().flat_map(|&rank| &observed.work.efforts[rank]);
    let (&task, _) = efforts()
        .filter(|(id, _)| subject.graph.activities.get(**id).is_work())
        .max_by_key(|(id, it)| (it.time_ns, **id))?;
    if let Some(trial) = long_task(subject, observed, &workers, task) {
        return Some(vec![trial]);
    }
    let tasks = || workers.iter().map(|&rank| observed.work.effort(rank, task));
    let (fewest, most) = (tasks().map(|it| it.count).min()?, tasks().map(|it| it.count).max()?);
    let is_even =
        tasks().map(|it| it.time_ns).max()? as f64 <= HANDED_OUT * mean(tasks().map(|it| it.time_ns as f64));
    (is_even && fewest > 0 && most - fewest > 1)
        .then(|| Vec::from_iter(slow_workers(subject, observed, &workers, task)))
}

fn long_task(
    subject: &Subject,
    observed: &Observations,
    workers: &[RankIndex],
    task: ActivityId,
) -> Option<Trial> {
    let effort = |rank: RankIndex| observed.work.effort(rank, task);
    let late = workers.iter().copied().max_by_key(|&rank| effort(rank).time_ns)?;
    let (own, others) = (effort(late), Vec::from_iter(workers.iter().copied().filter(|&rank| rank != late)));
    let (all_ns, count) = workers
        .iter()
        .fold((0, 0), |(ns, count), &rank| (ns + effort(rank).time_ns, count + effort(rank).count));
    let usual_ns = (all_ns - own.longest_ns) / i64::from(count.checked_sub(1).filter(|&it| it > 0)?);
    // Had it come first, the other tasks would have gone round it.
    let excess_ns = own.time_ns - own.longest_ns.max(all_ns / workers.len() as i64);
    let was_no_later = (own.time_ns - own.longest_ns) as f64
        <= HANDED_OUT * mean(others.iter().map(|&rank| effort(rank).time_ns as f64));
    let came_late = 2 * subject.window.passed(own.longest_began) >= own.time_ns - own.longest_ns;
    if own.longest_ns < LONG_TASK * usual_ns || !was_no_later || !came_late || excess_ns < least_ns(subject) {
        return None;
    }
    let factor = 1.0 - excess_ns as f64 / own.longest_ns as f64;
    let usual_total_ns = subject.mean_ns(observed.work, &others, &[task]);
    let long = LongTask {
        task_ns: own.longest_ns,
        usual_ns,
        tasks: count,
        idle_ns: own.time_ns - usual_total_ns as i64,
        path: None,
    };
    // A task that is long even without its rank's waits for a core is no hiccup, and will be long in the next run too.
    let lacked_ns = subject.times[late].main_thread.as_ref().map(|it| it.whole().work_runnable_ns);
    let recurs = lacked_ns.is_some_and(|ns| own.longest_ns - ns >= LONG_TASK * usual_ns);
    let suspect = Suspect::new(Pattern::LongTask(long), vec![late], others);
    Some(Trial {
        suspect: Suspect {
            activities: vec![task],
            late_ns: own.time_ns as f64,
            usual_ns: usual_total_ns,
            recurs,
            ..suspect
        },
        mend: Change::scale(subject, [(late, factor)], own.longest_began),
        remove: None,
    })
}

fn slow_workers(
    subject: &Subject,
    observed: &Observations,
    workers: &[RankIndex],
    task: ActivityId,
) -> Option<Trial> {
    let effort = |rank: RankIndex| observed.work.effort(rank, task);
    let each_ns = |rank: RankIndex| effort(rank).time_ns as f64 / f64::from(effort(rank).count);
    let mut sorted: Vec<f64> = workers.iter().map(|&rank| each_ns(rank)).collect();
    sorted.sort_by(f64::total_cmp);
    let usual_ns = sorted[(sorted.len() - 1) / 2].max(1.0);
    // Tasks may differ by themselves, so it must be slow by more than their scatter explains.
    let is_slow = |&rank: &RankIndex| {
        let (count, variance) = (f64::from(effort(rank).count), effort(rank).variance());
        let t_score = (each_ns(rank) - usual_ns) / (variance / count).sqrt().max(1.0);
        each_ns(rank) >= SLOW_WORKER * usual_ns
            && effort(rank).count >= LEAST_TASKS
            && t_score >= SLOW_WORKER_T_SCORE
    };
    let (slow, others): (Vec<RankIndex>, Vec<RankIndex>) = workers.iter().partition(|rank| is_slow(rank));
    let instances = effort(*slow.first()?).count;
    let late_ns = subject.mean_ns(observed.work, &slow, &[task]);
    let usual_total_ns = mean(slow.iter().map(|&rank| usual_ns * f64::from(effort(rank).count)));
    // A replay keeps each task where it was, so the time that they lose is taken from all workers' tasks.
    let lost = (late_ns - usual_total_ns) * slow.len() as f64 / workers.len() as f64;
    let factor = 1.0 - lost / subject.mean_ns(observed.work, workers, &[task]);
    let suspect = Suspect::new(Pattern::SlowWorker, slow, others);
    Some(Trial {
        suspect: Suspect { activities: vec![task], late_ns, usual_ns: usual_total_ns, instances, ..suspect },
        mend: Change::scale(subject, workers.iter().map(|&rank| (rank, factor)), subject.window.start),
        remove: None,
    })
}
