//! One pass over one rank's events, which gathers all that the analyses need from it.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;

use crate::RankReport;
use crate::gpu::is_communication;
use crate::position::LastCall;
use crate::union::Union;
use crate::window::Window;

/// Calls and time, within the window.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub count: u64,
    pub time_ns: i64,
}

pub struct RankTime<'a> {
    pub rank: &'a Rank,
    /// `None` if the rank's waiting cannot be seen.
    pub useful_ns: Option<i64>,
    pub mpi_ns: Option<i64>,
    /// For MPI calls and kernels.
    pub by_name: FxHashMap<(Kind, StringId), Sum>,
    /// Time outside MPI, by the call that it follows and the call that it leads to.
    pub stretches: FxHashMap<(StringId, StringId), i64>,
    pub last_call: LastCall,
    has_gpu: bool,
}

/// The time in MPI or in communication that no compute hides, from unions alone:
/// |M ∪ (C − K)| = |M| + |M ∪ K ∪ C| − |M ∪ K|.
#[derive(Default)]
struct Blocked {
    mpi: Union,
    with_compute: Union,
    with_all_kernels: Union,
}

impl<'a> RankTime<'a> {
    pub fn of(timeline: &Timeline, rank: &'a Rank, window: &Window) -> Result<RankTime<'a>> {
        let (by_name, stretches, last_call, has_gpu) = Default::default();
        let mut time =
            RankTime { rank, useful_ns: None, mpi_ns: None, by_name, stretches, last_call, has_gpu };
        let working = window.working_time(rank);
        let (began, stopped) = working.unwrap_or_default();
        let in_window = |from, to| window.measure(from, to);
        let while_working = |from: RunTime, to: RunTime| window.measure(from.max(began), to.min(stopped));
        let (mut blocked, mut mpi, mut previous) = (Blocked::default(), Union::default(), None);

        for event in timeline.events(rank, |track| track.kind == Kind::Mpi || track.kind.is_on_gpu()) {
            let (track, event) = event?;
            let Event { start, end, name, .. } = event;
            if track.kind == Kind::Mpi {
                if let Some(previous) = previous {
                    *time.stretches.entry((previous, name)).or_default() +=
                        while_working(mpi.covered_until(), start);
                }
                previous = if end >= mpi.covered_until() { Some(name) } else { previous };
                for union in [&mut blocked.mpi, &mut blocked.with_compute, &mut blocked.with_all_kernels] {
                    union.add(start, end, while_working);
                }
                mpi.add(start, end, in_window);
                time.last_call.observe(timeline, &event);
            } else {
                time.has_gpu = true;
                if track.kind != Kind::Kernel {
                    continue;
                }
                if !is_communication(timeline.string(name)) {
                    blocked.with_compute.add(start, end, while_working);
                }
                blocked.with_all_kernels.add(start, end, while_working);
            }
            if end > window.start && start <= window.end {
                let sum = time.by_name.entry((track.kind, name)).or_default();
                *sum = Sum {
                    count: sum.count.saturating_add(event.count()),
                    time_ns: sum.time_ns + in_window(start, end),
                };
            }
        }

        let blocked_ns =
            blocked.mpi.length_ns + blocked.with_all_kernels.length_ns - blocked.with_compute.length_ns;
        time.useful_ns = working.map(|_| while_working(began, stopped) - blocked_ns);
        time.mpi_ns = previous.map(|_| mpi.length_ns);
        Ok(time)
    }

    pub fn has_gpu(&self) -> bool {
        self.has_gpu
    }

    pub fn report(&self, timeline: &Timeline) -> RankReport {
        let inside = self.last_call.inside(self.rank);
        RankReport {
            rank: self.rank.rank,
            node: self.rank.node.clone(),
            useful_ns: self.useful_ns,
            mpi_ns: self.mpi_ns,
            waited_ns: None,
            caused_ns: None,
            last_call: inside.map(|(call, _)| timeline.string(call.name).into()),
            last_call_ns: inside.map(|(_, since)| self.rank.end_ns - since),
            waiting_for_gpu_ns: None,
            gpus: Vec::new(),
        }
    }
}
