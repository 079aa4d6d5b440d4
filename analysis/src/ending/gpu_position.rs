//! Where a rank's GPU work and NCCL calls stand when its data ends.

use std::ops::Range;

use anyhow::Result;
use rankscope_trace::details::WorkDetails;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, Timeline, Track};
use serde::{Deserialize, Serialize};

/// A reading covers up to a second before it was taken.
const READING_SPAN_NS: i64 = 1_000_000_000;

/// The ends of a rank's tracks.
#[derive(Default, Serialize, Deserialize)]
pub struct GpuPosition {
    /// The work that did not get to its end, in order of start, on the GPU that has got nowhere for longest.
    pub stuck_work: Vec<StuckWork>,
    /// The NCCL call that has not returned.
    pub open_call: Option<Event>,
    /// The latest that has.
    pub last_call: Option<Event>,
    /// When work last ended on one of its GPUs.
    pub worked_until: Option<RunTime>,
    /// Whether it has called for communication of which CUPTI has not yet said anything.
    pub is_behind: bool,
}

/// GPU work that is `unfinished`.
#[derive(Serialize, Deserialize)]
pub struct StuckWork {
    pub track: Track,
    pub event: Event,
    pub details: WorkDetails,
    /// From when its GPU last finished anything, or else its own start, until an abort or the end of the data.
    /// One kernel may run for the whole job while others come and go.
    pub stalled: Range<RunTime>,
}

/// GPU work that got to its end.
struct Finished {
    device: Option<u32>,
    end: RunTime,
    has_communicated: bool,
}

impl StuckWork {
    fn new(
        timeline: &Timeline,
        rank: &Rank,
        (track, event): (Track, Event),
        finished: &[Finished],
    ) -> StuckWork {
        let details: WorkDetails = timeline.details(event.details).unwrap_or_default();
        let until = if details.aborted { event.end } else { rank.end_ns };
        let ends = finished.iter().filter(|it| it.device == track.device && it.end <= until).map(|it| it.end);
        StuckWork { stalled: ends.fold(event.start, RunTime::max)..until, track, event, details }
    }

    /// How many pieces were launched after it and have no times either.
    pub fn queued(&self) -> i64 {
        self.details.queued.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// Whether it may have ended or not begun, so that other work is what is stuck.
    pub fn is_in_doubt(&self) -> bool {
        self.details.times.is_some()
    }
}

impl GpuPosition {
    pub fn of(timeline: &Timeline, rank: &Rank) -> Result<GpuPosition> {
        let (mut position, mut heard_until, mut called_at) = (GpuPosition::default(), None, None);
        let (mut finished, mut unfinished) = (Vec::new(), Vec::new());
        let is_relevant =
            |track: &Track| track.kind.is_on_gpu() || matches!(track.kind, Kind::Nccl | Kind::CudaApi);
        let (mut events, mut event) = (timeline.final_events(rank, is_relevant), Event::default());
        while let Some(track) = events.read(&mut event)? {
            let has_communicated = !event.operations.is_empty();
            match (track.kind, event.unfinished) {
                (Kind::CudaApi, _) => heard_until = heard_until.max(Some(event.end)),
                (Kind::Nccl, true) => position.open_call = Some(event.clone()),
                (Kind::Nccl, false) => {
                    called_at = called_at.max(has_communicated.then_some(event.start));
                    position.last_call = Some(event.clone());
                }
                (_, false) => {
                    finished.push(Finished { device: track.device, end: event.end, has_communicated })
                }
                (_, true) => unfinished.push((track, event.clone())),
            }
        }
        position.worked_until = finished.iter().map(|it| it.end).max();
        position.is_behind = called_at > heard_until.max(position.worked_until);

        let communicated_until = finished.iter().filter(|it| it.has_communicated).map(|it| it.end).max();
        let mut stuck: Vec<StuckWork> =
            unfinished.into_iter().map(|work| StuckWork::new(timeline, rank, work, &finished)).collect();
        // A rank that has gone on with another communicator has got over its abort.
        stuck.retain(|work| {
            !work.details.aborted || called_at.min(communicated_until) <= Some(work.event.end)
        });
        if let Some(longest) = stuck.iter().min_by_key(|work| work.stalled.start)
            && !was_seen_idle(timeline, longest)?
        {
            let device = longest.track.device;
            stuck.retain(|work| work.track.device == device);
            position.stuck_work = stuck;
        }
        Ok(position)
    }

    /// The time for which its GPU work or NCCL call has got nowhere, if one holds it up.
    pub fn stalled(&self, rank: &Rank) -> Option<Range<RunTime>> {
        let returned = self.last_call.as_ref().map(|call| call.end);
        let in_call = || {
            self.open_call.as_ref().map(|call| call.start.max(returned.unwrap_or(call.start))..rank.end_ns)
        };
        self.stuck_work.first().map(|work| work.stalled.clone()).or_else(in_call)
    }
}

/// CUPTI does not say when work that it has given up on ends, but NVML shows a GPU with nothing to do.
fn was_seen_idle(timeline: &Timeline, work: &StuckWork) -> Result<bool> {
    let device = work.track.device.filter(|_| work.track.kind == Kind::Kernel);
    for reading in device.into_iter().flat_map(|it| timeline.gpu_readings(it)) {
        let reading = reading?;
        let is_within = reading.time - work.event.start > READING_SPAN_NS
            && work.stalled.end - reading.time > READING_SPAN_NS;
        if is_within && reading.utilisation_percent == Some(0) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The longest that any GPU work or NCCL communication of these ranks took that did end.
pub fn longest_ended_ns(timeline: &Timeline, ranks: &[Rank]) -> Result<i64> {
    let mut longest_ns = 0;
    for rank in ranks {
        for event in timeline.events(rank, |track| track.kind.is_on_gpu() || track.kind == Kind::Nccl) {
            let (track, event) = event?;
            // Making a communicator takes long, and says nothing about the rest.
            if !event.unfinished && (track.kind != Kind::Nccl || !event.operations.is_empty()) {
                longest_ns = longest_ns.max(event.end - event.start);
            }
        }
    }
    Ok(longest_ns)
}
