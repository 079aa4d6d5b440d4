//! `--from` and `--to`.

use anyhow::Result;
use rankscope_report::words::duration;
use rankscope_trace::{RunTime, Timeline};

use crate::exit::refuse;

#[derive(Clone, Copy, clap::Args)]
pub struct Stretch {
    /// Only from this long into the run, as in 1.5s or 200ms; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub from: Option<RunTime>,
    /// Only until this long into the run
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub to: Option<RunTime>,
}

impl Stretch {
    pub fn is_given(self) -> bool {
        self.from.or(self.to).is_some()
    }

    /// Has the analysis keep to it.
    pub fn apply(self, timeline: &mut Timeline, step: Option<u32>) -> Result<()> {
        let steps = || timeline.steps.iter().filter(|it| step.is_none_or(|step| step == it.step));
        let (Some(end), true) = (steps().map(|step| step.end_ns).max(), self.is_given()) else {
            return Ok(());
        };
        let (from, to) = (self.from.unwrap_or_default(), self.to.map_or(end, |to| to.min(end)));
        if self.to.is_some_and(|to| from >= to) {
            refuse!("--from must be earlier than --to");
        }
        if !steps().any(|step| step.start_ns < to && step.end_ns > from) {
            let nearest =
                steps().min_by_key(|step| (step.start_ns - from).abs().min((step.end_ns - from).abs()));
            let [start, end] = nearest.map_or([0; 2], |step| [step.start_ns.0, step.end_ns.0]).map(duration);
            refuse!("no rank ran then: the nearest step ran from {start} to {end}. A bare number is seconds");
        }
        timeline.look_only_at(from, to);
        Ok(())
    }
}

fn time(text: &str) -> Result<RunTime, &'static str> {
    let units = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("m", 60e9),
        ("h", 3600e9),
        ("", 1e9),
    ];
    let ns =
        units.iter().find_map(|(unit, ns)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * ns));
    ns.filter(|ns| (0.0..9e18).contains(ns))
        .map(|ns| RunTime(ns.round() as i64))
        .ok_or("write a time as in 1.5s, 200ms or 30us")
}
