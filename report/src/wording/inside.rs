//! Findings about what goes on inside a rank: its threads, its files and its memory.

use rankscope_analysis::{FileCause, FileIo, Finding, MemoryGrowth, OpenmpRegion, ThreadImbalance, brief};

use super::Explanation;
use super::lateness::call_path;
use crate::words::{capitalised, duration, long_duration, numbered, percent, size};

/// `pair_forces (forces.c:7)`.
pub fn region(region: &OpenmpRegion) -> String {
    let file = region.file.as_deref().and_then(|file| file.rsplit('/').next());
    let line = file.zip(region.line).map(|(file, line)| format!(" ({file}:{line})"));
    brief(&region.function) + &line.unwrap_or_default()
}

pub(super) fn threads(finding: &Finding, imbalance: &ThreadImbalance) -> Explanation {
    let it = &imbalance.region;
    let text = format!(
        "On {}, the OpenMP region in {} takes {}, and its {} threads are idle for {} of that.",
        numbered("rank", finding.ranks.clone()),
        region(it),
        duration(it.time_ns),
        it.threads,
        percent(1.0 - it.balance),
    );
    let totals = format!(
        "The busiest works for {}, and the least busy for {}.",
        duration(it.max_ns),
        duration(it.min_ns)
    );
    match imbalance.is_lasting {
        true if it.min_ns == 0 => Explanation::new(
            format!("{text} Some of them never work in it."),
            "See whether an if or num_threads clause, or a loop with too few turns, leaves them out.",
        ),
        true => Explanation::new(
            format!("{text} {totals}"),
            "Divide the loop by its cost, as with schedule(dynamic) or schedule(guided).",
        ),
        false => Explanation::new(
            format!(
                "{text} {totals} That explains less than half, so they mostly wait for each other in turn."
            ),
            "Look for critical sections, barriers and work that differs from step to step. If the region is short, try \
             OMP_WAIT_POLICY=active.",
        ),
    }
}

/// Completes "… would save".
pub(super) fn thread_remedy(imbalance: &ThreadImbalance) -> String {
    let what = if imbalance.is_lasting { "Evening out the threads" } else { "Keeping all threads at work" };
    format!("{what} in {}", region(&imbalance.region))
}

pub(super) fn files(finding: &Finding, files: &FileIo) -> Explanation {
    let who = match finding.ranks.len() {
        0 => "Each rank spends".into(),
        1 => format!("Rank {} spends", finding.ranks[0]),
        _ => format!("{} each spend", capitalised(&numbered("rank", finding.ranks.clone()))),
    };
    let (doing, calls) = match files.traffic {
        Some(traffic) if traffic.is_writing => ("writing files", "writes"),
        Some(_) => ("reading files", "reads"),
        None => ("on files", "calls"),
    };
    let place = files.path.as_ref().map(|path| format!(", in {}", call_path(path))).unwrap_or_default();
    let others = files.usual_ns.map(|ns| format!(" The others spend {}.", duration(ns))).unwrap_or_default();
    let (bytes, count) = files.traffic.map_or((0.0, 0.0), |traffic| (traffic.bytes, traffic.calls));
    let (all, rate) = (size(bytes), size(1e9 * bytes / files.time_ns.max(1) as f64));
    let (why, next_step) = match files.cause {
        FileCause::SmallCalls => (
            format!(" It makes {count:.0} small {calls}, of {} on average.", size(bytes / count)),
            "Gather the data into fewer and larger pieces, or use one collective call from all ranks.",
        ),
        FileCause::SlowFileSystem => (
            match files.traffic {
                Some(_) => {
                    format!(" That is mostly waiting for the file system, which moves {all} at {rate}/s.")
                }
                None => " That is mostly waiting for the file system, with hardly any data.".into(),
            },
            "Open, flush and sync less often, or use a faster file system, such as the node's own disk. If it is not \
             always this slow, other jobs are loading it.",
        ),
        FileCause::OneForAll => (
            format!(" It moves {all} for all the ranks."),
            "Let each rank do its own part, with MPI-IO or parallel HDF5, or let the others go on meanwhile.",
        ),
        FileCause::Encoding => (
            match &files.library {
                Some(library) => {
                    format!(" Most of that goes on converting {all} of data, largely in {library}.")
                }
                None => format!(" Most of that goes on converting {all} of data to or from text."),
            },
            "Use a binary format with little or no compression, or do it less often. The saving is that of not doing it at all.",
        ),
        FileCause::Volume if files.traffic.is_none() => (
            String::new(),
            "Open, check, read and write files less often. The saving is that of not doing it at all.",
        ),
        FileCause::Volume => (
            format!(" That is {all} at {rate}/s."),
            "Move less data, do it less often, or do it in the background. The saving is that of not doing it at all.",
        ),
    };
    Explanation::new(format!("{who} {} {doing}{place}.{why}{others}", duration(files.time_ns)), next_step)
}

/// Completes "… would save".
pub(super) fn file_remedy(finding: &Finding, files: &FileIo) -> String {
    let who = numbered("rank", finding.ranks.clone());
    let on = if finding.ranks.is_empty() { String::new() } else { format!(" on {who}") };
    match files.cause {
        FileCause::SmallCalls => format!("Fewer and larger file calls{on}"),
        FileCause::SlowFileSystem => "A file system of the usual speed".into(),
        FileCause::OneForAll => format!("Sharing out the file work of {who}"),
        FileCause::Encoding | FileCause::Volume => "Doing without that work on files".into(),
    }
}

pub(super) fn memory(finding: &Finding, growth: &MemoryGrowth) -> Explanation {
    let place = growth.path.as_ref().map(|path| match growth.has_turnover {
        true => format!(" Most new pages were touched in {}, but most were freed again, so the rise may come from elsewhere.", call_path(path)),
        false => format!(" The new pages were touched in {}.", call_path(path)),
    });
    let others = Vec::from_iter(finding.ranks.iter().copied().filter(|&rank| rank != growth.rank));
    let others = (!others.is_empty()).then(|| format!(" It rises on {} too.", numbered("rank", others)));
    let text = format!(
        "The memory of rank {} rose steadily by {}/s for {}, to {}.{} {}{}",
        growth.rank,
        size(growth.bytes_per_second),
        duration(growth.span_ns),
        size(growth.memory_bytes as f64),
        place.unwrap_or_default(),
        outlook(growth),
        others.unwrap_or_default(),
    );
    Explanation::new(
        text,
        "Look for what is allocated in each step and never freed, MPI requests and datatypes included. If the data is \
         meant to grow, ask for more memory or spread it over more nodes.",
    )
}

fn outlook(growth: &MemoryGrowth) -> String {
    let limit = size(growth.limit_bytes as f64);
    match growth.time_left_ns {
        Some(ns) => {
            format!("At that rate the limit of {limit} would be reached after {} more.", long_duration(ns))
        }
        None => format!("It reached the limit of {limit}."),
    }
}

/// For the verdict.
pub(super) fn memory_in_brief(growth: &MemoryGrowth) -> String {
    match growth.time_left_ns {
        Some(ns) => format!(
            "The memory of rank {} rises steadily. If that went on, it would run out after {} more.",
            growth.rank,
            long_duration(ns)
        ),
        None => format!("The memory of rank {} had been rising steadily.", growth.rank),
    }
}
