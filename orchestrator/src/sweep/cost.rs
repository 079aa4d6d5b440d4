//! `--dry-run`: the points, and what they will cost.

use anyhow::Result;
use rankscope_history::History;
use rankscope_report::words::counted;
use rankscope_report::{Align, Table, printable};

use super::batches::Batch;
use super::folders::SweepDir;
use super::schedule::Schedule;
use crate::config::{Job, Sweep};

/// The text to print. Nothing is written or queued.
pub fn dry_run(sweep: &Sweep, schedule: &Schedule, dir: &SweepDir) -> Result<String> {
    let (history, settings) = (History::open(dir.path())?, &sweep.settings);
    let runs = f64::from(settings.repeats + settings.warmup);
    let numbers = ["nodes", "ranks", "runs", "time limit", "node-hours at most", "as last time"];
    let mut table =
        Table::new([("point", Align::Left)].into_iter().chain(numbers.map(|it| (it, Align::Right))));
    let (mut most, mut likely) = (Some(0.0), Some(0.0));
    for (point, job) in &sweep.points {
        let last = history.as_ref().map(|it| it.latest_cost(&sweep.name, point)).transpose()?.flatten();
        let limit = option(job, "time");
        let nodes = nodes(job).or(last.map(|it| it.1.ceil() as u32)).or((!schedule.on_slurm).then_some(1));
        // Slurm could give each rank a node of its own.
        let most_nodes = f64::from(nodes.or(ranks(job)).unwrap_or(1));
        let own_most = limit.and_then(hours).map(|hours| hours * most_nodes * runs);
        let own_likely = last.map(|(ns, nodes)| ns / 3.6e12 * nodes.max(1.0) * runs);
        most = most.zip(own_most).map(|(sum, own)| sum + own);
        likely = likely.zip(own_likely).map(|(sum, own)| sum + own);
        let cells = [
            nodes.map(|it| it.to_string()),
            ranks(job).map(|it| it.to_string()),
            Some(runs.to_string()),
            limit.map(String::from),
            own_most.map(figure),
            own_likely.map(figure),
        ];
        table.add([point.label()].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".into()))));
    }

    let size = schedule.array_size(settings.array_size);
    let place = match schedule.on_slurm {
        true => format!("in {}", counted(Batch::group(schedule, &schedule.order, size).len(), "job array")),
        false => "on this machine".into(),
    };
    let (points, all) = (counted(sweep.points.len(), "point"), counted(schedule.order.len(), "run"));
    let mut lines = vec![format!("{}: {points}, {all} {place}, {} at a time", sweep.name, schedule.parallel)];
    lines.extend(sweep.builds.iter().flat_map(|code| code.lines()).map(|line| format!("  build: {line}")));
    let head: String = lines.iter().map(|line| printable(line) + "\n").collect();
    let most = match most {
        Some(hours) => format!("At most {} node-hours, by the time limits.", figure(hours)),
        None => "The node-hours have no bound, since not every point has a `time` under `slurm`.".into(),
    };
    let likely =
        likely.map(|hours| format!(" About {}, if the runs take as long as last time.", figure(hours)));
    Ok(format!("{head}\n{}\n  {most}{}\n", table.render("  "), likely.unwrap_or_default()))
}

fn figure(hours: f64) -> String {
    format!("{hours:.*}", if hours < 0.1 { 4 } else { 2 })
}

fn option<'a>(job: &'a Job, name: &str) -> Option<&'a str> {
    job.slurm.iter().find(|option| option.name == name)?.value.as_deref().map(str::trim)
}

fn ranks(job: &Job) -> Option<u32> {
    let number = |name| option(job, name)?.parse::<u32>().ok();
    job.ranks.or(number("ntasks")).or_else(|| number("nodes")?.checked_mul(number("ntasks-per-node")?))
}

/// The most that the job asks for, if it says.
fn nodes(job: &Job) -> Option<u32> {
    let per_node = || option(job, "ntasks-per-node")?.parse::<u32>().ok().filter(|&it| it > 0);
    match option(job, "nodes") {
        Some(range) => range.rsplit(['-', ',']).next()?.parse().ok(),
        None if ranks(job) == Some(1) => Some(1),
        None => Some(ranks(job)?.div_ceil(per_node()?)),
    }
}

/// A time limit in any of Slurm's forms. Zero means that there is none.
fn hours(limit: &str) -> Option<f64> {
    let (days, clock) = limit.split_once('-').map_or((None, limit), |(days, clock)| (Some(days), clock));
    let number = |text: &str| text.parse::<u32>().ok().map(f64::from);
    let parts: Vec<f64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let first_unit = if days.is_some() || parts.len() == 3 { 1.0 } else { 1.0 / 60.0 };
    let within_day = parts.iter().rev().fold(0.0, |smaller, part| part + smaller / 60.0) * first_unit;
    Some(days.map_or(Some(0.0), number)? * 24.0 + within_day).filter(|&hours| hours > 0.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn time_limits_are_read_as_sbatch_reads_them() {
        let minutes = ["30", "30:30", "2:30:30", "1-2", "1-2:30", "1-2:30:30", "0", "UNLIMITED"]
            .map(|limit| super::hours(limit).map_or(0.0, |hours| (hours * 600.0).round() / 10.0));
        assert_eq!(minutes, [30.0, 30.5, 150.5, 1560.0, 1590.0, 1590.5, 0.0, 0.0]);
    }
}
