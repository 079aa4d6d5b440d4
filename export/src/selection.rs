//! The part of a run that is exported.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{RunTime, Timeline};

/// What to export. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only this step.
    pub step: Option<u32>,
    /// Only these world ranks.
    pub ranks: Option<Vec<RangeInclusive<u32>>>,
    /// Only what ends at or after this time. Nothing is cut short.
    pub from: Option<RunTime>,
    /// Only what starts at or before this time.
    pub to: Option<RunTime>,
}

impl Selection {
    /// The captured ranks that are chosen. Choosing none is a mistake, which an empty file would hide.
    pub(crate) fn ranks_in<'a>(&self, timeline: &'a Timeline) -> Result<Vec<&'a Rank>> {
        if let Some(step) = self.step {
            let steps = timeline.steps.len();
            ensure!((step as usize) < steps, "there is no step {step}: this run has {steps}, counted from 0");
        }
        let is_chosen = |rank: &&Rank| {
            self.step.is_none_or(|step| step == rank.step)
                && self.ranks.as_ref().is_none_or(|ranges| ranges.iter().any(|it| it.contains(&rank.rank)))
        };
        let chosen: Vec<_> = timeline.ranks.iter().filter(is_chosen).collect();
        ensure!(
            self.ranks.is_none() || !chosen.is_empty(),
            "none of the chosen ranks was captured. The table `ranks` lists those that were"
        );
        Ok(chosen)
    }

    /// The first and last moment that are chosen.
    pub(crate) fn window(&self) -> Result<(RunTime, RunTime)> {
        let (from, to) = (self.from.unwrap_or(RunTime(i64::MIN)), self.to.unwrap_or(RunTime(i64::MAX)));
        ensure!(from <= to, "the chosen time ends before it begins");
        Ok((from, to))
    }
}
