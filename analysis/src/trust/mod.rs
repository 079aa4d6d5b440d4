//! How complete the data is, and what to tell the reader where it is not.

pub mod copy_engines;
pub mod excerpt;
pub mod unseen;

use std::collections::{BTreeMap, BTreeSet};

use rankscope_trace::timeline::{ClockMethod, Outcome, Rank, Step};
use rankscope_trace::{Ending, Loss, Timeline};

use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::words::{counted, duration, numbered};
use crate::{Doubt, Trust};

const LOSSES: [(Loss, &str); 5] = [
    (
        Loss::Overflow,
        "events came faster than they could be saved, or the run directory was full. Those stretches are left \
         out, and later calls are matched where the lost ones could be counted. A larger profile.buffer helps with bursts",
    ),
    (
        Loss::Damage,
        "part of the journal is damaged. That stretch is left out and later messages are not matched",
    ),
    (Loss::Cupti, "CUPTI did not deliver some GPU work. Where it is known when, that stretch is left out"),
    (
        Loss::Untimed,
        "CUPTI was holding back the times of some GPU work, behind a piece that had not ended, when the data ends \
         or the job was about to be cancelled. That stretch is left out",
    ),
    (
        Loss::Probe,
        "some calls were not recorded, so no messages are matched. Either there was no memory for another \
         thread's ring, or over 255 called MPI at once, or the probe has a bug",
    ),
];

pub fn assess(timeline: &Timeline, step: Option<&Step>, times: &[RankTime], window: &Window) -> Trust {
    let ranks = || times.iter().map(|time| time.rank);
    let is_mpi_job = times.iter().any(|time| time.mpi_ns.is_some());
    // One process with samples has a profile, and nobody to communicate with.
    let is_serial = step.is_some_and(|step| step.ranks == 1)
        && ranks().all(|rank| timeline.sampling(rank).method.is_some());
    let mut warnings = timeline.job.warnings.clone();
    if step.is_none() && timeline.job.outcome != Outcome::Running {
        let reason = unseen::reasons(timeline, None).unwrap_or(
            "no process that started a rank or used a source reached the run directory. If the job ran on other \
             hosts, `rankscope doctor` checks that they can see it"
                .into(),
        );
        warnings.push(format!("no rank was captured: {reason}"));
    }

    let mut notes: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for time in times {
        let hidden = || unseen::own_reasons(timeline, step?, time.rank.rank);
        for note in notes_on(time, is_mpi_job, is_serial, timeline.job.outcome, hidden)
            .into_iter()
            .chain(slow_polling(time, window.length_ns()))
        {
            notes.entry(note).or_default().push(time.rank.rank);
        }
    }
    let present: BTreeSet<u32> = ranks().map(|rank| rank.rank).collect();
    for rank in (0..step.map_or(0, |step| step.ranks)).filter(|rank| !present.contains(rank)) {
        let note = if timeline.job.outcome == Outcome::Imported {
            "no trace was imported. The figures cover the other ranks, and a wait for a missing one cannot be explained"
                .into()
        } else {
            unseen::reasons(timeline, step.zip(Some(rank))).map_or(
                "no data. Nothing from its host says why, as when that cannot write to the run directory"
                    .into(),
                |reason| format!("no data: {reason}"),
            )
        };
        notes.entry(note).or_default().push(rank);
    }
    warnings.extend(notes.into_iter().map(|(note, ranks)| format!("{}: {note}", numbered("rank", ranks))));

    warnings.extend(other_tool(times));
    warnings.extend(window.overhang.map(|(rank, ns)| {
        format!(
            "rank {rank}: a few events go on for {} after all other traces have ended. Their times may be wrong, and \
             nobody is seen to wait for them, so the figures end with the other traces",
            duration(ns)
        )
    }));
    if timeline.job.is_gpu_light && times.iter().any(|time| time.rank.active) {
        warnings.push(
            "profile.gpu is light, so only NCCL's kernels were recorded. Their time counts as waiting even where \
             other work hid it, and savings are rough"
                .into(),
        );
    }
    if let Some(end) = ranks().filter_map(|rank| rank.detail_end_ns).min() {
        warnings.push(format!(
            "the size budget was spent {} into the run. The timeline and the figures end there, and only totals go on. \
             Raise profile.size_budget to see more",
            duration(end.0)
        ));
    }
    let used: BTreeSet<&str> = ranks().map(|rank| rank.node.as_str()).collect();
    let nodes = || timeline.nodes.iter().filter(|node| used.contains(node.name.as_str()));
    let by_wall = nodes().filter(|node| node.method == ClockMethod::Wall).count();
    if by_wall > 0 && used.len() > 1 && timeline.job.outcome == Outcome::Imported {
        warnings.push(format!(
            "{} could not be aligned, since the ranks share no collective or messages that bound both ways. \
             Times are as the files have them, and may be milliseconds off or more",
            counted(by_wall, "clock")
        ));
    } else if by_wall > 0 && used.len() > 1 {
        warnings.push(format!(
            "no ping or message bounds the clock of {}, whose times rest on the wall clock and may be milliseconds off",
            counted(by_wall, "node")
        ));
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
            self.warnings.push(format!(
                "{}: it cannot be seen whether the GPU is stuck or getting through its queue. With --gpu true, \
                 --hang-timeout and --cancel-on-hang, CUPTI is made to tell",
                numbered("rank", ranks)
            ));
        }
    }
}

