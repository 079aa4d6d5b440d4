//! Writes what `rankscope status` shows.

use anyhow::Result;
use rankscope_analysis::windows::Status;
use rankscope_analysis::{StepReport, hotspots};
use rankscope_trace::{RankFile, Timeline};

use super::began_wall_ns;
use crate::live::{Bulletin, Folder, STATUS};
use crate::run_dir;

/// As text and as JSON.
pub type Stacks = (String, serde_json::Value);

/// Where each rank was last seen.
pub fn stacks(timeline: &Timeline) -> Result<Stacks> {
    let stacks = hotspots::latest_stacks(timeline, &timeline.ranks)?;
    Ok((rankscope_report::render_stacks(&stacks), serde_json::to_value(stacks)?))
}

/// `status` is that of the timeline's only step, which has this number among all. Without `stacks`, the timeline
/// does not reach to the present.
pub fn publish(
    folder: &Folder,
    mut status: Status,
    (steps, number): (&[Vec<RankFile>], usize),
    timeline: &Timeline,
    stacks: Option<Stacks>,
) -> Result<()> {
    let zero_ns = steps.iter().flatten().map(began_wall_ns).min().unwrap_or(0);
    let describe = |(step, heads): (u32, &Vec<RankFile>)| {
        let start_ns = began_wall_ns(&heads[0]) - zero_ns;
        let (command, ranks) = (heads[0].process.command.clone(), heads[0].process.ranks);
        let duration_ns = heads.iter().map(|it| it.process.end - it.process.start).max().unwrap_or(0);
        StepReport { step, command, ranks, start_ns, duration_ns, window_ns: None, paused_ns: None }
    };
    for report in [&mut status.so_far, &mut status.latest] {
        let own = report.steps.remove(0);
        report.steps = (0..).zip(steps).map(describe).collect();
        let StepReport { window_ns, paused_ns, command, .. } = &mut report.steps[number];
        (*window_ns, *paused_ns, *command) = (own.window_ns, own.paused_ns, own.command);
        (report.step, report.job.start_wall_ns) = (Some(number as u32), Some(zero_ns));
        report.findings.iter_mut().for_each(|finding| finding.step = number as u32);
        report.ending.iter_mut().for_each(|failure| failure.step = number as u32);
    }
    let wall_ns = timeline.job.start_wall_ns + timeline.steps[0].end_ns.0;
    let none = || {
        (
            "  The analysis is behind the job, so it has no stacks of the present.\n".into(),
            serde_json::json!([]),
        )
    };
    run_dir::write_json(
        &folder.0.join(STATUS),
        &Bulletin { status, wall_ns, stacks: stacks.unwrap_or_else(none) },
    )
}
