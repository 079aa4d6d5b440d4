//! Where CPU time goes, by function and by line. `docs/hotspots.md` defines the figures.

mod call_graph;
mod contrast;
mod figures;
mod folding;
mod latest;
mod moments;
mod notes;
mod open_calls;
mod paths;
mod places;
mod rank_work;
mod role;
mod tally;
mod threads;
mod tree;

use anyhow::Result;
pub use contrast::{Contrast, Surplus};
pub use figures::*;
pub use folding::top_of;
pub(crate) use latest::last_own_stack;
pub use latest::{StackGroup, latest_stacks};
pub use moments::{Moment, Moments};
use rankscope_trace::Timeline;
use rankscope_trace::cpu::Method;
use rankscope_trace::timeline::Rank;
use rayon::prelude::*;
pub use role::{Wait, own_frames, user_frame, waiting};
pub(crate) use role::{is_file_library, is_language, is_main, is_openmp, is_own};
pub use threads::{is_busy, main_thread};
pub use tree::{TreeNode, tree};

use self::rank_work::RankWork;
use self::tally::Tally;

/// How many ranks' stacks are in memory at once.
const RANKS_AT_ONCE: usize = 64;

/// The ranks of a step, or else of the one that a report would be about.
pub fn ranks_of(timeline: &Timeline, step: Option<u32>) -> Result<&[Rank]> {
    Ok(crate::choose_step(timeline, step)?.map(|step| timeline.ranks_of(step.step)).unwrap_or_default())
}

/// All functions and lines of these ranks, from their start to their end.
pub fn profile(timeline: &Timeline, ranks: &[Rank]) -> Result<CpuProfile> {
    let sampled: Vec<&Rank> = ranks.iter().filter(|rank| timeline.sampling(rank).method.is_some()).collect();
    let mut tally = Tally::new(timeline);
    let (mut waits_ns, mut runnable_ns, mut io_ns, mut samples) = ([0; 4], 0, 0, 0);
    for some in sampled.chunks(RANKS_AT_ONCE) {
        let works: Vec<RankWork> =
            some.par_iter().map(|rank| RankWork::of(timeline, rank)).collect::<Result<_>>()?;
        for (rank, work) in some.iter().zip(works) {
            tally.add(rank, &work);
            waits_ns.iter_mut().zip(work.waits_ns).for_each(|(sum_ns, ns)| *sum_ns += ns);
            runnable_ns += work.threads.values().map(|thread| thread.runnable_ns).sum::<i64>();
            (io_ns, samples) = (io_ns + work.io_ns, samples + work.samples);
        }
    }
    let is_timed = sampled.iter().all(|rank| timeline.sampling(rank).method == Some(Method::Perf));
    let lacks_counters = sampled.iter().any(|rank| timeline.sampling(rank).lacks_counters).then_some(false);
    let hotspots = tally.functions();
    let names = notes::on_names(&tally.own_functions());
    Ok(CpuProfile {
        cpu: (!sampled.is_empty()).then(|| CpuTime {
            ranks: tally.ranks.len() as u32,
            samples: is_timed.then_some(samples),
            work_ns: tally.work_ns,
            mpi_ns: is_timed.then_some(waits_ns[Wait::Mpi as usize]),
            gpu_wait_ns: is_timed.then_some(waits_ns[Wait::Gpu as usize]),
            openmp_wait_ns: is_timed.then_some(waits_ns[Wait::OpenMp as usize]),
            runnable_ns: is_timed.then_some(runnable_ns),
            io_ns: is_timed.then_some(io_ns),
            has_counters: sampled
                .iter()
                .any(|rank| !timeline.counts(rank).is_empty())
                .then_some(true)
                .or(lacks_counters),
            leader: tally.leader(),
        }),
        hotspots,
        hot_lines: tally.lines(),
        sampling_notes: [notes::on_ranks(timeline, ranks), names].concat(),
    })
}

/// The hottest of them.
pub(crate) fn for_report(timeline: &Timeline, ranks: &[Rank]) -> Result<CpuProfile> {
    let mut profile = profile(timeline, ranks)?;
    profile.hotspots.truncate(crate::MOST_ROWS.hotspots);
    profile.hot_lines.truncate(crate::MOST_ROWS.hotspots);
    Ok(profile)
}
