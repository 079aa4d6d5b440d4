//! How complete the data is, and where it is not.

pub mod copy_engines;
mod pairing;
mod unseen;
pub mod warning;

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::timeline::{ClockMethod, Outcome, Rank, Step};
use rankscope_trace::{Ending, Loss, Timeline};

use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::{Doubt, NoCalls, RankNote, Trust, Warning};

/// The losses that get a note on their rank.
const LOSSES: [Loss; 5] = [Loss::Overflow, Loss::Damage, Loss::Cupti, Loss::Untimed, Loss::Probe];

pub fn assess(timeline: &Timeline, step: Option<&Step>, times: &[RankTime], window: &Window) -> Trust {
    let ranks = || times.iter().map(|time| time.rank);
    let is_mpi_job = times.iter().any(|time| time.mpi_ns.is_some());
    // One process with samples has a profile, and nobody to communicate with.
    let is_serial = step.is_some_and(|step| step.ranks == 1)
        && ranks().all(|rank| timeline.sampling(rank).method.is_some());
    let outcome = timeline.job.outcome;
    let mut warnings: Vec<Warning> = timeline.job.warnings.iter().cloned().map(Warning::Recorded).collect();
    if step.is_none() && outcome != Outcome::Running {
        warnings.push(Warning::NoRank(unseen::reasons(timeline, None)));
    }

    let mut notes: BTreeMap<RankNote, Vec<u32>> = BTreeMap::new();
    for time in times {
        let hidden = || step.map_or(Vec::new(), |step| unseen::own_reasons(timeline, step, time.rank.rank));
        // Without samples, a loop that sleeps between polls cannot be told from one that works between them.
        let polling = (4 * time.between_polls_ns > window.length_ns()).then_some(RankNote::MuchPolling);
        for note in notes_on(time, is_mpi_job, is_serial, outcome, hidden).into_iter().chain(polling) {
            notes.entry(note).or_default().push(time.rank.rank);
        }
    }
    let present: BTreeSet<u32> = ranks().map(|rank| rank.rank).collect();
    for rank in (0..step.map_or(0, |step| step.ranks)).filter(|rank| !present.contains(rank)) {
        let note = match outcome {
            Outcome::Imported => RankNote::NotImported,
            _ => RankNote::NoData(unseen::reasons(timeline, step.zip(Some(rank)))),
        };
        notes.entry(note).or_default().push(rank);
    }
    warnings.extend(notes.into_iter().map(|(note, ranks)| Warning::Ranks(ranks, note)));

    warnings.extend(other_tool(times));
    warnings.extend(window.overhang.map(|(rank, ns)| Warning::Overhang(rank, ns)));
    warnings
        .extend((timeline.job.is_gpu_light && ranks().any(|rank| rank.active)).then_some(Warning::GpuLight));
    warnings
        .extend(ranks().filter_map(|rank| rank.detail_end_ns).min().map(|end| Warning::SizeBudget(end.0)));
    let used: BTreeSet<&str> = ranks().map(|rank| rank.node.as_str()).collect();
    let nodes = || timeline.nodes.iter().filter(|node| used.contains(node.name.as_str()));
    let by_wall = nodes().filter(|node| node.method == ClockMethod::Wall).count();
    if by_wall > 0 && used.len() > 1 {
        warnings.push(match outcome {
            Outcome::Imported => Warning::UnalignedFiles(by_wall),
            _ => Warning::WallClocks(by_wall),
        });
    }

    Trust {
        ranks_expected: step.map(|step| step.ranks),
        ranks_captured: times.iter().filter(|time| !is_mpi_job || time.mpi_ns.is_some()).count() as u32,
        events_lost: ranks()
            .flat_map(|rank| &rank.gaps)
            .filter(|gap| !gap.cause.is_pause())
            .try_fold(0u64, |sum, gap| Some(sum.saturating_add(gap.events?))),
        causality_violations: step.map_or(0, |step| step.causality_violations),
        clock_bound_ns: if used.len() == 1 {
            Some(0)
        } else {
            nodes().map(|node| node.bound_ns).reduce(widest).flatten()
        },
        doubts: (window.lost_share > 0.1).then_some(Doubt::LeftOut(window.lost_share)).into_iter().collect(),
        warnings,
    }
}

impl Trust {
    pub(crate) fn note_possible_hang(&mut self, ranks: Vec<u32>) {
        if !ranks.is_empty() {
            self.doubts.push(Doubt::PossibleHang);
            self.warnings.push(Warning::PossibleHang(ranks));
        }
    }
}

fn other_tool(times: &[RankTime]) -> Option<Warning> {
    let since =
        |rank: &Rank| Some((rank.rank, rank.gaps.iter().find(|gap| gap.cause == Loss::OtherTool)?.start));
    let (ranks, starts): (Vec<_>, Vec<_>) = times.iter().filter_map(|time| since(time.rank)).unzip();
    Some(Warning::OtherTool(ranks, starts.into_iter().min()?.0))
}

fn widest(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    Some(a?.max(b?))
}

fn notes_on(
    time: &RankTime,
    is_mpi_job: bool,
    is_serial: bool,
    outcome: Outcome,
    hidden: impl Fn() -> Vec<String>,
) -> Vec<RankNote> {
    let Rank { command, warnings, gaps, ending, active, .. } = time.rank;
    let mut notes: Vec<RankNote> = warnings.iter().cloned().map(RankNote::Recorded).collect();
    if time.mpi_ns.is_none()
        && (is_mpi_job || !active && (!is_serial || !hidden().is_empty()))
        && warnings.is_empty()
        && outcome != Outcome::Running
    {
        let reasons = hidden();
        let is_cut_short = reasons.is_empty() && *ending == Ending::Open;
        notes.push(RankNote::NoCalls(NoCalls {
            command: command.clone(),
            is_mpi_job,
            is_cut_short,
            reasons,
        }));
    }
    notes.extend(
        LOSSES.into_iter().filter(|&loss| gaps.iter().any(|gap| gap.cause == loss)).map(RankNote::Lost),
    );
    if *ending == Ending::Open && *active && outcome != Outcome::Running {
        notes.push(RankNote::DataStops);
    }
    notes
}
