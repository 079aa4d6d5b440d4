//! A rank's useful time, its time by call and kernel, and where it stands at the end.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Event, Kind, Role, RunTime, StringId, Timeline, Track};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::ending::gpu_position::GpuPosition;
use crate::math::union::Union;
use crate::measure::call_times::{CallTimes, Histograms};
use crate::measure::last_call::LastCall;
use crate::measure::main_thread::MainThread;
use crate::measure::of_rank::OfRank;
use crate::measure::polling::{Miss, Polling};
use crate::measure::threads::Split;
use crate::measure::threads::team::Team;
use crate::measure::window::Window;
use crate::measure::{files, listeners};
use crate::{RankReport, Resources};

/// Calls and time, within the window.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sum {
    pub count: u64,
    pub time_ns: i64,
}

pub type RankTime<'a> = OfRank<'a, Times>;

#[derive(Default, Serialize, Deserialize)]
pub struct Times {
    /// `None` if the rank's waiting cannot be seen.
    pub useful_ns: Option<i64>,
    pub mpi_ns: Option<i64>,
    /// For kernels, and for MPI calls with those to gloo.
    pub by_name: FxHashMap<(Kind, StringId), Sum>,
    pub polling: Polling,
    /// Its threads that are parked in MPI while it works.
    pub listeners: Vec<u32>,
    pub call_times: CallTimes,
    pub main_thread: Option<MainThread>,
    pub team: Option<Team>,
    /// Whether it reaches into windows, as ranks do that take their tasks from a shared counter.
    pub uses_windows: bool,
    /// Time between a poll that found nothing and the next, which counts as useful.
    pub between_polls_ns: i64,
    pub last_call: LastCall,
    pub gpu_position: GpuPosition,
    /// Whether any kernel communicates and has no operation, so that only its name can match it.
    pub has_kernels_without_calls: bool,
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

/// Takes a rank's events in order of start.
pub struct Pass<'a> {
    timeline: &'a Timeline,
    rank: &'a Rank,
    window: &'a Window,
    working: (RunTime, RunTime),
    times: Times,
    blocked: Blocked,
    mpi: Option<Union>,
    miss: Option<Miss>,
    histograms: Histograms,
}

