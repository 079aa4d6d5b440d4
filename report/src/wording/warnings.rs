//! What is missing or doubtful, and why.

use rankscope_analysis::hotspots::{CpuProfile, SamplingNote};
use rankscope_analysis::{NoCalls, Obstacle, RankNote, Report, Trust, Warning};
use rankscope_trace::Loss;
use rankscope_trace::matching::Unpairable;

use crate::words::{counted, duration, numbered, percent};

/// Notes on ranks come in the order of their words.
pub fn warnings(trust: &Trust) -> Vec<String> {
    let note =
        |warning: &&Warning| if let Warning::Ranks(_, note) = warning { Some(on_rank(note)) } else { None };
    let mut all: Vec<&Warning> = trust.warnings.iter().collect();
    for notes in all.chunk_by_mut(|a, b| matches!((a, b), (Warning::Ranks(..), Warning::Ranks(..)))) {
        notes.sort_by_cached_key(note);
    }
    all.into_iter().map(warning).collect()
}

/// The ranks that have no data, and those that have no samples, each with the reason.
pub fn absences(report: &Report) -> Vec<String> {
    let is_absence = |warning: &&Warning| {
        matches!(warning, Warning::NoRank(_) | Warning::Ranks(_, RankNote::NoData(_) | RankNote::NotImported))
    };
    let failures =
        report.profile.sampling_notes.iter().filter(|note| matches!(note, SamplingNote::Failed(..)));
    let unsampled = CpuProfile { sampling_notes: failures.cloned().collect(), ..CpuProfile::default() };
    report.trust.warnings.iter().filter(is_absence).map(warning).chain(sampling_notes(&unsampled)).collect()
}

fn about(ranks: &[u32], text: &str) -> String {
    format!("{}: {text}", numbered("rank", ranks.to_vec()))
}

fn warning(warning: &Warning) -> String {
    match warning {
        Warning::Recorded(text) => text.clone(),
        Warning::NoRank(reasons) if reasons.is_empty() => {
            "no rank was captured: no process that started a rank or used a source reached the run directory. If \
             the job ran on other hosts, `rankscope doctor` checks that they can see it".into()
        }
        Warning::NoRank(reasons) => format!("no rank was captured: {}", reasons.join("; ")),
        Warning::Ranks(ranks, note) => about(ranks, &on_rank(note)),
        Warning::OtherTool(ranks, ns) => format!(
            "{}: another tool, such as torch.profiler, took CUPTI. GPU work is missing from {} into the run, and the \
             figures end there. MPI, NCCL and NVTX calls are still in the timeline",
            numbered("rank", ranks.clone()),
            duration(*ns)
        ),
        Warning::Overhang(rank, ns) => format!(
            "rank {rank}: a few events go on for {} after all other traces have ended. Their times may be wrong, and \
             nobody is seen to wait for them, so the figures end with the other traces",
            duration(*ns)
        ),
        Warning::GpuLight => {
            "profile.gpu is light, so only NCCL's kernels were recorded. Their time counts as waiting even where \
             other work hid it, and savings are rough".into()
        }
        Warning::SizeBudget(ns) => format!(
            "the size budget was spent {} into the run. The timeline and the figures end there, and only totals go \
             on. Raise profile.size_budget to see more",
            duration(*ns)
        ),
        Warning::UnalignedFiles(clocks) => format!(
            "{} could not be aligned, since the ranks share no collective or messages that bound both ways. \
             Times are as the files have them, and may be milliseconds off or more",
            counted(*clocks, "clock")
        ),
        Warning::WallClocks(nodes) => format!(
            "no ping or message bounds the clock of {}, whose times rest on the wall clock and may be \
             milliseconds off",
            counted(*nodes, "node")
        ),
        Warning::Unpaired(series, obstacle) => format!(
            "the waiting in {series} kernels was not measured, and all their time counts as waiting: {}",
            why_unpaired(*obstacle)
        ),
        Warning::Inferred => {
            "the calls behind some collectives were not seen, as in other tools' traces or with a library other than \
             NCCL. They were inferred: kernels were matched by name and order, which holds only if all ranks take \
             part in each, as their times suggest".into()
        }
        Warning::EndsApart(ns) => format!(
            "the ranks leave their collectives {} apart in all, although they should leave together. Either a \
             clock is off by less than the collectives can show, or a trace lacks a kernel and the later ones \
             are paired wrongly. Waited and caused times may be wrong by as much",
            duration(*ns)
        ),
        Warning::LeftOver(ns, operations) => format!(
            "clocks were moved by {} to fit the communication, with {} left over. If a trace lacks a kernel at \
             its beginning, the clocks were right and the pairing is wrong",
            duration(*ns),
            counted(*operations, "operation")
        ),
        Warning::MovedFar(ns) => format!(
            "clocks were moved by {} to fit the communication, which is more than the traces last. If the \
             nodes' clocks were not that far apart, the files are of different runs",
            duration(*ns)
        ),
        Warning::PossibleHang(ranks) => about(ranks,
            "it cannot be seen whether the GPU is stuck or getting through its queue. With --gpu true, \
             --hang-timeout and --cancel-on-hang, CUPTI is made to tell"),
        Warning::CopyEngines(ranks) => about(ranks,
            "some NCCL collectives ran on the copy engines, where a rank waits for the others without a kernel. That \
             cannot be measured, so useful time and waiting are left out, and findings rest on the other operations"),
    }
}

