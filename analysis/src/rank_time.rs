//! One pass over one rank's events, which gathers all that the analyses need from it.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;

use crate::RankReport;
use crate::polling::{Miss, Polling};
use crate::position::LastCall;
use crate::union::Union;
use crate::vocabulary::Vocabulary;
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
    pub polling: Polling,
    /// Time between a poll that found nothing and the next, which counts as useful.
    pub between_polls_ns: i64,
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
        let (by_name, between_polls_ns, last_call, has_gpu) = Default::default();
        let polling = Polling::of(timeline, rank)?;
        let mut time = RankTime {
            rank,
            useful_ns: None,
            mpi_ns: None,
            by_name,
            polling,
            between_polls_ns,
            last_call,
            has_gpu,
        };
        let working = window.working_time(rank);
        let (began, stopped) = working.unwrap_or_default();
        let in_window = |from, to| window.measure(from, to);
        let while_working = |from: RunTime, to: RunTime| window.measure(from.max(began), to.min(stopped));
        let (mut blocked, mut mpi, mut miss) = (Blocked::default(), None::<Union>, None::<Miss>);
        let mut words = Vocabulary::new(timeline);

        for event in timeline.events(rank, |track| track.kind == Kind::Mpi || track.kind.is_on_gpu()) {
            let (track, event) = event?;
            let Event { start, end, name, .. } = event;
            if track.kind == Kind::Mpi {
                let start = match std::mem::replace(&mut miss, time.polling.miss(&track, &event)) {
                    Some(last) if time.polling.bridges(&last, &track, &event) => last.end,
                    Some(last) if miss.is_some() => {
                        time.between_polls_ns += while_working(last.end, start);
                        start
                    }
                    _ => start,
                };
                for union in [&mut blocked.mpi, &mut blocked.with_compute, &mut blocked.with_all_kernels] {
                    union.add(start, end, while_working);
                }
                mpi.get_or_insert_default().add(start, end, in_window);
                time.last_call.observe(timeline, &event);
            } else {
                time.has_gpu = true;
                if track.kind != Kind::Kernel {
                    continue;
                }
                if !words.is_nccl(&event) {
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
        time.mpi_ns = mpi.map(|mpi| mpi.length_ns);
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
            waits: None,
            caused_ns: None,
            critical_path_ns: None,
            last_call: inside.map(|(call, _)| timeline.string(call.name).into()),
            last_call_ns: inside.map(|(_, since)| self.rank.end_ns - since),
            waiting_for_gpu_ns: None,
            gpus: Vec::new(),
        }
    }
}