fn other_tool(times: &[RankTime]) -> Option<String> {
    let since =
        |rank: &Rank| Some((rank.rank, rank.gaps.iter().find(|gap| gap.cause == Loss::OtherTool)?.start));
    let taken: Vec<_> = times.iter().filter_map(|time| since(time.rank)).collect();
    Some(format!(
        "{}: another tool, such as torch.profiler, took CUPTI. GPU work is missing from {} into the run, and the \
         figures end there. MPI, NCCL and NVTX calls are still in the timeline",
        numbered("rank", taken.iter().map(|it| it.0)),
        duration(taken.iter().map(|it| it.1).min()?.0)
    ))
}

/// Without samples, a loop that sleeps between polls cannot be told from one that works between them.
fn slow_polling(time: &RankTime, window_ns: i64) -> Option<String> {
    (4 * time.between_polls_ns > window_ns).then(|| {
        "over a quarter of the time lies between tests or probes, and counts as useful. If the program only sleeps \
         there, that is waiting, and the efficiencies are too high"
            .into()
    })
}

fn widest(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    Some(a?.max(b?))
}

fn notes_on(
    time: &RankTime,
    is_mpi_job: bool,
    is_serial: bool,
    outcome: Outcome,
    hidden: impl Fn() -> Option<String>,
) -> Vec<String> {
    let Rank { command, warnings, gaps, ending, active, .. } = time.rank;
    let mut notes = warnings.clone();
    if time.mpi_ns.is_none()
        && (is_mpi_job || !active && (!is_serial || hidden().is_some()))
        && warnings.is_empty()
        && outcome != Outcome::Running
    {
        let but = match ending {
            Ending::Open => " before its data stops, which may be long before its end",
            _ => ", although the probe was in it",
        };
        notes.push(format!(
            "no MPI{} call was seen in `{command}`{}",
            if is_mpi_job { "" } else { " or CUDA" },
            hidden().map_or(but.into(), |reason| format!(": {reason}"))
        ));
    }
    notes.extend(
        LOSSES
            .iter()
            .filter(|(cause, _)| gaps.iter().any(|gap| gap.cause == *cause))
            .map(|(_, note)| note.to_string()),
    );
    if *ending == Ending::Open && *active && outcome != Outcome::Running {
        notes.push("the data stops before the end: the node died, the run directory was full, or no agent saw the rank die".into());
    }
    notes
}