fn on_rank(note: &RankNote) -> String {
    match note {
        RankNote::Recorded(text) => text,
        RankNote::NoCalls(NoCalls { command, is_mpi_job, is_cut_short, reasons }) => {
            let why = match is_cut_short {
                _ if !reasons.is_empty() => &format!(": {}", reasons.join("; ")),
                true => " before its data stops, which may be long before its end",
                false => ", although the probe was in it",
            };
            return format!("no MPI{} call was seen in `{command}`{why}", if *is_mpi_job { "" } else { " or CUDA" });
        }
        RankNote::Lost(Loss::Overflow) => {
            "events came faster than they could be saved, or the run directory was full. Those stretches are left \
             out, and later calls are matched where the lost ones could be counted. A larger profile.buffer helps \
             with bursts"
        }
        RankNote::Lost(Loss::Damage) => "part of the journal is damaged. That stretch is left out and later messages are not matched",
        RankNote::Lost(Loss::Cupti) => "CUPTI did not deliver some GPU work. Where it is known when, that stretch is left out",
        RankNote::Lost(Loss::Untimed) => {
            "CUPTI was holding back the times of some GPU work, behind a piece that had not ended, when the data \
             ends or the job was about to be cancelled. That stretch is left out"
        }
        RankNote::Lost(_) => {
            "some calls were not recorded, so no messages are matched. Either there was no memory for another \
             thread's ring, or over 255 called MPI at once, or the probe has a bug"
        }
        RankNote::DataStops => {
            "the data stops before the end: the node died, the run directory was full, or no agent saw the rank die"
        }
        RankNote::MuchPolling => {
            "over a quarter of the time lies between tests or probes, and counts as useful. If the program only \
             sleeps there, that is waiting, and the efficiencies are too high"
        }
        RankNote::NotImported => {
            "no trace was imported. The figures cover the other ranks, and a wait for a missing one cannot be \
             explained"
        }
        RankNote::NoData(reasons) if reasons.is_empty() => {
            "no data. Nothing from its host says why, as when that cannot write to the run directory"
        }
        RankNote::NoData(reasons) => return format!("no data: {}", reasons.join("; ")),
    }
    .into()
}

fn why_unpaired(obstacle: Obstacle) -> String {
    const GROUPS: &str = "The ranks may form groups, as in tensor or pipeline parallelism";
    match obstacle {
        Obstacle::Name(Unpairable::OneSided) => "their names do not say which rank they wait for".into(),
        Obstacle::Name(Unpairable::Alone) => "the ranks that they wait for are not in this step".into(),
        Obstacle::Name(Unpairable::OtherSize(ranks)) => {
            format!("they are for groups of {ranks} GPUs, and which GPUs form a group is not known")
        }
        Obstacle::UnequalCounts { fewest, most } => {
            format!("one GPU has {fewest} of them and another {most}. {GROUPS}")
        }
        Obstacle::EndsApart => {
            format!("taken in order, they do not end together. {GROUPS}, or their clocks may disagree")
        }
        Obstacle::ClocksMoved => format!(
            "they end together only if the clocks of traces that begin together are moved apart. {GROUPS}"
        ),
    }
}

/// Why samples or names are missing, and what would bring them.
pub fn sampling_notes(profile: &CpuProfile) -> Vec<String> {
    let recorded = |note: &SamplingNote| match note {
        SamplingNote::Failed(_, why) => Some(format!("no CPU samples: {why}")),
        SamplingNote::Recorded(_, text) => Some(text.clone()),
        _ => None,
    };
    let word = |note: &SamplingNote| match note {
        SamplingNote::Failed(ranks, _) | SamplingNote::Recorded(ranks, _) => {
            let text = recorded(note).unwrap_or_default();
            ranks.as_ref().map(|ranks| about(ranks, &text)).unwrap_or(text)
        }
        SamplingNote::Lost(ranks, ns) => format!(
            "{}: {} of threads' time has no samples, because the agent fell behind or could not write them",
            numbered("rank", ranks.clone()),
            duration(*ns)
        ),
        SamplingNote::Stripped(module, share) => format!(
            "{module} is stripped, so {} of the work shows as offsets. Use a copy that is not, or install its \
             debug file",
            percent(*share)
        ),
        SamplingNote::NoLines(module) => {
            format!("{module} has no line numbers. Build it with -g, or install its debug file")
        }
    };
    // Those of the agents come first, in the order of their words.
    let mut notes: Vec<&SamplingNote> = profile.sampling_notes.iter().collect();
    notes.sort_by_cached_key(|note| (recorded(note).is_none(), recorded(note)));
    notes.into_iter().map(word).collect()
}
