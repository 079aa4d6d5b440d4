//! What only the end of a running step's data shows, or all of its readings.

use anyhow::Result;
use rankscope_trace::Timeline;
use rankscope_trace::crew::Crew;

use crate::ending::position;
use crate::findings::{hang, memory_growth};
use crate::measure::of_rank::OfRank;
use crate::measure::shares;
use crate::measure::window::Window;
use crate::{Failure, Finding, PositionGroup, RankReport, Report, ending};

/// Where the ranks are, and whether they are stuck, have failed or are running out of memory.
#[derive(Default)]
pub struct Present {
    /// If they are stuck.
    pub hang: Option<Finding>,
    /// If their memory rises toward a limit.
    pub memory_growth: Option<Finding>,
    pub(super) end_ns: i64,
    ending: Option<Failure>,
    positions: Vec<PositionGroup>,
    ranks: Vec<RankReport>,
}

impl Present {
    /// That of a timeline's only step.
    pub fn of(timeline: &Timeline) -> Result<Present> {
        let ranks = &timeline.ranks[..];
        let window = Window::of(timeline, ranks)?;
        let figures = shares::gather(timeline, ranks, &window, Crew::default())?;
        let times: Vec<_> = ranks
            .iter()
            .zip(figures)
            .map(|(rank, figures)| OfRank { rank, figures: figures.times })
            .collect();
        let mut reports: Vec<_> =
            times.iter().map(|time| time.report(timeline, &window)).collect::<Result<_>>()?;
        let positions = position::describe(timeline, &times)?;
        let limit_ns = hang::limit_ns(timeline, &times, &positions)?;
        position::complete(&positions, limit_ns, &mut reports);
        Ok(Present {
            hang: hang::find(limit_ns, &positions)
                .map(|it| hang::with_last_line(timeline, ranks, it))
                .transpose()?,
            memory_growth: memory_growth::find(timeline, ranks, &window)?,
            end_ns: ranks.iter().map(|rank| rank.end_ns.0).max().unwrap_or(0),
            ending: ending::find(timeline, None)?.0,
            positions: position::summarise(&positions),
            ranks: reports,
        })
    }

    pub(super) fn complete(&self, report: &mut Report) {
        for (rank, now) in
            report.ranks.iter_mut().zip(&self.ranks).filter(|(rank, now)| rank.rank == now.rank)
        {
            (rank.last_call, rank.last_call_ns) = (now.last_call.clone(), now.last_call_ns);
            rank.resources = now.resources;
        }
        (report.ending, report.positions) = (self.ending.clone(), self.positions.clone());
        report.findings.extend(self.memory_growth.clone());
        report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.weight_ns()));
        self.hang.iter().for_each(|hang| report.findings = vec![hang.clone()]);
    }
}
