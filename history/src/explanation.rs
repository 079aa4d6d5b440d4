//! What lies behind a point's verdict: what changed, since which commit, and where.

use anyhow::Result;

use crate::point::Source;
use crate::statistics::{Doubt, Verdict, median};
use crate::{
    Circumstance, Difference, History, Measure, Night, PointAssessment, Since, Step, StoredRun, Summary,
    slow_node,
};

/// The most runs on each side whose profiles are compared.
const MAX_COMPARED: usize = 15;

/// Gives a point whose measures are judged its verdict, and all that explains it. `nights` ends with tonight.
pub fn explain(history: &History, nights: &[Night], point: &mut PointAssessment) -> Result<()> {
    blame_node(point);
    let Some(measure) = point.deciding().cloned() else {
        point.run = point.tonight.iter().find_map(|run| run.path.clone());
        if point.runs_completed > 0 {
            point.verdict = Verdict::Inconclusive;
        }
        return Ok(());
    };
    point.verdict = measure.judgement.verdict;
    point.run = typical(&measure, point.judged_runs());
    match point.verdict {
        _ if measure.judgement.doubt.is_some() => {}
        Verdict::Regressed | Verdict::Improved => explain_change(history, nights, point, &measure)?,
        // A figure that has vanished must not pass for one that is fine.
        _ if !point.unmeasured.is_empty() => point.verdict = Verdict::Inconclusive,
        _ => {}
    }
    Ok(())
}

/// Runs that disagree are no longer a doubt once a node tells them apart.
fn blame_node(point: &mut PointAssessment) {
    for at in 0..point.measures.iter().take_while(|it| it.source != Source::PeakMemory).count() {
        let (measure, judgement) = (&point.measures[at], &point.measures[at].judgement);
        let shift = judgement.effect.map_or(0.0, |it| it.change.ln_1p() * measure.better.sign());
        let is_worse =
            judgement.verdict == Verdict::Regressed || judgement.doubt == Some(Doubt::RunsDisagree);
        if !is_worse || shift <= 0.0 {
            continue;
        }
        if let Some(node) = slow_node::of_point(&point.placed(measure), shift, judgement.repeat_noise) {
            point.slow_node = Some(node);
            let judgement = &mut point.measures[at].judgement;
            (judgement.verdict, judgement.doubt) = (Verdict::Regressed, None);
        }
    }
}

fn explain_change(
    history: &History,
    nights: &[Night],
    point: &mut PointAssessment,
    measure: &Measure,
) -> Result<()> {
    let judgement = &measure.judgement;
    let (Some(&first), Some(&latest), Some(tonight)) =
        (judgement.change_points.first(), judgement.change_points.last(), nights.last())
    else {
        return Ok(());
    };
    let mut runs = history.runs(point.id, tonight.number)?;
    runs.retain(|run| measure.source.value(run).is_some() && !judgement.spikes.contains(&run.night));
    let last_of = |wanted: &dyn Fn(u32) -> bool| -> Vec<&StoredRun> {
        runs.iter().rev().filter(|run| wanted(run.night)).take(MAX_COMPARED).collect()
    };
    let summaries =
        |runs: &[&StoredRun]| runs.iter().map(|run| history.summary(run)).collect::<Result<Vec<Summary>>>();
    let night = |number: u32| nights.iter().find(|it| it.number == number).unwrap_or(tonight);
    let night_before =
        |number: u32| runs.iter().rev().map(|run| run.night).find(|&it| it < number).unwrap_or(number);
    let since = |number: u32| {
        let (first, previous) = (night(number), night(night_before(number)));
        Since {
            night: number,
            date: first.date().into(),
            commit: first.commit.clone(),
            previous_night: previous.number,
            previous_commit: previous.commit.clone(),
        }
    };

    let before = last_of(&|night| judgement.baseline_nights.binary_search(&night).is_ok());
    let after = last_of(&|night| night >= latest);
    let (is_worse, after_summaries) = (point.verdict == Verdict::Regressed, summaries(&after)?);
    let mut difference = Difference::between(&summaries(&before)?, &after_summaries, is_worse);
    if before.first().zip(after.first()).is_some_and(|(old, new)| old.definition != new.definition) {
        difference.circumstances.push(Circumstance::JobFileEdited);
    }
    // It may be the machine's doing, or a larger regression of which a part was undone.
    let spike = judgement.spikes.iter().find(|&&spike| (night_before(first)..first).contains(&spike));
    let has_new_code = |spike: &&u32| night(**spike).commit != night(night_before(first)).commit;
    difference
        .circumstances
        .extend(spike.filter(has_new_code).map(|&spike| Circumstance::SpikeBefore(spike)));
    if is_worse && point.slow_node.is_none() {
        let is_baseline = |run: &&StoredRun| judgement.baseline_nights.binary_search(&run.night).is_ok();
        let slow: Vec<&StoredRun> = runs.iter().filter(|run| run.night >= first).collect();
        difference.circumstances.extend(untried_nodes(&slow, runs.iter().filter(is_baseline)));
    }
    // A second change must not hide behind one that everybody knows of.
    if latest != first {
        let previous = judgement.change_points[judgement.change_points.len() - 2];
        let between = last_of(&|night| (previous..latest).contains(&night));
        let level = |runs: &[&StoredRun]| median(runs.iter().filter_map(|run| measure.source.value(run)));
        let change = level(&after).zip(level(&between)).map_or(0.0, |(now, then)| now / then - 1.0);
        let is_worse = change * measure.better.sign() > 0.0;
        let cause = Difference::between(&summaries(&between)?, &after_summaries, is_worse).cause;
        point.latest_step = Some(Step { since: since(latest), change, cause });
    }
    point.since = Some(since(first));
    point.baseline_run = typical(measure, before.iter().copied().filter(|run| run.night == before[0].night));
    point.difference = Some(difference);
    Ok(())
}

/// Slurm tends to give a night's runs the same nodes. Then no fast run is left to tell a slow node from slow code.
fn untried_nodes<'a>(
    slow: &[&StoredRun],
    baseline: impl Iterator<Item = &'a StoredRun>,
) -> Option<Circumstance> {
    let mut nodes = slow.first()?.summary.nodes.clone();
    nodes.retain(|node| slow.iter().all(|run| run.summary.nodes.contains(node)));
    baseline.for_each(|run| nodes.retain(|node| !run.summary.nodes.contains(node)));
    (!nodes.is_empty()).then_some(Circumstance::UntriedNodes(nodes))
}

/// The directory of the run with the median value.
fn typical<'a>(measure: &Measure, runs: impl Iterator<Item = &'a StoredRun>) -> Option<String> {
    let mut runs: Vec<(f64, &StoredRun)> =
        runs.filter_map(|run| Some((measure.source.value(run)?, run))).collect();
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs.get(runs.len() / 2)?.1.path.clone()
}