impl<'a> Pass<'a> {
    pub fn new(timeline: &'a Timeline, rank: &'a Rank, window: &'a Window) -> Result<Pass<'a>> {
        let polling = Polling::of(timeline, rank)?;
        let first = timeline.events(rank, |track| track.kind.is_message_passing()).next().transpose()?;
        let main = first.and_then(|(track, _)| track.thread).unwrap_or(rank.pid);
        let listeners = listeners::find(timeline, rank, window, &polling, main)?;
        let mut callers =
            timeline.tracks(rank).iter().filter(|it| it.kind.is_message_passing()).filter_map(|it| it.thread);
        let worker = callers.find(|thread| listeners.contains(&main) && !listeners.contains(thread));
        let main_thread = MainThread::of(timeline, rank, window, &polling, worker.unwrap_or(main))?;
        let team = if main_thread.is_some() { Team::of(timeline, rank, window)? } else { None };
        let times = Times { polling, listeners, main_thread, team, ..Times::default() };
        let (working, (blocked, mpi, miss, histograms)) =
            (window.working_time(rank).unwrap_or_default(), Default::default());
        Ok(Pass { timeline, rank, window, working, times, blocked, mpi, miss, histograms })
    }

    #[inline]
    pub fn add(&mut self, track: &Track, event: &Event, words: &mut Vocabulary) {
        let Pass { window, working: (began, stopped), ref mut times, ref mut blocked, .. } = *self;
        let in_window = |from, to| window.measure(from, to);
        let while_working = |from: RunTime, to: RunTime| window.measure(from.max(began), to.min(stopped));
        let Event { start, end, name, .. } = *event;
        match track.kind {
            Kind::Mpi | Kind::Gloo
                if track.thread.is_some_and(|thread| times.listeners.contains(&thread)) =>
            {
                times.last_call.observe((self.rank, &times.polling), track.thread, event);
            }
            Kind::Mpi | Kind::Gloo => {
                self.histograms.add(event);
                times.uses_windows |= event.operations.first().is_some_and(|it| it.role == Role::Remote);
                let start = match std::mem::replace(&mut self.miss, times.polling.miss(track, event)) {
                    Some(last) if times.polling.bridges(&last, track, event) => last.end,
                    Some(last) if self.miss.is_some() && !times.polling.watches_window(event) => {
                        times.between_polls_ns += while_working(last.end, start);
                        start
                    }
                    _ => start,
                };
                for union in [&mut blocked.mpi, &mut blocked.with_compute, &mut blocked.with_all_kernels] {
                    union.add(start, end, while_working);
                }
                self.mpi.get_or_insert_default().add(start, end, in_window);
                times.last_call.observe((self.rank, &times.polling), track.thread, event);
            }
            Kind::Kernel => {
                times.has_gpu = true;
                if words.communicates(event) {
                    times.has_kernels_without_calls |= event.operations.is_empty();
                } else {
                    blocked.with_compute.add(start, end, while_working);
                }
                blocked.with_all_kernels.add(start, end, while_working);
            }
            kind => return times.has_gpu |= kind.is_on_gpu(),
        }
        if end > window.start && start <= window.end {
            let sum = times
                .by_name
                .entry((if track.kind == Kind::Gloo { Kind::Mpi } else { track.kind }, name))
                .or_default();
            *sum = Sum {
                count: sum.count.saturating_add(event.count()),
                time_ns: sum.time_ns + in_window(start, end),
            };
        }
    }

    pub fn finish(self) -> Result<Times> {
        let Blocked { mpi, with_compute, with_all_kernels } = self.blocked;
        let blocked_ns = mpi.length_ns + with_all_kernels.length_ns - with_compute.length_ns;
        let working = self.window.working_time(self.rank);
        Ok(Times {
            useful_ns: working.map(|(began, stopped)| self.window.measure(began, stopped) - blocked_ns),
            mpi_ns: self.mpi.map(|mpi| mpi.length_ns),
            call_times: self.histograms.quartiles(),
            gpu_position: GpuPosition::of(self.timeline, self.rank)?,
            ..self.times
        })
    }
}

/// Takes formatting and compressing out of the time on files, unless the ranks have moved data enough for it.
pub fn settle_files(timeline: &Timeline, times: &mut [RankTime], window: &Window) -> Result<()> {
    let least_bytes =
        times.iter().filter_map(|time| Some(time.main_thread.as_ref()?.files.encoding.least_bytes)).sum();
    if !files::have_moved(
        timeline,
        times.iter().map(|time| time.rank),
        (window.start, window.done),
        least_bytes,
    )? {
        times
            .iter_mut()
            .filter_map(|time| time.figures.main_thread.as_mut())
            .for_each(|main| main.files.forget_encoding(timeline));
    }
    Ok(())
}

impl RankTime<'_> {
    pub fn has_gpu(&self) -> bool {
        self.has_gpu
    }

    pub fn report(&self, timeline: &Timeline, window: &Window) -> Result<RankReport> {
        let inside = self.last_call.inside(self.rank);
        Ok(RankReport {
            rank: self.rank.rank,
            node: self.rank.node.clone(),
            role: 0,
            parallel: None,
            useful_ns: self.useful_ns,
            mpi_ns: self.mpi_ns,
            waited_ns: None,
            unmeasured_ns: None,
            waits: None,
            caused_ns: None,
            critical_path_ns: None,
            last_call: inside.map(|(call, _)| crate::Name::of(timeline, call.name)),
            last_call_ns: inside.map(|(_, since)| self.rank.end_ns - since),
            waiting_for_gpu_ns: None,
            threads: self.team.as_ref().map(|team| team.threads),
            serial_share: self.team.as_ref().map(|_| Split::of(self, window).serial_share()),
            file_io_ns: self.main_thread.as_ref().map(|main| main.files.time_ns()),
            resources: Resources::of(timeline, self.rank)?,
            gpus: Vec::new(),
        })
    }
}
